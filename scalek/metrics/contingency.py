"""The table of how often each pair of labels occurs, and every score that follows from it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scalek.checks import one_of
from scalek.data import Points
from scalek.data.labels import OMITTED, Labels, encode_labels
from scalek.kernels.block import Block, Host
from scalek.lazy import lazy

SCORES = (
    "rand",
    "adjusted_rand",
    "mutual_info",
    "normalized_mutual_info",
    "adjusted_mutual_info",
    "homogeneity",
    "completeness",
    "v_measure",
    "fowlkes_mallows",
)
_MEANS: dict[str, Callable[[float, float], float]] = {
    "min": min,
    "geometric": lambda a, b: math.sqrt(a * b),
    "arithmetic": lambda a, b: (a + b) / 2,
    "max": max,
}


@dataclass(frozen=True)
class Contingency:
    """The cells that are not zero. Rows are true classes, and columns are clusters."""

    true_classes: Host
    pred_classes: Host
    rows: Host
    columns: Host
    counts: Host

    @classmethod
    def count(cls, true: Labels, pred: Labels, repeats: Host | None = None) -> Contingency:
        """Of the rows that have both labels, each taken `repeats` times."""
        # Omitted rows are counted in an extra first row and column, which is cheaper than a mask.
        width = len(pred.classes) + 1
        keys = np.multiply(true.codes, width, dtype=np.int64)
        keys += pred.codes
        keys += -OMITTED * (width + 1)
        if (len(true.classes) + 1) * width <= 4 * len(keys) + 1024:
            counts = np.bincount(keys, repeats)
            cells = np.flatnonzero(counts)
            counts = counts[cells]
        elif repeats is None:
            cells, counts = np.unique(keys, return_counts=True)
        else:
            cells, places = np.unique(keys, return_inverse=True)
            counts = np.bincount(places, repeats)
        rows, columns = np.divmod(cells, width)
        both = (rows > 0) & (columns > 0)
        rows, columns, counts = rows[both] - 1, columns[both] - 1, counts[both].astype(np.int64)
        return cls(true.classes, pred.classes, rows, columns, counts)

    def merge(self, other: Contingency) -> Contingency:
        true = _united(self.true_classes, self.rows, other.true_classes, other.rows)
        pred = _united(self.pred_classes, self.columns, other.pred_classes, other.columns)
        return self.count(true, pred, np.concatenate([self.counts, other.counts]))

    @lazy
    def n(self) -> int:
        return int(self.counts.sum())

    @lazy
    def sizes(self) -> tuple[Host, Host]:
        """Of every class, and of every cluster."""
        true, pred = (np.bincount(index, self.counts) for index in (self.rows, self.columns))
        return true.astype(np.int64), pred.astype(np.int64)

    @lazy
    def identical(self) -> bool:
        """Whether both labellings split the rows in the same way."""
        return all(np.count_nonzero(sizes) == len(self.counts) for sizes in self.sizes)

    @lazy
    def pairs(self) -> tuple[int, int, int, int]:
        """Pairs of rows: together in both, in the classes, in the clusters, and all. Exact."""
        both, true, pred = (_pairs_within(sizes, self.n) for sizes in (self.counts, *self.sizes))
        return both, true, pred, math.comb(self.n, 2)

    @lazy
    def entropies(self) -> tuple[float, float]:
        true, pred = (sizes[sizes > 0] / self.n for sizes in self.sizes)
        return float(-(true * np.log(true)).sum()), float(-(pred * np.log(pred)).sum())

    def scores(self) -> dict[str, float]:
        return {name: getattr(self, name)() for name in SCORES}

    def rand(self) -> float:
        both, true, pred, every = self.pairs
        return 1.0 if self.identical else (every + 2 * both - true - pred) / every

    def adjusted_rand(self) -> float:
        if self.identical:
            return 1.0
        both, true, pred, every = self.pairs
        return 2 * (both * every - true * pred) / ((true + pred) * every - 2 * true * pred)

    def fowlkes_mallows(self) -> float:
        both, true, pred, _ = self.pairs
        return 1.0 if self.identical else math.sqrt(both**2 / (true * pred)) if both else 0.0

    def mutual_info(self) -> float:
        return self._information

    def normalized_mutual_info(self, average_method: str = "arithmetic") -> float:
        ceiling = self._mean_entropy(average_method)
        return 1.0 if self.identical else self._information / ceiling if self._information else 0.0

    def adjusted_mutual_info(self, average_method: str = "arithmetic") -> float:
        ceiling = self._mean_entropy(average_method)
        if self.identical:
            return 1.0
        # Against one cluster or all singletons, every shuffle gives the same information.
        if any(np.count_nonzero(sizes) in (1, self.n) for sizes in self.sizes):
            return 0.0
        expected = self._expected_information()
        return (self._information - expected) / (ceiling - expected)

    def homogeneity(self) -> float:
        return self._explained(self.entropies[0])

    def completeness(self) -> float:
        return self._explained(self.entropies[1])

    def v_measure(self, beta: float = 1.0) -> float:
        h, c = self.homogeneity(), self.completeness()
        return (1 + beta) * h * c / (beta * h + c) if h * c else 0.0

    def _explained(self, entropy: float) -> float:
        return 1.0 if self.identical or entropy == 0 else self._information / entropy

    def _mean_entropy(self, method: str) -> float:
        return _MEANS[one_of("average_method", method, _MEANS)](*self.entropies)

    @lazy
    def _information(self) -> float:
        true, pred = self.sizes
        ratios = self.counts * float(self.n) / (true[self.rows] * pred[self.columns].astype(float))
        information = float((self.counts * np.log(ratios)).sum()) / max(self.n, 1)
        return min(max(information, 0.0), *self.entropies) + 0.0

    def _expected_information(self) -> float:
        from scalek.kernels.cpu.host import expected_information

        true, pred = (
            np.array(np.unique(sizes[sizes > 0], return_counts=True), float) for sizes in self.sizes
        )
        step = max(1, 2**16 // pred.shape[1])  # Short calls, for Ctrl-C.
        parts = (true[:, start : start + step] for start in range(0, true.shape[1], step))
        return sum(expected_information(*part, *pred, float(self.n)) for part in parts)


def against_truth(points: Points) -> Contingency:
    """Of labelled points that were opened with `truth`."""
    clusters = np.arange(len(points.classes))

    def task(block: Block) -> Contingency:
        truth = Labels(np.arange(block.attached.max(initial=0) + 1), block.attached)
        return Contingency.count(truth, Labels(clusters, block.codes))

    table = points.fold(task, Contingency.merge)
    if table.n == 0:
        raise ValueError("truth has no label for any row that is in use")
    return table


def _united(classes: Host, codes: Host, other_classes: Host, other_codes: Host) -> Labels:
    united = encode_labels(np.concatenate([classes, other_classes]))
    return Labels(united.classes, united.codes[np.concatenate([codes, other_codes + len(classes)])])


def _pairs_within(sizes: Host, n: int) -> int:
    exact = sizes if n < 2**31 else sizes.astype(object)
    return int((exact * (exact - 1)).sum()) // 2
