"""``init="auto"``: a local search for good centres on a sample.

Lloyd's algorithm cannot carry a centre from a region that has too many to one that has too few.
Breathing k-means (Fritzke 2020) can: add centres where the error is highest, settle, drop those
that are missed least, settle again, and keep the result if it is better. Here each settling is
Hartigan's method, and the choice of where to add grows more random after every failure.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scalek.backends.threads import Threads
from scalek.data import survey
from scalek.data.inputs import table_of_points
from scalek.kernels.block import Block, Host
from scalek.kernels.cpu import partition as hartigan
from scalek.kernels.cpu.staging import padded
from scalek.kmeans.seeding import plus_plus
from scalek.settings import current

# Effort is counted in multiplications rather than seconds, so that a seed fixes the result.
_PASSES = 8  # The search may cost this many dense passes over all the rows,
_LEAST_EFFORT = 6e8  # or this much, which is a few milliseconds.
_ROUND_OVERHEAD = 1e6
_THREAD_WORK = 4e7
_PATIENCE = 20


class _State(NamedTuple):
    sse: float
    partition: hartigan.Partition


def search(
    points: Host, weights: Host, n_clusters: int, n_rows: int, rng: np.random.Generator
) -> Host:
    """Good centres for a weighted sample of `n_rows` rows."""
    weights = weights / weights.mean()
    seeds = plus_plus(survey(table_of_points(points, weights)), n_clusters, rng, growth=0.25)
    effort = max(_LEAST_EFFORT, _PASSES * n_rows * _row_cost(*seeds.shape))
    return _Search(points, weights, rng, effort if n_clusters > 1 else 0).improve(seeds)


def _row_cost(n_clusters: int, n_features: int) -> int:
    return (n_clusters + 16) * (n_features + 8)


class _Search:
    def __init__(
        self, points: Host, weights: Host, rng: np.random.Generator, effort: float
    ) -> None:
        self.sample = hartigan.Sample.of(points, weights)
        self.n_rows, self.n_features = points.shape
        self.rng, self.effort = rng, effort
        self.threads = Threads(current().n_threads)

    def improve(self, seeds: Host) -> Host:
        best = self._settle(padded(seeds, seeds.dtype), 1e-3)
        depth, failures = max(2, len(seeds) // 8), 0
        while self.effort > 0 and failures < _PATIENCE and best.sse > 0:
            grown = self._settle(self._add(best.partition, depth, failures), 3e-3)
            trial = self._settle(self._drop(grown.partition, len(seeds)), 3e-4)
            if trial.sse < best.sse * (1 - 1e-4):
                failures = 0
            else:
                failures += 1
                depth = depth // 2 if depth > 3 else int(self.rng.integers(1, 4))
            best = min(best, trial, key=lambda state: state.sse)
        return (
            self._settle(best.partition.centers, 1e-6)
            .partition.centers[:, : self.n_features]
            .copy()
        )

    def _settle(self, centers: Host, tolerance: float) -> _State:
        """Move rows between clusters until a round promises less than a share `tolerance`."""
        sample, partition = self.sample, hartigan.Partition.around(centers, self.sample)
        self._over_rows(hartigan.assign, len(centers), sample.panels, centers, partition.labels)
        hartigan.recenter(sample, partition)
        for _ in range(100):
            self._over_rows(hartigan.compare, len(centers), sample, partition)
            sse, moved = hartigan.transfer(sample, partition, tolerance)
            if not moved:
                break
        return _State(sse, partition)

    def _over_rows(self, kernel: Callable[..., None], n_clusters: int, *arguments: object) -> None:
        work = self.n_rows * _row_cost(n_clusters, self.n_features)
        self.effort -= work + _ROUND_OVERHEAD
        if work < _THREAD_WORK:
            kernel(0, self.n_rows, *arguments)
            return
        step = 64 * math.ceil(self.n_rows / 64 / max(2 * self.threads.n_threads, work / 1e10))
        self.threads.collect(
            lambda start: kernel(start, min(start + step, self.n_rows), *arguments),
            range(0, self.n_rows, step),
        )

    def _add(self, partition: hartigan.Partition, count: int, failures: int) -> Host:
        """Give a second centre to clusters of high error, toward one of their far rows."""
        centers, labels = partition.centers, partition.labels[: self.n_rows]
        row_errors = self.sample.weights * partition.own[: self.n_rows]
        errors = np.bincount(labels, row_errors, len(centers))
        noise = self.rng.lognormal(0, min(failures / 4, 2), len(centers))
        split = np.argsort(-errors * noise)[: min(count, np.count_nonzero(errors))]
        wanted = np.zeros(len(centers), bool)
        wanted[split] = True
        members = np.flatnonzero(wanted[labels])
        # An exponential race draws one row of each cluster by its error: the last write wins.
        members = members[np.argsort(row_errors[members] / self.rng.exponential(size=len(members)))]
        drawn = np.empty(len(centers), np.intp)
        drawn[labels[members]] = members
        reach = self.rng.random((len(split), 1), centers.dtype)
        added = centers[split] + reach * (self.sample.rows[drawn[split]] - centers[split])
        return np.concatenate([centers, added])

    def _drop(self, partition: hartigan.Partition, n_clusters: int) -> Host:
        """Keep `n_clusters` centres. The nearest to a dropped one stays, to take over its rows."""
        centers, rows = partition.centers, slice(self.n_rows)
        losses = self.sample.weights * (partition.other[rows] - partition.own[rows])
        surplus = len(centers) - n_clusters
        weakest = np.argsort(np.bincount(partition.labels[rows], losses, len(centers)))[
            : 2 * surplus
        ]
        block = Block.of_points(centers[weakest])
        between = block.kernels.distances(block, centers, "sqeuclidean")
        between[np.arange(len(weakest)), weakest] = np.inf
        kept, heirs = np.ones(len(centers), bool), set()
        for center, neighbour in zip(
            weakest.tolist(), between.argmin(axis=1).tolist(), strict=True
        ):
            if surplus and center not in heirs:
                kept[center], surplus = False, surplus - 1
                heirs.add(neighbour)
        return centers[kept]
