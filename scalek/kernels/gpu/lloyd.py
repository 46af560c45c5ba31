"""One Lloyd iteration that skips the rows which cannot have changed cluster.

The bound that a row keeps is the single one of `scalek.kernels.cpu.lloyd`. Nothing here waits for
the device. Even so the launches can take longer than the work, so a lone block records them once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Block
from scalek.kernels.devices import beside
from scalek.kernels.gpu.assigning import Outcome, assign
from scalek.kernels.gpu.launch import Tensor, Tiling, launch, record, tiles
from scalek.kernels.gpu.queues import Queue, append, new_queue
from scalek.kernels.gpu.reading import Source, source_of
from scalek.kernels.gpu.totals import change_of
from scalek.kernels.records import Assignment, Step


@dataclass
class _Notes:
    norms: Array
    origin: Array
    centers: Array = None  # With `travel`, what `replay` reads.
    travel: Array = None
    replay: Callable[[], Array] | None = None


def lloyd_step(block: Block, step: Step, assignment: Assignment) -> Array:
    xp, dtype = array_namespace(block.rows), block.space.dtype
    centers, travel = beside(step.centers, block.rows), np.zeros(len(step.centers), dtype)
    if step.travel is not None:
        travel[:] = step.travel.of_center + step.travel.of_group
    notes, first = assignment.notes, assignment.labels is None
    if notes is not None and notes.replay is not None:
        notes.centers[...], notes.travel[...] = centers, beside(travel, block.rows)
        return notes.replay()
    source = source_of(block, notes and notes.norms)
    notes = assignment.notes = notes or _Notes(source.norms, beside(step.origin, block.rows))
    if first:
        assignment.labels = xp.empty(block.n_rows, dtype=np.int32)
        assignment.bounds = None if step.travel is None else xp.empty(block.n_rows, dtype=dtype)
    if step.gaps:
        assignment.gaps = xp.empty(block.n_rows, dtype=dtype)
    placed = centers.astype(dtype, order="C"), beside(travel, block.rows)
    work = partial(_iterate, block, source, step, assignment, *placed, first)
    if first or step.gaps or not step.alone:
        return work()
    (notes.centers, notes.travel), notes.replay = placed, record(work)
    return notes.replay()


def _iterate(
    block: Block,
    source: Source,
    step: Step,
    assignment: Assignment,
    centers: Array,
    travel: Array,
    first: bool,
) -> Array:
    # With no travel, the bounds are the gaps.
    bounds, due = assignment.gaps if step.gaps else assignment.bounds, None
    outcome = Outcome(assignment.labels, block.space.slack, bounds, travel)
    if not first:
        previous = array_namespace(block.rows).empty_like(assignment.labels)
        outcome = outcome._replace(moved=new_queue(source), previous=previous)
    if not first and assignment.bounds is not None:
        due, tiling = new_queue(source), Tiling(2048, warps=8)
        launch(_find_due, tiles(source.n_rows, tiling.rows), tiling, outcome, source.n_rows, due)
    assign(source, centers, due, outcome, coarse=not step.gaps)
    return change_of(source, block.placed_weights, outcome, assignment.notes.origin, step)


@triton.jit
def _find_due(outcome: Outcome, n_rows: Tensor, due: Queue, TILE: tl.constexpr) -> None:
    rows = tl.program_id(0) * TILE.rows + tl.arange(0, TILE.rows)
    labels = tl.load(outcome.labels + rows, rows < n_rows, 0)
    safe = tl.load(outcome.bounds + rows, rows < n_rows) > tl.load(outcome.travel + labels)
    append(due, rows, (rows < n_rows) & ~safe)
