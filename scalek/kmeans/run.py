"""The two halves of a Lloyd iteration: assign rows to centres, and move centres to means."""

from collections.abc import Callable
from typing import Any

import numpy as np

from scalek.data import Points
from scalek.kernels.block import Block, Host
from scalek.kernels.devices import to_host
from scalek.kernels.records import Assignment, Step
from scalek.kmeans import bounds

# Columns of the table of totals, which has a row per cluster.
_WEIGHT, _COUNT, _SUMS = 0, 1, slice(2, None)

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
        self.totals = np.zeros((len(centers), 2 + points.n_features))

    @property
    def counts(self) -> Host:
        """Rows with any weight, per cluster."""
        return self.totals[:, _COUNT]

    def assign(self, extra: Extra = NOTHING) -> Any:
        """One pass. Returns the result of `extra`."""
        step, assignment_of = (
            Step(self.centers, self.origin, self.travel, self.gaps),
            self.assignment_of,
        )
        inspect, merge = extra

        def task(block: Block) -> tuple[Host, Any]:
            assignment = assignment_of(block)
            return block.kernels.lloyd_step(block, step, assignment), inspect(block, assignment)

        change, found = self.points.fold(task, lambda a, b: (a[0] + b[0], merge(a[1], b[1])))
        # Blocks that remember nothing report all their rows as new.
        self.totals = self.totals + change if self.points.backend.keeps_state else change
        return found

    def update(self) -> float:
        """Move to the means. Returns the sum of the squared steps."""
        totals, spherical = self.totals, self.points.space.projection is not None
        if not spherical and totals[:, : _COUNT + 1].min() > 0:
            means = totals[:, _SUMS] / totals[:, _WEIGHT, None] + self.origin
            return self.move_to(means.astype(self.centers.dtype, copy=False))
        totals = totals if self.counts.all() else self._with_empties_filled()
        usable = totals[:, : _COUNT + 1].min(axis=1, keepdims=True) > 0
        means = totals[:, _SUMS] / np.where(usable, totals[:, _WEIGHT, None], 1) + self.origin
        if spherical:
            lengths = np.linalg.norm(means, axis=1, keepdims=True)
            usable &= lengths > 1e-12
            means /= np.where(usable, lengths, 1)
        return self.move_to(np.where(usable, means.astype(self.centers.dtype), self.centers))

    def move_to(self, centers: Host) -> float:
        squares = np.square(np.subtract(centers, self.centers, dtype=np.float64))
        self.centers = centers
        if self.travel is not None:
            self.travel = bounds.advance(self.travel, np.sqrt(squares.sum(axis=1)))
        return float(squares.sum())

    def _with_empties_filled(self) -> Host:
        """The totals as if each empty cluster had one of the rows farthest from their centres."""
        totals, centers, assignment_of = self.totals.copy(), self.centers, self.assignment_of
        empties = np.flatnonzero(self.counts == 0)

        def farthest(rows: Host) -> Host:
            return rows[np.argsort(-rows[:, 0], kind="stable")[: len(empties)]]

        def task(block: Block) -> Host:
            labels, weights = assignment_of(block).labels, block.all_weights
            if labels is None:
                labels = block.kernels.nearest(block, centers)[0]
            errors = np.where(weights > 0, to_host(block.kernels.errors(block, centers, labels)), 0)
            far = _largest(errors, len(empties))
            return np.column_stack(
                [errors[far], to_host(labels)[far], weights[far], block.kernels.take(block, far)]
            )

        found = self.points.fold(task, lambda a, b: farthest(np.concatenate([a, b])))
        for empty, row in zip(empties, farthest(found), strict=False):
            (error, label, weight), offset = row[:3], row[3:] - self.origin
            if error > 1e-22 * (offset**2).sum():  # Else it is its centre, up to rounding.
                totals[empty] = weight, 1, *(weight * offset)
                totals[int(label)] -= totals[empty]
        return totals


def _largest(values: Host, count: int) -> Host:
    """Indices of the `count` largest values, the first among equals."""
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    return np.concatenate([np.flatnonzero(values > least), np.flatnonzero(values == least)])[:count]
