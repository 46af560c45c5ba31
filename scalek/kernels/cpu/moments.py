"""Means, spreads and ranges in one read."""

import numpy as np

from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.jit import kernel
from scalek.kernels.cpu.simd import lanes_of, load, maximum, minimum, scratch, store
from scalek.kernels.cpu.staging import Source, source_of, stage_from, staged_length, weight_of
from scalek.kernels.records import Moments

_NO_CODES = np.empty(0, np.int32)


def moments(block: Block, n_clusters: int) -> Moments:
    codes = _NO_CODES if block.codes is None else block.codes
    counts, weights, sums, limits = _moments(source_of(block.precise), codes, n_clusters)
    features = slice(block.rows.shape[1])
    pivots, first, second = sums[:, :, features]
    return Moments.around(counts, weights, pivots, first, second, *limits[:, features])


@kernel
def _moments(source: Source, codes: Host, n_clusters: int) -> tuple[Host, Host, Host, Host]:
    """Sum powers of each row's offset from the first of its cluster, so that nothing cancels."""
    length, width = staged_length(source, 16), len(source.shift)
    picks, rows = scratch(np.intp, length), scratch(source.shift, (length, width))
    counts, weights = scratch(np.int64, n_clusters), scratch(rows, n_clusters)
    sums, limits = scratch(rows, (3, n_clusters, width)), scratch(rows, (2, width))
    for j in range(width):
        limits[0, j], limits[1, j] = np.inf, -np.inf
    for start in range(0, source.n_rows, length):
        count, first = stage_from(source, start, picks, rows), 0
        while first < count:  # A run of rows in one cluster is summed in registers.
            cluster, stop = np.uintp(codes[start + first] if len(codes) else 0), first + 1
            while stop < count and (len(codes) == 0 or codes[start + stop] == codes[start + first]):
                stop += 1
            n_counted, run_weight, pivot = 0, 0.0, -1
            for r in range(stop - 1, first - 1, -1):
                weight = weight_of(source, start + r)
                n_counted, run_weight = n_counted + (weight > 0), run_weight + weight
                pivot = r if weight > 0 else pivot
            for j in range(0, width, lanes_of(rows)):
                if counts[cluster] == 0 and pivot >= 0:
                    store(sums, (0, cluster, j), load(rows, (pivot, j)))
                origin = load(sums, (0, cluster, j))
                low, high = load(limits, (0, j)), load(limits, (1, j))
                offsets, squares = load(sums, (1, cluster, j)), load(sums, (2, cluster, j))
                for r in range(first, stop):
                    values, weight = load(rows, (r, j)), weight_of(source, start + r)
                    weighted = (values - origin) * weight
                    offsets, squares = offsets + weighted, squares + weighted * (values - origin)
                    if weight > 0:
                        low, high = minimum(values, low), maximum(values, high)
                store(sums, (1, cluster, j), offsets)
                store(sums, (2, cluster, j), squares)
                store(limits, (0, j), low)
                store(limits, (1, j), high)
            counts[cluster] += n_counted
            weights[cluster] += run_weight
            first = stop
    return counts, weights, sums, limits
