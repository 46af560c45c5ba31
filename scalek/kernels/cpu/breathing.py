"""Choose centres to add to a settled partition, and centres to drop from one."""

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import helper, kernel
from scalek.kernels.cpu.partition import Partition, Sample
from scalek.kernels.cpu.simd import fma, lanes_of, load, scratch, store
from scalek.kernels.cpu.staging import copy_row, squared_distance


@kernel
def add_centers(
    sample: Sample, partition: Partition, noise: Host, draws: Host, result: Host
) -> int:
    """Give a second centre to the clusters of highest error times `noise`, toward a far row.

    Two uniform `draws` for each choose the row, by its error, and how far toward it to go. Fills
    `result` with all the centres, and returns their number.
    """
    centers, labels, own = partition.centers, partition.labels, partition.own
    k, errors, scores = len(centers), scratch(noise, len(noise)), scratch(noise, len(noise))
    for row in range(np.uintp(len(sample.rows))):
        errors[np.uintp(labels[row])] += sample.weights[row] * own[row]
    for c in range(k):
        scores[c] = -errors[c] * noise[c] if errors[c] > 0 else np.inf
        copy_row(centers, c, result, c)
    places, left, drawn = scratch(np.intp, k), scratch(noise, k), scratch(np.intp, k)
    count = k
    for _ in range(len(result) - k):
        c = _take_least(scores)
        if c >= 0:
            places[c], left[c], count = count, draws[count - k, 0] * errors[c], count + 1
    for row in range(np.uintp(len(sample.rows))):
        cluster = np.uintp(labels[row])
        drawn[cluster] = np.intp(row) if left[cluster] >= 0 else drawn[cluster]
        left[cluster] -= sample.weights[row] * own[row]
    for c in range(k):
        for j in range(0, centers.shape[1] if places[c] else 0, lanes_of(centers)):
            way = load(sample.rows, (drawn[c], j)) - load(centers, (c, j))
            store(result, (places[c], j), fma(way, draws[places[c] - k, 1], load(centers, (c, j))))
    return count


@kernel
def drop_centers(sample: Sample, partition: Partition, noise: Host, result: Host) -> None:
    """Fill `result` with the centres, but for those of least use times `noise`.

    The nearest to a dropped one stays, to take over its rows.
    """
    centers, uses = partition.centers, scratch(noise, len(noise))
    for row in range(np.uintp(len(sample.rows))):
        cluster, loss = np.uintp(partition.labels[row]), partition.other[row] - partition.own[row]
        uses[cluster] += sample.weights[row] * loss * noise[cluster]
    dropped = scratch(np.intp, len(centers))
    for _ in range(len(centers) - len(result)):
        c = _take_least(uses)
        heir, least = c, np.inf
        for other in range(len(centers)):
            square = squared_distance(centers, c, centers, other)
            if other != c and square < least:
                heir, least = other, square
        dropped[c], uses[heir] = 1, np.inf
    count = 0
    for c in range(len(centers)):
        if not dropped[c] and count < len(result):
            copy_row(centers, c, result, count)
            count += 1


@helper
def _take_least(values: Host) -> int:
    """The position of the least, which becomes infinite; or -1 if all are."""
    position, least = -1, np.inf
    for i in range(len(values)):
        if values[i] < least:
            position, least = i, values[i]
    if position >= 0:
        values[position] = np.inf
    return position
