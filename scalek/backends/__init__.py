"""Where tasks run: on this process's threads, or through Dask."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

T = TypeVar("T")


def same(value: T) -> T:
    """The task that only loads its item."""
    return value


class Deferred(NamedTuple):
    """A call that is made where and when a task needs its value, such as loading a block."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Tally(Protocol):
    """Takes in results, one at a time and in order."""

    def add(self, result: Any) -> None: ...

    def copy(self) -> Self: ...


class Backend(ABC):
    """Runs ``task(item, *shared)`` for many items. Items may be `Deferred`."""

    keeps_state: bool
    """Whether what a task writes to an object is there for the next task."""

    is_remote = False
    """Whether tasks run in other processes."""

    worker_memory = math.inf
    """The least memory that one of those may use."""

    postpones = False
    """Whether it returns stand-ins: see `postponed`."""

    @abstractmethod
    def each(
        self,
        task: Callable[..., T],
        items: Sequence[Any],
        consume: Callable[[T], object],
        *shared: Any,
    ) -> None:
        """Hand each result to `consume`, in this process, one at a time and in order."""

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

    def postponed(self) -> "Backend":
        """A backend that leaves results where tasks run, if that is elsewhere.

        Its `collect` and the methods below may return stand-ins for results that are not yet
        computed. Those serve only as `shared` values, and as arguments of the methods below.
        """
        return self

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """One step between passes."""
        return function(*arguments)

    def fold_with(
        self, task: Callable[..., T], items: Sequence[Any], merge: Callable[[T, T], T], shared: Any
    ) -> T:
        """`fold`, for one of many passes that differ in their `shared` value."""
        return self.fold(lambda item: task(item, shared), items, merge)

    def tasks_a_pass(self, items: Sequence[Any]) -> int:
        """How many tasks each `fold_with` leaves waiting."""
        return 0

    def tally(
        self,
        task: Callable[..., T],
        items: Sequence[Any],
        tally: Tally,
        watch: Callable[[T], object],
        *shared: Any,
    ) -> Any:
        """The tally with every result added. `watch` sees those that pass through this process."""

        def consume(result: T) -> None:
            tally.add(result)
            watch(result)

        self.each(task, items, consume, *shared)
        return tally

    def resolve(self, value: T) -> T:
        """The result that a stand-in is for."""
        return value

    def export(self, values: list[Any]) -> list[Any]:
        """Stand-ins as arguments for a `Deferred`."""
        return values
