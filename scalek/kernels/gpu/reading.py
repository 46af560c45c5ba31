"""Read rows of any dtype and layout as points, inside other kernels."""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside
from scalek.kernels.gpu.launch import Tensor, Tiling, launch, power_of_two, tiles


class Source(NamedTuple):
    """A block as kernels see it. What is None costs nothing."""

    rows: Tensor
    n_rows: Tensor
    n_features: Tensor
    row_step: Tensor  # 64-bit, and so is every offset made from it.
    column_step: Tensor
    arithmetic: Tensor
    scaling: Tensor = None  # (2, features): the shift, then the factor
    norms: Tensor = None  # (rows, 3): two numbers to subtract, then one to multiply by


def plain_source(points: Array, dtype: np.dtype | None = None) -> Source:
    """Of device rows that need no scaling."""
    row_step, column_step = (np.int64(stride // points.itemsize) for stride in points.strides)
    arithmetic = tl.float32 if (dtype or points.dtype) == np.float32 else tl.float64
    n_rows, n_features = points.shape
    return Source(points, n_rows, np.int32(n_features), row_step, column_step, arithmetic)


def source_of(block: Block, norms: Array = None) -> Source:
    """Under a projection this reads the block, unless its `norms` are known."""
    space, xp = block.space, array_namespace(block.rows)
    source = plain_source(block.rows, space.dtype)
    if not space.is_plain:
        scaling = np.array([space.shift, space.factor], space.dtype)
        source = source._replace(scaling=beside(scaling, block.rows))
    if space.projection and norms is None:
        norms, tiling = xp.empty((block.n_rows, 3), dtype=space.dtype), by_rows(source)
        centred = space.projection == "correlation"
        launch(_norms, tiles(block.n_rows, tiling.rows), tiling, source, norms, CENTRED=centred)
    return source._replace(norms=norms)


def by_rows(source: Source, elements: int = 2048) -> Tiling:
    """For kernels that only stream rows through."""
    features = power_of_two(source.n_features, 1, 128)
    return Tiling(min(512, elements // features), features=features)


def take(block: Block, indices: Host) -> Array:
    rows = block.rows[beside(indices, block.rows)]
    if block.space.is_plain:
        return rows.astype(block.space.dtype, copy=False)
    source = source_of(block._replace(rows=rows))
    points, tiling = (
        array_namespace(rows).empty(rows.shape, dtype=block.space.dtype),
        by_rows(source),
    )
    launch(_copy, tiles(len(rows), tiling.rows), tiling, source, points)
    return points


@triton.jit
def read(source: Source, rows: Tensor, columns: Tensor) -> Tensor:
    """The values where `rows` and `columns` broadcast. Columns past the last are zero."""
    exists = columns < source.n_features
    places = source.rows + rows.to(tl.int64) * source.row_step + columns * source.column_step
    values = tl.load(places, exists, 0).to(source.arithmetic)
    if source.scaling is not None:
        shift = _spread(source.scaling, tl.where(exists, columns, 0))
        factor = _spread(source.scaling + source.n_features, tl.where(exists, columns, 0))
        values = (values - shift) * tl.where(exists, factor, 0)
    if source.norms is not None:
        at = rows * 3
        first, mean = _spread(source.norms, at), _spread(source.norms + 1, at)
        values = (values - first - mean) * _spread(source.norms + 2, at)
        values = tl.where(exists, values, 0)
    return values


@triton.jit
def _spread(vector: Tensor, at: Tensor) -> Tensor:
    """Loaded in two dimensions, a mere row or column could set the layout of a whole tile."""
    if len(at.shape) != 2:
        values = tl.load(vector + at)
    elif at.shape[0] == 1:
        values = tl.load(vector + tl.ravel(at))[None, :]
    else:
        values = tl.load(vector + tl.ravel(at))[:, None]
    return values


@triton.jit
def consecutive(first: Tensor, stop: Tensor, COUNT: tl.constexpr) -> tuple[Tensor, Tensor]:
    """Numbers from `first`, and which come before `stop`. The rest repeat, so are safe to read."""
    numbers = first + tl.arange(0, COUNT)
    return tl.minimum(numbers, stop - 1), numbers < stop


@triton.jit
def _norms(source: Source, norms: Tensor, CENTRED: tl.constexpr, TILE: tl.constexpr) -> None:
    rows, live = consecutive(tl.program_id(0) * TILE.rows, source.n_rows, TILE.rows)
    columns = tl.arange(0, TILE.features)[None, :]
    first = tl.zeros((TILE.rows,), source.arithmetic)
    mean, squares = first, first.to(tl.float64)  # Or they might overflow or vanish.
    if CENTRED:  # Taking away the first value leaves a constant row exactly zero.
        first = read(source, rows, 0)
        for j in range(0, source.n_features, TILE.features):
            offsets = read(source, rows[:, None], j + columns) - first[:, None]
            mean += tl.sum(tl.where(j + columns < source.n_features, offsets, 0), 1)
        mean /= source.n_features
    for j in range(0, source.n_features, TILE.features):
        offsets = read(source, rows[:, None], j + columns) - first[:, None] - mean[:, None]
        precise = tl.where(j + columns < source.n_features, offsets, 0).to(tl.float64)
        squares += tl.sum(precise * precise, 1)
    places = norms + rows.to(tl.int64) * 3
    tl.store(places, first, live)
    tl.store(places + 1, mean, live)
    tl.store(places + 2, tl.sqrt(squares) / squares, live)  # NaN for 0, and for infinity.


@triton.jit
def _copy(source: Source, points: Tensor, TILE: tl.constexpr) -> None:
    rows, live = consecutive(tl.program_id(0) * TILE.rows, source.n_rows, TILE.rows)
    for j in range(0, source.n_features, TILE.features):
        columns = j + tl.arange(0, TILE.features)[None, :]
        tl.store(
            points + rows[:, None].to(tl.int64) * source.n_features + columns,
            read(source, rows[:, None], columns),
            live[:, None] & (columns < source.n_features),
        )
