"""Save passes over data that is slow to read.

Only rows near a boundary between clusters change sides. A pass brings those rows to the host, and
Lloyd's algorithm goes on with them alone, the other rows' sums held fixed, until the next pass.
"""

import numpy as np

from scalek.data import Points
from scalek.data.drawing import Rows, take_rows
from scalek.data.inputs import points_of
from scalek.kernels.block import Block, Host
from scalek.kernels.devices import where_true
from scalek.kernels.records import Assignment, Step
from scalek.kmeans.coreset import Coreset
from scalek.kmeans.run import Extra, Run

_MOST_SHARE = 0.15
_MOST_ITERATIONS = 100


def margin_for(points: Points, sample: Coreset, centers: Host, room: int) -> float:
    """How near to a boundary about two thirds of `room` rows are, judging by the sample."""
    block = Block.of_points(sample.rows.points)
    assignment = Assignment()
    block.kernels.lloyd_step(block, Step(centers, points.origin, gaps=True), assignment)
    share = min(_MOST_SHARE, room * 2 / 3 / points.n_rows)
    return float(
        np.quantile(assignment.gaps, share, weights=sample.multiplicities, method="inverted_cdf")
    )


def gather(margin: float, room: int) -> Extra:
    """Collect the rows within `margin` of a boundary; None if there are more than `room`."""

    def task(block: Block, assignment: Assignment) -> list[Rows] | None:
        gaps, assignment.gaps = assignment.gaps, None
        near = where_true(gaps < margin)
        near = near if block.weights is None else near[block.weights[near] > 0]
        return [take_rows(block, near)] if len(near) <= room else None

    def merge(first: list[Rows] | None, second: list[Rows] | None) -> list[Rows] | None:
        if first is None or second is None or sum(len(rows.ids) for rows in first + second) > room:
            return None
        return first + second

    return task, merge


def iterate(rows: Rows, totals: Host, assigned_to: Host, outer: Run, threshold: float) -> Host:
    """Better centres, from the boundary rows and `totals` of a pass at centres `assigned_to`."""
    points = points_of(rows.points, rows.weights, outer.points.space.projection)
    inner = Run(points, assigned_to, outer.origin)
    inner.assign()
    inner.totals = totals  # From here on, only what these rows change is added.
    for _ in range(_MOST_ITERATIONS):
        if inner.update() <= threshold / 10:
            break
        inner.assign()
    return inner.centers
