"""Starts for a search with few clusters: the best of many restarts, on a summary of the sample.

With few clusters, the optima differ in which parts of the data they put together, and moving one
centre seldom leads from one to another. Restarts do find them. To make those cheap, the sample
is first cut into small *cells*, whose means stand in for its rows. Every other restart begins on
much larger cells, where Hartigan's method can move a whole natural group at once.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.partition import Sample
from scalek.kernels.cpu.restarts import Restarts, covering, restarts
from scalek.kmeans.settling import USUAL_PASSES, Settler, is_new

_SMALL_CELLS, _LARGE_CELLS = 32, 6  # For each cluster.
_LEAST_ROWS_PER_CELL, _CELL_ROUNDS = 4, 2
_BATCH, _BATCHES_AT_ONCE, _MOST_RESTARTS = 8, 2, 64
_FREE_EFFORT = 10**7  # Restarts go on to this, however often they agree,
_USUAL_EFFORT = 10**9  # and end at this, or at twice what the cells cost if that is more.
_SAME = 2e-4  # Results whose SSE differs by less than this share count as one.
_DOUBT = 0.03  # Cells and a sample misjudge an SSE by less than this share.


class Starts(NamedTuple):
    centers: list[Host]  # Best first.
    n_hits: int  # Restarts that found the first.


def best_restarts(
    settler: Settler, n_clusters: int, n_wanted: int, enough_hits: float, rng: np.random.Generator
) -> Starts:
    """Up to `n_wanted` results that differ and may be the best."""
    cells, error_within = _cells(settler, n_clusters * _SMALL_CELLS, rng)
    large = cells if cells is settler else _cells(cells, n_clusters * _LARGE_CELLS, rng)[0]
    cost, effort = cells.pass_cost(n_clusters), max(_USUAL_EFFORT, 2 * settler.spent)
    batch = partial(restarts, large.sample, cells.sample)
    batch_cost = _BATCH * USUAL_PASSES * cost
    batches: list[Restarts] = []
    while True:
        draws = rng.random((_BATCHES_AT_ONCE, _BATCH, n_clusters))
        batches += cells.map(batch, list(draws), batch_cost)
        sse = np.concatenate([done.sse for done in batches])
        independent = np.concatenate([done.independent_sse for done in batches])
        n_hits = int(np.count_nonzero(independent <= sse.min() * (1 + _SAME)))
        spent = cost * sum(done.n_passes for done in batches)
        confirmed = n_hits >= enough_hits and spent > _FREE_EFFORT
        if confirmed or len(sse) >= _MOST_RESTARTS or spent > effort:
            break
    results = [centers for done in batches for centers in done.centers]
    return Starts(_best_few(results, sse / cells.n_rows + error_within, n_wanted), n_hits)


def _cells(settler: Settler, n_cells: int, rng: np.random.Generator) -> tuple[Settler, float]:
    """The cells and the mean error within them; or the rows, if they are few or much alike."""
    sample = settler.sample
    if settler.n_rows < _LEAST_ROWS_PER_CELL * n_cells:
        return settler, 0.0
    cells = settler.lloyd(covering(sample, rng.random(n_cells)), _CELL_ROUNDS)
    filled = np.flatnonzero(cells.weights)
    if 2 * len(filled) < n_cells:
        return settler, 0.0
    means = Block.of_points(cells.centers[:, : settler.n_features], cells.weights)
    within = (cells.own[: settler.n_rows] * sample.weights).sum() / settler.n_rows
    return Settler(Sample.of(means, filled)), float(within)


def _best_few(results: list[Host], mean_errors: Host, n_wanted: int) -> list[Host]:
    (previous, first), *others = sorted(zip(mean_errors.tolist(), range(len(results)), strict=True))
    least, kept = previous, [results[first]]
    for error, run in others:
        if len(kept) == n_wanted or error > least * (1 + _DOUBT):
            break
        if error > previous * (1 + 1e-7) and is_new(results[run], kept, least):
            kept.append(results[run])
        previous = error
    return kept
