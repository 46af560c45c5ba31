"""``init="auto"``: a local search for good centres on a sample.

Lloyd's algorithm cannot carry a centre from a region that has too many to one that has too few.
Breathing k-means (Fritzke 2020) can: add centres where the error is highest, settle, drop those
that are missed least, settle again, and keep the result if it is better. Here each settling is
Hartigan's method, and after failures the choices grow more random (`heat`).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from scalek.backends.threads import Threads
from scalek.data.inputs import points_of
from scalek.kernels.block import Host
from scalek.kernels.cpu import partition as hartigan
from scalek.kernels.cpu.breathing import add_centers, drop_centers
from scalek.kernels.cpu.staging import padded
from scalek.kmeans.seeding import plus_plus
from scalek.settings import current

# Effort is counted in multiplications rather than seconds, so that a seed fixes the result.
_PASSES = 5  # The search may cost as much as this many dense passes over all the rows,
_SAMPLE_EFFORT = 15 * 10**8  # or this, some 10 ms, if it is more;
_SMALL_EFFORT = 5 * 10**9  # or this, where the sample is all the rows and so can show the optimum.
_ROUNDS = 18, 600  # The least and the most, whatever the passes come to.
_ROUND_OVERHEAD = 10**6
_THREAD_WORK = 4 * 10**7

_SEEDING_ROWS, _SEEDING_ROWS_PER_CLUSTER = 8192, 24
_RIVALS, _RIVAL_CLUSTERS = 4, 64  # With more clusters, a sample's errors average out.
_ROUGH, _FINE = 2e-3, 2e-4  # Settling ends when a round gains less than such a share of the SSE.
_CONFIRMATIONS = 8  # The search ends once it has come back to its best result so often:
_SMOOTH_ROWS = 1500  # in a row, with fewer rows than this, which make many near-equal optima.
_SHALLOW = 8  # How many centres a step moves, once moving more has stopped paying.
_SETBACK = 0.08  # The search may go on from a result this share of a cluster's error worse.


class _State(NamedTuple):
    sse: float
    partition: hartigan.Partition


def search(
    points: Host,
    weights: Host,
    n_clusters: int,
    n_rows: int,
    rng: np.random.Generator,
    diligence: int = 1,
) -> list[Host]:
    """Good centres for a weighted sample of `n_rows` rows, then any that are too close to call.

    Seeds come from the first of the points, which must be a sample of the rest if they are many.
    On a sample, `diligence` multiplies the least effort and the confirmations.
    """
    weights, sampled = weights / weights.mean(), len(points) < n_rows
    first = slice(max(_SEEDING_ROWS, _SEEDING_ROWS_PER_CLUSTER * n_clusters))
    seeds = plus_plus(points_of(points[first], weights[first]), n_clusters, rng, growth=0.25)
    affordable = np.clip(_PASSES * n_rows / len(points), *_ROUNDS) * len(points) * _row_cost(seeds)
    effort = max(diligence * _SAMPLE_EFFORT if sampled else _SMALL_EFFORT, affordable)
    n_kept = _RIVALS if sampled and n_clusters <= _RIVAL_CLUSTERS else 1
    patience = _Patience(n_clusters, len(points), _CONFIRMATIONS * (diligence if sampled else 1))
    found = _Search(points, weights, rng, effort).improve(seeds, n_kept, patience)
    doubt = 1 + 3 / math.sqrt(len(points))
    return [
        state.partition.centers[:, : points.shape[1]]
        for state in found
        if state.sse <= found[0].sse * doubt
    ]


def _row_cost(centers: Host) -> int:
    return (len(centers) + 24) * (centers.shape[1] + 3) * centers.itemsize // 4 + 600


def _distinct(states: list[_State], n_rows: int) -> list[_State]:
    """In order of SSE, without those that are only a better one less settled."""
    apart = min(_ROUGH, 30 / n_rows)  # A larger sample can rank closer results.
    kept: list[_State] = []
    for state in sorted(states, key=lambda state: state.sse):
        if not kept or state.sse > kept[-1].sse * (1 + apart):
            kept.append(state)
    return kept


@dataclass
class _Patience:
    """Counts the steps since the best result, to say when to give up."""

    n_clusters: int
    n_rows: int
    wanted: int  # Confirmations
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
        return confirmations >= self.wanted or self.failures >= most_failures


class _Search:
    def __init__(
        self, points: Host, weights: Host, rng: np.random.Generator, effort: float
    ) -> None:
        self.sample = hartigan.Sample.of(points, weights)
        self.n_rows, self.n_features = points.shape
        self.rng, self.effort = rng, effort
        self.threads = Threads(current().n_threads)

    def improve(self, seeds: Host, n_kept: int, patience: _Patience) -> list[_State]:
        """The best few results that differ, best first."""
        n_clusters = len(seeds)
        current = self._settle(padded(seeds, seeds.dtype), _ROUGH)
        found, depth = [current], max(2, n_clusters // 8)
        while self.effort > 0 and not patience.spent and found[0].sse > 0:
            heat = min(patience.failures / 2, 2) * self.rng.random()
            grown = self._settle(self._add(current.partition, depth, heat), _ROUGH)
            trial = self._settle(self._drop(grown.partition, n_clusters, heat / 3), _FINE)
            patience.note(trial.sse, found[0].sse)
            if patience.failures and depth > _SHALLOW:
                depth //= 2
            elif patience.failures:
                depth = int(self.rng.integers(min(_SHALLOW, n_clusters))) + 1
            found = _distinct([*found, trial], self.n_rows)[:n_kept]
            if trial.sse < found[0].sse * (1 + _SETBACK / n_clusters):
                current = trial
        if self.effort > 0:
            found[0] = self._settle(found[0].partition.centers, 0.0)
        return found

    def _settle(self, centers: Host, tolerance: float) -> _State:
        """Move rows between clusters until a round gains less than a share `tolerance`."""
        sample, partition = self.sample, hartigan.Partition.around(centers, self.sample)
        work = self.n_rows * _row_cost(centers[:, : self.n_features])
        if work < _THREAD_WORK:
            sse, n_passes = hartigan.settle(sample, partition, tolerance)
        else:
            over_rows = partial(self._over_rows, work)
            sse, n_passes = hartigan.settle_by(over_rows, sample, partition, tolerance)
        self.effort -= n_passes * (work + _ROUND_OVERHEAD)
        return _State(sse, partition)

    def _over_rows(self, work: int, task: Callable[[int, int], None]) -> None:
        step = 64 * math.ceil(self.n_rows / 64 / max(2 * self.threads.n_threads, work / 1e10))
        starts = range(0, self.n_rows, step)
        self.threads.collect(lambda start: task(start, min(start + step, self.n_rows)), starts)

    def _add(self, partition: hartigan.Partition, count: int, heat: float) -> Host:
        n_clusters, width = partition.centers.shape
        noise, draws = self.rng.lognormal(0, heat, n_clusters), self.rng.random((count, 2))
        centers = np.empty((n_clusters + count, width), partition.centers.dtype)
        return centers[: add_centers(self.sample, partition, noise, draws, centers)]

    def _drop(self, partition: hartigan.Partition, n_clusters: int, heat: float) -> Host:
        noise = self.rng.lognormal(0, heat, len(partition.centers))
        centers = np.empty_like(partition.centers[:n_clusters])
        drop_centers(self.sample, partition, noise, centers)
        return centers
