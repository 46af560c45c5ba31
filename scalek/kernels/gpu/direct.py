"""Distances from differences, which nothing can cancel, in the space's own precision."""

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside, to_host
from scalek.kernels.gpu.launch import PROGRAMS, Tensor, Tiling, launch, tiles
from scalek.kernels.gpu.reading import Source, by_rows, consecutive, plain_source, read, source_of
from scalek.kernels.records import Neighbours


def by_columns(points: Array) -> Source:
    """A copy of device points that is laid out to be the targets of `direct_tile`."""
    source = plain_source(array_namespace(points).asfortranarray(points))
    return source._replace(row_step=np.int64(1))


def _tiling(targets: Source) -> Tiling:
    return Tiling(64, 16 if targets.n_rows <= 32 else 64)


@triton.jit
def direct_tile(
    source: Source, rows: Tensor, targets: Source, columns: Tensor, MANHATTAN: tl.constexpr
) -> Tensor:
    """The (rows, columns) squared Euclidean distances, or the Manhattan ones."""
    # Threads spread over the last two axes, so each reuses its loads along the first two.
    n_rows: tl.constexpr = rows.shape[0]
    n_columns: tl.constexpr = columns.shape[0]
    down, across = rows[None, :, None], tl.reshape(columns, (n_columns // 16, 16))[:, None, :]
    total = tl.zeros((n_columns // 16, n_rows, 16), source.arithmetic)
    for j in tl.range(0, source.n_features, loop_unroll_factor=4):
        difference = read(source, down, j) - read(targets, across, j)
        total = total + tl.abs(difference) if MANHATTAN else tl.fma(difference, difference, total)
    return tl.reshape(tl.permute(total, (1, 0, 2)), (n_rows, n_columns))


def _targets(block: Block, centers: Host) -> Source:
    return by_columns(beside(centers.astype(block.space.dtype, copy=False), block.rows))


def distances(block: Block, centers: Host, metric: str, room: Host | None = None) -> Array:
    source, targets = source_of(block), _targets(block, centers)
    shape = block.n_rows, len(centers)
    result = array_namespace(block.rows).empty(shape, dtype=block.space.dtype)
    tiling = _tiling(targets)
    flags = {"MANHATTAN": metric == "manhattan", "ROOT": metric == "euclidean"}
    launch(_distances, tiles(block.n_rows, tiling.rows), tiling, source, targets, result, **flags)
    return result


@triton.jit
def _distances(
    source: Source,
    targets: Source,
    result: Tensor,
    MANHATTAN: tl.constexpr,
    ROOT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    rows, live = consecutive(tl.program_id(0) * TILE.rows, source.n_rows, TILE.rows)
    for first in range(0, targets.n_rows, TILE.targets):
        columns, exists = consecutive(first, targets.n_rows, TILE.targets)
        values = direct_tile(source, rows, targets, columns, MANHATTAN)
        places = result + rows[:, None].to(tl.int64) * targets.n_rows + first
        tl.store(
            places + tl.arange(0, TILE.targets)[None, :],
            tl.sqrt(values) if ROOT else values,
            live[:, None] & exists[None, :],
        )


def neighbours(block: Block, centers: Host, offsets: Host, manhattan: bool) -> Neighbours:
    xp, dtype = array_namespace(block.rows), block.space.dtype
    found = Neighbours(*(xp.empty(block.n_rows, dtype=kind) for kind in (dtype, dtype, np.int32)))
    targets, codes = _targets(block, centers), beside(block.codes, block.rows)
    tiling = _tiling(targets)
    arguments = source_of(block), codes, targets, beside(offsets.astype(dtype), block.rows), found
    launch(_neighbours, tiles(block.n_rows, tiling.rows), tiling, *arguments, MANHATTAN=manhattan)
    return found


@triton.jit
def _neighbours(
    source: Source,
    codes: Tensor,
    targets: Source,
    offsets: Tensor,
    found: Neighbours,
    MANHATTAN: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    rows, live = consecutive(tl.program_id(0) * TILE.rows, source.n_rows, TILE.rows)
    code, cluster = tl.load(codes + rows), tl.zeros((TILE.rows,), tl.int32)
    own = tl.zeros((TILE.rows,), source.arithmetic)
    other = own + float("inf")
    for first in range(0, targets.n_rows, TILE.targets):
        columns, exists = consecutive(first, targets.n_rows, TILE.targets)
        values = direct_tile(source, rows, targets, columns, MANHATTAN)
        costs = (values * values if MANHATTAN else values) + tl.load(offsets + columns)[None, :]
        is_own = columns[None, :] == code[:, None]
        own += tl.sum(tl.where(is_own & exists[None, :], costs, 0), 1)
        least, place = tl.min(tl.where(is_own, float("inf"), costs), 1, return_indices=True)
        cluster = tl.where(least < other, first + place, cluster)
        other = tl.minimum(least, other)
    tl.store(found.own + rows, own, live)
    tl.store(found.other + rows, other, live)
    tl.store(found.cluster + rows, cluster, live)


def potentials(block: Block, candidates: Host, closest: Array) -> Host:
    xp, targets = array_namespace(block.rows), _targets(block, candidates)
    tiling = _tiling(targets)
    n_programs = min(PROGRAMS, tiles(block.n_rows, tiling.rows))
    sums = xp.empty((n_programs, len(candidates)), dtype=np.float64)
    arguments = source_of(block), block.placed_weights, closest, targets, sums
    launch(_potentials, n_programs, tiling, *arguments)
    return to_host(sums.sum(axis=0))


@triton.jit
def _potentials(
    source: Source,
    weights: Tensor,
    closest: Tensor,
    targets: Source,
    sums: Tensor,
    TILE: tl.constexpr,
) -> None:
    program = tl.program_id(0)
    for first in range(0, targets.n_rows, TILE.targets):
        columns, exists = consecutive(first, targets.n_rows, TILE.targets)
        total = tl.zeros((TILE.rows, TILE.targets), tl.float64)
        for start in range(program * TILE.rows, source.n_rows, tl.num_programs(0) * TILE.rows):
            rows, live = consecutive(start, source.n_rows, TILE.rows)
            squares = direct_tile(source, rows, targets, columns, False)
            squares = tl.minimum(squares, tl.load(closest + rows, live, 0)[:, None]).to(tl.float64)
            total += squares if weights is None else squares * tl.load(weights + rows)[:, None]
        tl.store(sums + program * targets.n_rows + columns, tl.sum(total, 0), exists)


def errors(block: Block, centers: Host, labels: Array) -> Array:
    points = beside(np.ascontiguousarray(centers, block.space.dtype), block.rows)
    return errors_of(source_of(block), points, labels)


def errors_of(source: Source, centers: Array, labels: Array) -> Array:
    squares, tiling = (
        array_namespace(labels).empty(len(labels), dtype=centers.dtype),
        by_rows(source),
    )
    arguments = source, plain_source(centers), labels, squares
    launch(_errors, tiles(len(labels), tiling.rows), tiling, *arguments)
    return squares


@triton.jit
def _errors(
    source: Source, centers: Source, labels: Tensor, squares: Tensor, TILE: tl.constexpr
) -> None:
    rows, live = consecutive(tl.program_id(0) * TILE.rows, source.n_rows, TILE.rows)
    own = tl.load(labels + rows[:, None])
    total = tl.zeros((TILE.rows, TILE.features), source.arithmetic)
    for j in range(0, source.n_features, TILE.features):
        columns = j + tl.arange(0, TILE.features)[None, :]
        difference = read(source, rows[:, None], columns) - read(centers, own, columns)
        total = tl.fma(difference, difference, total)
    tl.store(squares + rows, tl.sum(total, 1), live)
