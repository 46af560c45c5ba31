"""Means, spreads and ranges in one read."""

import numpy as np

from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.jit import kernel
from scalek.kernels.cpu.simd import fma, lanes_of, load, maximum, minimum, scratch, store
from scalek.kernels.cpu.staging import Source, source_of, stage_from, staged_length, weight_of
from scalek.kernels.records import Moments

_NO_CODES = np.empty(0, np.int32)


def moments(block: Block, n_clusters: int) -> Moments:
    codes = _NO_CODES if block.codes is None else block.codes
    counts, weights, sums, limits = _moments(source_of(block.precise), codes, n_clusters)
    features = slice(block.rows.shape[1])
    pivots, first, second = sums[:, :, features]
    offsets = first / np.where(counts > 0, weights, 1)[:, None]
    squares = np.maximum(second - first * offsets, 0)
    return Moments(counts, weights, pivots + offsets, squares, *limits[:, features])


@kernel
def _moments(source: Source, codes: Host, n_clusters: int) -> tuple[Host, Host, Host, Host]:
    """Sum powers of each row's offset from the first of its cluster, so that nothing cancels."""
    length, width = staged_length(source), len(source.shift)
    picks, rows = scratch(np.intp, length), scratch(source.shift, (length, width))
    counts, weights = scratch(np.int64, n_clusters), scratch(rows, n_clusters)
    sums, limits = scratch(rows, (3, n_clusters, width)), scratch(rows, (2, width))
    for j in range(width):
        limits[0, j], limits[1, j] = np.inf, -np.inf
    for start in range(0, source.n_rows, length):
        for r in range(stage_from(source, start, picks, rows)):
            cluster = np.uintp(codes[start + r] if len(codes) else 0)
            weight = weight_of(source, start + r)
            is_pivot = weight > 0 and counts[cluster] == 0
            counts[cluster] += weight > 0
            weights[cluster] += weight
            for j in range(0, width, lanes_of(rows)):
                values = load(rows, (r, j))
                if is_pivot:
                    store(sums, (0, cluster, j), values)
                offset = values - load(sums, (0, cluster, j))
                weighted = offset * weight
                store(sums, (1, cluster, j), load(sums, (1, cluster, j)) + weighted)
                store(sums, (2, cluster, j), fma(weighted, offset, load(sums, (2, cluster, j))))
                if weight > 0:
                    store(limits, (0, j), minimum(values, load(limits, (0, j))))
                    store(limits, (1, j), maximum(values, load(limits, (1, j))))
    return counts, weights, sums, limits
