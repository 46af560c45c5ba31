"""Lloyd's algorithm."""

from collections.abc import Callable, Iterator
from operator import add
from typing import NamedTuple

import numpy as np

from scalek.data import Points
from scalek.data.drawing import Rows
from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import to_host
from scalek.kernels.records import Assignment
from scalek.kmeans import boundary
from scalek.kmeans.run import NOTHING, Run
from scalek.progress import progress


class State(NamedTuple):
    """All that a run needs to go on from a pass."""

    centers: Array
    n_iter: int = 0
    converged: bool = False
    margin: float = 0.0  # Rows this near to a boundary are iterated on between passes,
    room: int = 0  # if there are no more than this many.


class Fit(NamedTuple):
    """The outcome of a run."""

    centers: Host  # In the data's own units.
    sse: float
    n_found: int  # Clusters that have rows.
    n_iter: int
    converged: bool
    labels_of: Callable[[Block], Array]


def lloyd(
    points: Points,
    state: State,
    max_iter: int,
    tol: float,
    save: Callable[[State], None] | None = None,
) -> Fit:
    """Iterate until the centres move less than `tol` times the variance, then measure them."""
    run = Run(points, state.centers, points.origin, gaps=state.margin > 0)
    with progress("K-Means", max_iter) as report:
        for reached in iterations(run, state, max_iter, tol):
            state = reached
            report(1)
            if save is not None:
                save(state._replace(centers=to_host(state.centers)))
    # The last pass uses the centres as a model stores them, so that `predict` gives `labels_`.
    stored = final = to_host(run.centers)
    if not points.space.is_plain:
        stored = points.space.restore(stored)
        final = points.space.embed(stored)
    assignment_of = run.assignment_of

    def measure(block: Block, assignment: Assignment) -> float:
        assignment.bounds = assignment.notes = None
        return block.total(block.kernels.errors(block, final, assignment.labels))

    def labels_of(block: Block) -> Array:
        assignment = assignment_of(block)
        labels, assignment.labels = assignment.labels, None  # Handed over, so as not to hold two.
        return block.kernels.nearest(block, final)[0] if labels is None else labels

    run.move_to(final)
    run.gaps = False
    sse = run.assign((measure, add))
    return Fit(
        stored, sse, int(np.count_nonzero(run.counts)), state.n_iter, state.converged, labels_of
    )


def iterations(run: Run, state: State, max_iter: int, tol: float) -> Iterator[State]:
    """The state after each pass."""
    threshold = tol * run.points.mean_variance
    while state.n_iter < max_iter and not state.converged:
        before = run.centers
        near = run.assign(boundary.gather(state.margin, state.room) if run.gaps else NOTHING)
        converged = bool(run.update() <= threshold)
        if near and not converged and run.counts.all() and len((rows := Rows.join(near)).ids):
            near.clear()
            totals, before = to_host(run.totals), to_host(before)
            run.move_to(boundary.iterate(rows, totals, before, run, threshold))
        state = state._replace(centers=run.centers, n_iter=state.n_iter + 1, converged=converged)
        yield state
