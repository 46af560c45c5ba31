"""Find nearest centres on tensor cores, with the labels that plain differences would give.

A *screen* bounds every squared distance from below, and the least of them from above. Where no
other centre's bound reaches under that, the row is settled. The rest go to a finer screen, and
what that leaves, mostly ties, is compared directly.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside
from scalek.kernels.gpu.direct import errors_of
from scalek.kernels.gpu.halves import (
    FARTHEST,
    Staged,
    add_products,
    feature_tile,
    load_targets,
    split,
    stage,
)
from scalek.kernels.gpu.launch import Tensor, Tiling, in_turns, launch, power_of_two, tiles
from scalek.kernels.gpu.pieces import Pieces
from scalek.kernels.gpu.queues import Queue, append, length_of, new_queue, rows_in
from scalek.kernels.gpu.reading import Source, consecutive, plain_source, read, source_of

SCREENED_WORK = 10**7  # With fewer multiplications, one direct launch is quickest.
COARSE_WORK = 4096  # With fewer a row, the fine screen keeps up with memory.
_WIDEST = 256  # Centres in a tile.

# Within these squared norms, a row is farther than `_FAR` from any centre that is left out.
_NEAR, _FAR = tl.constexpr(FARTHEST.value / 16), tl.constexpr(FARTHEST.value / 4)
_INFINITY = tl.constexpr(0x7F800000)  # Positive floats sort as their bits do, which is quicker.
_UNDERFLOW = tl.constexpr(2.0**-20)  # Covers what float16 loses near zero.


class Outcome(NamedTuple):
    """Where settled rows are recorded."""

    labels: Tensor
    slack: Tensor = 0.0  # The share of a distance that rounding may account for.
    bounds: Tensor = None  # The `travel` of a row's cluster at which it may have another.
    travel: Tensor = None


def nearest(block: Block, centers: Host) -> tuple[Array, Array]:
    source = source_of(block)
    placed = beside(np.ascontiguousarray(centers, block.space.dtype), block.rows)
    labels = array_namespace(block.rows).empty(block.n_rows, dtype=np.int32)
    assign(source, placed, None, Outcome(labels))
    return labels, errors_of(source, placed, labels)


def assign(
    source: Source, centers: Array, due: Queue | None, outcome: Outcome, coarse: bool = True
) -> None:
    """Settle the `due` rows. Without the `coarse` screen, their bounds are tight."""
    (k, d), targets = centers.shape, plain_source(centers)
    if source.n_rows * k * (d + 8) >= SCREENED_WORK:
        n_padded = _WIDEST * tiles(k, _WIDEST)
        staged = stage(targets, Pieces(), n_padded, n_padded)
        for fine in (False, True) if coarse and k * d >= COARSE_WORK else (True,):
            doubtful, tiling = new_queue(source), screen_tiling(centers, fine, due is not None)
            # As a share of |x|² + |c|²: the rounding to float16, and that of the sums.
            error = np.float32((0 if fine else 2**-10) + 2**-19 + d * 2**-23)
            arguments = source, due, staged, k, error, outcome, doubtful
            flags = {"SPLIT": fine, "WHOLE": d <= tiling.features, "MANY": k > tiling.targets}
            launch(_screen, in_turns(source.n_rows, tiling), tiling, *arguments, **flags)
            due = doubtful
    tiling = compare_tiling(k, d)
    launch(_compare, in_turns(source.n_rows, tiling), tiling, source, due, targets, outcome)


def screen_tiling(centers: Array, fine: bool, queued: bool) -> Tiling:
    k, d = centers.shape
    features = feature_tile(d)
    if d > features:
        return Tiling(64, power_of_two(k, 16, _WIDEST), features, stages=3)
    targets = power_of_two(k, 16, 64)
    rows = 256 if targets == features == 16 else 64 if fine and d > 64 else 128
    if k > targets:
        return Tiling(rows, targets, features, stages=3)
    # The next rows are fetched ahead where they fit, and before them their numbers in the queue.
    ahead = features * centers.itemsize <= 128
    return Tiling(rows, targets, features, stages=3 + 2 * queued if ahead else 1)


def compare_tiling(k: int, d: int) -> Tiling:
    """Few rows get this far, so each program takes few, and much of each at once."""
    features = power_of_two(d, 4, 64)
    targets = power_of_two(k, 8, 128)
    return Tiling(min(32, 2**14 // (features * targets)), targets, features, warps=8)


@triton.jit
def _screen(
    source: Source,
    due: Queue,
    centers: Staged,
    k: Tensor,
    error: Tensor,
    outcome: Outcome,
    doubtful: Queue,
    SPLIT: tl.constexpr,
    WHOLE: tl.constexpr,
    MANY: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    length, unit = length_of(due, source), 1 / tl.load(centers.frames + centers.width)
    first, step = tl.program_id(0) * TILE.rows, tl.num_programs(0) * TILE.rows
    if WHOLE and not MANY:
        tile, others = load_targets(centers, 0, 0, TILE), _norms_from(centers, 0, TILE)
    for start in tl.range(first, length, step, num_stages=TILE.stages if WHOLE and not MANY else 1):
        positions, live = consecutive(start, length, TILE.rows)
        rows = rows_in(due, positions)
        if not WHOLE:
            label, best, second, norms = _in_steps(source, rows, centers, k, 1 - error, SPLIT, TILE)
        elif MANY:
            label, best, second, norms = _by_tiles(source, rows, centers, k, 1 - error, SPLIT, TILE)
        else:
            points, norms = split(source, rows, centers, centers.frames, 0, TILE)
            lower = tl.fma(others, 1 - error, (norms * (1 - error))[:, None])
            label, best, second = _least_two(add_products(lower, points, tile, SPLIT))
        if start < length:  # Always so, but it keeps Triton from trying to prefetch what follows.
            margin = 2 * error * (norms + tl.load(centers.norms + label))
            upper = tl.maximum(best, 0) * (1 + TILE.targets * 2**-22) + margin + _UNDERFLOW
            second = tl.minimum(second, _FAR) - _UNDERFLOW
            settled = (upper < second) & (norms < _NEAR)
            near, far = tl.sqrt(upper) * (1 + 2**-20) * unit, tl.sqrt(second) * (1 - 2**-20) * unit
            _record(outcome, rows, label, near, far, live & settled)
            append(doubtful, rows, live & ~settled)


@triton.jit
def _by_tiles(
    source: Source,
    rows: Tensor,
    centers: Staged,
    k: Tensor,
    shrink: Tensor,
    SPLIT: tl.constexpr,
    TILE: tl.constexpr,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`_least_two` of the lower bounds for many centres, and the rows' squared norms.

    Every centre but the best is in another tile or in another column. So it is enough to keep the
    least of each, and to search the columns once, at the end.
    """
    points, norms = split(source, rows, centers, centers.frames, 0, TILE)
    columns = tl.full((TILE.rows, TILE.targets), _INFINITY, tl.int32)
    best, base = tl.full((TILE.rows,), _INFINITY, tl.int32), tl.zeros((TILE.rows,), tl.int32)
    second = best
    for first in range(0, k, TILE.targets):
        lower = tl.fma(_norms_from(centers, first, TILE), shrink, (norms * shrink)[:, None])
        lower = add_products(lower, points, load_targets(centers, first, 0, TILE), SPLIT)
        bits = lower.to(tl.int32, bitcast=True)
        columns, least = tl.minimum(columns, bits), tl.min(bits, 1)
        second = tl.minimum(second, tl.maximum(best, least))
        base, best = tl.where(least < best, first, base), tl.minimum(least, best)
    column, best, runner_up = _least_two(columns.to(tl.float32, bitcast=True))
    return base + column, best, tl.minimum(second.to(tl.float32, bitcast=True), runner_up), norms


@triton.jit
def _in_steps(
    source: Source,
    rows: Tensor,
    centers: Staged,
    k: Tensor,
    shrink: Tensor,
    SPLIT: tl.constexpr,
    TILE: tl.constexpr,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The same for more features than registers hold."""
    best, label = tl.full((TILE.rows,), float("inf"), tl.float32), tl.zeros((TILE.rows,), tl.int32)
    second, norms = best, best
    for first in range(0, k, TILE.targets):
        products, norms = tl.zeros((TILE.rows, TILE.targets), tl.float32), tl.zeros_like(norms)
        for j in range(0, source.n_features, TILE.features):
            points, squares = split(source, rows, centers, centers.frames, j, TILE)
            products = add_products(products, points, load_targets(centers, first, j, TILE), SPLIT)
            norms += squares
        lower = tl.fma(_norms_from(centers, first, TILE) + norms[:, None], shrink, products)
        column, least, runner_up = _least_two(lower)
        second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
        label, best = tl.where(least < best, first + column, label), tl.minimum(least, best)
    return label, best, second, norms


@triton.jit
def _norms_from(centers: Staged, first: Tensor, TILE: tl.constexpr) -> Tensor:
    return tl.load(centers.norms + first + tl.arange(0, TILE.targets))[None, :]


@triton.jit
def _least_two(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's column of the least value, that value, and the next, both rounded down a little.

    Their last few bits carry the column through the search.
    """
    width: tl.constexpr = values.shape[1]
    keys = values.to(tl.int32, bitcast=True) & -width | tl.arange(0, width)[None, :]
    least = tl.min(keys, 1)
    # Unsigned, the least key wraps around to the top.
    after = tl.min((keys + ~least[:, None]).to(tl.uint32, bitcast=True), 1)
    second = after.to(tl.int32, bitcast=True) - ~least & -width
    best = least & -width
    return least - best, best.to(tl.float32, bitcast=True), second.to(tl.float32, bitcast=True)


@triton.jit
def _compare(
    source: Source, due: Queue, centers: Source, outcome: Outcome, TILE: tl.constexpr
) -> None:
    length, numbers = length_of(due, source), tl.arange(0, TILE.targets)[None, :]
    for start in range(tl.program_id(0) * TILE.rows, length, tl.num_programs(0) * TILE.rows):
        positions, live = consecutive(start, length, TILE.rows)
        rows, label = rows_in(due, positions), tl.zeros((TILE.rows,), tl.int32)
        best = tl.full((TILE.rows,), float("inf"), source.arithmetic)
        second = best
        for first in range(0, centers.n_rows, TILE.targets):
            columns, exists = consecutive(first, centers.n_rows, TILE.targets)
            total = tl.zeros((TILE.rows, TILE.targets, TILE.features), source.arithmetic)
            for j in tl.range(0, source.n_features, TILE.features, loop_unroll_factor=2):
                features = j + tl.arange(0, TILE.features)[None, None, :]
                difference = read(source, rows[:, None, None], features)
                difference -= read(centers, columns[None, :, None], features)
                total = tl.fma(difference, difference, total)
            squares = tl.where(exists[None, :], tl.sum(total, 2), float("inf"))
            least, place = tl.min(squares, 1, return_indices=True)
            runner_up = tl.min(tl.where(numbers == place[:, None], float("inf"), squares), 1)
            second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
            label, best = tl.where(least < best, first + place, label), tl.minimum(least, best)
        _record(outcome, rows, label, tl.sqrt(best), tl.sqrt(second), live)


@triton.jit
def _record(
    outcome: Outcome, rows: Tensor, label: Tensor, near: Tensor, far: Tensor, settled: Tensor
) -> None:
    """For rows at most `near` to the centre `label`, and at least `far` from any other."""
    if outcome.bounds is not None:
        slack = outcome.slack.to(near.dtype)
        travel = tl.load(outcome.travel + label, settled, 0)
        tl.store(outcome.bounds + rows, (far + travel) * (1 - slack) - near * (1 + slack), settled)
    tl.store(outcome.labels + rows, label, settled)
