"""Labelled points, and the arithmetic that turns sums of distances into silhouettes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scalek.data.points import Census
from scalek.kernels.block import Host
from scalek.kernels.cpu.candidates import least_means
from scalek.kernels.records import Neighbours


class Widths(NamedTuple):
    """Per row: the mean distances to its own and to the nearest other cluster, and their score."""

    a: Host
    b: Host
    nearest: Host
    s: Host


class Scored(NamedTuple):
    """Consecutive rows that have met all others."""

    codes: Host
    weights: Host | None
    found: Neighbours


@dataclass(frozen=True)
class Clusters:
    """What scoring needs to know of each cluster. It is small, so tasks may carry it."""

    metric: str
    counts: Host  # Rows with any weight.
    weights: Host
    means: Host
    spreads: Host  # The mean squared distance to the mean; for manhattan, a bound on it.
    members: Host  # Rows with or without weight.

    @classmethod
    def of(cls, census: Census, metric: str) -> "Clusters":
        moments = census.moments
        spreads = moments.variances.sum(axis=1)
        if metric == "manhattan":
            spreads = np.sqrt(moments.variances).sum(axis=1) ** 2
        spreads[moments.counts == 0] = np.inf  # A cluster without weight is nobody's nearest.
        return cls(metric, moments.counts, moments.weights, moments.means, spreads, census.members)

    @property
    def manhattan(self) -> bool:
        return self.metric == "manhattan"

    def __len__(self) -> int:
        return len(self.counts)

    def shares(self, average: str) -> Host:
        """What each cluster's mean counts for in the overall score."""
        sizes = self.weights if average == "micro" else self.counts > 0
        return sizes / sizes.sum()

    def reduce_sums(self, sums: Host, wanted: Host, codes: Host) -> Neighbours:
        """From (rows, clusters) sums: each row's own sum, and the least mean of a wanted other."""
        least, nearest = np.empty(len(sums)), np.empty(len(sums), np.intp)
        least_means(sums, self.weights, wanted, codes, least, nearest)
        return Neighbours(sums[np.arange(len(sums)), codes], least, nearest)

    def mean_to_others(
        self, own_sums: Host, codes: Host, weights: Host | None
    ) -> tuple[Host, Host]:
        """Divide by the cluster's weight less the row's own. Also says which rows have others."""
        if weights is None:
            rest = (self.weights - 1)[codes]
            accompanied = rest > 0
        else:
            rest = self.weights[codes] - weights
            accompanied = (self.counts[codes] > (weights > 0)) & (rest > 0)
        return np.divide(own_sums, rest, out=np.zeros(len(rest)), where=accompanied), accompanied

    def widths(self, found: Neighbours, codes: Host, weights: Host | None) -> Widths:
        """From what `reduce_sums` gives."""
        a, accompanied = self.mean_to_others(found.own, codes, weights)
        return Widths(a, found.other, found.cluster, score(a, found.other, accompanied))


def score(a: Host, b: Host, accompanied: Host) -> Host:
    """Zero for a row that is alone in its cluster, or at no distance from either cluster."""
    larger = np.maximum(a, b)
    return np.divide(b - a, larger, out=np.zeros(len(a)), where=accompanied & (larger > 0))


def require_clusters(score: str, counts: Host, n_rows: int) -> None:
    found = np.count_nonzero(counts)
    if not 2 <= found < n_rows:
        raise ValueError(
            f"the {score} needs at least 2 distinct labels, and fewer labels than rows, "
            f"but there are {found:,} in {n_rows:,} rows"
        )
