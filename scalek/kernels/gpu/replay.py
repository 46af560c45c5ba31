"""Record a series of launches, to issue them again as one CUDA graph."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from array_api_compat import array_namespace

T = TypeVar("T")
_recording: ContextVar[list[Callable[[], None]] | None] = ContextVar("recording", default=None)


def zeros(like: Any, length: int, dtype: type) -> Any:
    """An array that kernels add to. A replay clears it again."""
    array = array_namespace(like).empty(length, dtype=dtype)
    issue(partial(array.fill, 0))
    return array


def record(work: Callable[[], T]) -> Callable[[], T]:
    """Note the launches of some `work`, and return what makes them all in a fraction of the time.

    They use the same arrays each time, and so does the result.
    """
    commands: list[Callable[[], None]] = []
    token = _recording.set(commands)
    try:
        result = work()
    finally:
        _recording.reset(token)
    return partial(_replay, _as_one(commands), commands, result)


def _replay(issue_all: Callable[[], None], commands: list[Any], result: T) -> T:
    """The graph knows only addresses, and it is `commands` that keep the arrays alive."""
    issue_all()
    return result


def issue(command: Callable[[], None]) -> None:
    """Run a command now, unless it is being recorded."""
    if (commands := _recording.get()) is None:
        command()
    else:
        commands.append(command)


def _as_one(commands: list[Callable[[], None]]) -> Callable[[], None]:
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            for command in commands:
                command()
        finally:
            graph = stream.end_capture()
    return graph.launch
