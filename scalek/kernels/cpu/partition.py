"""Hartigan's method on a sample that is held in memory.

It moves one row at a time, and counts what the move does to both means. So it stops at better
partitions than Lloyd's method, in fewer rounds. A round finds every row's best other cluster
with the dense tile, then tries the promising moves one by one.
"""

from typing import NamedTuple

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import inlined, kernel
from scalek.kernels.cpu.nearest import SPARE, compare_clusters, nearest_two
from scalek.kernels.cpu.simd import fma, lanes_of, load, load_like, store
from scalek.kernels.cpu.staging import padded, panels_of, squared_distance
from scalek.kernels.cpu.tiles import WIDE_PANELS
from scalek.kernels.records import Neighbours


class Sample(NamedTuple):
    """Weighted points, laid out once for many rounds."""

    rows: Host
    panels: Host
    weights: Host

    @classmethod
    def of(cls, points: Host, weights: Host) -> "Sample":
        whole_tiles = np.concatenate([points, np.zeros((SPARE, points.shape[1]), points.dtype)])
        return cls(padded(points, points.dtype), panels_of(whole_tiles, points.dtype), weights)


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
    """Make the moves that lower the SSE, unless they promise less than a share `least_gain`.

    Returns the SSE before them, and whether any was made. Either way, `own` and `other` become
    plain squared distances.
    """
    rows, centers, labels, sizes = (
        sample.rows,
        partition.centers,
        partition.labels,
        partition.weights,
    )
    own, other, terms = partition.own, partition.other, partition.terms
    sse = promised = 0.0
    for row in range(np.uintp(len(rows))):
        source, target = np.uintp(labels[row]), np.uintp(partition.cluster[row])
        own[row] /= terms[0, source]
        other[row] /= terms[0, target]
        sse += sample.weights[row] * own[row]
    moved = False
    for attempt in range(2):
        for row in range(np.uintp(len(rows))):
            source, target = np.uintp(labels[row]), np.uintp(partition.cluster[row])
            weight, near, far = sample.weights[row], own[row], other[row]
            if not _pays(near, far, sizes[source], sizes[target], weight):
                continue
            if attempt == 0:
                promised += weight * (
                    near * sizes[source] / (sizes[source] - weight)
                    - far * sizes[target] / (sizes[target] + weight)
                )
                continue
            near = squared_distance(rows, row, centers, source)
            far = squared_distance(rows, row, centers, target)
            if _pays(near, far, sizes[source], sizes[target], weight):
                labels[row], moved = target, True
                _add(sample, partition, row, source, -weight)
                _add(sample, partition, row, target, weight)
                _refresh(partition, source)
                _refresh(partition, target)
        if promised <= least_gain * sse:
            break
    return sse, moved


@inlined
def _pays(near: float, far: float, source: float, target: float, weight: float) -> bool:
    """Whether leaving a cluster of weight `source` saves more than joining `target` costs."""
    saved, spent = near * source * (target + weight), far * target * (source - weight)
    return (spent < saved * (1 - 1e-6)) & (weight < source * (1 - 1e-9))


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
