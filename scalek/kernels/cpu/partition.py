"""Hartigan's method on a sample that is held in memory.

It moves one row at a time, and counts what the move does to both means. So it stops at better
partitions than Lloyd's method, in fewer rounds. A round finds every row's best other cluster
with the dense tile, then sweeps a few times over the rows that are close to moving.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from scalek.kernels.block import Block, Host
from scalek.kernels.cpu import screened
from scalek.kernels.cpu.jit import inlined, kernel
from scalek.kernels.cpu.nearest import SPARE, compare_clusters, nearest_two
from scalek.kernels.cpu.screening import screen_of
from scalek.kernels.cpu.simd import fma, lanes_of, load, load_like, scratch, store
from scalek.kernels.cpu.staging import pack, padded_points, source_of, squared_distance
from scalek.kernels.cpu.tiles import WIDE_PANELS
from scalek.kernels.records import Neighbours

_CLOSE = 1.15  # Rows are tried if moving them would cost at most this many times what it saves.
_SWEEPS, _MOST_ROUNDS = 4, 100


class Sample(NamedTuple):
    """Weighted points, laid out once for many rounds."""

    rows: Host
    panels: Host
    weights: Host

    @classmethod
    def of(cls, block: Block, picks: Host) -> "Sample":
        """Some rows of a block, with their weights scaled to average 1."""
        rows, weights = padded_points(block, picks, SPARE), block.all_weights[picks]
        panels = _packed(rows, -(-len(picks) // SPARE) * SPARE, block.rows.shape[1])
        return cls(rows[: len(picks)], panels, weights * (len(picks) / weights.sum()))


class Partition(NamedTuple):
    """Clusters of a sample."""

    centers: Host  # Padded like the sample's rows.
    sums: Host
    weights: Host
    terms: Host  # In the first row, the share of a squared distance that joining would cost.
    labels: Host
    own: Host  # These three are `Neighbours`, as of the last comparison.
    other: Host
    cluster: Host

    @classmethod
    def around(cls, centers: Host, sample: Sample) -> "Partition":
        """Room for clusters around padded `centers`, which `settle` fills."""
        k, n, dtype = len(centers), len(sample.rows) + SPARE, centers.dtype
        totals = np.zeros(centers.shape), np.zeros(k), np.zeros((2, k), dtype)
        found = np.empty(n, dtype), np.empty(n, dtype), np.empty(n, np.int32)
        return cls(centers, *totals, np.empty(n, np.int32), *found)


# Runs a task on spans of rows that start at multiples of 64.
OverRows = Callable[[Callable[[int, int], None]], None]


def lloyd_by(over_rows: OverRows, sample: Sample, partition: Partition) -> None:
    """Label the rows with their nearest centres, and move those to the means."""
    over_rows(_assigning(sample, partition))
    _recenter(sample, partition)


def settle_by(
    over_rows: OverRows, sample: Sample, partition: Partition, least_gain: float
) -> tuple[float, int]:
    """`settle`, with the passes shared out."""
    lloyd_by(over_rows, sample, partition)
    n_passes, moved = 1, True
    while moved and n_passes <= _MOST_ROUNDS:
        over_rows(_comparing(sample, partition))
        (sse, moved), n_passes = _transfer(sample, partition, least_gain), n_passes + 1
    return sse, n_passes


@kernel
def settle(sample: Sample, partition: Partition, least_gain: float) -> tuple[float, int]:
    """Move rows between clusters until a round lowers the SSE by less than a share `least_gain`.

    Returns the SSE, and how many passes over the rows it took.
    """
    start, stop = np.intp(0), len(sample.rows)
    _assign(sample, partition, start, stop)
    _recenter(sample, partition)
    n_passes, moved = 1, True
    while moved and n_passes <= _MOST_ROUNDS:
        _compare(sample, partition, start, stop)
        (sse, moved), n_passes = _transfer(sample, partition, least_gain), n_passes + 1
    return sse, n_passes


def _assigning(sample: Sample, partition: Partition) -> Callable[[int, int], None]:
    if (screen := screen_of(partition.centers, sample.rows.dtype)) is None:
        return partial(_assign, sample, partition)
    found = screened.NONE_BARRED, partition.own, partition.labels, partition.own
    return partial(screened.nearest, source_of(Block.of_points(sample.rows)), screen, *found)


def _comparing(sample: Sample, partition: Partition) -> Callable[[int, int], None]:
    if (screen := screen_of(partition.centers, sample.rows.dtype, partition.terms[0])) is None:
        return partial(_compare, sample, partition)
    found = partition.labels, partition.own, partition.cluster, partition.other
    return partial(screened.nearest, source_of(Block.of_points(sample.rows)), screen, *found)


@kernel
def _packed(rows: Host, count: int, n_features: int) -> Host:
    panels = scratch(rows, (count // lanes_of(rows), n_features, lanes_of(rows)))
    pack(rows, count, panels)
    return panels


@kernel
def _assign(sample: Sample, partition: Partition, start: int, stop: int) -> None:
    """Label some rows with their nearest centres, and note the squared distances."""
    centers, lanes = partition.centers, lanes_of(partition.centers)
    for row in range(start, stop, WIDE_PANELS * lanes):
        label, best, _ = nearest_two(centers, sample.panels, row // lanes)
        store(partition.labels, row, label)
        store(partition.own, row, best)


@kernel
def _compare(sample: Sample, partition: Partition, start: int, stop: int) -> None:
    """Find the cheapest other cluster for some rows."""
    centers, terms, labels = partition.centers, partition.terms, partition.labels
    found, lanes = Neighbours(partition.own, partition.other, partition.cluster), lanes_of(centers)
    for row in range(start, stop, WIDE_PANELS * lanes):
        compare_clusters(centers, terms, False, sample.panels, row // lanes, labels, row, found)


@kernel
def _recenter(sample: Sample, partition: Partition) -> None:
    """Put each centre at the mean of its rows. The weights must average 1."""
    for cluster in range(len(partition.centers)):
        partition.weights[cluster] = 0
        for j in range(partition.sums.shape[1]):
            partition.sums[cluster, j] = 0
    for row in range(len(sample.rows)):
        _add(sample, partition, row, partition.labels[row], sample.weights[row])
    for cluster in range(len(partition.centers)):
        _refresh(partition, cluster)


@kernel
def _transfer(sample: Sample, partition: Partition, least_gain: float) -> tuple[float, bool]:
    """Make the moves that lower the SSE, and turn `own` and `other` into plain squared distances.

    Returns the new SSE, and whether it fell by more than a share `least_gain`.
    """
    rows, centers, sizes = sample.rows, partition.centers, partition.weights
    labels, others, own, other = partition.labels, partition.cluster, partition.own, partition.other
    close, inverses = scratch(np.uintp, len(rows)), scratch(centers, len(centers))
    for cluster in range(len(centers)):
        inverses[cluster] = 1 / partition.terms[0, cluster]
    sse, n_close = 0.0, np.uintp(0)
    for row in range(np.uintp(len(rows))):
        source, target, weight = np.uintp(labels[row]), np.uintp(others[row]), sample.weights[row]
        near = own[row] = own[row] * inverses[source]
        far = other[row] = other[row] * inverses[target]
        sse += weight * near
        close[n_close] = row
        reach = near * _CLOSE * sizes[source] * (sizes[target] + weight)
        n_close += np.uintp(far * sizes[target] * (sizes[source] - weight) < reach)
    gain = 0.0
    for _ in range(_SWEEPS):
        before = gain
        for i in range(n_close):
            row = close[i]
            source, target = np.uintp(labels[row]), np.uintp(others[row])
            weight = sample.weights[row]
            left, joined = sizes[source] - weight, sizes[target] + weight
            saved = squared_distance(rows, row, centers, source) * sizes[source] * joined
            spent = squared_distance(rows, row, centers, target) * sizes[target] * left
            if spent < saved * (1 - 1e-6) and left > 1e-9 * weight:
                gain += weight * (saved - spent) / (left * joined)
                labels[row], others[row] = target, source
                own[row], other[row] = other[row], own[row]
                _shift(sample, partition, row, source, -weight)
                _shift(sample, partition, row, target, weight)
        if gain - before <= least_gain * sse:
            break
    return sse - gain, gain > least_gain * sse


@inlined
def _shift(sample: Sample, partition: Partition, row: int, cluster: int, weight: float) -> None:
    _add(sample, partition, row, cluster, weight)
    _refresh(partition, cluster)


@inlined
def _add(sample: Sample, partition: Partition, row: int, cluster: int, weight: float) -> None:
    sums = partition.sums
    partition.weights[cluster] += weight
    for j in range(0, sample.panels.shape[1], lanes_of(sums)):
        so_far = load(sums, (cluster, j))
        store(sums, (cluster, j), fma(load_like(so_far, sample.rows, (row, j)), weight, so_far))


@inlined
def _refresh(partition: Partition, cluster: int) -> None:
    size, sums = partition.weights[cluster], partition.sums
    partition.terms[0, cluster] = size / (size + 1) if size > 1 else 0.5
    for j in range(0, sums.shape[1] if size > 0 else 0, lanes_of(sums)):
        store(partition.centers, (cluster, j), load(sums, (cluster, j)) * (1 / size))
