"""The result of `choose_k`."""

from __future__ import annotations

import html
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from scalek.selection.reading import readable

if TYPE_CHECKING:
    from scalek.kmeans.estimator import KMeans

_SHOWN = ("inertia", "silhouette", "calinski_harabasz", "davies_bouldin", "gap", "adjusted_rand")


@dataclass(frozen=True, repr=False, eq=False)
class Sweep:
    """K-Means at several k, scored.

    Attributes
    ----------
    table : pandas.DataFrame
        Indexed by k. Has "inertia", "silhouette", "silhouette_low", "silhouette_high",
        "silhouette_exact", "negative_share", "calinski_harabasz" and "davies_bouldin"; for that
        criterion "gap" and "gap_error"; and with `truth`, the keys of
        `scalek.metrics.agreement_scores`. A score that is undefined is NaN.
    criterion : str
    best_k : int or None
        None where the criterion picks nothing, as when there is no clear elbow.
    tied_k : list of int
        The best k, and any that the silhouette's intervals cannot tell from it.
    elbow_k : int or None
    models : dict of int to KMeans
        Each finds its `labels_` on first use, from the data as it is then.
    notes : list of str
        The findings in plain words.
    n_rows, n_omitted : int
        Rows that were used, and rows that were left out.
    """

    table: pd.DataFrame
    criterion: str
    best_k: int | None
    tied_k: list[int]
    elbow_k: int | None
    models: dict[int, KMeans]
    notes: list[str]
    n_rows: int
    n_omitted: int

    @property
    def best_model(self) -> KMeans | None:
        """The model for `best_k`."""
        return None if self.best_k is None else self.models[self.best_k]

    def summary(self) -> pd.DataFrame:
        """The main columns of `table`, as text."""
        table = self.table
        names = [name for name in dict.fromkeys([*_SHOWN, self.criterion]) if name in table]
        shown = pd.DataFrame({"k": table.index.astype(str)}, table.index)
        for name in names:
            large = name in ("inertia", "calinski_harabasz")
            write = partial(readable, digits=5) if large else "{:.4f}".format
            shown[name] = table[name].map(write).where(table[name].notna(), "-")
        margins = ((table["silhouette_high"] - table["silhouette_low"]) / 2).map("{:.4f}".format)
        margins = margins.where(~table["silhouette_exact"], "exact")
        shown.insert(3, "+/-", margins.where(table["silhouette"].notna(), "-"))
        shown[""] = [
            "<- best" if k == self.best_k else "<- tied" if k in self.tied_k else ""
            for k in table.index
        ]
        return shown

    def __repr__(self) -> str:
        lines = [line.rstrip() for line in self.summary().to_string(index=False).splitlines()]
        return "\n".join([*lines, "", *self.notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return self.summary().to_html(index=False) + notes
