"""Tasks on the calling thread and a pool of helpers."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from scalek.backends import Backend, Deferred, T


class Threads(Backend):
    keeps_state = True

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    def each(
        self,
        task: Callable[..., T],
        items: Sequence[Any],
        consume: Callable[[T], object],
        *shared: Any,
    ) -> None:
        n_helpers = min(self.n_threads, len(items)) - 1
        if n_helpers <= 0:
            for item in items:
                consume(task(_value(item), *shared))
            return
        job = _Job(lambda index: task(_value(items[index]), *shared), len(items), consume)
        helpers = [
            _pool(self.n_threads - 1).submit(self.help_with, job.work) for _ in range(n_helpers)
        ]
        try:
            job.work()  # The caller works too, so a busy pool delays nobody.
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
        for helper in started:
            helper.result()

    def fold(self, task: Callable[[Any], T], items: Sequence[Any], merge: Callable[[T, T], T]) -> T:
        return task(_value(items[0])) if len(items) == 1 else super().fold(task, items, merge)

    def help_with(self, work: Callable[[], None]) -> None:
        """What a helper thread runs."""
        work()


class _Job:
    """Deals out task numbers, and passes results on in their order."""

    def __init__(
        self, run: Callable[[int], T], n_tasks: int, consume: Callable[[T], object]
    ) -> None:
        self._run, self._consume = run, consume
        self._numbers = iter(range(n_tasks))
        self._waiting: dict[int, T] = {}
        self._next = 0
        self._failed = False
        self._dealing, self._consuming = threading.Lock(), threading.Lock()

    def work(self) -> None:
        try:
            while (number := self._deal()) is not None:
                result = self._run(number)
                with self._consuming:
                    self._waiting[number] = result
                    while self._next in self._waiting:
                        self._consume(self._waiting.pop(self._next))
                        self._next += 1
        except BaseException:  # Ctrl-C too: the other threads stop after their current task.
            self._failed = True
            raise

    def _deal(self) -> int | None:
        with self._dealing:
            return None if self._failed else next(self._numbers, None)


def _value(item: Any) -> Any:
    return item.function(*item.arguments) if isinstance(item, Deferred) else item


@cache
def _pool(n_helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_helpers, thread_name_prefix="scalek")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # Threads do not survive a fork.
