"""Build Dask graphs directly, which is many times faster than `dask.delayed`."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.utils import funcname

from scalek.backends import Deferred, T

_FAN_IN = 8


class Graph:
    """One layer of tasks. An argument may be a `Delayed`, an earlier task, or a list of tasks.

    Tasks are named after their functions. The scheduler learns by name how long they take, and
    spreads a group of one name over all workers if it depends on few others.
    """

    def __init__(self, trailing: tuple[int, ...] = ()) -> None:
        self.name, self._trailing = f"scalek-{uuid.uuid4().hex}", trailing
        self._tasks: dict[Any, Task] = {}
        self._inputs: dict[int, Delayed] = {}

    def group(self, function: Callable[..., Any]) -> str:
        return self.name.replace("-", f"_{funcname(function).strip('_<>')}-")

    def add(self, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        return self._task(self.group(function), function, arguments)

    def apply(self, task: Callable[..., Any], item: Any, *shared: Any) -> TaskRef:
        """One task that both makes the item and works on it."""
        if not isinstance(item, Deferred):
            return self.add(task, item, *shared)
        fused = partial(_fused, task, item.function, len(item.arguments))
        return self._task(self.group(task), fused, (*item.arguments, *shared))

    def merged(self, merge: Callable[[T, T], T], results: Sequence[TaskRef]) -> TaskRef:
        return tree(results, lambda result: result, lambda some: self.add(_merge, merge, *some))

    def depend_on(self, source: Delayed) -> None:
        self._inputs[id(source.dask)] = source  # The chunks of an array share a graph.

    def build(self, layer: str) -> HighLevelGraph:
        return HighLevelGraph.from_collections(layer, self._tasks, list(self._inputs.values()))

    def delayed(self, results: Sequence[TaskRef]) -> list[Delayed]:
        layers = self.build(self.name)
        return [Delayed(result.key, layers, layer=self.name) for result in results]

    def _task(self, name: str, function: Callable[..., Any], arguments: Sequence[Any]) -> TaskRef:
        key = (name, len(self._tasks), *self._trailing)
        self._tasks[key] = Task(key, function, *map(self._node, arguments))
        return TaskRef(key)

    def _node(self, argument: Any) -> Any:
        if isinstance(argument, Delayed):
            self.depend_on(argument)
            return TaskRef(argument.key)
        if isinstance(argument, list) and argument and isinstance(argument[0], TaskRef):
            return List(*argument)
        return argument if isinstance(argument, TaskRef) else DataNode(None, argument)


def delayed_chunks(array: Any) -> list[Delayed]:
    """Like `to_delayed`, which lets go of persisted chunks, so that a lazy result loses them."""
    chunks = list(array.to_delayed().ravel())
    layers = (layer for layer in array.dask.layers.values() if layer.is_materialized())
    futures = {v.key: v for layer in layers for v in layer.values() if isinstance(v, TaskRef)}
    if not futures:
        return chunks
    name = f"chunks-{uuid.uuid4().hex}"
    graph = HighLevelGraph.from_collections(name, futures | dict(chunks[0].dask))
    return [Delayed(chunk.key, graph, layer=name) for chunk in chunks]


def tree(items: Sequence[Any], leaf: Callable[[Any], T], join: Callable[[Iterable[T]], T]) -> T:
    """Join the items' leaves a few at a time, in an order that depends only on their number."""
    if len(items) == 1:
        return leaf(items[0])
    step = 1
    while step * _FAN_IN < len(items):
        step *= _FAN_IN
    return join(tree(items[i : i + step], leaf, join) for i in range(0, len(items), step))


def _fused(task: Callable[..., T], load: Callable[..., Any], n_own: int, *arguments: Any) -> T:
    return task(load(*arguments[:n_own]), *arguments[n_own:])


def _merge(merge: Callable[[T, T], T], *results: T) -> T:
    return reduce(merge, results)
