"""One Lloyd iteration that skips the rows which cannot have changed cluster.

The bound that a row keeps is the single one of `scalek.kernels.cpu.lloyd`. Nothing here waits for
the device. Even so the launches can take longer than the work, so a lone block records them once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Block
from scalek.kernels.devices import beside, copy_into
from scalek.kernels.gpu.assigning import Outcome, assign
from scalek.kernels.gpu.launch import Tensor, Tiling, in_turns, launch, tiles
from scalek.kernels.gpu.queues import Queue, append, length_of, new_queue, rows_in
from scalek.kernels.gpu.reading import Source, consecutive, source_of
from scalek.kernels.gpu.replay import record
from scalek.kernels.gpu.totals import Moves, change_of
from scalek.kernels.records import Assignment, Step

_SCAN = Tiling(2048, warps=8)


class _Layout(NamedTuple):
    """A step's arrays on the device."""

    centers: Array
    travel: Array
    origin: Array

    def fill(self, step: Step) -> "_Layout":
        copy_into(self.centers, step.centers)
        if step.travel is not None:
            copy_into(self.travel, step.travel.of_center + step.travel.of_group)
        return self


@dataclass
class _Notes:
    """What a block keeps on the device, besides its labels and bounds."""

    norms: Array
    counted: Array = None  # See `Moves`.
    recorded: tuple[_Layout, Callable[[], Array]] | None = None  # A replay, and what it reads.


def lloyd_step(block: Block, step: Step, assignment: Assignment) -> Array:
    xp, dtype, first = array_namespace(block.rows), block.space.dtype, assignment.labels is None
    if first:
        assignment.labels = xp.empty(block.n_rows, dtype=np.int32)
        assignment.bounds = None if step.travel is None else xp.empty(block.n_rows, dtype=dtype)
        assignment.notes = _Notes(source_of(block).norms)
    notes = assignment.notes
    if notes.recorded is not None:
        layout, replay = notes.recorded
        layout.fill(step)
        return replay()
    if step.gaps:
        assignment.gaps = xp.empty(block.n_rows, dtype=dtype)
    if step.layout is None:
        centers = xp.empty(step.centers.shape, dtype=dtype)
        travel = xp.zeros(len(centers), dtype=dtype)
        step.layout = _Layout(centers, travel, beside(step.origin, block.rows)).fill(step)
    layout = _Layout(*step.layout)
    work = partial(_iterate, block, source_of(block, notes.norms), step, layout, assignment, first)
    if first or step.gaps or not step.alone:
        return work()
    notes.recorded = layout, (replay := record(work))
    return replay()


def _iterate(
    block: Block, source: Source, step: Step, layout: _Layout, assignment: Assignment, first: bool
) -> Array:
    labels, notes, due = assignment.labels, assignment.notes, None
    # With no travel, the bounds are the gaps.
    bounds = assignment.gaps if step.gaps else assignment.bounds
    outcome = Outcome(labels, block.space.slack, bounds, layout.travel)
    if not first and assignment.bounds is not None:
        due = new_queue(source)
        launch(_find_due, tiles(source.n_rows, _SCAN.rows), _SCAN, outcome, source.n_rows, due)
    assign(source, layout.centers, due, outcome, coarse=not step.gaps)
    if first:
        moves, notes.counted = Moves(labels), labels.copy() if assignment.wanted else None
    else:
        moves = Moves(labels, new_queue(source), notes.counted)
        launch(_find_moved, in_turns(source.n_rows, _SCAN), _SCAN, source, due, moves)
    return change_of(source, block.placed_weights, moves, layout.origin, step)


@triton.jit
def _find_due(outcome: Outcome, n_rows: Tensor, due: Queue, TILE: tl.constexpr) -> None:
    rows = tl.program_id(0) * TILE.rows + tl.arange(0, TILE.rows)
    if tl.program_id(0) < n_rows // TILE.rows:  # Without masks, loads are four times as wide.
        labels, bounds = tl.load(outcome.labels + rows), tl.load(outcome.bounds + rows)
    else:
        labels = tl.load(outcome.labels + rows, rows < n_rows, 0)
        bounds = tl.load(outcome.bounds + rows, rows < n_rows, 0)
    append(due, rows, (rows < n_rows) & ~(bounds > tl.load(outcome.travel + labels)))


@triton.jit
def _find_moved(source: Source, due: Queue, moves: Moves, TILE: tl.constexpr) -> None:
    length = length_of(due, source)
    for start in range(tl.program_id(0) * TILE.rows, length, tl.num_programs(0) * TILE.rows):
        positions, live = consecutive(start, length, TILE.rows)
        rows = rows_in(due, positions)
        moved = tl.load(moves.labels + rows) != tl.load(moves.counted + rows)
        append(moves.queue, rows, live & moved)
