"""The small records that kernels take and return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from scalek.kernels.block import Array, Host


class Moments(NamedTuple):
    """Weighted statistics per cluster, in float64. Rows of zero weight do not count."""

    counts: Host  # (clusters,)
    weights: Host  # (clusters,)
    means: Host  # (clusters, features)
    squares: Host  # (clusters, features): summed squared deviations from the mean
    low: Host  # (features,), over all clusters
    high: Host

    @classmethod
    def around(
        cls, counts: Host, weights: Host, pivots: Host, first: Host, second: Host, *limits: Host
    ) -> Moments:
        """From weighted sums of the offsets from a member of each cluster, and of their squares."""
        # With many wide clusters, each fresh table costs more than its arithmetic.
        means = first / np.where(counts > 0, weights, 1)[:, None]
        squares = first * means
        np.maximum(np.subtract(second, squares, out=squares), 0, out=squares)
        means += pivots
        return cls(counts, weights, means, squares, *limits)

    def merge(self, other: Moments) -> Moments:
        """Combine by Chan's rule, which takes no difference of large sums."""
        weights = self.weights + other.weights
        share = (other.weights / np.where(weights > 0, weights, 1))[:, None]
        gap = other.means - self.means
        step = gap * share
        squares = np.multiply(gap, step, out=gap)  # In place, as in `around`.
        squares *= self.weights[:, None]
        squares += self.squares
        squares += other.squares
        means = np.add(step, self.means, out=step)
        return Moments(
            self.counts + other.counts,
            weights,
            means,
            squares,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def variances(self) -> Host:
        return self.squares / np.where(self.weights > 0, self.weights, 1)[:, None]


# Columns of a table of totals, or of their changes, which has a row per cluster.
WEIGHT, COUNT, SUMS = 0, 1, 2
LEAST_DIRECTION = 1e-24  # A mean of a smaller squared length points nowhere.


class Travel(NamedTuple):
    """How far centres have gone since a fit began: all that distance bounds need to know."""

    groups: Host  # (groups, size) centre numbers, ascending in each group; -1 pads the last
    of_center: Array  # (clusters,) length of each centre's path
    of_group: Array  # (groups,) summed longest steps of each group


@dataclass(eq=False)
class Step:
    """What all blocks share in one Lloyd iteration."""

    centers: Array  # On the host, or beside the rows.
    origin: Host  # Rows are summed relative to this point, which is near the data.
    travel: Travel | None = None  # None where no bounds are kept.
    gaps: bool = False  # Whether to fill `Assignment.gaps`, which rules out `travel`.
    ceilings: tuple[float, float] = (np.inf, np.inf)  # On any cluster's weight, and on its sums.
    alone: bool = False  # Whether there is only one block, which stays where it is.
    layout: tuple[Array, ...] | None = None  # A kernel set's own arrangement of the above.


@dataclass
class Assignment:
    """What a block remembers from one Lloyd iteration to the next."""

    labels: Array = None
    bounds: Array = None
    gaps: Array = None  # How much farther each row's second nearest centre is than its nearest.
    wanted: bool = True  # If not, a step without `travel` need not fill `labels`.
    notes: Any = None  # Whatever else saves a kernel set time.


class Update(NamedTuple):
    """The second half of a Lloyd iteration, beside the totals that it comes from."""

    centers: Array
    report: Array  # (2, clusters): the square of each centre's step, then its count of rows


class Neighbours(NamedTuple):
    """Per row: the cost of its own cluster, the least cost of another, and which that is."""

    own: Array
    other: Array
    cluster: Array

    @classmethod
    def join(cls, parts: list[Neighbours]) -> Neighbours:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


SHAPE_ROUNDING = 1e-3  # Shapes are measured in float32.


class Shapes(NamedTuple):
    """Of some clusters, each in units that make its spread 1. See `portable.pruning`."""

    clusters: Host
    fourth: Host  # Var[|y|²]
    eigenvalue: Host  # λ
    vectors: Host  # (clusters, 2, features): E[|y|² y], and v

    @classmethod
    def join(cls, shapes: list[Shapes]) -> Shapes:
        return cls(*map(np.concatenate, zip(*shapes, strict=True)))


class Pairing(NamedTuple):
    """Which distances to sum between some query points and the clusters of a block.

    An `Array` may be on the host or beside the block's rows.
    """

    points: Array  # (queries, features)
    weights: Host  # (queries,)
    needed: Array  # (queries, clusters) booleans
    order: Array  # The block's rows by cluster, or None if they are in that order already.
    starts: Host  # (clusters,) where each cluster begins in that order
    stops: Host
    mutual: Host  # (clusters,) booleans: also sum down the columns of these
    manhattan: bool
