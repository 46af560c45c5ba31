"""The totals of each cluster's rows, and the centres that follow from them.

Only rows that move are added, and they arrive in any order. So each total is a long fixed-point
number whose digits are summed as integers: that is exact, and the same on every run.
"""

import math
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels import records
from scalek.kernels.block import Array
from scalek.kernels.gpu.launch import Tensor, Tiling, in_turns, launch, tiles
from scalek.kernels.gpu.queues import Queue, length_of, rows_in
from scalek.kernels.gpu.reading import Source, by_rows, consecutive, plain_source, read
from scalek.kernels.gpu.replay import zeros
from scalek.kernels.records import Step, Update

_LEAST_DIRECTION = tl.constexpr(records.LEAST_DIRECTION)
_DIGITS = tl.constexpr(6)  # The first has 61 bits and the others 32, which spans 10^66.
_BASE = tl.constexpr(2.0**32)
_COPIES, _CROWDED = 32, 8192  # With this few totals, programs would queue up at a single copy.


class Moves(NamedTuple):
    """The rows to take to the totals of their `labels`. By default all, and from nowhere."""

    labels: Tensor
    queue: Queue | None = None
    counted: Tensor = None  # The labels that the totals have them under. Kept up to date.


class _Totals(NamedTuple):
    digits: Tensor  # (copies, digits, clusters, width): the sums, then the weight and the count
    n_cells: Tensor  # clusters * width
    width: Tensor
    per_weight: Tensor  # What turns a value into units of the first digit.
    per_sum: Tensor


def change_of(source: Source, weights: Array, moves: Moves, origin: Array, step: Step) -> Array:
    xp, (k, d) = array_namespace(source.rows), step.centers.shape
    width = 4 * tiles(d + 2, 4)
    copies = _COPIES if k * width <= _CROWDED else 1
    digits = zeros(source.rows, copies * _DIGITS.value * k * width, np.int64)
    scales = (math.ldexp(1, min(61 - math.frexp(most)[1], 800)) for most in step.ceilings)
    totals, tiling = _Totals(digits, k * width, width, *scales), by_rows(source, 1024)
    n_programs = in_turns(source.n_rows, tiling)
    launch(_move, n_programs, tiling, source, weights, moves, origin, totals, COPIES=copies)
    change, tiling = xp.empty((k, d + 2), dtype=np.float64), Tiling(copies, features=1024 // copies)
    launch(_carry, tiles(change.size, tiling.features), tiling, totals, d, change, change.size)
    return change


@triton.jit
def _move(
    source: Source,
    weights: Tensor,
    moves: Moves,
    origin: Tensor,
    totals: _Totals,
    COPIES: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    program, length, d = tl.program_id(0), length_of(moves.queue, source), source.n_features
    digits = totals.digits + program % COPIES * _DIGITS * totals.n_cells
    for start in range(program * TILE.rows, length, tl.num_programs(0) * TILE.rows):
        positions, live = consecutive(start, length, TILE.rows)
        rows, weight = rows_in(moves.queue, positions)[:, None], live[:, None].to(tl.float64)
        if weights is not None:
            weight *= tl.load(weights + rows)
        gaining = digits + tl.load(moves.labels + rows) * totals.width
        if moves.counted is None:
            losing: tl.constexpr = None
        else:
            losing = digits + tl.load(moves.counted + rows) * totals.width
        both = tl.arange(0, 2)[None, :]
        tally = tl.where(both == 0, weight * totals.per_weight, (weight > 0).to(tl.float64))
        _transfer(tally, gaining, losing, d + both, totals)
        for j in range(0, d, TILE.features):
            columns = j + tl.arange(0, TILE.features)[None, :]
            offsets = read(source, rows, columns).to(tl.float64)
            offsets -= tl.load(origin + columns, columns < d, 0).to(tl.float64)
            _transfer(offsets * weight * totals.per_sum, gaining, losing, columns, totals)
        if moves.counted is not None:
            tl.debug_barrier()  # Several threads have read each of these.
            tl.store(moves.counted + rows, tl.load(moves.labels + rows), live[:, None])


@triton.jit
def _transfer(
    values: Tensor, gaining: Tensor, losing: Tensor, columns: Tensor, totals: _Totals
) -> None:
    """Digit by digit, until nothing is left. Most float32 values fit in the first."""
    place, unfinished = tl.zeros((), tl.int64), True
    while unfinished:
        digit = values.to(tl.int64)
        at = place * totals.n_cells + columns
        tl.atomic_add(gaining + at, digit, digit != 0, sem="relaxed")
        if losing is not None:
            tl.atomic_add(losing + at, -digit, digit != 0, sem="relaxed")
        values, place = (values - digit.to(tl.float64)) * _BASE, place + 1
        unfinished = (place < _DIGITS) & (tl.max((values != 0).to(tl.int32)) > 0)


@triton.jit
def _carry(totals: _Totals, d: Tensor, change: Tensor, size: Tensor, TILE: tl.constexpr) -> None:
    """Add up the copies and the digits, into the weight, the count and then the sums."""
    cells, live = consecutive(tl.program_id(0) * TILE.features, size, TILE.features)
    column = cells % (d + 2)
    places = totals.digits + cells // (d + 2) * totals.width + (column + d) % (d + 2)
    copies = tl.arange(0, TILE.rows)[:, None].to(tl.int64) * _DIGITS
    value = tl.zeros((TILE.features,), tl.float64)
    for place in tl.static_range(_DIGITS - 1, -1, -1):
        digit = tl.sum(tl.load(places[None, :] + (copies + place) * totals.n_cells), 0)
        value = value * (1 / _BASE) + digit.to(tl.float64)
    scale = tl.where(column == 0, totals.per_weight, tl.where(column == 1, 1, totals.per_sum))
    tl.store(change + cells, value / scale, live)


def recenter(totals: Array, origin: Array, centers: Array, spherical: bool) -> Update:
    xp, before = array_namespace(totals), plain_source(centers)
    means = xp.empty(centers.shape, dtype=centers.dtype)
    report, tiling = xp.empty((2, len(centers)), dtype=np.float64), by_rows(before, 512)
    arguments = totals, origin, before, means, report
    launch(_recenter, tiles(len(centers), tiling.rows), tiling, *arguments, SPHERICAL=spherical)
    return Update(means, report)


@triton.jit
def _recenter(
    totals: Tensor,
    origin: Tensor,
    before: Source,
    means: Tensor,
    report: Tensor,
    SPHERICAL: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    d, features = before.n_features, tl.arange(0, TILE.features)[None, :]
    clusters, live = consecutive(tl.program_id(0) * TILE.rows, before.n_rows, TILE.rows)
    own = totals + clusters.to(tl.int64) * (d + 2)
    weight, count = tl.load(own), tl.load(own + 1)
    length = tl.full((TILE.rows,), 0 if SPHERICAL else 1, tl.float64)
    if SPHERICAL:
        for j in range(0, d, TILE.features):
            mean = _mean(own, origin, j + features, d)
            length += tl.sum(mean * mean, 1)
    usable = (weight > 0) & (count > 0) & (length > _LEAST_DIRECTION)
    squares = tl.zeros((TILE.rows,), tl.float64)
    for j in range(0, d, TILE.features):
        columns = j + features
        old = read(before, clusters[:, None], columns)
        new = (_mean(own, origin, columns, d) / tl.sqrt(length)[:, None]).to(old.dtype)
        new = tl.where(usable[:, None], new, old)
        places = means + clusters[:, None].to(tl.int64) * d + columns
        tl.store(places, new, live[:, None] & (columns < d))
        step = new.to(tl.float64) - old.to(tl.float64)
        squares += tl.sum(step * step, 1)
    tl.store(report + clusters, squares, live)
    tl.store(report + before.n_rows + clusters, count, live)


@triton.jit
def _mean(totals: Tensor, origin: Tensor, columns: Tensor, d: Tensor) -> Tensor:
    sums = tl.load(totals[:, None] + 2 + columns, columns < d, 0)
    return sums / tl.load(totals)[:, None] + tl.load(origin + columns, columns < d, 0)
