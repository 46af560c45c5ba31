"""The two halves of a Lloyd iteration: assign rows to centres, and move centres to means."""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from scalek.data import Points
from scalek.data.drawing import take_rows
from scalek.kernels.block import Array, Block, Host, kernels_for
from scalek.kernels.devices import beside, pick, start_fetch, to_host, where_true
from scalek.kernels.records import COUNT, Assignment, Step, Update
from scalek.kmeans import bounds
from scalek.lazy import lazy
from scalek.settings import current

AHEAD_WORK = 10**10  # After a shorter pass, running ahead costs the host more than it saves.

# Something more to learn in a pass: a task on a block and its labels, and how to merge results.
Extra = tuple[Callable[[Block, Assignment], Any], Callable[[Any, Any], Any]]
NOTHING: Extra = (lambda block, assignment: None, lambda first, second: None)


class Run:
    """Centres, and the totals of the rows that are assigned to them.

    Where all blocks are on one device of this process, both move there after the first pass.
    And lest the device wait for the host's decisions, `update` may start the next pass at once.
    """

    def __init__(self, points: Points, centers: Host, origin: Host, gaps: bool = False) -> None:
        """With `gaps`, every pass measures how near each row is to a boundary, and skips none."""
        self.points, self.origin, self.gaps = points, origin, gaps
        self.centers: Array = centers
        self.totals: Array = None
        self.travel = None if gaps else bounds.start_travel(points, centers)
        self.assignment_of = points.memo(Assignment)
        resident = points.on_device and points.backend.keeps_state and not points.streams
        self._runs_ahead = resident and not gaps and points.n_rows * centers.size >= AHEAD_WORK
        self._is_ahead = False
        summary = points.summary
        weight, largest = float(summary.weights[0]), max(-summary.low.min(), summary.high.max())
        self._ceilings = weight, 2 * weight * float(largest)

    @property
    def counts(self) -> Host:
        """Rows with any weight, per cluster."""
        return to_host(self.totals[:, COUNT])

    def assign(self, extra: Extra = NOTHING) -> Any:
        """One pass. Returns the result of `extra`."""
        was_ahead, self._is_ahead = self._is_ahead, False
        if was_ahead and extra is NOTHING:
            return None
        points, assignment_of, (inspect, merge) = self.points, self.assignment_of, extra
        alone, keeps_state = len(points.parts) == 1, points.backend.keeps_state
        step = Step(self.centers, self.origin, self.travel, self.gaps, self._ceilings, alone)
        only_sums = extra is NOTHING and not keeps_state

        def task(block: Block) -> tuple[Array, Any]:
            assignment = Assignment(wanted=False) if only_sums else assignment_of(block)
            change = block.kernels.lloyd_step(block, step, assignment)
            return change if keeps_state else to_host(change), inspect(block, assignment)

        change, found = points.fold(task, lambda a, b: (a[0] + b[0], merge(a[1], b[1])))
        # Blocks that remember nothing report all their rows as new.
        self.totals = self.totals + change if keeps_state and self.totals is not None else change
        return found

    def update(self) -> float:
        """Move to the means. Returns the sum of the squared steps."""
        before, update = self.centers, self._means(self.totals)
        report = start_fetch(update.report)
        self._step_to(update.centers, (update.report if self._runs_ahead else report())[0, :])
        if self._runs_ahead:
            self.assign()
            self._is_ahead = True
        squares, counts = report()
        if not counts.all():  # Take it all back.
            self.move_to(to_host(before))
            if self._runs_ahead:
                self.assign()
            update = self._means(beside(self._with_empties_filled(), self.totals))
            squares = to_host(update.report)[0]
            self._step_to(update.centers, squares)
        return float(squares.sum())

    def move_to(self, centers: Host) -> None:
        steps = np.subtract(centers, to_host(self.centers), dtype=np.float64)
        self._step_to(centers, np.einsum("ij,ij->i", steps, steps))

    def _step_to(self, centers: Array, squares: Array) -> None:
        self.centers, self._is_ahead = centers, False
        if self.travel is not None:
            self.travel = bounds.advance(self.travel, squares**0.5)

    def _means(self, totals: Array) -> Update:
        kernels = kernels_for(totals, current().kernels == "portable")
        spherical = self.points.space.projection is not None
        return kernels.recenter(
            totals, self._placed_origin, beside(self.centers, totals), spherical
        )

    @lazy
    def _placed_origin(self) -> Array:
        return beside(self.origin.astype(np.float64), self.totals)

    def _with_empties_filled(self) -> Host:
        """The totals as if each empty cluster had one of the rows farthest from their centres."""
        totals, centers = to_host(self.totals).copy(), to_host(self.centers)
        assignment_of = self.assignment_of
        empties = np.flatnonzero(self.counts == 0)

        def farthest(rows: Host) -> Host:
            return rows[np.argsort(-rows[:, 0], kind="stable")[: len(empties)]]

        def task(block: Block) -> Host:
            labels = assignment_of(block).labels
            if labels is None:
                labels = block.kernels.nearest(block, centers)[0]
            errors = block.kernels.errors(block, centers, labels)
            if block.weights is not None:
                errors = array_namespace(errors).where(block.placed_weights > 0, errors, 0.0)
            far = _largest(errors, len(empties))
            rows = take_rows(block, far, errors)
            return np.column_stack([rows.masses, pick(labels, far), rows.weights, rows.points])

        found = self.points.fold(task, lambda a, b: farthest(np.concatenate([a, b])))
        for empty, row in zip(empties, farthest(found), strict=False):
            (error, label, weight), offset = row[:3], row[3:] - self.origin
            if error > 1e-22 * (offset**2).sum():  # Else it is its centre, up to rounding.
                totals[empty] = weight, 1, *(weight * offset)
                totals[int(label)] -= totals[empty]
        return totals


def _largest(values: Array, count: int) -> Host:
    """Indices of the `count` largest values, the first among equals."""
    if values.shape[0] <= count:
        return np.arange(values.shape[0])
    if isinstance(values, np.ndarray):
        least = np.partition(values, -count)[-count]
    else:
        least = array_namespace(values).sort(values)[-count]
    return np.concatenate([where_true(values > least), where_true(values == least)])[:count]
