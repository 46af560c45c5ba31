import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.figure import Figure
from pytest import approx

import scalek
from scalek import plot
from tests import naive
from tests.naive import BLOBS, GROUPS, mixture


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="png")
    assert pyplot.get_fignums() == [], "a figure was opened beside the given one"


def test_silhouette_bands(put, ax):
    assert plot.silhouette(put(BLOBS), GROUPS, ax=ax) is ax
    widths = naive.silhouette(BLOBS, GROUPS)[3]
    for label, band in enumerate(ax.patches):
        assert band.get_data().values == approx(np.sort(widths[label == GROUPS])[::-1])
    assert (len(ax.patches), ax.lines[0].get_xdata()[0]) == (3, approx(widths.mean()))


@pytest.mark.filterwarnings("ignore:Glyph")
def test_scatter_is_in_the_datas_units_and_text_stays_text(ax):
    frame, labels = (
        pd.DataFrame(BLOBS, columns=["$\\nosuch{$ cost $", "体重"]),
        np.array(["$a", "$\\b$", "_c"])[GROUPS],
    )
    assert plot.clusters(frame, labels, ax=ax, scale="standard") is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == tuple(frame.columns)
    assert {text.get_text(): text.get_position() for text in ax.texts} == {
        name: approx(tuple(mean)) for name, mean in frame.groupby(labels).mean().iterrows()
    }


@pytest.mark.parametrize("d", [1, 9])
def test_large_data_is_sampled_and_rare_clusters_show(ax, d):
    X, labels = mixture(300_000, d, 3)
    labels[:5] = 3
    plot.clusters(X, labels, ax)
    sizes = [len(dots.get_offsets()) for dots in ax.collections]
    assert (len(sizes), min(sizes) > 0, sum(sizes) < 4100) == (4, True, True)
    plot.silhouette(X, labels, ax.figure.add_subplot())
    assert len(ax.figure.axes[1].patches) == 4


def test_curves_show_the_table_and_the_choice(ax):
    sweep = scalek.choose_k(BLOBS, range(1, 6))
    assert plot.sweep(sweep, ax=ax) is ax
    assert np.asarray(ax.lines[0].get_ydata(), float) == approx(
        sweep.table["silhouette"].to_numpy(), nan_ok=True
    )
    assert ax.figure.axes[1].lines[0].get_ydata() == approx(sweep.table["inertia"].to_numpy())
    assert {"Best k = 3", "Elbow at 3"} <= {text.get_text() for text in ax.get_legend().get_texts()}


def test_new_figures():
    panels = plot.grid(BLOBS, scalek.choose_k(BLOBS, [2, 3, 4]))
    assert [len(panel.texts) for panel in panels.ravel()] == [2, 3, 4, 0]
    assert [panel.get_xlabel() for panel in plot.side_by_side(BLOBS, GROUPS)] == [
        "Silhouette",
        "x0",
    ]
    pyplot.close("all")


@pytest.mark.parametrize(
    ("coords", "aspect", "flipped"),
    [
        ({}, 1, True),
        ({"y": [60.0, 30, 0], "x": [0.0, 30, 60, 90]}, 1, False),
        ({"y": [0, 10, 500], "x": list("abcd")}, "auto", False),
    ],
)
def test_a_map_keeps_its_shape_and_an_image_its_top(ax, coords, aspect, flipped):
    plot.label_map(xr.DataArray(np.arange(-1, 11).reshape(3, 4), coords, ("y", "x")), ax)
    assert (ax.get_aspect(), ax.yaxis_inverted()) == (aspect, flipped)
    assert np.flatnonzero(ax.collections[0].get_array().mask).tolist() == [0]
