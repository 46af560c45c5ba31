"""Results as lines for people and as fields for programs."""

import json
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scalek.cli import printable
from scalek.kernels.block import Host
from scalek.selection.reading import read_silhouette, readable
from scalek.silhouette import SilhouetteEstimate

_DOMINANT_SHARE = 0.9
_MOST_LISTED = 12


class Output(NamedTuple):
    lines: list[str]
    fields: dict[str, Any]

    def as_json(self) -> str:
        return json.dumps(_strict(self.fields), allow_nan=False)


def joined(*parts: Output) -> Output:
    lines = [line for part in parts for line in part.lines]
    return Output(lines, {key: value for part in parts for key, value in part.fields.items()})


def facts(
    path: str, names: list[str], skipped: dict[str, str], n_rows: int, n_omitted: int
) -> Output:
    """What was read."""
    rows = "1 row" if n_rows == 1 else f"{n_rows:,} rows"
    lines = [
        f"{printable(path)}: {rows} used, {n_omitted:,} omitted for a missing value",
        f"Columns used: {_listed(names)}",
    ]
    if skipped:
        reasons = [f"{name} ({why})" for name, why in skipped.items()]
        lines.append(f"Columns skipped: {_listed(reasons)}")
    fields = {"n_rows": n_rows, "n_omitted": n_omitted, "columns": names, "skipped": skipped}
    return Output(lines, fields)


def scaling_hint(variances: Host, names: list[str]) -> Output:
    if len(names) < 2 or variances.max() <= _DOMINANT_SHARE * variances.sum():
        return Output([], {})
    name, share = printable(names[variances.argmax()]), variances.max() / variances.sum()
    hint = (
        f"{name} holds {share:.0%} of the variance, so it decides the clusters alone. "
        "Try --scale standard."
    )
    return Output([hint], {"hint": hint})


def centers_table(centers: Host, sizes: list[int], names: list[str]) -> str:
    shown = [printable(name) for name in names[:_MOST_LISTED]]
    table = pd.DataFrame(centers[:, : len(shown)], columns=shown).map(readable)
    table.insert(0, "rows", sizes, allow_duplicates=True)
    return table.rename_axis(columns="cluster").to_string()


def written(*paths: str | None) -> Output:
    return Output([f"Wrote {printable(path)}" for path in paths if path], {})


def silhouette(found: SilhouetteEstimate) -> Output:
    interval = f"Its 95% interval is {found.low:.4f} to {found.high:.4f}."
    basis = "The score is exact." if found.exact else interval
    fields = {"silhouette": found.score}
    fields |= {f"silhouette_{name}": getattr(found, name) for name in ("low", "high", "exact")}
    return Output([f"{read_silhouette(found.score, found.negative_share)} {basis}"], fields)


def agreement(scores: dict[str, float]) -> Output:
    if not scores:
        return Output([], {})
    shown = ("adjusted_rand", "adjusted_mutual_info", "v_measure", "fowlkes_mallows")
    listed = ", ".join(f"{name} {scores[name]:.4f}" for name in shown)
    return Output([f"Agreement with the truth: {listed}"], scores)


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(map(printable, items[:_MOST_LISTED])) + more


def _strict(value: Any) -> Any:
    """For JSON: Python's own types, and null for what is undefined or infinite."""
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
