"""Settings that apply to every call in a ``with`` block."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from scalek.checks import one_of, whole_number

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_LEAST_MEMORY = 10**6
_ALWAYS_FREE = 64 * 2**20  # Asking the system takes longer than a small job.
CGROUP = "/sys/fs/cgroup"
_CGROUP_FILES = [
    ("memory.max", "memory.current"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
]


@dataclass(frozen=True)
class Settings:
    threads: int | None = None
    memory: int | None = None
    device_memory: int | None = None
    progress: bool = False
    kernels: str = "auto"

    @property
    def n_threads(self) -> int:
        return self.threads or _usable_cores()

    @property
    def planning_memory(self) -> int:
        """The budget for choices that affect rounding, which must not follow free memory."""
        return self.memory or min(4 * 2**30, _total_memory() // 2)

    def allows_cache(self, n_bytes: int) -> bool:
        """Whether to keep something that saves time and changes no result."""
        if self.memory is not None:
            return n_bytes <= self.memory // 4
        return n_bytes <= _ALWAYS_FREE or n_bytes <= _free_memory() // 4


_active = ContextVar("scalek.settings", default=Settings())  # noqa: B039 (frozen)


def current() -> Settings:
    return _active.get()


@contextmanager
def config(
    *,
    threads: int | None = None,
    memory: int | str | None = None,
    device_memory: int | str | None = None,
    progress: bool | None = None,
    kernels: str | None = None,
) -> Iterator[None]:
    """Change settings for the calls that this thread makes in a ``with`` block.

    Parameters
    ----------
    threads : int, optional
        How many threads to use. The default is every core that the process may use.
    memory : int or str, optional
        Working memory beyond the input and the results: bytes, or a size such as "256MB" or
        "2GiB". The default follows the memory that is free, container limits included.
    device_memory : int or str, optional
        The same for a GPU. The default is three quarters of the card's memory.
    progress : bool, optional
        Whether long calls draw a progress bar on standard error. Off by default.
    kernels : {"auto", "portable"}, optional
        "portable" runs the plain array API kernels even where tuned ones exist.

    Examples
    --------
    >>> import scalek
    >>> with scalek.config(threads=2, memory="256MB"):
    ...     model = scalek.KMeans(2).fit([[0.0], [1.0], [9.0]])
    """
    changes: dict[str, Any] = {}
    if threads is not None:
        changes["threads"] = whole_number("threads", threads, least=1)
    if memory is not None:
        changes["memory"] = _parse_size("memory", memory)
    if device_memory is not None:
        changes["device_memory"] = _parse_size("device_memory", device_memory)
    if progress is not None:
        changes["progress"] = progress
    if kernels is not None:
        changes["kernels"] = one_of("kernels", kernels, ("auto", "portable"))
    token = _active.set(replace(current(), **changes))
    try:
        yield
    finally:
        _active.reset(token)


def _parse_size(name: str, size: int | str) -> int:
    match = _SIZE.fullmatch(str(size))
    if match is None:
        raise ValueError(
            f"{name} must be a number of bytes or a size such as '256MB', not {size!r}"
        )
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    n_bytes = int(float(number) * (1024 if binary else 1000) ** power)
    if n_bytes < _LEAST_MEMORY:
        raise ValueError(f"{name} must be at least 1MB, not {size!r}")
    return n_bytes


@cache
def _usable_cores() -> int:
    from joblib import cpu_count  # Honours affinity and container quotas.

    return int(cpu_count())


@cache
def _total_memory() -> int:
    import psutil

    return min([int(psutil.virtual_memory().total), *(limit for limit, _ in _containers())])


def _free_memory() -> int:
    import psutil

    # A container's usage includes its page cache, which gives way.
    left = (max(limit - used, limit // 4) for limit, used in _containers())
    return min([int(psutil.virtual_memory().available), *left])


def _containers() -> Iterator[tuple[int, int]]:
    """The limit and the usage of any control group that limits this process's memory."""
    for names in _CGROUP_FILES:
        with suppress(OSError, ValueError):  # No such controller, or no limit.
            limit, used = (int(Path(CGROUP, name).read_text()) for name in names)
            yield limit, used
