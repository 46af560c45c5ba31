"""Means, spreads and ranges in one read."""

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels import portable
from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside, to_host
from scalek.kernels.gpu.launch import PROGRAMS, Tensor, launch, tiles
from scalek.kernels.gpu.pieces import Pieces, by_cluster, cut, rows_at
from scalek.kernels.gpu.reading import Source, by_rows, consecutive, read, source_of
from scalek.kernels.records import Moments


def moments(block: Block, n_clusters: int) -> Moments:
    if block.n_rows == 0:
        return portable.moments(block, n_clusters)
    xp, source, d = array_namespace(block.rows), source_of(block.precise), block.rows.shape[1]
    tiling = by_rows(source, 1024)
    n_chunks = tiles(d, tiling.features)
    order, counts, ends = _sorted(block, n_clusters)
    longest = max(4 * tiling.rows, block.n_rows * n_chunks // PROGRAMS)
    pieces, edges, _ = cut(block.rows, order, ends[:-1], ends[1:], longest)
    partial = xp.empty((len(pieces.starts), 3 * d + 1), dtype=np.float64)
    limits = xp.empty((len(partial), 2 * d), dtype=np.float64)
    firsts = beside(ends.astype(np.int32), block.rows)
    arguments = source, block.placed_weights, pieces, firsts, partial, limits
    launch(_moments, len(partial) * n_chunks, tiling, *arguments)
    sums, limits = to_host(by_cluster(partial, edges)), to_host(limits.min(axis=0))
    weights, (pivots, first, second) = sums[:, -1], np.split(sums[:, :-1], 3, axis=1)
    pivots = np.where(counts[:, None] > 0, pivots, 0)
    return Moments.around(counts, weights, pivots, first, second, limits[:d], -limits[d:])


def _sorted(block: Block, n_clusters: int) -> tuple[Array, Host, Host]:
    """An order by cluster with weightless rows last, the counts of the others, and the edges."""
    if block.codes is None and (block.weights is None or block.weights.all()):
        return None, np.array([block.n_rows]), np.array([0, block.n_rows])
    xp = array_namespace(block.rows)
    keys: Array = 0 if block.codes is None else 2 * beside(block.codes, block.rows)
    if block.weights is not None:
        keys = keys + (block.placed_weights == 0).astype(np.int32)
    order = xp.argsort(keys)
    ends = to_host(xp.searchsorted(keys[order], xp.arange(2 * n_clusters + 1, dtype=np.int32)))
    return order, np.diff(ends)[::2].astype(np.int64), ends[::2]


@triton.jit
def _moments(
    source: Source,
    weights: Tensor,
    pieces: Pieces,
    firsts: Tensor,
    partial: Tensor,
    limits: Tensor,
    TILE: tl.constexpr,
) -> None:
    """Sum powers of each row's offset from the first of its cluster, so that nothing cancels."""
    d, n_chunks = source.n_features, tl.cdiv(source.n_features, TILE.features)
    piece, chunk = tl.program_id(0) // n_chunks, tl.program_id(0) % n_chunks
    columns = chunk * TILE.features + tl.arange(0, TILE.features)
    start, stop = tl.load(pieces.starts + piece), tl.load(pieces.stops + piece)
    first = tl.load(firsts + tl.load(pieces.clusters + piece))
    pivot = read(source, rows_at(pieces.order, first), columns)
    mass = tl.zeros((TILE.rows, 1), tl.float64)
    offsets = tl.zeros((TILE.rows, TILE.features), tl.float64)
    squares, low, high = offsets, offsets + float("inf"), offsets - float("inf")
    for position in tl.range(start, stop, TILE.rows, num_stages=3):
        positions, live = consecutive(position, stop, TILE.rows)
        rows = rows_at(pieces.order, positions[:, None])
        values, weight = read(source, rows, columns[None, :]), live[:, None].to(tl.float64)
        if weights is not None:
            weight *= tl.load(weights + rows)
        offset = values - pivot[None, :]
        mass += weight
        offsets += offset * weight
        squares = tl.fma(offset * weight, offset, squares)
        low = tl.where((weight > 0) & (values < low), values, low)
        high = tl.where((weight > 0) & (values > high), values, high)
    sums, exists = partial + piece.to(tl.int64) * (3 * d + 1), columns < d
    tl.store(sums + columns, tl.where(start == first, pivot, 0), exists)
    tl.store(sums + d + columns, tl.sum(offsets, 0), exists)
    tl.store(sums + 2 * d + columns, tl.sum(squares, 0), exists)
    tl.store(sums + 3 * d, tl.sum(mass), chunk == 0)
    ends = limits + piece.to(tl.int64) * 2 * d + columns
    tl.store(ends, tl.min(low, 0), exists)
    tl.store(ends + d, -tl.max(high, 0), exists)
