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
from scalek.kernels.gpu.halves import FARTHEST, Staged, add_products, feature_tile, split, stage
from scalek.kernels.gpu.launch import PROGRAMS, Tensor, Tiling, launch, power_of_two, tiles
from scalek.kernels.gpu.pieces import Pieces
from scalek.kernels.gpu.queues import Queue, append, length_of, new_queue, rows_in
from scalek.kernels.gpu.reading import Source, consecutive, plain_source, read, source_of

SCREENED_WORK = 10**8  # With fewer multiplications, one direct launch is quickest.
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
    moved: Queue | None = None
    previous: Tensor = None  # The labels that those rows had.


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
            doubtful, tiling = new_queue(source), screen_tiling(k, d, fine)
            # As a share of |x|² + |c|²: the rounding to float16, and that of the sums.
            error = np.float32((0 if fine else 2**-10) + 2**-19 + d * 2**-23)
            arguments = source, due, staged, k, error, outcome, doubtful
            flags = {"SPLIT": fine, "WHOLE": d <= tiling.features, "MANY": k > tiling.targets}
            launch(_screen, _programs(source, tiling), tiling, *arguments, **flags)
            due = doubtful
    tiling = compare_tiling(k, d)
    launch(_compare, _programs(source, tiling), tiling, source, due, targets, outcome)


def screen_tiling(k: int, d: int, fine: bool) -> Tiling:
    features = feature_tile(d)
    if d > features:
        return Tiling(64, power_of_two(k, 16, _WIDEST), features, stages=3)
    targets = power_of_two(k, 16, 64)
    rows = 256 if targets == features == 16 else 64 if fine and d > 64 else 128
    return Tiling(rows, targets, features, stages=1 if k <= targets else 2)


def compare_tiling(k: int, d: int) -> Tiling:
    """Few rows get this far, so each program takes few, and much of each at once."""
    features = power_of_two(d, 4, 64)
    targets = power_of_two(k, 8, 64)
    return Tiling(min(32, 2**14 // (features * targets)), targets, features, warps=8)


def _programs(source: Source, tiling: Tiling) -> int:
    return min(PROGRAMS, tiles(source.n_rows, tiling.rows))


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
    for start in range(tl.program_id(0) * TILE.rows, length, tl.num_programs(0) * TILE.rows):
        positions, live = consecutive(start, length, TILE.rows)
        rows = rows_in(due, positions)
        label, best, second, norms = _least_two(
            source, rows, centers, k, error, SPLIT, WHOLE, MANY, TILE
        )
        own = tl.load(centers.norms + label)
        upper = tl.maximum(best, 0) * (1 + TILE.targets * 2**-22) + 2 * error * (norms + own)
        upper, lower = upper + _UNDERFLOW, second - _UNDERFLOW
        settled = (upper < lower) & (norms < _NEAR)
        append(doubtful, rows, live & ~settled)
        near, far = tl.sqrt(upper) * (1 + 2**-20) * unit, tl.sqrt(lower) * (1 - 2**-20) * unit
        _record(outcome, rows, label, near, far, live & settled)


@triton.jit
def _least_two(
    source: Source,
    rows: Tensor,
    centers: Staged,
    k: Tensor,
    error: Tensor,
    SPLIT: tl.constexpr,
    WHOLE: tl.constexpr,
    MANY: tl.constexpr,
    TILE: tl.constexpr,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The centre of the least lower bound, that bound, the next one, and the row's squared norm."""
    numbers, best = tl.arange(0, TILE.targets), tl.full((TILE.rows,), _INFINITY, tl.int32)
    second, base = best, tl.zeros((TILE.rows,), tl.int32)
    norms = tl.zeros((TILE.rows,), tl.float32)
    if WHOLE:
        high, low, norms = split(source, rows, centers, centers.frames, 0, TILE)
        columns = tl.full((TILE.rows, TILE.targets), _INFINITY, tl.int32)
    for first in range(0, k if MANY else 1, TILE.targets):
        others = tl.load(centers.norms + first + numbers)[None, :]
        if WHOLE:
            # Any other centre than the best is in another tile or in another column. So it is
            # enough to keep the least of each, and to search the columns once, at the end.
            lower = tl.fma(others, 1 - error, (norms * (1 - error))[:, None])
            lower = add_products(lower, high, low, centers, first, 0, SPLIT, TILE)
            bits = lower.to(tl.int32, bitcast=True)
            columns = tl.minimum(columns, bits) if MANY else bits
            least = tl.min(bits, 1) if MANY else best
        else:
            lower, norms = tl.zeros((TILE.rows, TILE.targets), tl.float32), tl.zeros_like(norms)
            for j in range(0, source.n_features, TILE.features):
                high, low, squares = split(source, rows, centers, centers.frames, j, TILE)
                lower = add_products(lower, high, low, centers, first, j, SPLIT, TILE)
                norms += squares
            lower = tl.fma(others + norms[:, None], 1 - error, lower)
            least, runner_up = _search(lower.to(tl.int32, bitcast=True))
            second = tl.minimum(second, runner_up)
        second = tl.minimum(second, tl.maximum(best, least))
        base, best = tl.where(least < best, first, base), tl.minimum(least, best)
    if WHOLE:
        best, runner_up = _search(columns)
        second = tl.minimum(second, runner_up)
    second = tl.minimum((second & -TILE.targets).to(tl.float32, bitcast=True), _FAR)
    return base + (best & TILE.targets - 1), best.to(tl.float32, bitcast=True), second, norms


@triton.jit
def _search(bits: Tensor) -> tuple[Tensor, Tensor]:
    """The two least of each row, with the number of their column in place of the last few bits."""
    width: tl.constexpr = bits.shape[1]
    keys = bits & -width | tl.arange(0, width)[None, :]
    least = tl.min(keys, 1)
    # Unsigned, the least key wraps around to the top.
    after = tl.min((keys + ~least[:, None]).to(tl.uint32, bitcast=True), 1)
    return least, after.to(tl.int32, bitcast=True) - ~least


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
    if outcome.moved is not None:
        previous = tl.load(outcome.labels + rows)
        settled &= label != previous
        tl.store(outcome.previous + append(outcome.moved, rows, settled), previous, settled)
    tl.store(outcome.labels + rows, label, settled)
