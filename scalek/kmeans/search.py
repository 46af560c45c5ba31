"""``init="auto"``: a local search for good centres on a sample.

Lloyd's algorithm cannot carry a centre from a region that has too many to one that has too few.
Breathing k-means (Fritzke 2020) can: add centres where the error is highest, settle, drop those
that are missed least, settle again, and keep the result if it is better. Here each settling is
Hartigan's method, and after failures the choices grow more random (`heat`). It starts from greedy
seeds, or with few clusters from the best of many `restarts`.
"""

import math
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from scalek.data.inputs import points_of
from scalek.kernels.block import Host
from scalek.kernels.cpu.breathing import add_centers, drop_centers
from scalek.kernels.cpu.partition import Partition, Sample
from scalek.kernels.cpu.staging import padded
from scalek.kmeans.restarts import best_restarts
from scalek.kmeans.seeding import plus_plus
from scalek.kmeans.settling import Settled, Settler, is_new

_PASSES = 5  # The search may cost as much as this many dense passes over all the rows,
_SAMPLE_EFFORT = 15 * 10**8  # or this, some 10 ms, if it is more;
_SMALL_EFFORT = 5 * 10**9  # or this, where the sample is all the rows and so can show the optimum.
_ROUNDS = 18, 600  # The least and the most over the sample, whatever the passes come to.
_WIDE = 512  # Lloyd's algorithm mends less with so many features, so the least rises by half.
_RICH, _OVERTIME = 0.15, 4  # A step that gains such a share shows a poor start: search on.
_FULL_EFFORT_CLUSTERS = 10  # With fewer, restarts leave less and less to find.

_RESTARTED_CLUSTERS = 16  # With more, a restart is seldom good everywhere at once.
_RESTARTS_SUFFICE = 4  # With more clusters, many restarts may agree and all miss the best.
_SEEDING_ROWS, _SEEDING_ROWS_PER_CLUSTER = 8192, 24
_NARROW, _NARROW_TRIALS = 32, 4  # With so few features, more trials for a seed gain nothing.
_RIVALS, _RIVAL_CLUSTERS = 4, 64  # With more clusters, a sample's errors average out.
_STANDARD_ERRORS = 2.5  # A rival is within so many of the best.
_ROUGH, _FINE = 2e-3, 2e-4  # Settling ends when a round gains less than such a share of the SSE.
_CONFIRMATIONS = 8  # The search ends once it has come back to its best result so often:
_SMOOTH_ROWS = 1500  # in a row, with fewer rows than this, which make many near-equal optima.
_SHALLOW = 8  # How many centres a step moves, once moving more has stopped paying.
_SETBACK = 0.08  # The search may go on from a result this share of a cluster's error worse.

_sse = attrgetter("sse")


def search(sample: Sample, n_clusters: int, n_rows: int, rng: np.random.Generator) -> list[Host]:
    """Good centres for data of `n_rows` rows, then any that the sample finds too close to call.

    Seeds come from the sample's first rows, which must stand for the rest if they are many.
    """
    settler, is_all = Settler(sample), len(sample.rows) == n_rows
    effort, patience = _effort(settler, n_clusters, n_rows), _Patience(n_clusters, settler.n_rows)
    if n_clusters <= _RESTARTED_CLUSTERS:
        worth = min(1, _RESTARTS_SUFFICE / n_clusters) ** 2  # Of a restart, as a confirmation.
        starts, n_hits = best_restarts(settler, n_clusters, _RIVALS, _CONFIRMATIONS / worth, rng)
        patience.returns = patience.streak = int(n_hits * worth)
        found = _distinct(settler.settle_each(starts, _FINE))
    else:
        found = [settler.settle(_seeds(settler, n_clusters, rng), _ROUGH)]
    n_kept = 1 if is_all or n_clusters > _RIVAL_CLUSTERS else _RIVALS
    best, *others = _breathe(settler, found, n_kept, patience, effort, rng)
    if is_all and settler.spent < effort:
        best = settler.settle(best.partition.centers, 0.0)
    rivals = [best, *(other for other in others if _may_beat(other, best, sample))]
    return [rival.partition.centers[:, : settler.n_features] for rival in rivals]


def _effort(settler: Settler, n_clusters: int, n_rows: int) -> float:
    fewest = _ROUNDS[0] * (1 + min(1, settler.n_features / _WIDE) / 2)
    n_rounds = min(max(_PASSES * n_rows / settler.n_rows, fewest), _ROUNDS[1])
    least = _SMALL_EFFORT if settler.n_rows == n_rows else _SAMPLE_EFFORT
    share = min(1, n_clusters / _FULL_EFFORT_CLUSTERS) ** 2
    return share * max(least, n_rounds * settler.pass_cost(n_clusters))


def _seeds(settler: Settler, n_clusters: int, rng: np.random.Generator) -> Host:
    rows, _, weights = settler.sample
    first = slice(max(_SEEDING_ROWS, _SEEDING_ROWS_PER_CLUSTER * n_clusters))
    points = points_of(rows[first, : settler.n_features], weights[first])
    n_trials = _NARROW_TRIALS if settler.n_features < _NARROW else None
    seeds = plus_plus(points, n_clusters, rng, growth=0.25, n_trials=n_trials)
    return padded(seeds, rows.dtype)


def _may_beat(rival: Settled, best: Settled, sample: Sample) -> bool:
    """On all the rows, going by the standard error of their difference on the sample."""
    n_rows = len(sample.rows)
    gaps = (rival.partition.own[:n_rows] - best.partition.own[:n_rows]) * sample.weights
    return rival.sse - best.sse < _STANDARD_ERRORS * math.sqrt(n_rows * gaps.var())


def _distinct(states: list[Settled]) -> list[Settled]:
    """In order of SSE, without those that are only a better one less settled."""
    kept: list[Settled] = []
    for state in sorted(states, key=_sse):
        known = [other.partition.centers for other in kept]
        if is_new(state.partition.centers, known, state.sse / len(state.partition.own)):
            kept.append(state)
    return kept


@dataclass
class _Patience:
    """Counts the steps since the best result, to say when to give up."""

    n_clusters: int
    n_rows: int
    failures: int = 0
    returns: int = 0  # Failures that led back to the best result,
    streak: int = 0  # and how many of those came last.

    def note(self, sse: float, best: float) -> None:
        if sse < best * (1 - _FINE):
            self.failures = self.returns = self.streak = 0
            return
        returned = sse < best * (1 + 2 * _FINE)
        self.failures, self.returns = self.failures + 1, self.returns + returned
        self.streak = self.streak + 1 if returned else 0

    @property
    def spent(self) -> bool:
        confirmations = self.returns if self.n_rows >= _SMOOTH_ROWS else self.streak
        most_failures = min(10 * self.n_clusters - 10, 20 + 6 * self.n_clusters)
        return confirmations >= _CONFIRMATIONS or self.failures >= most_failures


def _breathe(
    settler: Settler,
    found: list[Settled],
    n_kept: int,
    patience: _Patience,
    effort: float,
    rng: np.random.Generator,
) -> list[Settled]:
    """The best few results that differ, best first."""
    current, sample, n_clusters = found[0], settler.sample, patience.n_clusters
    depth, limit = max(2, n_clusters // 8), effort
    while settler.spent < limit and not patience.spent and found[0].sse > 0:
        heat = min(patience.failures / 2, 2) * rng.random()
        grown = settler.settle(_added(sample, current.partition, depth, heat, rng), _ROUGH)
        shrunk = _dropped(sample, grown.partition, n_clusters, heat / 3, rng)
        trial = settler.settle(shrunk, _FINE)
        patience.note(trial.sse, found[0].sse)
        if trial.sse < found[0].sse * (1 - _RICH):
            limit = effort * _OVERTIME
        if patience.failures and depth > _SHALLOW:
            depth //= 2
        elif patience.failures:
            depth = int(rng.integers(min(_SHALLOW, n_clusters))) + 1
        contenders = [*found, trial]
        found = _distinct(contenders)[:n_kept] if n_kept > 1 else [min(contenders, key=_sse)]
        if trial.sse < found[0].sse * (1 + _SETBACK / n_clusters):
            current = trial
    return found[:n_kept]


def _added(
    sample: Sample, partition: Partition, count: int, heat: float, rng: np.random.Generator
) -> Host:
    n_clusters, width = partition.centers.shape
    noise, draws = rng.lognormal(0, heat, n_clusters), rng.random((count, 2))
    centers = np.empty((n_clusters + count, width), partition.centers.dtype)
    return centers[: add_centers(sample, partition, noise, draws, centers)]


def _dropped(
    sample: Sample, partition: Partition, n_clusters: int, heat: float, rng: np.random.Generator
) -> Host:
    noise = rng.lognormal(0, heat, len(partition.centers))
    centers = np.empty_like(partition.centers[:n_clusters])
    drop_centers(sample, partition, noise, centers)
    return centers
