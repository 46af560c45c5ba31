"""Decide from a table's first rows which columns are features."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from scalek.data.grids import data_array
from scalek.files.request import Request, find_column
from scalek.kernels.block import Host

DECORATED_NUMBERS = "numbers with units or separators"
_SPARSE = ("empty", "mostly empty")
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|key|no|nr)\.?$|^(index|row|unnamed: \d+|__index_level_\d+__)$"
    r"|^(row|sample|serial|record|case)[\W_]?(number|num|index)$|^(customer|user|row)id$)|[a-z](ID|Id)$"
)
_LEAST_COUNTER = 8


class Selection(NamedTuple):
    """Columns by position."""

    features: list[int]
    extras: dict[str, int]
    skipped: dict[int, str]

    @property
    def sparse(self) -> list[int]:
        """Those that are skipped for the gaps in their first rows."""
        return [column for column, reason in self.skipped.items() if reason in _SPARSE]


def select(names: Sequence[str], samples: Sequence[Host | str], request: Request) -> Selection:
    """`samples` holds each column's first values with NaN for gaps, or why it has no numbers."""
    extras = {name: find_column(name, names) for name in request.extras}
    if request.columns is not None:
        features = list(dict.fromkeys(find_column(name, names) for name in request.columns))
        for column in features:
            if isinstance(reason := samples[column], str) and reason not in _SPARSE:
                raise ValueError(f"column {names[column]!r} holds {reason}, not plain numbers")
        return Selection(features, extras, {})
    others = [column for column in range(len(names)) if column not in extras.values()]
    reasons = {column: _reason_to_skip(names[column], samples[column]) for column in others}
    skipped = {column: reason for column, reason in reasons.items() if reason}
    for column, reason in skipped.items():
        if reason == DECORATED_NUMBERS:  # These were probably meant as features.
            raise ValueError(
                f"column {names[column]!r} holds {reason}: save plain numbers, "
                "or name the other features with --columns"
            )
    if len(skipped) == len(others):
        listed = ", ".join([f"{names[column]!r} ({why})" for column, why in skipped.items()][:10])
        raise ValueError(f"no column holds features: {listed or 'there are none left'}")
    return Selection([column for column in others if column not in skipped], extras, skipped)


def confirm_sparse(
    selection: Selection, names: Sequence[str], filled_share: Callable[[int], float]
) -> None:
    """Refuse to skip a column that only began empty."""
    for column in selection.sparse:
        if filled_share(column) >= 0.5:
            reason = selection.skipped[column]
            raise ValueError(
                f"column {names[column]!r} is {reason} in the first rows but not later: "
                "name the features with --columns"
            )


def as_table(matrix: Any, names: Sequence[str]) -> Any:
    """An xarray object keeps the names, marks gaps with NaN, and does not copy."""
    import pandas as pd

    return data_array(matrix, ("row", "column"), {"column": pd.Index(names)})


def _reason_to_skip(name: str, sample: Host | str) -> str | None:
    if isinstance(sample, str):
        return sample
    values = sample[~np.isnan(sample)]
    if 2 * len(values) < len(sample):
        return "mostly empty" if len(values) else "empty"
    if (values != np.round(values)).any():
        return None
    if len(values) >= _LEAST_COUNTER and values[0] in (0, 1) and (np.diff(values) == 1).all():
        return "a row counter"
    return "an ID" if _ID_NAME.search(name) else None
