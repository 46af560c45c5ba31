"""Scores against k."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from scalek.plot.style import axes, colour
from scalek.selection.sweep import Sweep


def elbow(sweep: Sweep, ax: Axes | None = None) -> Axes:
    """The SSE at each k, with the elbow ringed if there is one.

    Parameters
    ----------
    sweep : Sweep
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = _over_k(ax)
    _draw_sse(sweep, ax)
    ax.legend()
    return ax


def scores(sweep: Sweep, ax: Axes | None = None) -> Axes:
    """The sweep's criterion at each k, with its intervals and the chosen k.

    For the elbow criterion it shows the silhouette. Takes and returns what `elbow` does.
    """
    ax, table = _over_k(ax), sweep.table
    name = sweep.criterion if sweep.criterion in table else "silhouette"
    errors = table.get(f"{name}_error")
    if name == "silhouette" and not table["silhouette_exact"][table[name].notna()].all():
        errors = (table["silhouette_high"] - table["silhouette_low"]) / 2
    title = name.replace("_", " ").capitalize()
    ax.errorbar(table.index, table[name], errors, fmt="o-", c=colour(0), capsize=4, label=title)
    if (k := sweep.best_k) is not None:
        ax.axvline(k, color=colour(7), linestyle="--", linewidth=1, label=f"Best k = {k}")
    ax.set_ylabel(title)
    ax.legend()
    return ax


def sweep(sweep: Sweep, ax: Axes | None = None) -> Axes:
    """`scores` on the left axis and `elbow` on the right. Takes and returns what those do."""
    ax = scores(sweep, ax)
    twin = ax.twinx()
    _draw_sse(sweep, twin)
    handles = ax.get_legend_handles_labels()[0] + twin.get_legend_handles_labels()[0]
    above: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
    ax.legend(handles=handles, ncols=4, frameon=False, columnspacing=1, **above)
    return ax


def _over_k(ax: Axes | None) -> Axes:
    found: Axes = axes(ax)
    found.set_xlabel("Number of clusters, k")
    found.xaxis.set_major_locator(MaxNLocator(integer=True))
    return found


def _draw_sse(sweep: Sweep, ax: Axes) -> None:
    inertia = sweep.table["inertia"]
    ax.plot(inertia.index, inertia, color=colour(1), marker="s", markersize=4, label="SSE")
    if (k := sweep.elbow_k) is not None and k in inertia.index:
        ring: dict[str, Any] = {"color": colour(5), "markersize": 14, "fillstyle": "none"}
        ax.plot(k, inertia[k], "o", label=f"Elbow at {k}", **ring)
    ax.set_ylabel("SSE (inertia)")
    ax.set_ylim(bottom=0)
