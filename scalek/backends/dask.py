"""Tasks through Dask: on the current `distributed.Client`, or else on Dask's threads.

A pass is one new graph, with a task per block and a tree of merges. Nothing is scattered or
stored on workers, so whatever a lost worker held is computed again.
"""

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import cloudpickle
import dask.array
import dask.base
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import funcname

from scalek.backends import Backend, Deferred, T, same
from scalek.backends.cluster import require_scalek

_FAN_IN = 8
_BATCH = 1024  # Results in flight, when all of them come to the client.


class Dask(Backend):
    keeps_state = False

    def __init__(self, n_threads: int, local: bool) -> None:
        """With `local`, any client is passed over."""
        self.client = None if local else current_client()
        if self.client is not None:
            require_scalek(self.client)
            workers = self.client.scheduler_info()["workers"].values()
            self.is_remote = True
            self.worker_memory = min(
                (worker["memory_limit"] or math.inf for worker in workers), default=math.inf
            )
        self._options: dict[str, Any] = {} if self.client else {"num_workers": n_threads}
        if local:
            self._options["scheduler"] = "threads"

    def each(
        self,
        task: Callable[..., T],
        items: Sequence[Any],
        consume: Callable[[T], object],
        *shared: Any,
    ) -> None:
        for start in range(0, len(items), _BATCH):
            graph = _Graph(task)
            results = [graph.apply(task, item, *shared) for item in items[start : start + _BATCH]]
            for result in graph.delayed(graph.add(_gather, *results)).compute(**self._options):
                consume(result)

    def share(self, function: Callable[..., Any], items: Sequence[Any]) -> Any:
        graph = _Graph(function)
        values = graph.add(_gather, *(graph.apply(same, item) for item in items))
        return graph.delayed(graph.add(function, values)).persist(**self._options)

    def cache(self, parts: Sequence[Any]) -> list[Any]:
        if self.client is None:
            return super().cache(parts)
        if any(isinstance(argument, Delayed) for argument in parts[0].arguments):
            return list(parts)  # What stays in a cluster's memory is for its user to say.
        graph = _Graph(same)  # The client's own data is sent once, not with every pass.
        blocks = [graph.apply(same, part).key for part in parts]
        layers = graph.build()
        return list(self.client.persist([Delayed(key, layers, layer=graph.name) for key in blocks]))

    def fold(self, task: Callable[[Any], T], items: Sequence[Any], merge: Callable[[T, T], T]) -> T:
        graph, merge_all = _Graph(task), partial(_merge_all, merge)
        level = [graph.apply(task, item) for item in items]
        while len(level) > 1:
            level = [
                graph.add(merge_all, *level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)
            ]
        return graph.delayed(level[0]).compute(**self._options)


def current_client() -> Any:
    """The `distributed.Client` that Dask would compute on, or None."""
    return getattr(dask.base.get_scheduler(), "__self__", None)


def stack(
    task: Callable[[Any], Any], items: Sequence[Any], lengths: Sequence[int], meta: Any
) -> Any:
    """A lazy array whose chunks are the task's results, each like `meta` but for its length."""
    graph, task = _Graph(task, trailing=(0,) * (meta.ndim - 1)), _Picklable(task)
    for item in items:
        graph.apply(task, item)
    chunks = (tuple(lengths), *((size,) for size in meta.shape[1:]))
    return dask.array.Array(graph.build(), graph.name, chunks, meta=meta)


class _Picklable:
    """Lets plain pickle store a closure, and so a model with lazy labels."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, item: Any) -> Any:
        return self.function(item)

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (cloudpickle.dumps(self.function),)


class _Graph:
    """One layer of tasks. Building it directly is many times faster than `dask.delayed`."""

    def __init__(self, task: Callable[..., Any], trailing: tuple[int, ...] = ()) -> None:
        # The scheduler learns how long tasks take by their names, and balances workers by that.
        self.name, self._trailing = (
            f"scalek_{funcname(task).strip('_')}-{uuid.uuid4().hex}",
            trailing,
        )
        self._tasks: dict[Any, Task] = {}
        self._inputs: dict[int, Delayed] = {}

    def add(self, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        """A task on the results of others. Under its own name, it leaves the others a group of
        independent tasks, which the scheduler spreads over all workers."""
        return self._task(f"{funcname(function).strip('_')}-{self.name}", function, arguments)

    def apply(self, task: Callable[..., Any], item: Any, *shared: Any) -> TaskRef:
        """One task that both makes the item and works on it."""
        if isinstance(item, Deferred):
            fused = partial(_fused, task, item.function, len(item.arguments))
            return self._task(self.name, fused, (*item.arguments, *shared))
        return self._task(self.name, task, (item, *shared))

    def build(self) -> HighLevelGraph:
        return HighLevelGraph.from_collections(self.name, self._tasks, list(self._inputs.values()))

    def delayed(self, result: TaskRef) -> Delayed:
        return Delayed(result.key, self.build(), layer=self.name)

    def _task(self, name: str, function: Callable[..., Any], arguments: Sequence[Any]) -> TaskRef:
        key = (name, len(self._tasks), *self._trailing)
        self._tasks[key] = Task(key, function, *map(self._node, arguments))
        return TaskRef(key)

    def _node(self, argument: Any) -> Any:
        if isinstance(argument, Delayed):
            self._inputs[id(argument.dask)] = argument  # The chunks of an array share a graph.
            return TaskRef(argument.key)
        return argument if isinstance(argument, TaskRef) else DataNode(None, argument)


def _fused(task: Callable[..., T], load: Callable[..., Any], n_own: int, *arguments: Any) -> T:
    return task(load(*arguments[:n_own]), *arguments[n_own:])


def _merge_all(merge: Callable[[T, T], T], *results: T) -> T:
    return reduce(merge, results)


def _gather(*results: T) -> list[T]:
    return list(results)
