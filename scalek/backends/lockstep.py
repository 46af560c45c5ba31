"""Run several jobs over the same blocks so that they share every pass.

Each job is ordinary code on its own thread, against a stand-in backend. When it asks for a pass
it waits. Once all jobs wait, the calling thread makes one pass for all of them. Jobs take turns
and never run at once, and each one's results are merged just as if it ran alone.
"""

import contextvars
import threading
from collections.abc import Callable, Sequence
from functools import partial
from operator import add
from queue import SimpleQueue
from typing import Any, NamedTuple

from scalek.backends import Backend, T


class _Pass(NamedTuple):
    task: Callable[[Any], Any]
    merge: Callable[[Any, Any], Any]
    numbers: frozenset[int] | None  # The blocks that it reads, or None for all.


class _Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


def in_lockstep(
    backend: Backend, parts: Sequence[Any], jobs: Sequence[Callable[[Backend], T]]
) -> list[T]:
    """Each job's result. A job receives the backend that it must use."""
    numbers = {id(part): number for number, part in enumerate(parts)}
    runners = [_Runner(backend, numbers, job) for job in jobs]
    results: dict[_Runner, T] = {}
    replies = dict.fromkeys(runners)
    try:
        while replies:
            asked = {runner: runner.resume(reply) for runner, reply in replies.items()}
            passes = {runner: ask for runner, ask in asked.items() if isinstance(ask, _Pass)}
            results |= {
                runner: ask.unwrap() for runner, ask in asked.items() if isinstance(ask, _Outcome)
            }
            replies = dict(zip(passes, _run(backend, parts, list(passes.values())), strict=True))
    finally:
        for runner in runners:
            runner.cancel()
    return [results[runner] for runner in runners]


def _run(backend: Backend, parts: Sequence[Any], passes: list[_Pass]) -> Sequence[Any]:
    if not passes:
        return []
    if all(one.numbers is not None for one in passes):
        parts = [parts[n] for n in sorted({n for one in passes for n in one.numbers or ()})]

    def task(block: Any) -> list[Any]:
        return [
            one.task(block) if one.numbers is None or block.number in one.numbers else []
            for one in passes
        ]

    def merge(first: list[Any], second: list[Any]) -> list[Any]:
        return [one.merge(*pair) for one, *pair in zip(passes, first, second, strict=True)]

    return backend.fold(task, parts, merge)


class _Runner(Backend):
    """One job's thread, and the backend that the job sees."""

    keeps_state = False  # State for every job at once would not fit.

    def __init__(
        self, backend: Backend, numbers: dict[int, int], job: Callable[[Backend], Any]
    ) -> None:
        self._backend, self._numbers = backend, numbers
        self.is_remote, self.worker_memory = backend.is_remote, backend.worker_memory
        self._replies: SimpleQueue[_Outcome] = SimpleQueue()
        self._requests: SimpleQueue[_Pass | _Outcome] = SimpleQueue()
        threading.Thread(
            target=contextvars.copy_context().run, args=(self._main, job), daemon=True
        ).start()

    def resume(self, reply: Any) -> _Pass | _Outcome:
        self._replies.put(_Outcome(reply))
        return self._requests.get()

    def cancel(self) -> None:
        self._replies.put(_Outcome(error=GeneratorExit()))

    def fold(self, task: Callable[[Any], T], items: Sequence[Any], merge: Callable[[T, T], T]) -> T:
        if len(items) == len(self._numbers) and self._are_blocks(items):
            return self._ask(_Pass(task, merge, None))
        return self._backend.fold(task, items, merge)

    def each(
        self,
        task: Callable[..., T],
        items: Sequence[Any],
        consume: Callable[[T], object],
        *shared: Any,
    ) -> None:
        if shared or not self._are_blocks(items):
            self._backend.each(task, items, consume, *shared)
            return
        numbers = frozenset(self._numbers[id(item)] for item in items)
        for result in self._ask(_Pass(partial(_listed, task), add, numbers)):
            consume(result)

    def postponed(self) -> Backend:
        return self._backend.postponed()

    def _are_blocks(self, items: Sequence[Any]) -> bool:
        return len(items) > 0 and all(id(item) in self._numbers for item in items)

    def _ask(self, request: _Pass) -> Any:
        self._requests.put(request)
        return self._replies.get().unwrap()

    def _main(self, job: Callable[[Backend], Any]) -> None:
        try:
            self._replies.get().unwrap()
            self._requests.put(_Outcome(job(self)))
        except BaseException as error:
            self._requests.put(_Outcome(error=error))


def _listed(task: Callable[[Any], T], block: Any) -> list[T]:
    return [task(block)]
