"""Tasks through Dask: on the current `distributed.Client`, or else on Dask's threads.

A pass is one new graph, with a task per block and a tree of merges. Nothing is scattered or
stored on workers, so whatever a lost worker held is computed again.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import dask.array
import dask.base
import numpy as np
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from dask.task_spec import TaskRef

from scalek.backends import Backend, T, Tally, same
from scalek.backends.cluster import require_scalek
from scalek.backends.graph import Graph, delayed_chunks
from scalek.backends.rereading import Rereader
from scalek.lazy import lazy

_BATCH = 1024  # Results in flight, when all of them come to the client.
_TALLIED = 4, 16  # Results that one task adds to a tally, in this process and on a cluster.


class Dask(Backend):
    keeps_state = False

    def __init__(self, n_threads: int, local: bool) -> None:
        """With `local`, any client is passed over."""
        self.client = None if local else current_client()
        if self.client is not None:
            require_scalek(self.client)
            self.is_remote = True
        # Any number gets a pool of its own, and the allocator keeps memory for each new thread.
        usual = n_threads == (dask.config.get("num_workers", None) or CPU_COUNT)
        self._options: dict[str, Any] = {} if self.client or usual else {"num_workers": n_threads}
        if local:
            self._options["scheduler"] = "threads"

    @lazy
    def worker_memory(self) -> float:
        workers = self.client.scheduler_info()["workers"].values() if self.client else []
        return min((worker["memory_limit"] or math.inf for worker in workers), default=math.inf)

    def gather(self, values: Sequence[Any]) -> list[Any]:
        """The same values, with those that are Dask arrays computed together."""
        chunks = {
            place: delayed_chunks(value.rechunk({1: -1}) if value.ndim > 1 else value)
            for place, value in enumerate(values)
            if isinstance(value, dask.array.Array)
        }
        (computed,) = dask.compute(chunks, **self._options)
        return [_joined(computed[i]) if i in chunks else value for i, value in enumerate(values)]

    def each(
        self,
        task: Callable[..., T],
        items: Sequence[Any],
        consume: Callable[[T], object],
        *shared: Any,
    ) -> None:
        for start in range(0, len(items), _BATCH):
            graph = Graph()
            results = [graph.apply(task, item, *shared) for item in items[start : start + _BATCH]]
            for result in self._compute(graph, graph.add(same, results)):
                consume(result)

    def cache(self, parts: Sequence[Any]) -> list[Any]:
        if self.client is None:
            return super().cache(parts)
        if any(isinstance(argument, Delayed) for argument in parts[0].arguments):
            return list(parts)  # What stays in a cluster's memory is for its user to say.
        graph = Graph()  # The client's own data is sent once, not with every pass.
        return list(self.client.persist(graph.delayed([graph.apply(same, p) for p in parts])))

    def fold(self, task: Callable[[Any], T], items: Sequence[Any], merge: Callable[[T, T], T]) -> T:
        graph = Graph()
        return self._compute(graph, graph.merged(merge, [graph.apply(task, i) for i in items]))

    def postponed(self) -> Backend:
        return _Postponed(self)

    def _compute(self, graph: Graph, result: TaskRef) -> Any:
        return graph.delayed([result])[0].compute(**self._options)


class _Postponed(Dask):
    """Adds tasks to one graph, and returns references to them."""

    postpones = True

    def __init__(self, backend: Dask) -> None:
        vars(self).update(vars(backend))
        self._graph = Graph()
        self._rereaders: dict[int, tuple[Sequence[Any], Rereader]] = {}

    def collect(self, task: Callable[..., T], items: Sequence[Any], *shared: Any) -> list[T]:
        return [self._graph.apply(task, item, *shared) for item in items]

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._graph.add(function, *arguments)

    def fold_with(
        self, task: Callable[..., T], items: Sequence[Any], merge: Callable[[T, T], T], shared: Any
    ) -> T:
        return self._rereader(items).fold(task, merge, shared)

    def tasks_a_pass(self, items: Sequence[Any]) -> int:
        return self._rereader(items).tasks_a_pass

    def tally(
        self,
        task: Callable[..., T],
        items: Sequence[Any],
        tally: Tally,
        watch: Callable[[T], object],
        *shared: Any,
    ) -> Any:
        step = _TALLIED[self.is_remote]  # There, each step may also move the tally.
        for start in range(0, len(items), step):
            results = self.collect(task, items[start : start + step], *shared)
            tally = self.call(_tallied, tally, results)
        return tally

    def resolve(self, value: T) -> T:
        return self._compute(self._graph, value)

    def export(self, values: list[Any]) -> list[Any]:
        return self._graph.delayed(values)

    def _rereader(self, items: Sequence[Any]) -> Rereader:
        if id(items) not in self._rereaders:  # Holding the items keeps their id theirs.
            rereader = Rereader(self._graph, items, self.worker_memory / 16)
            self._rereaders[id(items)] = items, rereader
        return self._rereaders[id(items)][1]


def _tallied(tally: Tally, results: list[Any]) -> Tally:
    tally = tally.copy()  # A task may run again on the same arguments.
    for result in results:
        tally.add(result)
    return tally


def current_client() -> Any:
    """The `distributed.Client` that Dask would compute on, or None."""
    return getattr(dask.base.get_scheduler(), "__self__", None)


def stack(
    task: Callable[[Any], Any], items: Sequence[Any], lengths: Sequence[int], meta: Any
) -> Any:
    """A lazy array whose chunks are the task's results, each like `meta` but for its length."""
    graph, task = Graph(trailing=(0,) * (meta.ndim - 1)), _Picklable(task)
    for item in items:
        graph.apply(task, item)
    name, chunks = graph.group(task), (tuple(lengths), *((size,) for size in meta.shape[1:]))
    return dask.array.Array(graph.build(name), name, chunks, meta=meta)


def chunked(values: Any, lengths: Sequence[int]) -> Any:
    """An array that is in memory, as a Dask array with chunks of whole rows."""
    chunks = tuple(lengths), *((size,) for size in values.shape[1:])
    return dask.array.from_array(values, chunks, name=False, asarray=False, meta=values[:0])


class _Picklable:
    """Lets plain pickle store a closure, and so a model with lazy labels."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self.__name__ = function, "per_row"

    def __call__(self, item: Any) -> Any:
        return self.function(item)

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (cloudpickle.dumps(self.function),)


def _joined(chunks: list[Any]) -> Any:
    """Dask itself casts all chunks to the dtype of the first, which cuts longer strings short."""
    masked = any(isinstance(chunk, np.ma.MaskedArray) for chunk in chunks)
    return np.ma.concatenate(chunks) if masked else np.concatenate(chunks)
