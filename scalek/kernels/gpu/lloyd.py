"""One Lloyd iteration that skips the rows which cannot have changed cluster.

The bound that a row keeps is the single one of `scalek.kernels.cpu.lloyd`. Only rows that move
are added to the totals, and they arrive in any order. So each total is a long fixed-point number
whose digits are summed as integers: that is exact, and the same on every run.
"""

import math
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside, to_host_briefly
from scalek.kernels.gpu.assigning import Centers, Outcome, assign, new_queue
from scalek.kernels.gpu.launch import PROGRAMS, Tensor, Tiling, launch, tiles
from scalek.kernels.gpu.queues import Queue, append, length_of, rows_in
from scalek.kernels.gpu.reading import Source, by_rows, consecutive, read, source_of
from scalek.kernels.records import Assignment, Step

_DIGITS = tl.constexpr(6)  # The first has 61 bits and the others 32, which spans 10^66.
_BASE = tl.constexpr(2.0**32)
_COPIES, _CROWDED = 32, 8192  # With this few totals, programs would queue up at a single copy.


class _Totals(NamedTuple):
    digits: Tensor  # (copies, digits, clusters, width): the sums, then the weight and the count
    n_cells: Tensor  # clusters * width
    width: Tensor
    per_weight: Tensor  # What turns a value into units of the first digit.
    per_sum: Tensor


def lloyd_step(block: Block, step: Step, assignment: Assignment) -> Host:
    xp, dtype = array_namespace(block.rows), block.space.dtype
    if step.layout is None:
        step.layout = _layout(block, step)
    centers, origin, travel = step.layout
    source = source_of(block, assignment.norms)
    due = moved = previous = None
    if assignment.labels is None:
        assignment.labels, assignment.norms = xp.empty(block.n_rows, dtype=np.int32), source.norms
        assignment.bounds = None if step.travel is None else xp.empty(block.n_rows, dtype=dtype)
    else:
        moved, previous = new_queue(source), xp.empty_like(assignment.labels)
        due = None if assignment.bounds is None else _due_rows(source, assignment, travel)
    bounds = assignment.bounds
    if step.gaps:  # With no travel, the bounds are the gaps.
        bounds = assignment.gaps = xp.empty(block.n_rows, dtype=dtype)
    outcome = Outcome(assignment.labels, block.space.slack, bounds, travel, moved, previous)
    assign(source, centers, due, outcome, coarse=not step.gaps)
    return to_host_briefly(_change(source, block.placed_weights, outcome, origin, step))


def _layout(block: Block, step: Step) -> tuple[Centers, Array, Array]:
    travel = np.zeros(len(step.centers))
    if step.travel is not None:
        travel = step.travel.of_center + step.travel.of_group
    vectors = beside(np.append(step.origin, travel).astype(block.space.dtype), block.rows)
    return Centers.of(step.centers, block), vectors, vectors[len(step.origin) :]


def _due_rows(source: Source, assignment: Assignment, travel: Array) -> Queue:
    due, tiling = new_queue(source), Tiling(2048, warps=8)
    arguments = assignment.labels, assignment.bounds, travel, source.n_rows, due
    launch(_find_due, tiles(source.n_rows, tiling.rows), tiling, *arguments)
    return due


@triton.jit
def _find_due(
    labels: Tensor, bounds: Tensor, travel: Tensor, n_rows: Tensor, due: Queue, TILE: tl.constexpr
) -> None:
    rows, live = consecutive(tl.program_id(0) * TILE.rows, n_rows, TILE.rows)
    safe = tl.load(bounds + rows) > tl.load(travel + tl.load(labels + rows))
    append(due, rows, live & ~safe)


def _change(source: Source, weights: Array, outcome: Outcome, origin: Array, step: Step) -> Array:
    xp, (k, d) = array_namespace(source.rows), step.centers.shape
    width = 4 * tiles(d + 2, 4)
    copies = _COPIES if k * width <= _CROWDED else 1
    digits = xp.zeros(copies * _DIGITS.value * k * width, dtype=np.int64)
    scales = (math.ldexp(1, min(61 - math.frexp(most)[1], 800)) for most in step.ceilings)
    totals, tiling = _Totals(digits, k * width, width, *scales), by_rows(source, 1024)
    n_programs = min(PROGRAMS, tiles(source.n_rows, tiling.rows))
    launch(_move, n_programs, tiling, source, weights, outcome, origin, totals, COPIES=copies)
    change, tiling = xp.empty((k, d + 2), dtype=np.float64), Tiling(copies, features=1024 // copies)
    launch(_carry, tiles(change.size, tiling.features), tiling, totals, d, change, change.size)
    return change


@triton.jit
def _move(
    source: Source,
    weights: Tensor,
    outcome: Outcome,
    origin: Tensor,
    totals: _Totals,
    COPIES: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    program, length, d = tl.program_id(0), length_of(outcome.moved, source), source.n_features
    digits = totals.digits + program % COPIES * _DIGITS * totals.n_cells
    for start in range(program * TILE.rows, length, tl.num_programs(0) * TILE.rows):
        positions, live = consecutive(start, length, TILE.rows)
        rows, weight = rows_in(outcome.moved, positions)[:, None], live[:, None].to(tl.float64)
        if weights is not None:
            weight *= tl.load(weights + rows)
        gaining = digits + tl.load(outcome.labels + rows) * totals.width
        if outcome.moved is None:
            losing: tl.constexpr = None
        else:
            losing = digits + tl.load(outcome.previous + positions[:, None]) * totals.width
        both = tl.arange(0, 2)[None, :]
        tally = tl.where(both == 0, weight * totals.per_weight, (weight > 0).to(tl.float64))
        _transfer(tally, gaining, losing, d + both, totals)
        for j in range(0, d, TILE.features):
            columns = j + tl.arange(0, TILE.features)[None, :]
            offsets = read(source, rows, columns).to(tl.float64)
            offsets -= tl.load(origin + columns, columns < d, 0).to(tl.float64)
            _transfer(offsets * weight * totals.per_sum, gaining, losing, columns, totals)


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
