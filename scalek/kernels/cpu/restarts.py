"""Many quick starts on a sample, without a return to Python between them."""

from typing import NamedTuple

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import helper, kernel
from scalek.kernels.cpu.nearest import SPARE, nearest_two
from scalek.kernels.cpu.partition import Partition, Sample, settle
from scalek.kernels.cpu.simd import lanes_of, load_like, minimum, scratch, store
from scalek.kernels.cpu.staging import copy_row, squared_distance
from scalek.kernels.cpu.tiles import WIDE_PANELS

_TOLERANCE = 1e-4
_NO_STAKES = np.empty(0)


class Restarts(NamedTuple):
    centers: Host  # (restarts, clusters, padded features)
    sse: Host
    independent_sse: Host  # Of those that owe nothing to a shared coarse sample.
    n_passes: int  # Of them all.


def scattered(sample: Sample, draws: Host) -> Host:
    """A padded centre for each of some uniform `draws`, by plain k-means++."""
    return _seeded(sample, draws, False, _NO_STAKES)


def covering(sample: Sample, draws: Host) -> Host:
    """The same in rounds that double the centres, each of which also takes the farthest row."""
    return _seeded(sample, draws, True, np.ones(len(sample.rows)))


def _seeded(sample: Sample, draws: Host, doubling: bool, stakes: Host) -> Host:
    centers = np.empty((len(draws), sample.rows.shape[1]), sample.rows.dtype)
    _seed(sample, draws, doubling, stakes, centers)
    return centers


@kernel
def _seed(sample: Sample, draws: Host, doubling: bool, stakes: Host, centers: Host) -> None:
    """With `stakes`, a round first takes the row whose squared distance times stake is greatest."""
    n_rows, lanes, count = len(sample.rows), lanes_of(centers), 0
    closest, ends = scratch(centers, n_rows + SPARE), scratch(draws, n_rows)
    while count < len(centers):
        total, added = 0.0, centers[count : count + 1 + doubling * count]
        for row in range(np.uintp(n_rows)):
            ends[row] = total = total + sample.weights[row] * (closest[row] if count else 1)
        for c in range(len(added)):
            copy_row(sample.rows, _first_above(ends, draws[count + c] * total), added, c)
        if count and len(stakes):
            copy_row(sample.rows, _greatest_product(stakes, closest), added, np.intp(0))
        for first in range(0, n_rows, WIDE_PANELS * lanes):
            best = nearest_two(added, sample.panels, first // lanes)[1]
            store(closest, first, minimum(best, load_like(best, closest, first)) if count else best)
        count += len(added)


@helper
def _greatest_product(first: Host, second: Host) -> int:
    position, greatest = 0, 0.0
    for i in range(len(first)):
        product = first[np.uintp(i)] * second[np.uintp(i)]
        if product > greatest:
            position, greatest = i, product
    return position


@helper
def _first_above(ascending: Host, value: float) -> int:
    """Or the last."""
    low, high = 0, len(ascending) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if ascending[middle] > value else (middle + 1, high)
    return low


def restarts(coarse: Sample, sample: Sample, draws: Host) -> Restarts:
    """For each row of uniform `draws`, seed and settle.

    The odd ones do that on `coarse`, which has no more rows, before they settle on the sample. The
    first is seeded on the rows of greatest error, which a small far cluster would be.
    """
    centers = np.empty((*draws.shape, sample.rows.shape[1]), sample.rows.dtype)
    sse, partition = np.empty(len(draws)), Partition.around(np.empty_like(centers[0]), sample)
    n_passes = _restarts(coarse, sample, partition, draws, centers, sse)
    return Restarts(centers, sse, sse if coarse is sample else sse[::2], n_passes)


@kernel
def _restarts(
    coarse: Sample, sample: Sample, partition: Partition, draws: Host, results: Host, sse: Host
) -> int:
    n_passes, doubling = 0, np.bool_(False)  # A literal would compile `_seed` again.
    for run in range(len(draws)):
        stakes = sample.weights[: len(sample.rows) if run == 0 else 0]
        _seed(coarse if run % 2 else sample, draws[run], doubling, stakes, partition.centers)
        if run % 2:
            settle(coarse, partition, _TOLERANCE)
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
