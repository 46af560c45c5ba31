"""Labelled points, and the arithmetic that turns sums of distances into silhouettes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from scalek.data.points import Census, Points
from scalek.kernels.block import Array, Host, kernels_for
from scalek.kernels.devices import beside, look_up
from scalek.kernels.records import Neighbours

AVERAGES = ("micro", "macro")


class Widths(NamedTuple):
    """Per row: the mean distances to its own and to the nearest other cluster, and their score."""

    a: Array
    b: Array
    nearest: Array
    s: Array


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
        if metric == "manhattan":
            spreads = np.sqrt(moments.variances).sum(axis=1) ** 2
        else:
            spreads = moments.squares.sum(axis=1) / np.where(moments.counts, moments.weights, 1)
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
        return kernels_for(sums).least_means(sums, self.weights, wanted, codes)

    def mean_to_others(self, own_sums: Array, codes: Array, weights: Array) -> tuple[Array, Array]:
        """Divide by the cluster's weight less the row's own. Also says which rows have others."""
        codes = beside(codes, own_sums)
        if weights is None:
            rest = look_up(self.weights - 1, codes)
            accompanied = rest > 0
        else:
            weights = beside(weights, own_sums)
            rest, counts = look_up(self.weights, codes) - weights, look_up(self.counts, codes)
            accompanied = ((counts > 1) | ((counts > 0) & (weights == 0))) & (rest > 0)
        return _ratio(own_sums, rest, accompanied), accompanied

    def widths(self, found: Neighbours, codes: Array, weights: Array) -> Widths:
        """From what `reduce_sums` gives, and beside that."""
        a, accompanied = self.mean_to_others(found.own, codes, weights)
        return Widths(a, found.other, found.cluster, score(a, found.other, accompanied))


def score(a: Array, b: Array, accompanied: Array) -> Array:
    """Zero for a row that is alone in its cluster, or at no distance from either cluster."""
    larger = (np if isinstance(a, np.ndarray) else array_namespace(a)).maximum(a, b)
    return _ratio(b - a, larger, accompanied & (larger > 0))


def _ratio(above: Array, below: Array, defined: Array) -> Array:
    if isinstance(above, np.ndarray):
        return np.divide(above, below, out=np.zeros(len(above)), where=defined)
    xp = array_namespace(above)
    return xp.where(defined, above / xp.where(defined, below, 1.0), 0.0)


def pair_work(points: Points, n_targets: int | None = None) -> int:
    """The cost, in multiplications, of measuring every row against `n_targets` or all."""
    return points.n_rows * (n_targets or points.n_rows) * (points.n_features + 8)


def require_clusters(score: str, counts: Host, n_rows: int) -> None:
    found = np.count_nonzero(counts)
    if not 2 <= found < n_rows:
        raise ValueError(
            f"the {score} needs at least 2 distinct labels, and fewer labels than rows, "
            f"but there are {found:,} in {n_rows:,} rows"
        )
