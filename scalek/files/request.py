"""What to read from a file, and what was read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import PurePath
from typing import Any

_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")


@dataclass(frozen=True)
class Request:
    """The reader's options."""

    columns: Sequence[str] | None = None  # The features, or None to choose them.
    extras: Sequence[str] = ()  # Columns to return apart from the features, such as known classes.
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    room: int = 0  # Features of up to this many bytes are loaded, where they would be lazy.


@dataclass(frozen=True)
class Contents:
    """A file's features as something that scalek takes for `X`."""

    X: Any
    extras: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # Why each other column is not a feature.


def extension(path: str) -> str:
    """In lower case, and looking past any compression."""
    suffixes = [suffix.lower() for suffix in PurePath(path).suffixes]
    return next((suffix for suffix in reversed(suffixes) if suffix not in _COMPRESSED), "")


def find_column(name: str, names: Sequence[str]) -> int:
    """The position of a name. Letter case counts only where it tells columns apart."""
    exact = [i for i, other in enumerate(names) if other == name]
    folded = name.strip().casefold()
    matches = exact or [i for i, other in enumerate(names) if other.casefold() == folded]
    if len(matches) != 1:
        listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
        how_many = "more than one" if matches else "no"
        raise ValueError(f"there is {how_many} column {name!r} among {listed}")
    return matches[0]


def format_library(module: str) -> Any:
    """Import a library that is not part of the plain install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this format needs {module}: install scalek with its formats extra"
        ) from error
