"""Hartigan's method on a sample: on threads where they pay, and with its cost counted.

Cost is counted in multiplications rather than seconds, so that a seed fixes the result.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from scalek.backends.threads import Threads
from scalek.kernels.block import Host
from scalek.kernels.cpu import partition as hartigan
from scalek.kernels.cpu.partition import Partition, Sample
from scalek.kernels.cpu.restarts import mismatch
from scalek.settings import current

T = TypeVar("T")

USUAL_PASSES = 4  # To settle once.
_CALL_COST = 10**6
_THREAD_COST = 2 * 10**7  # A shorter task is done before another thread would wake.
_APART = 0.05  # Settling moves a centre by less than this share of the mean error, squared.


class Settled(NamedTuple):
    sse: float
    partition: Partition


class Settler:
    """Takes centres that are padded like the sample's rows, and writes to them."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.spent = sample, 0
        self.n_rows, self.n_features = len(sample.rows), sample.panels.shape[1]
        self._threads = Threads(current().n_threads)

    def pass_cost(self, n_clusters: int) -> int:
        products = (n_clusters + 24) * (self.n_features + 3) * self.sample.rows.itemsize // 4
        return self.n_rows * (products + 600)

    def settle(self, centers: Host, tolerance: float) -> Settled:
        """Move rows between clusters until a round gains less than a share `tolerance`."""
        return self.settle_each([centers], tolerance)[0]

    def settle_each(self, starts: list[Host], tolerance: float) -> list[Settled]:
        """Threads take a start each, or share the passes of a single one."""
        cost, settle = self.pass_cost(len(starts[0])), hartigan.settle
        if cost >= 2 * _THREAD_COST:
            settle = partial(hartigan.settle_by, partial(self._over_rows, cost // len(starts)))
        partitions = [Partition.around(centers, self.sample) for centers in starts]
        ends = self.map(
            lambda partition: settle(self.sample, partition, tolerance),
            partitions,
            USUAL_PASSES * cost,
        )
        self.spent += sum(n_passes for _, n_passes in ends) * (cost + _CALL_COST)
        return [
            Settled(sse, partition) for (sse, _), partition in zip(ends, partitions, strict=True)
        ]

    def lloyd(self, centers: Host, n_rounds: int) -> Partition:
        """Some plain iterations, which are quicker where clusters have few rows."""
        partition, cost = Partition.around(centers, self.sample), self.pass_cost(len(centers))
        for _ in range(n_rounds):
            hartigan.lloyd_by(partial(self._over_rows, cost), self.sample, partition)
        self.spent += n_rounds * cost
        return partition

    def map(self, task: Callable[[Any], T], items: Sequence[Any], cost_each: float) -> list[T]:
        if cost_each < _THREAD_COST:
            return [task(item) for item in items]
        return self._threads.collect(task, items)

    def _over_rows(self, cost: int, task: Callable[[int, int], None]) -> None:
        n_spans = max(min(2 * self._threads.n_threads, cost // _THREAD_COST), cost / 1e10, 1)
        step = 64 * math.ceil(self.n_rows / 64 / n_spans)
        starts = range(0, self.n_rows, step)
        self._threads.collect(lambda start: task(start, min(start + step, self.n_rows)), starts)


def is_new(centers: Host, known: list[Host], mean_error: float) -> bool:
    """Whether the centres differ from every `known` set by more than settling would explain."""
    return all(mismatch(centers, other) > _APART * mean_error for other in known)
