"""Draw rows at random, wherever they are.

The rows are laid end to end, each as long as its *mass*, and a draw is a position along that
line. Positions come from the host, so chunking does not change which rows are drawn.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from scalek.data.points import Points
from scalek.data.table import Table
from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside, pick, to_host

Mass = Callable[[Block], Array]  # On the host or beside the rows. None means 1 for every row.


class Rows(NamedTuple):
    """Some rows, on the host."""

    points: Host
    weights: Host
    codes: Host
    masses: Host
    ids: Host  # Tell the rows apart, and ascend in the order of the input.

    def select(self, which: Host | slice) -> "Rows":
        return Rows(*(values[which] for values in self))

    @staticmethod
    def join(parts: "list[Rows]") -> "Rows":
        return parts[0] if len(parts) == 1 else Rows(*map(np.concatenate, zip(*parts, strict=True)))


def weight_mass(block: Block) -> Host | None:
    return block.weights


def take_rows(block: Block, indices: Host, masses: Array = None) -> Rows:
    ones = np.ones(len(indices))
    return Rows(
        to_host(block.kernels.take(block, indices)),
        ones if block.weights is None else block.weights[indices],
        np.zeros(len(indices), np.int32) if block.codes is None else block.codes[indices],
        ones if masses is None else pick(masses, indices),
        block.start + indices,
    )


def all_rows(table: Table) -> Rows:
    return Rows.join(table.collect(lambda block: take_rows(block, np.arange(block.n_rows))))


def draw(
    table: Table,
    totals: Host,
    fractions: Host,
    mass: Mass = weight_mass,
    clusters: Host | None = None,
) -> Rows:
    """The row at each of some `fractions` of the total mass. Only blocks that are hit are read.

    `totals` has a row per block and one column. Or it has a column per cluster, and each draw is
    within the cluster that `clusters`, which ascend, give for it.
    """
    if len(totals) == 1 and clusters is None:  # Small data has no blocks to choose between.
        positions = fractions * totals[0, 0]
        return table.collect(lambda block: _draw_in(block, mass(block), positions))[0]
    numbers, within = np.empty(len(fractions), np.intp), np.empty(len(fractions))
    for cluster, draws in _by_value(clusters):
        masses = totals[:, cluster]
        positions = fractions[draws] * masses.sum()
        numbers[draws] = found = _find(masses, len(masses), positions)
        within[draws] = np.maximum(positions - masses.cumsum()[found] + masses[found], 0)

    def task(block: Block) -> Rows:
        masses, mine = mass(block), numbers == block.number
        if clusters is None:
            return _draw_in(block, masses, within[mine])
        order, edges = block.by_cluster(totals.shape[1])
        positions, found = within[mine], np.empty(mine.sum(), np.intp)
        for cluster, draws in _by_value(clusters[mine]):
            start, stop = edges[cluster : cluster + 2].tolist()
            own = None if masses is None else pick(masses, to_host(order[start:stop]))
            found[draws] = start + _find(own, stop - start, positions[draws])
        return take_rows(block, pick(order, found), masses)

    drawn = Rows.join(table.collect(task, only=np.unique(numbers)))
    return drawn.select(np.argsort(np.argsort(numbers, kind="stable")))


def sample_rows(points: Points, size: int, rng: np.random.Generator) -> Rows:
    """Up to `size` distinct rows, each as likely as any other."""
    if points.n_rows <= size:
        return all_rows(points)
    chosen = np.sort(rng.choice(points.n_rows, size, replace=False))
    return draw(points, points.sizes[:, None], (chosen + 0.5) / points.n_rows, lambda block: None)


def _by_value(ascending: Host | None) -> list[tuple[int, slice]]:
    if ascending is None:
        return [(0, slice(None))]
    values, starts = np.unique(ascending, return_index=True)
    return list(zip(values, map(slice, starts, [*starts[1:], None]), strict=True))


def _draw_in(block: Block, masses: Array, positions: Host) -> Rows:
    return take_rows(block, _find(masses, block.n_rows, positions), masses)


def _find(masses: Array, length: int, positions: Host) -> Host:
    """The entry that holds each position, and never one without mass."""
    if masses is None:
        return np.minimum(positions.astype(np.intp), length - 1)
    if isinstance(masses, np.ndarray):
        ends = masses.cumsum(dtype=np.float64)
        return np.minimum(ends.searchsorted(positions, "right"), ends.searchsorted(ends[-1]))
    # A parallel running sum rounds differently from entry to entry, so it must pass over zeros.
    xp = array_namespace(masses)
    (heavy,) = xp.nonzero(masses)
    ends = xp.cumulative_sum(xp.astype(xp.take(masses, heavy), xp.float64))
    found = xp.searchsorted(ends, beside(positions, ends), side="right")
    return pick(heavy, np.minimum(to_host(found), heavy.shape[0] - 1))
