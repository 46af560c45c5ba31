"""Checks of plain arguments, with messages that name the argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

T = TypeVar("T")


def one_of(name: str, value: T, choices: Collection[str | None]) -> T:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def number_between(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """Accepts `low` but not `high`."""
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not low <= float(value) < high:
        raise ValueError(f"{name} must be at least {low} and below {high}, not {value}")
    return float(value)
