"""Build the page. Every piece of text passes through `escape`, and pictures are embedded."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from html import escape
from importlib.resources import files
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from scalek import __version__, plot
from scalek.atomic import replacing
from scalek.kmeans.model import Model
from scalek.metrics.describe import describe_clusters
from scalek.selection.reading import percentage, readable
from scalek.selection.sweep import Sweep

_MOST_FEATURES = 200
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(
    path: str,
    *,
    title: str,
    findings: list[str],
    facts: list[str],
    command: str,
    X: Any,
    weights: Any,
    model: Model | None,
    sweep: Sweep | None = None,
) -> None:
    """`findings` lead the page, `facts` describe the data, and `command` reproduces it."""
    parts = [
        f"<h1>{escape(title)}</h1>",
        f'<p class="lead">{escape(findings[0])}</p>',
        _list(findings[1:]),
    ]
    if sweep is not None:
        parts += ["<h2>Choosing k</h2>", _table(sweep.summary(), index=False)]
        parts += [_picture("The score at each k", partial(plot.scores, sweep))]
        parts += [_picture("The SSE at each k", partial(plot.elbow, sweep))]
    if model is not None:
        parts += _clusters(X, weights, model)
    parts += ["<h2>The data</h2>", _list(facts), "<h2>To reproduce</h2>"]
    parts += [f"<pre>{escape(command)}</pre>", f"<footer>scalek {__version__}</footer>"]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{escape(title)}</title>"
        f"<style>{files(__package__).joinpath('style.css').read_text()}</style>"
    )
    opening = f'<!doctype html><html lang="en">\n<head>{head}</head><body>'
    page = "\n".join([opening, *parts, "</body></html>"])
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _clusters(X: Any, weights: Any, model: Model) -> list[str]:
    labels, options = model.labels_, model._data_options() | {"sample_weight": weights}
    profile = describe_clusters(X, labels, **options)
    parts = [f"<h2>The {len(profile)} clusters</h2>"]
    if 2 <= len(profile) < profile["size"].sum():
        bands = partial(plot.silhouette, X, labels, metric=model.metric, **options)
        parts.append(_picture("The silhouettes in each cluster", bands))
    dots = partial(plot.clusters, X, labels, **options)
    parts.append(_picture("The rows, coloured by cluster", dots))
    if len(getattr(labels, "dims", ())) >= 2:
        parts.append(_picture("A map of the clusters", partial(plot.label_map, labels), wide=True))
    caption = "Mean ± standard deviation, in the data's own units."
    if model.n_features_in_ > _MOST_FEATURES:
        caption += f" The first {_MOST_FEATURES} of {model.n_features_in_:,} features are shown."
    table = _table(_profiles(profile, weighted=weights is not None), index=True)
    return [*parts, "<h2>Profiles</h2>", f"<p>{caption}</p>", table]


def _profiles(profile: pd.DataFrame, weighted: bool) -> pd.DataFrame:
    """A row per feature and a column per cluster."""
    rows = [
        ("Rows", profile["size"].map("{:,}".format)),
        ("Share of the weight" if weighted else "Share", profile["share"].map(percentage)),
    ]
    for column in range(2, min(len(profile.columns), 2 + 2 * _MOST_FEATURES), 2):
        means, spreads = (profile.iloc[:, column + i].map(readable) for i in (0, 1))
        rows.append((profile.columns[column].removesuffix("_mean"), means + " ± " + spreads))
    names, values = zip(*rows, strict=True)
    headings = [f"Cluster {label}" for label in profile.index]
    return pd.DataFrame([list(row) for row in values], list(names), headings)


def _table(frame: pd.DataFrame, index: bool) -> str:
    return f'<div class="table">{frame.to_html(index=index, border=0, escape=True)}</div>'


def _list(items: list[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def _picture(description: str, draw: Callable[[Any], object], wide: bool = False) -> str:
    figure, image = Figure((9, 6) if wide else (5.6, 4), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # The tables show the name.
        figure.savefig(image, format="png", dpi=140)
    data = base64.b64encode(image.getvalue()).decode()
    size = "wide" if wide else "half"
    return f'<img class="{size}" alt="{description}" src="data:image/png;base64,{data}">'
