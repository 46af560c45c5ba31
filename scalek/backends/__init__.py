"""Where tasks run: on this process's threads, or through Dask."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


def same(value: T) -> T:
    """The task that only loads its item."""
    return value


class Deferred(NamedTuple):
    """A call that is made where and when a task needs its value, such as loading a block."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Backend(ABC):
    """Runs ``task(item, *shared)`` for many items. Items may be `Deferred`."""

    keeps_state: bool
    """Whether what a task writes to an object is there for the next task."""

    is_remote = False
    """Whether tasks run in other processes."""

    worker_memory = math.inf
    """The least memory that one of those may use."""

    @abstractmethod
    def each(
        self,
        task: Callable[..., T],
        items: Sequence[Any],
        consume: Callable[[T], object],
        *shared: Any,
    ) -> None:
        """Hand each result to `consume`, in this process, one at a time and in order."""

    @abstractmethod
    def share(self, function: Callable[..., Any], items: Sequence[Any]) -> Any:
        """Make one value from all the items, and keep it where tasks run, to pass as `shared`."""

    def cache(self, parts: Sequence[Any]) -> list[Any]:
        """The same items, made once and held. A backend may decline."""
        return self.collect(same, parts)

    def fold(self, task: Callable[[Any], T], items: Sequence[Any], merge: Callable[[T, T], T]) -> T:
        """Merge the results in an order that depends only on how many there are."""
        merged: list[T] = []

        def absorb(result: T) -> None:
            merged[:] = [merge(merged[0], result) if merged else result]

        self.each(task, items, absorb)
        return merged[0]

    def collect(self, task: Callable[..., T], items: Sequence[Any], *shared: Any) -> list[T]:
        """All the results, in order."""
        results: list[T] = []
        self.each(task, items, results.append, *shared)
        return results
