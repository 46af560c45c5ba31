"""Pictures of labelled rows. Large data is sampled."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb

from scalek.data import open_table, survey
from scalek.metrics import views
from scalek.plot.style import N_STYLES, PALETTE, axes, colour, dot_style, literally, short
from scalek.randomness import Seed, generator
from scalek.selection.sweep import Sweep
from scalek.silhouette.api import prepare

_MOST_NAMED = 60  # Beyond this many clusters, their names would only hide each other.
_MAP_PIXELS = 1000


def silhouette(
    X: Any, labels: Any, ax: Axes | None = None, *, random_state: Seed = 0, **options: Any
) -> Axes:
    """A sorted band of silhouettes for each cluster, as tall as its share, and their mean.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
    labels : array-like of shape (n_rows,)
    ax : matplotlib.axes.Axes, optional
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default 0
        Seeds the sample that stands for large data.
    **options
        The keywords of `scalek.silhouette_samples`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    bands = views.bands(prepare(X, labels, **options), generator(random_state))
    found: Axes = axes(ax)
    heights = np.maximum(bands.shares, 0.3 / max(15, len(bands.shares)))
    starts = np.cumsum(heights + 0.15 / max(10, len(heights))) - heights
    for position, widths in enumerate(bands.widths):
        steps = starts[position] + np.linspace(0, heights[position], len(widths) + 1)
        shade = colour(position)
        found.stairs(widths[::-1], steps, orientation="horizontal", fill=True, color=shade)
    mean = bands.mean.score
    legend = f"Mean {mean:.3f}" if bands.mean.exact else f"Mean about {mean:.2f}"
    found.axvline(mean, color="black", linestyle="--", linewidth=1, label=legend)
    named = slice(len(heights) if len(heights) <= _MOST_NAMED else 0)
    found.set_yticks((starts + heights / 2)[named], map(short, bands.labels[named]), **literally())
    lowest = min(widths[0] for widths in bands.widths)
    found.set(
        xlabel="Silhouette",
        ylabel="Cluster",
        xlim=(min(-0.1, lowest - 0.02), 1),
        ylim=(starts[-1] + heights[-1] + starts[0], 0),
    )
    found.legend(loc="lower right")
    return found


def clusters(
    X: Any, labels: Any, ax: Axes | None = None, *, random_state: Seed = 0, **options: Any
) -> Axes:
    """A scatter of the rows with each cluster's label on its mean.

    More than two features are projected on their principal axes. Takes and returns what
    `silhouette` does, and ignores `metric`.
    """
    options.pop("metric", None)
    scale, weights = options.pop("scale", None), options.pop("sample_weight", None)
    points = survey(open_table(X, labels, weights=weights, **options), scale, by_cluster=True)
    view = views.scatter(points, generator(random_state))
    found: Axes = axes(ax)
    size = float(np.clip(6000 / len(view.points), 4, 24))
    for position in range(min(len(view.labels), N_STYLES)):
        x, y = view.points[view.positions % N_STYLES == position].T
        found.scatter(x, y, size, alpha=0.7, linewidths=0, **dot_style(position))
    for position, label in enumerate(view.labels if len(view.labels) <= _MOST_NAMED else ()):
        _badge(found, view.means[position], short(label), colour(position))
    found.set_xlabel(short(view.axes[0]), **literally())
    found.set_ylabel(short(view.axes[1]), **literally())
    if not view.axes[1]:
        found.set_yticks([])
    return found


def _badge(ax: Axes, place: Any, text: str, edge: str) -> None:
    shape = "circle" if len(text) < 3 else "round"
    box = {"boxstyle": f"{shape},pad=0.25", "facecolor": "white", "edgecolor": edge, "lw": 1.5}
    ax.text(place[0], place[1], text, ha="center", va="center", bbox=box, **literally())


def side_by_side(X: Any, labels: Any, ax: Any = None, **options: Any) -> Any:
    """`silhouette` beside `clusters`. Takes what they do, but `ax` is a pair of axes."""
    ax = axes(ax, columns=2)
    silhouette(X, labels, ax[0], **options)
    clusters(X, labels, ax[1], **options)
    return ax


def grid(X: Any, sweep: Sweep, ax: Any = None) -> Any:
    """`clusters` for every k of a sweep.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The data of the sweep.
    sweep : Sweep
    ax : array of matplotlib.axes.Axes, optional
        At least one for each k.

    Returns
    -------
    array of matplotlib.axes.Axes
    """
    columns = math.ceil(math.sqrt(len(sweep.models)))
    ax = axes(ax, math.ceil(len(sweep.models) / columns), columns, size=(3.6, 3))
    panels = np.ravel(ax)
    if len(panels) < len(sweep.models):
        raise ValueError(
            f"ax has {len(panels)} axes, and the sweep has {len(sweep.models)} values of k"
        )
    for panel, (k, model) in zip(panels, sweep.models.items(), strict=False):
        clusters(X, model.labels_, panel, **model._data_options())
        score = sweep.table["silhouette"][k]
        title = f"k = {k}" if np.isnan(score) else f"k = {k}, silhouette {score:.3f}"
        panel.set_title(title, fontweight="bold" if k == sweep.best_k else "normal")
        panel.label_outer()
    for panel in panels[len(sweep.models) :]:
        panel.set_axis_off()
    return ax


def label_map(labels: Any, ax: Axes | None = None) -> Axes:
    """Labels on their grid: over its last two dimensions, at the start of any others.

    Parameters
    ----------
    labels : xarray.DataArray
        From a model, with at least two dimensions.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if len(getattr(labels, "dims", ())) < 2:
        raise ValueError("labels must be an xarray DataArray with at least two dimensions")
    *others, y, x = labels.dims
    thinned = {dim: slice(None, None, math.ceil(labels.sizes[dim] / _MAP_PIXELS)) for dim in (y, x)}
    image = labels.isel(dict.fromkeys(others, 0) | thinned)
    shown = image.to_numpy()
    values = np.ma.masked_where(~(shown >= 0), shown)  # Omitted cells hold -1 or NaN.
    count = int(values.filled(0).max()) + 1
    found: Axes = axes(ax, size=(7.5, 5))
    colours = ListedColormap([_shade(position) for position in range(count)])
    mesh = found.pcolormesh(
        image[x], image[y], values, cmap=colours, vmin=-0.5, vmax=count - 0.5, shading="nearest"
    )
    ticks = range(0, count, math.ceil(count / 20))
    found.figure.colorbar(mesh, ax=found, label="Cluster", ticks=ticks)
    if _has_square_cells(labels[x].to_numpy(), labels[y].to_numpy()):
        found.set_aspect("equal")
    if y not in labels.coords:  # Then it is an image, whose first row is at the top.
        found.invert_yaxis()
    place = [short(f"{dim} = {image[dim].values}") for dim in others if dim in image.coords]
    found.set_xlabel(short(x), **literally())
    found.set_ylabel(short(y), **literally())
    found.set_title(", ".join(place), **literally())
    return found


def _has_square_cells(x: Any, y: Any) -> bool:
    """As a map or an image has. Not so for a strip, which would shrink to a line."""
    if not ({x.dtype.kind, y.dtype.kind} <= set("iuf") and 1 / 8 < len(x) / len(y) < 8):
        return False
    steps = np.abs(np.append(np.diff(x), np.diff(y)))
    return len(steps) > 0 and bool(np.allclose(steps, steps[0], rtol=0.01, atol=0))


def _shade(position: int) -> tuple[float, ...]:
    """A map has no markers, so colours that come round again are lighter, then darker."""
    rgb = np.array(to_rgb(colour(position)))
    return tuple([rgb, (1 + rgb) / 2, rgb / 2][position // len(PALETTE) % 3])
