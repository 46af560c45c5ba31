"""Scores from how rows spread around their clusters' means."""

import math
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from scalek.backends.threads import Threads
from scalek.data import Points, open_table, survey
from scalek.data.grids import FeatureDim
from scalek.kernels.block import Block, Host
from scalek.kernels.devices import beside
from scalek.kernels.records import Moments
from scalek.settings import current
from scalek.silhouette.clusters import require_clusters

_TABLE_CELLS, _MEANS_AT_ONCE = 2**20, 128


def sse(
    X: Any,
    labels: Any,
    *,
    sample_weight: Any = None,
    ignore_label: Any = None,
    backend: str = "auto",
    scale: str | None = None,
    missing: str = "auto",
    feature_dim: FeatureDim = None,
) -> float:
    """The sum of squared distances from rows to their clusters' means.

    Takes the parameters of `scalek.silhouette_samples`, but for `metric`. As in K-Means, and
    unlike in other scores, a weight w counts as w copies.

    Examples
    --------
    >>> from scalek.metrics import sse
    >>> sse([[0], [2], [10]], [0, 0, 1])
    2.0
    """
    _, moments = measure(
        X, labels, sample_weight, ignore_label, backend, scale, missing, feature_dim
    )
    return float(moments.squares.sum())


def calinski_harabasz_score(
    X: Any,
    labels: Any,
    *,
    sample_weight: Any = None,
    ignore_label: Any = None,
    backend: str = "auto",
    scale: str | None = None,
    missing: str = "auto",
    feature_dim: FeatureDim = None,
) -> float:
    """The ratio of the variance between clusters to that within them. Higher is better.

    Takes the parameters of `scalek.silhouette_samples`, but for `metric`.

    Examples
    --------
    >>> from scalek.metrics import calinski_harabasz_score
    >>> calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    points, moments = measure(
        X, labels, sample_weight, ignore_label, backend, scale, missing, feature_dim
    )
    require_clusters("Calinski-Harabasz score", moments.counts, points.n_rows)
    return calinski_harabasz(moments)


def davies_bouldin_score(
    X: Any,
    labels: Any,
    *,
    sample_weight: Any = None,
    ignore_label: Any = None,
    backend: str = "auto",
    scale: str | None = None,
    missing: str = "auto",
    feature_dim: FeatureDim = None,
) -> float:
    """How much each cluster overlaps the one most like it, on average. Lower is better.

    Takes the parameters of `scalek.silhouette_samples`, but for `metric`.

    Examples
    --------
    >>> from scalek.metrics import davies_bouldin_score
    >>> davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    points, moments = measure(
        X, labels, sample_weight, ignore_label, backend, scale, missing, feature_dim
    )
    require_clusters("Davies-Bouldin score", moments.counts, points.n_rows)
    return davies_bouldin(points, moments)


def measure(
    X: Any,
    labels: Any,
    weights: Any,
    ignore_label: Any,
    backend: str,
    scale: str | None,
    missing: str,
    feature_dim: FeatureDim,
) -> tuple[Points, Moments]:
    """The labelled points, and their moments by cluster."""
    table = open_table(
        X,
        labels,
        weights=weights,
        ignore_label=ignore_label,
        backend=backend,
        missing=missing,
        feature_dim=feature_dim,
        sums_only=True,
    )
    points = survey(table, scale, by_cluster=True)
    return points, points.by_cluster.moments


def calinski_harabasz(moments: Moments) -> float:
    n_rows, n_clusters = int(moments.counts.sum()), int(np.count_nonzero(moments.counts))
    offsets = moments.means - moments.means[moments.weights.argmax()]
    offsets -= np.einsum("i,ij->j", moments.weights, offsets) / moments.weights.sum()
    between = float(np.einsum("i,ij,ij", moments.weights, offsets, offsets))
    within = float(moments.squares.sum())
    if within == 0:
        return math.inf if between > 0 else math.nan
    return between / within * (n_rows - n_clusters) / (n_clusters - 1)


def davies_bouldin(points: Points, moments: Moments) -> float:
    all_means, present = moments.means, moments.counts > 0

    def task(block: Block) -> Host:
        errors = block.kernels.errors(block.precise, all_means, beside(block.codes, block.rows))
        return block.cluster_totals([array_namespace(errors).sqrt(errors)], len(all_means))[0]

    radii, means = points.total(task)[present] / moments.weights[present], all_means[present]
    step = max(1, min(_MEANS_AT_ONCE, _TABLE_CELLS // len(means)))
    parts = [slice(start, start + step) for start in range(0, len(means), step)]
    overlaps = partial(_worst_overlaps, means=means, radii=radii)
    worst = Threads(current().n_threads).fold(overlaps, parts, lambda a, b: np.maximum(a, b))
    return float(worst.sum() / len(means))


def _worst_overlaps(part: slice, means: Host, radii: Host) -> Host:
    """For every cluster, from the pairs of one in `part` with one in it or after it."""
    rest = slice(part.start, None)
    block = Block.of_points(means[rest])
    apart = block.kernels.distances(block, means[part], "euclidean")
    apart[apart == 0] = np.inf  # A cluster and itself, or as in scikit-learn two with one mean.
    overlaps = np.divide(radii[rest, None] + radii[part], apart, out=apart)
    worst = np.zeros(len(means))
    worst[rest] = overlaps.max(axis=1)
    worst[part] = overlaps.max(axis=0)
    return worst
