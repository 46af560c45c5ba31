"""The two halves of a Lloyd iteration: assign rows to centres, and move centres to means."""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from scalek.data import Points
from scalek.data.drawing import take_rows
from scalek.kernels.block import Array, Block, Host
from scalek.kernels.cpu.host import means_of, squared_steps
from scalek.kernels.devices import pick, where_true
from scalek.kernels.records import COUNT, SUMS, Assignment, Step
from scalek.kmeans import bounds

# Something more to learn in a pass: a task on a block and its labels, and how to merge results.
Extra = tuple[Callable[[Block, Assignment], Any], Callable[[Any, Any], Any]]
NOTHING: Extra = (lambda block, assignment: None, lambda first, second: None)


class Run:
    """Centres, and the totals of the rows that are assigned to them."""

    def __init__(self, points: Points, centers: Host, origin: Host, gaps: bool = False) -> None:
        """With `gaps`, every pass measures how near each row is to a boundary, and skips none."""
        self.points, self.centers, self.origin, self.gaps = points, centers, origin, gaps
        self.travel = None if gaps else bounds.start_travel(points, centers)
        self.assignment_of = points.memo(Assignment)
        self.totals = np.zeros((len(centers), SUMS + points.n_features))
        weight, largest = (
            points.summary.weights[0],
            np.abs([points.summary.low, points.summary.high]).max(),
        )
        self.ceilings = float(weight), float(2 * weight * largest)

    @property
    def counts(self) -> Host:
        """Rows with any weight, per cluster."""
        return self.totals[:, COUNT]

    def assign(self, extra: Extra = NOTHING) -> Any:
        """One pass. Returns the result of `extra`."""
        step = Step(self.centers, self.origin, self.travel, self.gaps, self.ceilings)
        assignment_of, (inspect, merge) = self.assignment_of, extra

        def task(block: Block) -> tuple[Host, Any]:
            assignment = assignment_of(block)
            return block.kernels.lloyd_step(block, step, assignment), inspect(block, assignment)

        change, found = self.points.fold(task, lambda a, b: (a[0] + b[0], merge(a[1], b[1])))
        if not self.points.backend.keeps_state:  # Then blocks report all their rows as new.
            self.totals.fill(0)
        self.totals += change
        return found

    def update(self) -> float:
        """Move to the means. Returns the sum of the squared steps."""
        totals = self.totals if self.counts.all() else self._with_empties_filled()
        spherical = self.points.space.projection is not None
        return self.move_to(means_of(totals, self.origin, self.centers, spherical))

    def move_to(self, centers: Host) -> float:
        squares = squared_steps(self.centers, centers)
        self.centers = centers
        if self.travel is not None:
            self.travel = bounds.advance(self.travel, np.sqrt(squares))
        return float(squares.sum())

    def _with_empties_filled(self) -> Host:
        """The totals as if each empty cluster had one of the rows farthest from their centres."""
        totals, centers, assignment_of = self.totals.copy(), self.centers, self.assignment_of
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
    on_host = isinstance(values, np.ndarray)
    least = (np.partition(values, -count) if on_host else array_namespace(values).sort(values))[
        -count
    ]
    return np.concatenate([where_true(values > least), where_true(values == least)])[:count]
