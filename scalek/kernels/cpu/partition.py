"""Hartigan's method on a sample that is held in memory.

It moves one row at a time, and counts what the move does to both means. So it stops at better
partitions than Lloyd's method, in fewer rounds. A round finds every row's best other cluster
with the dense tile, then sweeps a few times over the rows that are close to moving.
"""

from typing import NamedTuple

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import helper, inlined, kernel
from scalek.kernels.cpu.nearest import SPARE, compare_clusters, nearest_two
from scalek.kernels.cpu.simd import VECTOR_BYTES, fma, lanes_of, load, load_like, scratch, store
from scalek.kernels.cpu.staging import pack, squared_distance
from scalek.kernels.cpu.tiles import WIDE_PANELS
from scalek.kernels.records import Neighbours

_CLOSE = 1.15  # Rows are tried if moving them would cost at most this many times what it saves.
_SWEEPS = 4


class Sample(NamedTuple):
    """Weighted points, laid out once for many rounds."""

    rows: Host
    panels: Host
    weights: Host

    @classmethod
    def of(cls, points: Host, weights: Host) -> "Sample":
        n_rows, lanes = len(points), VECTOR_BYTES // points.itemsize
        rows = np.zeros((n_rows + SPARE, -(-points.shape[1] // lanes) * lanes), points.dtype)
        rows[:n_rows, : points.shape[1]] = points
        return cls(
            rows[:n_rows], _packed(rows, -(-n_rows // SPARE) * SPARE, points.shape[1]), weights
        )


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
        """Room for clusters around padded `centers`, which `assign` and `recenter` fill."""
        k, n = len(centers), len(sample.rows) + SPARE
        own, other = np.empty((2, n), centers.dtype)
        labels, cluster = np.empty((2, n), np.int32)
        terms = np.zeros((2, k), centers.dtype)
        return cls(
            centers, np.zeros(centers.shape), np.zeros(k), terms, labels, own, other, cluster
        )


@kernel
def _packed(rows: Host, count: int, n_features: int) -> Host:
    panels = scratch(rows, (count // lanes_of(rows), n_features, lanes_of(rows)))
    pack(rows, count, panels)
    return panels


@kernel
def assign(start: int, stop: int, panels: Host, centers: Host, labels: Host) -> None:
    """Label the rows from `start`, a multiple of 64, with their nearest centres."""
    for row in range(start, stop, WIDE_PANELS * lanes_of(centers)):
        store(labels, row, nearest_two(centers, panels, row // lanes_of(centers))[0])


@kernel
def compare(start: int, stop: int, sample: Sample, partition: Partition) -> None:
    """Find the cheapest other cluster for the rows from `start`, a multiple of 64."""
    centers, terms, panels, labels = (
        partition.centers,
        partition.terms,
        sample.panels,
        partition.labels,
    )
    found = Neighbours(partition.own, partition.other, partition.cluster)
    for row in range(start, stop, WIDE_PANELS * lanes_of(centers)):
        compare_clusters(
            centers, terms, False, panels, row // lanes_of(centers), labels, row, found
        )


@kernel
def recenter(sample: Sample, partition: Partition) -> None:
    """Put each centre at the mean of its rows. The weights must average 1."""
    for row in range(len(sample.rows)):
        _add(sample, partition, row, partition.labels[row], sample.weights[row])
    for cluster in range(len(partition.centers)):
        _refresh(partition, cluster)


@kernel
def transfer(sample: Sample, partition: Partition, least_gain: float) -> tuple[float, bool]:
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
            source, target, weight = (
                np.uintp(labels[row]),
                np.uintp(others[row]),
                sample.weights[row],
            )
            left, joined = sizes[source] - weight, sizes[target] + weight
            saved = squared_distance(rows, row, centers, source) * sizes[source] * joined
            spent = squared_distance(rows, row, centers, target) * sizes[target] * left
            if spent < saved * (1 - 1e-6) and left > 1e-9 * weight:
                gain += weight * (saved - spent) / (left * joined)
                labels[row], others[row], own[row], other[row] = (
                    target,
                    source,
                    other[row],
                    own[row],
                )
                _shift(sample, partition, row, source, -weight)
                _shift(sample, partition, row, target, weight)
        if gain - before <= least_gain * sse:
            break
    return sse - gain, gain > least_gain * sse


@helper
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
