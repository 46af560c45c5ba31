"""Small summaries of labelled data, of the same size however many rows it has, for plots."""

from typing import NamedTuple

import numpy as np

from scalek.data import Points
from scalek.data.drawing import Rows, all_rows, draw
from scalek.kernels.block import Host
from scalek.silhouette.estimate import Accuracy, SilhouetteEstimate, estimate
from scalek.silhouette.exact import Labelled

_MOST_ROWS, _LEAST_ROWS = 4000, 400
_CLUSTER_ROWS = 8  # The least for a cluster, so that a rare one shows.
_PAIRS = 2 * 10**10


class Bands(NamedTuple):
    """For each cluster, its label, its share of the weight, and silhouettes in ascending order."""

    labels: list[object]
    shares: Host
    widths: list[Host]
    mean: SilhouetteEstimate


class Scatter(NamedTuple):
    """Rows and cluster means in two dimensions."""

    points: Host
    positions: Host  # Of each point's cluster in `labels`.
    labels: list[object]
    means: Host
    axes: list[str]


def bands(data: Labelled, rng: np.random.Generator) -> Bands:
    points, clusters = data.points, data.clusters
    size = int(np.clip(_PAIRS // points.n_rows, _LEAST_ROWS, _MOST_ROWS))
    rows = _some_rows(points, clusters.weights, size, rng)
    widths = data.scores_of(rows)
    present = np.flatnonzero(clusters.counts)
    labels, shares = points.classes[present].tolist(), clusters.shares("micro")[present]
    by_cluster = [np.sort(widths[rows.codes == code]) for code in present]
    return Bands(labels, shares, by_cluster, estimate(data, Accuracy(tolerance=0.002), rng))


def scatter(points: Points, rng: np.random.Generator) -> Scatter:
    """In the data's own units up to two features, else along the first two principal axes."""
    moments = points.by_cluster.moments
    rows, present = _some_rows(points, moments.weights, _MOST_ROWS, rng), moments.counts > 0
    both, names = np.concatenate([rows.points, moments.means[present]]), points.feature_names
    if points.n_features > 2:
        both, names = _projected(both - points.summary.means, len(rows.ids))
    else:
        both = points.space.precise.restore(both)
    if points.n_features == 1:
        heights = np.append(rng.uniform(-1, 1, len(rows.ids)), np.zeros(present.sum()))
        both, names = np.column_stack([both, heights]), [*names, ""]
    positions, (dots, means) = (present.cumsum() - 1)[rows.codes], np.split(both, [len(rows.ids)])
    return Scatter(dots, positions, points.classes[present].tolist(), means, names)


def _projected(centred: Host, n_rows: int) -> tuple[Host, list[str]]:
    """On the two principal axes of the first `n_rows`, and names for those."""
    from sklearn.utils.extmath import randomized_svd

    _, values, directions = randomized_svd(centred[:n_rows], 2, n_iter=7, random_state=0)
    directions = np.resize(directions, (2, centred.shape[1]))
    directions *= np.sign(directions[[0, 1], np.abs(directions).argmax(axis=1)])[:, None]
    shares = np.append(values**2, 0) / ((centred[:n_rows] ** 2).sum() or 1)
    names = [f"Principal axis {i + 1} ({shares[i]:.0%} of the variance)" for i in (0, 1)]
    return centred @ directions.T, names


def _some_rows(points: Points, weights: Host, size: int, rng: np.random.Generator) -> Rows:
    if points.n_rows <= size:
        rows = all_rows(points)
        return rows.select(rows.weights > 0)
    least = max(1, min(_CLUSTER_ROWS, size // len(weights)))
    counts = np.where(weights > 0, np.maximum(least, np.round(size * weights / weights.sum())), 0)
    codes = np.repeat(np.arange(len(weights)), counts.astype(np.intp))
    return draw(points, points.by_cluster.weights, rng.random(len(codes)), clusters=codes)
