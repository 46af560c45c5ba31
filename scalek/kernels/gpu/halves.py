"""Squared distances on tensor cores, from points in half precision.

Points are taken in a *frame*: centred near the targets, so that ``|x|² - 2x·y + |y|²`` cancels
little, and scaled to suit float16. One product of the rounded values has 11 good bits. Three
products, of values *split* into a rounded part and the rest, have about as many as float32.
Callers bound the error, and go back to differences where it could matter.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels.gpu.launch import Tensor, Tiling, launch, power_of_two, tiles
from scalek.kernels.gpu.pieces import PADDED, Pieces, rows_at
from scalek.kernels.gpu.reading import Source, consecutive, read

_RADIUS = tl.constexpr(16.0)  # Of a sample of the targets, in their frame.
FARTHEST = tl.constexpr(2.0**26)  # A target of a larger squared norm is left out.


class Staged(NamedTuple):
    """Targets, each in the frame of its piece."""

    high: Tensor  # (targets, width) float16: -2y, rounded
    low: Tensor  # What the rounding left.
    norms: Tensor  # |y|², or infinity for one that is left out
    frames: Tensor  # (pieces, width + 16): the centre, then the scale
    width: Tensor


def feature_tile(n_features: int) -> int:
    """How many features kernels take at once: all, where registers hold them."""
    return power_of_two(n_features, 16, 128) if n_features <= 128 else 32


def stage(source: Source, pieces: Pieces, n_padded: int, longest: int) -> Staged:
    """Padding is left out; or between pieces, where it has no weight, put at the centre."""
    xp, step = array_namespace(source.rows), feature_tile(source.n_features)
    width, n_pieces = step * tiles(source.n_features, step), 1
    if pieces.starts is not None:
        n_pieces = len(pieces.starts)
    staged = Staged(
        xp.empty((n_padded, width), dtype=np.float16),
        xp.empty((n_padded, width), dtype=np.float16),
        xp.empty(n_padded, dtype=np.float32),
        xp.empty((n_pieces, width + 16), dtype=f"f{source.arithmetic.primitive_bitwidth // 8}"),
        np.int32(width),
    )
    tiling = Tiling(32, features=power_of_two(width, 16, 256), warps=4 if width <= 64 else 8)
    n_tiles = tiles(longest, tiling.rows)
    launch(_stage, n_pieces * n_tiles, tiling, source, pieces, n_tiles, staged)
    return staged


@triton.jit
def _stage(
    source: Source, pieces: Pieces, n_tiles: Tensor, staged: Staged, TILE: tl.constexpr
) -> None:
    """Every program of a piece finds the same frame, from the same few rows."""
    piece, tile = tl.program_id(0) // n_tiles, tl.program_id(0) % n_tiles
    if pieces.starts is None:
        start, stop, slot, padding = 0, source.n_rows, 0, float("inf")
    else:
        start, stop = tl.load(pieces.starts + piece), tl.load(pieces.stops + piece)
        slot, padding = tl.load(pieces.slots + piece).to(tl.int64) * PADDED, 0.0
        if tile * TILE.rows >= tl.cdiv(stop - start, PADDED) * PADDED:
            return
    sample = rows_at(pieces.order, start + tl.arange(0, TILE.rows) * (stop - start) // TILE.rows)[
        :, None
    ]
    squares = tl.zeros((TILE.rows,), source.arithmetic)
    for j in range(0, staged.width, TILE.features):
        values = read(source, sample, j + tl.arange(0, TILE.features)[None, :])
        values -= tl.sum(values, 0)[None, :] / TILE.rows
        squares += tl.sum(values * values, 1)
    scale = _RADIUS / tl.sqrt(tl.where(tl.max(squares) > 0, tl.max(squares), 1))

    positions, live = consecutive(start + tile * TILE.rows, stop, TILE.rows)
    rows, frame = rows_at(pieces.order, positions)[:, None], frame_of(staged, piece)
    slots = slot + tile * TILE.rows + tl.arange(0, TILE.rows).to(tl.int64)
    norms = tl.zeros((TILE.rows,), tl.float32)
    for j in range(0, staged.width, TILE.features):
        columns = j + tl.arange(0, TILE.features)
        center = tl.sum(read(source, sample, columns[None, :]), 0) / TILE.rows
        values = ((read(source, rows, columns[None, :]) - center[None, :]) * scale).to(tl.float32)
        norms += tl.sum(values * values, 1)
        values = tl.where(live[:, None] & (values * values < FARTHEST), -2 * values, 0)
        high, exists = values.to(tl.float16), columns < staged.width
        places = slots[:, None] * staged.width + columns[None, :]
        tl.store(staged.high + places, high, exists[None, :])
        tl.store(staged.low + places, values - high.to(tl.float32), exists[None, :])
        tl.store(frame + columns, center, exists & (tile == 0))
    norms = tl.where(norms < FARTHEST, norms, float("inf"))
    tl.store(staged.norms + slots, tl.where(live, norms, padding))
    tl.store(frame + staged.width, scale, tile == 0)


@triton.jit
def frame_of(staged: Staged, piece: Tensor) -> Tensor:
    return staged.frames + piece.to(tl.int64) * (staged.width + 16)


@triton.jit
def split(
    source: Source, rows: Tensor, staged: Staged, frame: Tensor, j: Tensor, TILE: tl.constexpr
) -> tuple[Tensor, Tensor, Tensor]:
    """Some features of some rows in a frame: rounded, the rest, and their summed squares."""
    columns = j + tl.arange(0, TILE.features)[None, :]
    center = tl.load(frame + columns)
    values = (read(source, rows[:, None], columns) - center) * tl.load(frame + staged.width)
    values = values.to(tl.float32)
    high = values.to(tl.float16)
    return high, (values - high.to(tl.float32)).to(tl.float16), tl.sum(values * values, 1)


@triton.jit
def add_products(
    total: Tensor,
    high: Tensor,
    low: Tensor,
    staged: Staged,
    first: Tensor,
    j: Tensor,
    SPLIT: tl.constexpr,
    TILE: tl.constexpr,
) -> Tensor:
    """Add -2x·y, over the features from `j`, for the targets from `first`."""
    corner = tl.cast(first, tl.int64) * staged.width + j
    places = (
        tl.arange(0, TILE.targets)[None, :] * staged.width + tl.arange(0, TILE.features)[:, None]
    )
    rounded = tl.load(staged.high + corner + places)
    if SPLIT:
        total = tl.dot(high, tl.load(staged.low + corner + places), total)
        total = tl.dot(low, rounded, total)
    return tl.dot(high, rounded, total)
