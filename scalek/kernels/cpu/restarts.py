"""Many quick starts on a sample, without a return to Python between them."""

from typing import NamedTuple

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import kernel
from scalek.kernels.cpu.nearest import SPARE, nearest_two
from scalek.kernels.cpu.partition import Partition, Sample, settle
from scalek.kernels.cpu.simd import lanes_of, load_like, minimum, scratch, store
from scalek.kernels.cpu.staging import copy_row, squared_distance
from scalek.kernels.cpu.tiles import WIDE_PANELS

_TOLERANCE = 1e-4


class Restarts(NamedTuple):
    centers: Host  # (restarts, clusters, padded features)
    sse: Host
    n_passes: int  # Of them all.


def scattered(sample: Sample, draws: Host) -> Host:
    """A padded centre for each of some uniform `draws`, in rounds that double their number."""
    centers = np.empty((len(draws), sample.rows.shape[1]), sample.rows.dtype)
    _scatter(sample, draws, 1, centers)
    return centers


@kernel
def _scatter(sample: Sample, draws: Host, growth: int, centers: Host) -> None:
    """Fill `centers` with rows that uniform `draws` pick by their error, as plain k-means++ does.

    Each round adds one centre, and `growth` more for every one so far.
    """
    n_rows, lanes, count = len(sample.rows), lanes_of(centers), 0
    closest, ends = scratch(centers, n_rows + SPARE), scratch(draws, n_rows)
    while count < len(centers):
        total, added = 0.0, centers[count : count + 1 + growth * count]
        for row in range(np.uintp(n_rows)):
            ends[row] = total = total + sample.weights[row] * (closest[row] if count else 1)
        for c in range(len(added)):
            low, high = 0, n_rows - 1
            while low < high:
                middle = (low + high) // 2
                above = ends[middle] > draws[count + c] * total
                low, high = (low, middle) if above else (middle + 1, high)
            copy_row(sample.rows, low, added, c)
        for first in range(0, n_rows, WIDE_PANELS * lanes):
            best = nearest_two(added, sample.panels, first // lanes)[1]
            store(closest, first, minimum(best, load_like(best, closest, first)) if count else best)
        count += len(added)


def restarts(summary: Sample, sample: Sample, draws: Host) -> Restarts:
    """For each row of uniform `draws`, seed by plain k-means++ and settle.

    The odd ones do that on the `summary`, which has no more rows, before they settle on the sample.
    """
    centers = np.empty((*draws.shape, sample.rows.shape[1]), sample.rows.dtype)
    sse, partition = np.empty(len(draws)), Partition.around(np.empty_like(centers[0]), sample)
    return Restarts(centers, sse, _restarts(summary, sample, partition, draws, centers, sse))


@kernel
def _restarts(
    summary: Sample, sample: Sample, partition: Partition, draws: Host, results: Host, sse: Host
) -> int:
    n_passes = 0
    for run in range(len(draws)):
        _scatter(summary if run % 2 else sample, draws[run], np.intp(0), partition.centers)
        if run % 2:
            settle(summary, partition, _TOLERANCE)
        sse[run], own_passes = settle(sample, partition, _TOLERANCE)
        n_passes += own_passes + 1
        for c in range(len(partition.centers)):
            copy_row(partition.centers, c, results[run], c)
    return n_passes


@kernel
def mismatch(first: Host, second: Host) -> float:
    """The greatest squared distance from a centre of either set to the other set."""
    greatest = 0.0
    for own, others in ((first, second), (second, first)):
        for c in range(len(own)):
            least = np.inf
            for other in range(len(others)):
                square = squared_distance(own, c, others, other)
                least = square if square < least else least
            greatest = least if least > greatest else greatest
    return greatest
