"""A weighted sample on which any centres have about the SSE that they have on all rows.

Half of a row's chance to be in it comes from its weight, and half from its squared distance to
some rough centres. So a few rows far from the rest, which a uniform sample would miss, are in it
for sure. The draw is a lottery (priority sampling, Duffield et al. 2007): a row's ticket is a
random number, fixed by the seed and the row's position, divided by its chance. The lowest tickets
win, which takes one pass, and the lowest of those are a smaller sample of the same kind.

Where the features' ranges leave no room for a row far from the rest, weight alone decides, and only
the winners are read.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from scalek.data import Points
from scalek.data.drawing import Rows, all_rows, take_rows
from scalek.kernels.block import Array, Block, Host
from scalek.kernels.cpu.partition import Sample
from scalek.kernels.cpu.restarts import scattered
from scalek.kernels.devices import beside, where_true
from scalek.settings import current

_LEAST, _MOST = (8192, 128), (65_536, 1024)  # Rows to search on: in all, and per cluster.
# Few clusters need fewer rows, and so do wide rows, each of which says more.
_AMPLE_ROWS_PER_CLUSTER, _WIDE_ROWS_PER_CLUSTER, _AMPLE_VALUES = 1536, 512, 2**21
_ROWS_PER_SHARE = 48  # Any rows with a cluster's share of the SSE must win so often, on average.
_MOST_BYTES = 64 * 2**20
_ROUGH_CENTERS, _PILOT_ROWS_PER_CENTER = 32, 128
_ROUGH_SUPPORT = 4  # Pilot rows that a rough centre needs, or it would hide a rare cluster.


class Coreset(NamedTuple):
    """The rows whose tickets are below `limit`. Their `masses` are their chances per unit of it."""

    rows: Rows
    tickets: Host
    limit: float

    @property
    def multiplicities(self) -> Host:
        """How many rows of the data each one stands for."""
        return 1 / np.minimum(1, self.rows.masses * self.limit)

    @property
    def weights(self) -> Host:
        return self.rows.weights * self.multiplicities

    def shrunk(self, size: int) -> "Coreset":
        """The same with at most `size` rows."""
        if len(self.tickets) <= size:
            return self
        limit = np.partition(self.tickets, size)[size]
        winners = self.tickets < limit
        return Coreset(self.rows.select(winners), self.tickets[winners], limit)


def rows_in_room(points: Points, n_sharing: int = 1) -> int:
    """How many rows of the data one of `n_sharing` jobs may hold on the host."""
    room = min(_MOST_BYTES, current().planning_memory // 8) // n_sharing
    return room // (points.n_features * points.space.dtype.itemsize + 40)


def search_size(points: Points, n_clusters: int) -> int:
    """Rows enough to tell good centres from bad ones."""
    least, most = (max(rows, per_cluster * n_clusters) for rows, per_cluster in (_LEAST, _MOST))
    by_width = max(_WIDE_ROWS_PER_CLUSTER * n_clusters, _AMPLE_VALUES // points.n_features)
    least = min(least, _AMPLE_ROWS_PER_CLUSTER * n_clusters, by_width)
    wanted = min(max(least, points.n_rows // 32), most)
    room = current().planning_memory // (12 * (points.space.padded[0].nbytes + 16))
    size = max(min(wanted, room), 4 * n_clusters)
    return points.n_rows if points.n_rows <= 2 * size else size


def coreset(points: Points, n_clusters: int, rng: np.random.Generator) -> Coreset:
    """All rows where there are few, else a sample of up to a sixteenth of them."""
    size = search_size(points, n_clusters)
    if size == points.n_rows:
        rows = all_rows(points)
        rows = rows if rows.weights.all() else rows.select(rows.weights > 0)
        return Coreset(rows, rng.random(len(rows.ids)), np.inf)
    larger = min(points.n_rows // 16, rows_in_room(points))  # To iterate on, if that gains much.
    size = larger if larger > (2 if points.streams else 3) * size else size
    chances_of, seed = _chances(points, n_clusters, size, rng), int(rng.integers(2**63))

    def task(block: Block) -> list[Coreset]:
        chances = chances_of(block)
        draws = _uniforms(seed, block)
        winners = where_true(beside(draws, chances) < chances * int(size))
        rows = take_rows(block, winners, chances)
        return [Coreset(rows, draws[winners] / rows.masses, size).shrunk(2 * size)]

    def merge(first: list[Coreset], second: list[Coreset]) -> list[Coreset]:
        both = first + second
        fits = sum(len(part.tickets) for part in both) <= 2 * size
        return both if fits else [_joined(both).shrunk(2 * size)]

    return _joined(points.fold(task, merge))


def _chances(
    points: Points, n_clusters: int, size: int, rng: np.random.Generator
) -> Callable[[Block], Array]:
    """A task that gives each row's chance in one draw."""
    (rough, mean_error), summary = _rough_centers(points, n_clusters, rng), points.summary
    per_weight = 1 / _contested_weight(points, size)
    reach = np.maximum(summary.high - summary.means, summary.means - summary.low)
    # A uniform draw picks a row less often than its error deserves, by at most error / mean_error.
    any_far = (reach**2).sum() / mean_error > size / (_ROWS_PER_SHARE * n_clusters)

    def of_block(block: Block) -> Array:
        if not any_far:
            return block.all_weights * per_weight
        errors = block.kernels.nearest(block, rough)[1]
        xp = array_namespace(errors)
        chances = block.weighted(xp.astype(errors, xp.float64) / mean_error + 1)
        chances *= per_weight / 2
        return chances

    return of_block


def _contested_weight(points: Points, size: int) -> float:
    """The total, less the excess of rows so heavy that they are sure to win.

    Counted in full, a few of those would leave next to no chance for all the others.
    """
    total, n_rows = float(points.summary.weights[0]), int(points.summary.counts[0])
    if len(weights := np.sort(points.pilot_weights)) == 0:
        return total
    cap = weights[-1 - min(len(weights) * size // n_rows, len(weights) - 1) // 2]
    return min(total, n_rows * float(np.minimum(weights, cap).mean()))


def _rough_centers(points: Points, n_clusters: int, rng: np.random.Generator) -> tuple[Host, float]:
    """Centres for the bulk of the data, and the mean squared distance of that bulk to them."""
    total = float(points.summary.variances.sum()) or 1.0
    if len(points.pilot) < _ROUGH_CENTERS * _ROUGH_SUPPORT:
        return points.summary.means.astype(points.space.dtype), total
    n_centers = min(2 * n_clusters, _ROUGH_CENTERS)  # A cluster left out would pass for spread.
    step = max(1, len(points.pilot) // (_PILOT_ROWS_PER_CENTER * n_centers))
    block = Block(points.pilot[::step], points.space)
    seeds = scattered(Sample.of(block, np.arange(block.n_rows)), rng.random(n_centers))
    centers = seeds[:, : points.n_features]
    labels, errors = block.kernels.nearest(block, centers)
    supported = np.bincount(labels, minlength=len(centers)) >= _ROUGH_SUPPORT
    return centers[supported], max(float(errors[supported[labels]].mean()), 1e-100 * total)


def _uniforms(seed: int, block: Block) -> Host:
    """A number for each row that depends on its position alone, whatever the chunks."""
    rng = np.random.Generator(np.random.PCG64(seed).advance(block.start))
    if block.kept is None:
        return rng.random(block.n_rows)
    return rng.random(len(block.kept))[block.kept]


def _joined(parts: list[Coreset]) -> Coreset:
    limit, rows = min(part.limit for part in parts), Rows.join([part.rows for part in parts])
    tickets = np.concatenate([part.tickets for part in parts])
    if (valid := tickets < limit).all():
        return Coreset(rows, tickets, limit)
    return Coreset(rows.select(valid), tickets[valid], limit)
