"""``init="auto"``: a local search for good centres on a sample.

Lloyd's algorithm cannot carry a centre from a region that has too many to one that has too few.
Breathing k-means (Fritzke 2020) can: add centres where the error is highest, settle, drop those
that are missed least, settle again, and keep the result if it is better. Here each settling is
Hartigan's method, and after failures the choices grow more random (`heat`).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scalek.backends.threads import Threads
from scalek.data.inputs import points_of
from scalek.kernels.block import Block, Host
from scalek.kernels.cpu import partition as hartigan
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
_SHALLOW = 8  # How many centres a step moves, once moving more has stopped paying.
_SETBACK = 0.08  # The search may go on from a result this share of a cluster's error worse.


class _State(NamedTuple):
    sse: float
    partition: hartigan.Partition


def search(
    points: Host, weights: Host, n_clusters: int, n_rows: int, rng: np.random.Generator
) -> list[Host]:
    """Good centres for a weighted sample of `n_rows` rows, then any that are too close to call.

    Seeds come from the first of the points, which must be a sample of the rest if they are many.
    """
    weights, sampled = weights / weights.mean(), len(points) < n_rows
    first = slice(max(_SEEDING_ROWS, _SEEDING_ROWS_PER_CLUSTER * n_clusters))
    seeds = plus_plus(points_of(points[first], weights[first]), n_clusters, rng, growth=0.25)
    affordable = np.clip(_PASSES * n_rows / len(points), *_ROUNDS) * len(points) * _row_cost(seeds)
    effort = max(_SAMPLE_EFFORT if sampled else _SMALL_EFFORT, affordable)
    n_kept = _RIVALS if sampled and n_clusters <= _RIVAL_CLUSTERS else 1
    found = _Search(points, weights, rng, effort).improve(seeds, n_kept)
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


def _patience(n_clusters: int) -> int:
    """How many steps in a row may fail."""
    return min(10 * n_clusters - 10, 20 + 6 * n_clusters)


class _Search:
    def __init__(
        self, points: Host, weights: Host, rng: np.random.Generator, effort: float
    ) -> None:
        self.sample = hartigan.Sample.of(points, weights)
        self.n_rows, self.n_features = points.shape
        self.rng, self.effort = rng, effort
        self.threads = Threads(current().n_threads)

    def improve(self, seeds: Host, n_kept: int) -> list[_State]:
        """The best few results that differ, best first."""
        n_clusters = len(seeds)
        current = self._settle(padded(seeds, seeds.dtype), _ROUGH)
        found, depth, failures = [current], max(2, n_clusters // 8), 0
        while self.effort > 0 and failures < _patience(n_clusters) and found[0].sse > 0:
            heat = min(failures / 2, 2) * self.rng.random()
            grown = self._settle(self._add(current.partition, depth, heat), _ROUGH)
            trial = self._settle(self._drop(grown.partition, n_clusters, heat / 3), _FINE)
            failures = 0 if trial.sse < found[0].sse * (1 - _FINE) else failures + 1
            if failures and depth > _SHALLOW:
                depth //= 2
            elif failures:
                depth = int(self.rng.integers(min(_SHALLOW, n_clusters))) + 1
            found = _distinct([*found, trial], self.n_rows)[:n_kept]
            if trial.sse < found[0].sse * (1 + _SETBACK / n_clusters):
                current = trial
        if self.effort > 0:
            found[0] = self._settle(found[0].partition.centers, 0)
        return found

    def _settle(self, centers: Host, tolerance: float) -> _State:
        """Move rows between clusters until a round gains less than a share `tolerance`."""
        sample, partition = self.sample, hartigan.Partition.around(centers, self.sample)
        self._over_rows(hartigan.assign, centers, sample.panels, centers, partition.labels)
        hartigan.recenter(sample, partition)
        for _ in range(100):
            self._over_rows(hartigan.compare, centers, sample, partition)
            sse, moved = hartigan.transfer(sample, partition, tolerance)
            if not moved:
                break
        return _State(sse, partition)

    def _over_rows(self, kernel: Callable[..., None], centers: Host, *arguments: object) -> None:
        work = self.n_rows * _row_cost(centers[:, : self.n_features])
        self.effort -= work + _ROUND_OVERHEAD
        if work < _THREAD_WORK:
            kernel(0, self.n_rows, *arguments)
            return
        step = 64 * math.ceil(self.n_rows / 64 / max(2 * self.threads.n_threads, work / 1e10))
        self.threads.collect(
            lambda start: kernel(start, min(start + step, self.n_rows), *arguments),
            range(0, self.n_rows, step),
        )

    def _add(self, partition: hartigan.Partition, count: int, heat: float) -> Host:
        """Give a second centre to clusters of high error, toward one of their far rows."""
        centers, labels = partition.centers, partition.labels[: self.n_rows]
        row_errors = self.sample.weights * partition.own[: self.n_rows]
        errors = np.bincount(labels, row_errors, len(centers))
        noise = self.rng.lognormal(0, heat, len(centers))
        split = np.argsort(-errors * noise)[: min(count, np.count_nonzero(errors))]
        wanted = np.zeros(len(centers), bool)
        wanted[split] = True
        members = np.flatnonzero(wanted[labels])
        # An exponential race draws one row of each cluster by its error: the last write wins.
        members = members[np.argsort(row_errors[members] / self.rng.exponential(size=len(members)))]
        drawn = np.empty(len(centers), np.intp)
        drawn[labels[members]] = members
        reach = self.rng.random((len(split), 1), centers.dtype)
        added = centers[split] + reach * (self.sample.rows[drawn[split]] - centers[split])
        return np.concatenate([centers, added])

    def _drop(self, partition: hartigan.Partition, n_clusters: int, heat: float) -> Host:
        """Keep `n_clusters` centres. The nearest to a dropped one stays, to take over its rows."""
        centers, rows = partition.centers, slice(self.n_rows)
        losses = self.sample.weights * (partition.other[rows] - partition.own[rows])
        surplus = len(centers) - n_clusters
        weakest = np.argsort(
            np.bincount(partition.labels[rows], losses, len(centers))
            * self.rng.lognormal(0, heat, len(centers))
        )[: 2 * surplus]
        block = Block.of_points(centers[weakest])
        between = block.kernels.distances(block, centers, "sqeuclidean")
        between[np.arange(len(weakest)), weakest] = np.inf
        kept, heirs = np.ones(len(centers), bool), set()
        for center, neighbour in zip(
            weakest.tolist(), between.argmin(axis=1).tolist(), strict=True
        ):
            if surplus and center not in heirs:
                kept[center], surplus = False, surplus - 1
                heirs.add(neighbour)
        return centers[kept]
