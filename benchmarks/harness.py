"""Time contenders side by side, and print the results as Markdown."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_OUTPACED = 1.5  # A peer this much slower than the fastest is not run again,
_PATIENCE = 15  # nor is one that takes this many seconds.

_REST = 0.15  # Seconds: OpenMP and BLAS threads spin for a while after their last job.
WANTED: list[str] = []  # From --case.


def selected(cases: dict[str, Any]) -> dict[str, Any]:
    """The cases whose names hold any of the wanted texts."""
    return {name: case for name, case in cases.items() if any(t in name for t in WANTED or [""])}


@dataclass
class Timing:
    samples: list[float]
    result: Any

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)


@dataclass
class Race:
    ours: Timing | None
    peers: dict[str, Timing]

    @property
    def fastest(self) -> str:
        return min(self.peers, key=lambda name: self.peers[name].seconds)

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest].seconds / self.ours.seconds

    @property
    def cells(self) -> list[str]:
        return [duration(self.ours.seconds), self.peer_cell, f"{times(self.ratio)}x"]

    @property
    def peer_cell(self) -> str:
        return f"{duration(self.peers[self.fastest].seconds)} ({self.fastest})"

    @property
    def brief(self) -> str:
        return f"{duration(self.ours.seconds)}, {times(self.ratio)}x {self.fastest}"


RACE_COLUMNS = ["scalek", "Fastest peer", "Ratio"]


def clock(call: Callable[[], Any]) -> tuple[float, Any]:
    """One timing. A very short call is repeated, and the median taken."""
    samples: list[float] = []
    end = time.perf_counter() + 0.1
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        result = call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples), result


def race(
    ours: Callable[[], Any] | None, peers: dict[str, Callable[[], Any]], rounds: int = 3
) -> Race:
    """Medians of interleaved rounds. scalek runs once first, to load its compiled kernels."""
    time.sleep(_REST)
    own = {} if ours is None else {"scalek": ours}
    if ours is not None:
        ours()
    calls = own | peers
    timings = {name: Timing([], None) for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(_REST if peers else 0)
            seconds, timings[name].result = clock(call)
            timings[name].samples.append(seconds)
        best = min((timings[name].seconds for name in peers), default=0)
        close = [name for name in peers if timings[name].seconds <= _OUTPACED * best + 0.2]
        close = [name for name in close if timings[name].seconds < _PATIENCE]
        calls = own | {name: peers[name] for name in close}
    return Race(timings.pop("scalek", None), timings)


def alone(call: Callable[[], Any], rounds: int = 3) -> Timing:
    return race(call, {}, rounds).ours


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def times(ratio: float) -> str:
    return f"{ratio:.1f}" if ratio >= 0.3 else f"{ratio:.2f}"


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def require(agrees: bool, message: str) -> None:
    """A time means nothing if the answer is wrong."""
    if not agrees:
        raise SystemExit(f"The answers disagree: {message}")
