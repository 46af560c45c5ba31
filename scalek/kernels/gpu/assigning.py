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
from scalek.kernels.gpu.direct import against, by_columns, direct_tile, errors_of
from scalek.kernels.gpu.halves import FARTHEST, Staged, add_products, feature_tile, split, stage
from scalek.kernels.gpu.launch import PROGRAMS, Tensor, Tiling, launch, power_of_two, tiles
from scalek.kernels.gpu.pieces import Pieces
from scalek.kernels.gpu.queues import Queue, append, length_of, rows_in
from scalek.kernels.gpu.reading import Source, consecutive, plain_source, source_of

SCREENED_WORK = 10**8  # With fewer multiplications, one direct launch is quickest.
COARSE_WORK = 4096  # With fewer a row, the fine screen keeps up with memory.
_WIDEST = 256  # Centres in a tile.

# Within these squared norms, a row is farther than `_FAR` from any centre that is left out.
_NEAR, _FAR = tl.constexpr(FARTHEST.value / 16), tl.constexpr(FARTHEST.value / 4)
_UNDERFLOW = tl.constexpr(2.0**-20)  # Covers what float16 loses near zero.


class Centers(NamedTuple):
    """On the device, in each form that assigning needs."""

    points: Array
    targets: Source
    staged: Staged

    @classmethod
    def of(cls, centers: Host, block: Block) -> "Centers":
        points = beside(np.ascontiguousarray(centers, block.space.dtype), block.rows)
        n_padded = _WIDEST * tiles(len(points), _WIDEST)
        staged = stage(plain_source(points), Pieces(), n_padded, n_padded)
        return cls(points, by_columns(points), staged)


class Outcome(NamedTuple):
    """Where settled rows are recorded."""

    labels: Tensor
    slack: Tensor = 0.0  # The share of a distance that rounding may account for.
    bounds: Tensor = None  # The `travel` of a row's cluster at which it may have another.
    travel: Tensor = None
    moved: Queue | None = None
    previous: Tensor = None  # The labels that those rows had.


def nearest(block: Block, centers: Host) -> tuple[Array, Array]:
    source, placed = source_of(block), Centers.of(centers, block)
    labels = array_namespace(block.rows).empty(block.n_rows, dtype=np.int32)
    assign(source, placed, None, Outcome(labels))
    return labels, errors_of(source, placed.points, labels)


def new_queue(source: Source) -> Queue:
    xp = array_namespace(source.rows)
    return Queue(xp.empty(source.n_rows, dtype=np.int32), xp.zeros(1, dtype=np.int32))


def assign(
    source: Source, centers: Centers, due: Queue | None, outcome: Outcome, coarse: bool = True
) -> None:
    """Settle the `due` rows. Without the `coarse` screen, their bounds are tight."""
    k, d = centers.points.shape
    tiling = against(centers.targets)
    if source.n_rows * k * (d + 8) >= SCREENED_WORK:
        for fine in (False, True) if coarse and k * d >= COARSE_WORK else (True,):
            doubtful, tiling = new_queue(source), screen_tiling(k, d, fine)
            # As a share of |x|² + |c|²: the rounding to float16, and that of the sums.
            error = np.float32((0 if fine else 2**-10) + 2**-19 + d * 2**-23)
            arguments = source, due, centers.staged, k, error, outcome, doubtful
            flags = {"SPLIT": fine, "WHOLE": d <= tiling.features}
            launch(_screen, _programs(source, tiling), tiling, *arguments, **flags)
            due = doubtful
        tiling = Tiling(
            16, power_of_two(k, 16, 128), warps=8
        )  # Few rows are left, so spread them thin.
    launch(_compare, _programs(source, tiling), tiling, source, due, centers.targets, outcome)


def screen_tiling(k: int, d: int, fine: bool) -> Tiling:
    features = feature_tile(d)
    if d <= features:
        targets = power_of_two(k, 16, 64 if fine or d <= 32 else 128)
        return Tiling(128, targets, features, 4 if d <= 32 else 8, 1 if k <= targets else 3)
    return Tiling(128, power_of_two(k, 16, 128 if fine else _WIDEST), features, 8, 3)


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
    TILE: tl.constexpr,
) -> None:
    length, unit = length_of(due, source), 1 / tl.load(centers.frames + centers.width)
    for start in range(tl.program_id(0) * TILE.rows, length, tl.num_programs(0) * TILE.rows):
        positions, live = consecutive(start, length, TILE.rows)
        rows = rows_in(due, positions)
        label, best, second, norms = _least_two(source, rows, centers, k, error, SPLIT, WHOLE, TILE)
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
    TILE: tl.constexpr,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The centre of the least lower bound, that bound, the next one, and the row's squared norm."""
    # Positive floats sort as their bits do, and the last few bits can carry the centre's number.
    numbers, best = tl.arange(0, TILE.targets), tl.full((TILE.rows,), 0x7F800000, tl.int32)
    second, base = best, tl.zeros((TILE.rows,), tl.int32)
    norms = tl.zeros((TILE.rows,), tl.float32)
    if WHOLE:
        high, low, norms = split(source, rows, centers, centers.frames, 0, TILE)
    for first in range(0, k, TILE.targets):
        others = tl.load(centers.norms + first + numbers)[None, :]
        if WHOLE:
            lower = tl.fma(others, 1 - error, (norms * (1 - error))[:, None])
            lower = add_products(lower, high, low, centers, first, 0, SPLIT, TILE)
        else:
            lower, norms = tl.zeros((TILE.rows, TILE.targets), tl.float32), tl.zeros_like(norms)
            for j in range(0, source.n_features, TILE.features):
                high, low, squares = split(source, rows, centers, centers.frames, j, TILE)
                lower = add_products(lower, high, low, centers, first, j, SPLIT, TILE)
                norms += squares
            lower = tl.fma(others + norms[:, None], 1 - error, lower)
        keys = lower.to(tl.int32, bitcast=True) & -TILE.targets | numbers[None, :]
        least = tl.min(keys, 1)
        # Unsigned, the least key wraps around to the top.
        after = tl.min((keys + ~least[:, None]).to(tl.uint32, bitcast=True), 1)
        runner_up = after.to(tl.int32, bitcast=True) - ~least
        second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
        base, best = tl.where(least < best, first, base), tl.minimum(least, best)
    label = base + (best & TILE.targets - 1)
    second = tl.minimum((second & -TILE.targets).to(tl.float32, bitcast=True), _FAR)
    return label, best.to(tl.float32, bitcast=True), second, norms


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
            squares = direct_tile(source, rows, centers, columns, False)
            squares = tl.where(exists[None, :], squares, float("inf"))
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
