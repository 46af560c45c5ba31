"""Initial centres that are rows of the data."""

import math
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from scalek.data import Points
from scalek.data.drawing import Rows, draw
from scalek.kernels.block import Array, Block, Host
from scalek.progress import progress
from scalek.settings import current


def random_rows(points: Points, n_clusters: int, rng: np.random.Generator) -> Host:
    """Distinct rows, drawn by weight."""
    chosen = draw(points, points.block_weights, rng.random(n_clusters))

    def unchosen(block: Block) -> Host:
        masses = block.all_weights.copy()
        local = chosen.ids - block.start
        masses[local[(local >= 0) & (local < block.n_rows)]] = 0
        return masses

    if len(set(chosen.ids.tolist())) == n_clusters:
        return chosen.points
    while True:
        chosen = chosen.select(np.sort(np.unique(chosen.ids, return_index=True)[1]))
        lacking = min(n_clusters, points.summary.counts[0]) - len(chosen.ids)
        if lacking == 0:
            return np.resize(chosen.points, (n_clusters, points.n_features))
        totals = np.array(points.collect(lambda block: [unchosen(block).sum()]))
        chosen = Rows.join([chosen, draw(points, totals, rng.random(lacking), unchosen)])


@dataclass
class _Cached:
    n_centers: int = 0
    squares: Array = None


class Coverage:
    """Each row's squared distance to the nearest of a growing list of centres."""

    def __init__(self, points: Points, centers: Host) -> None:
        self.centers = centers
        keep = points.on_device or current().allows_cache(points.n_rows * centers.itemsize)
        self._cached_for = points.memo(_Cached, keep)

    def squares(self, block: Block) -> Array:
        cached = self._cached_for(block)
        if cached.n_centers < len(self.centers):
            squares = block.kernels.nearest(block, self.centers[cached.n_centers :])[1]
            if cached.squares is not None:
                squares = array_namespace(squares).minimum(squares, cached.squares)
            cached.n_centers, cached.squares = len(self.centers), squares
        return cached.squares

    def errors(self, block: Block) -> Array:
        return block.weighted(self.squares(block))

    def block_errors(self, points: Points) -> Host:
        """The SSE of each block, as a column."""
        return np.array(points.collect(lambda block: [block.total(self.squares(block))]))


def plus_plus(
    points: Points,
    n_clusters: int,
    rng: np.random.Generator,
    growth: float = 0,
    given: Host | None = None,
    n_trials: int | None = None,
) -> Host:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007), from a random row or from `given` centres.

    With a `growth`, each round adds up to that share of the centres so far instead of one, so
    the number of passes is logarithmic in `n_clusters`. Each centre is the best of `n_trials`, by
    default as many as scikit-learn tries.
    """
    n_trials = n_trials or 2 + int(math.log(n_clusters))
    first = draw(points, points.block_weights, rng.random(1)).points if given is None else given
    coverage = Coverage(points, first)
    with progress("Seeding", n_clusters) as report:
        while (lacking := n_clusters - len(coverage.centers)) > 0:
            totals = coverage.block_errors(points)
            if not totals.any():  # Every distinct row is a centre already.
                return np.resize(coverage.centers, (n_clusters, points.n_features))
            n_new = min(lacking, max(1, int(growth * len(coverage.centers))))
            trials = draw(points, totals, rng.random(n_new * n_trials), coverage.errors)
            sse = _potentials(points, coverage, trials.points).reshape(n_new, n_trials)
            best = trials.select(sse.argmin(axis=1) + n_trials * np.arange(n_new))
            added = best.points if n_new == 1 else _apart(best)
            coverage.centers = np.concatenate([coverage.centers, added])
            report(len(added))
    return coverage.centers


def _potentials(points: Points, coverage: Coverage, candidates: Host) -> Host:
    return points.total(
        lambda block: block.kernels.potentials(block, candidates, coverage.squares(block))
    )


def _apart(winners: Rows) -> Host:
    """Drop each winner of a round that an earlier one has made a worse choice."""
    block = Block.of_points(winners.points)
    between = block.kernels.distances(block, winners.points, "sqeuclidean")
    covered = np.tril(between < (winners.masses / winners.weights)[:, None], -1)
    return winners.points[~covered.any(axis=1)]
