"""Sums of distances by cluster, for the silhouette. No distance is ever stored.

A program takes some queries against one piece of a cluster. In float32 it runs on tensor cores.
There the error of a distance D is proportional to |x|² / D, so it also sums 1 / D, and leaves NaN
where near-duplicates make that large. A second launch fills in whatever is NaN, directly.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels import portable
from scalek.kernels.block import Block, Host
from scalek.kernels.devices import beside, to_host_briefly
from scalek.kernels.gpu.direct import by_columns, direct_tile
from scalek.kernels.gpu.halves import Staged, add_products, feature_tile, frame_of, split, stage
from scalek.kernels.gpu.launch import Tensor, Tiling, launch, tiles
from scalek.kernels.gpu.pieces import PADDED, Pieces, by_cluster, cut, rows_at
from scalek.kernels.gpu.reading import Source, consecutive, plain_source, source_of
from scalek.kernels.records import Pairing

TENSOR_WORK = 10**8  # With fewer multiplications, one direct launch is quickest.
MOST_PADDING = 4
_TENSOR_FEATURES = 5
_LONGEST_PIECE = 4096  # Bounds how many terms are summed in float32.
_MOST_CANCELLATION = tl.constexpr(4.0)


class _Tasks(NamedTuple):
    """Which queries need each piece, and where their sums go."""

    pieces: Pieces
    askers: Tensor  # Query numbers, cluster after cluster.
    edges: Tensor  # Between the clusters, in `askers`.
    most: Tensor  # The most askers that a cluster has.
    shares: Tensor  # The rows' weights, padded, in units of their piece's largest,
    heaviest: Tensor  # so that weights of any size fit in float32.
    sums: Tensor  # (pieces, queries)


def distance_sums(block: Block, pairing: Pairing) -> tuple[Host, Host]:
    counts = pairing.needed.sum(axis=0)
    stops = np.where(counts > 0, pairing.stops, pairing.starts)
    lengths = stops - pairing.starts
    if pairing.mutual.any() or not lengths.any():  # No plan for a device has mutual pairs.
        return portable.distance_sums(block, pairing)
    source, d = source_of(block), block.rows.shape[1]
    points = beside(np.ascontiguousarray(pairing.points, block.space.dtype), block.rows)
    order = None if pairing.order is None else beside(pairing.order.astype(np.int32), block.rows)
    pieces, edges, n_padded = cut(block.rows, order, pairing.starts, stops, _LONGEST_PIECE)
    tasks, n_pieces = _tasks(block, pairing.needed, counts, pieces, n_padded), len(pieces.starts)
    by_products = bool(
        block.space.dtype == np.float32
        and not pairing.manhattan
        and d >= _TENSOR_FEATURES
        and n_padded <= MOST_PADDING * lengths.sum()
        and int(counts @ lengths) * (d + 8) >= TENSOR_WORK
    )
    if by_products:
        longest, tiling = min(_LONGEST_PIECE, lengths.max()) + PADDED.value, sums_tiling(d)
        arguments = plain_source(points), stage(source, pieces, n_padded, longest), tasks
        n_programs = n_pieces * tiles(tasks.most, tiling.rows)
        launch(_sum_by_products, n_programs, tiling, *arguments, WHOLE=d <= tiling.features)
    tiling = Tiling(64, 64)
    n_programs = n_pieces * tiles(tasks.most, tiling.targets)
    flags = {"MENDING": by_products, "MANHATTAN": pairing.manhattan}
    launch(_sum_directly, n_programs, tiling, by_columns(points), source, tasks, **flags)
    return to_host_briefly(by_cluster(tasks.sums, edges).T.copy()), np.empty(0)


def _tasks(block: Block, needed: Host, counts: Host, pieces: Pieces, n_padded: int) -> _Tasks:
    xp, n_pieces = array_namespace(block.rows), len(pieces.starts)
    tasks = _Tasks(
        pieces,
        beside((np.flatnonzero(needed.T) % len(needed)).astype(np.int32), block.rows),
        beside(np.append(0, counts.cumsum()).astype(np.int32), block.rows),
        int(counts.max()),
        xp.empty(n_padded, dtype=block.space.dtype),
        xp.empty(n_pieces, dtype=np.float64),
        xp.zeros((n_pieces, len(needed)), dtype=np.float64),
    )
    launch(_share_out, n_pieces, Tiling(PADDED.value), block.placed_weights, tasks)
    return tasks


def sums_tiling(d: int) -> Tiling:
    features = feature_tile(d)
    return Tiling(128, 64 if d <= features else 128, features, 4 if d <= 32 else 8, 2)


@triton.jit
def _task(tasks: _Tasks, COUNT: tl.constexpr) -> tuple[Tensor, Tensor, Tensor]:
    """This program's piece, its queries, and which of those are real."""
    n_tiles = tl.cdiv(tasks.most, COUNT)
    piece, tile = tl.program_id(0) // n_tiles, tl.program_id(0) % n_tiles
    edge = tasks.edges + tl.load(tasks.pieces.clusters + piece)
    positions, live = consecutive(tl.load(edge) + tile * COUNT, tl.load(edge + 1), COUNT)
    return piece, tl.load(tasks.askers + positions), live


@triton.jit
def _extent(pieces: Pieces, piece: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where a piece starts and stops, and where it starts in padded copies."""
    slot = tl.load(pieces.slots + piece).to(tl.int64) * PADDED
    return tl.load(pieces.starts + piece), tl.load(pieces.stops + piece), slot


@triton.jit
def _share_out(weights: Tensor, tasks: _Tasks, TILE: tl.constexpr) -> None:
    start, stop, slot = _extent(tasks.pieces, tl.program_id(0))
    heaviest = tl.full((), 1.0 if weights is None else 1e-300, tl.float64)
    if weights is not None:
        for first in range(start, stop, TILE.rows):
            rows = rows_at(tasks.pieces.order, consecutive(first, stop, TILE.rows)[0])
            heaviest = tl.maximum(heaviest, tl.max(tl.load(weights + rows)))
    for offset in range(0, stop - start, TILE.rows):
        positions, exists = consecutive(start + offset, stop, TILE.rows)
        shares = exists.to(tl.float64)
        if weights is not None:
            shares *= tl.load(weights + rows_at(tasks.pieces.order, positions)) / heaviest
        tl.store(tasks.shares + slot + offset + tl.arange(0, TILE.rows), shares)
    tl.store(tasks.heaviest + tl.program_id(0), heaviest)


@triton.jit
def _sum_by_products(
    queries: Source, staged: Staged, tasks: _Tasks, WHOLE: tl.constexpr, TILE: tl.constexpr
) -> None:
    piece, askers, live = _task(tasks, TILE.rows)
    if tl.max(live.to(tl.int32)) == 0:
        return
    start, stop, slot = _extent(tasks.pieces, piece)
    frame, total = frame_of(staged, piece), tl.zeros((TILE.rows,), tl.float32)
    norms, inverses, numbers = total, total, tl.arange(0, TILE.targets)[None, :]
    if WHOLE:
        high, low, norms = split(queries, askers, staged, frame, 0, TILE)
    for offset in range(0, stop - start, TILE.targets):
        first = slot + offset
        squares = tl.zeros((TILE.rows, TILE.targets), tl.float32)
        if WHOLE:
            squares = add_products(squares, high, low, staged, first, 0, True, TILE)
        else:
            norms = tl.zeros_like(norms)
            for j in range(0, queries.n_features, TILE.features):
                high, low, part = split(queries, askers, staged, frame, j, TILE)
                # Tensor cores round down, so long sums are made outside them.
                squares += add_products(
                    tl.zeros_like(squares), high, low, staged, first, j, True, TILE
                )
                norms += part
        # The nudge keeps a row's distance to itself from being zero, whose inverse is infinite.
        squares += tl.load(staged.norms + first + numbers)
        squares = tl.abs(squares + (norms * (1 + 2**-23) + 2**-28)[:, None])
        inverse = tl.rsqrt(squares) * tl.load(tasks.shares + first + numbers)
        inverses += tl.sum(inverse, 1)
        total += tl.sum(inverse * squares, 1)
    sound = (2 * norms + 2**-4) * inverses <= _MOST_CANCELLATION * total
    unit = tl.load(tasks.heaviest + piece) / tl.load(frame + staged.width)
    result = tl.where(sound, total, float("nan")) * unit
    tl.store(tasks.sums + piece.to(tl.int64) * queries.n_rows + askers, result, live)


@triton.jit
def _sum_directly(
    queries: Source,
    source: Source,
    tasks: _Tasks,
    MENDING: tl.constexpr,
    MANHATTAN: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    piece, askers, live = _task(tasks, TILE.targets)
    places = tasks.sums + piece.to(tl.int64) * queries.n_rows + askers
    if MENDING:
        live &= ~(tl.load(places) < float("inf"))
    if tl.max(live.to(tl.int32)) == 0:
        return
    start, stop, slot = _extent(tasks.pieces, piece)
    total = tl.zeros((TILE.rows, TILE.targets), source.arithmetic)
    for offset in range(0, stop - start, TILE.rows):
        rows = rows_at(tasks.pieces.order, consecutive(start + offset, stop, TILE.rows)[0])
        values = direct_tile(source, rows, queries, askers, MANHATTAN)
        shares = tl.load(tasks.shares + slot + offset + tl.arange(0, TILE.rows)[:, None])
        total += (values if MANHATTAN else tl.sqrt(values)) * shares
    tl.store(places, tl.sum(total, 0) * tl.load(tasks.heaviest + piece), live)
