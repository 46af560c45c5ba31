"""Many passes in one Dask graph, none of which keeps a block for the next.

Dask computes a key once and holds it until its last use, so such a graph would hold all the data.
Here a task carries the steps that read its blocks, and runs them itself. What cannot be repeated
like that, such as a persisted chunk, stays a dependency.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from dask.delayed import Delayed
from dask.sizeof import sizeof
from dask.task_spec import Alias, Task, TaskRef

from scalek.backends import Deferred, T, same
from scalek.backends.graph import Graph, tree

_MOST_SHARING = 16  # Blocks that may each repeat a step, such as reading a larger stored chunk.


class _Reading(NamedTuple):
    """A `Deferred` whose lazy arguments are tasks to call, with the values of the keys `needs`."""

    function: Callable[..., Any]
    arguments: list[Any]
    needs: frozenset[Hashable]

    def load(self, values: dict[Hashable, Any]) -> Any:
        return self.function(*(a(values) if _is_step(a) else a for a in self.arguments))


class Rereader:
    """Adds passes over some items to a graph."""

    def __init__(self, graph: Graph, items: Sequence[Deferred], room: float) -> None:
        """A pass is one task, unless that would bring more than `room` bytes to a worker."""
        sources = {id(source.dask): source for item in items for source in _sources(item)}
        nodes: dict[Hashable, Any] = {}
        for source in sources.values():
            graph.depend_on(source)
            nodes.update(source.dask)
        readings = list(map(_reading, items, _own_steps(items, nodes)))
        carried = sum(sizeof(a) for one in readings for a in one.arguments if not _is_step(a))
        whole = carried <= room and len({one.needs for one in readings}) == 1
        groups = [readings] if whole else [[one] for one in readings]
        self._graph = graph
        self._groups = [(graph.add(same, group), tuple(group[0].needs)) for group in groups]

    @property
    def tasks_a_pass(self) -> int:
        return len(self._groups)

    def fold(self, task: Callable[..., T], merge: Callable[[T, T], T], shared: Any) -> TaskRef:
        results = [
            self._graph.add(_reread, task, merge, shared, readings, keys, *map(TaskRef, keys))
            for readings, keys in self._groups
        ]
        return self._graph.merged(merge, results)


def _reread(
    task: Callable[..., T],
    merge: Callable[[T, T], T],
    shared: Any,
    readings: list[_Reading],
    keys: tuple[Hashable, ...],
    *values: Any,
) -> T:
    known = dict(zip(keys, values, strict=True))
    return tree(readings, lambda one: task(one.load(known), shared), partial(reduce, merge))


def _sources(item: Deferred) -> list[Delayed]:
    return [argument for argument in item.arguments if isinstance(argument, Delayed)]


def _is_step(node: Any) -> bool:
    return type(node) in (Task, Alias)


def _own_steps(items: Sequence[Deferred], nodes: Mapping[Hashable, Any]) -> list[dict[Any, Any]]:
    """For each item, the steps that it repeats. What many items share is computed once."""
    users: defaultdict[Hashable, set[int]] = defaultdict(set)
    for number, item in enumerate(items):
        for source in _sources(item):
            users[source.key].add(number)
    most = min(_MOST_SHARING, max(1, len(items) - 1))
    needs = {key: node.dependencies for key, node in nodes.items() if _can_repeat(node, nodes)}
    steps: list[dict[Any, Any]] = [{} for _ in items]
    for key in reversed(list(TopologicalSorter(needs).static_order())):
        if key in needs and len(users[key]) <= most:
            for number in users[key]:
                steps[number][key] = nodes[key]
            for earlier in needs[key]:
                users[earlier] |= users[key]
    return steps


def _can_repeat(node: Any, nodes: Mapping[Hashable, Any]) -> bool:
    """The scheduler must see a special task, such as a shuffle's barrier, and its dependents."""
    if not _is_step(node) or node.key in node.dependencies:
        return False
    earlier = (nodes.get(key) for key in node.dependencies)
    return all(_is_step(other) or not isinstance(other, Task) for other in earlier)


def _reading(item: Deferred, steps: dict[Any, Any]) -> _Reading:
    arguments = [_call(a.key, steps) if isinstance(a, Delayed) else a for a in item.arguments]
    needs = frozenset(key for a in arguments if _is_step(a) for key in a.dependencies)
    return _Reading(item.function, arguments, needs)


def _call(key: Hashable, steps: dict[Any, Any]) -> Any:
    """One task for `key` and those of `steps` that lead to it."""
    found, waiting = {}, [key]
    while waiting:
        if (next_key := waiting.pop()) in steps and next_key not in found:
            found[next_key] = steps[next_key].substitute({}, key=next_key)
            waiting += steps[next_key].dependencies
    return Task.fuse(*found.values()) if found else Alias(key)
