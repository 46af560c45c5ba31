"""One row of a sweep's table."""

from functools import partial
from typing import TypeAlias

import numpy as np

from scalek.data import Points
from scalek.kmeans import assigning
from scalek.kmeans.lloyd import Fit
from scalek.metrics.contingency import against_truth
from scalek.metrics.dispersion import calinski_harabasz, davies_bouldin
from scalek.silhouette.clusters import pair_work
from scalek.silhouette.estimate import Accuracy, estimate
from scalek.silhouette.exact import Labelled

Row: TypeAlias = dict[str, float]

_UNDEFINED: Row = {
    "silhouette": np.nan,
    "silhouette_low": np.nan,
    "silhouette_high": np.nan,
    "silhouette_exact": False,
    "negative_share": np.nan,
    "calinski_harabasz": np.nan,
    "davies_bouldin": np.nan,
}
_CHEAP_WORK = 4 * 10**9  # Multiplications of an exact silhouette that takes a moment.


def score_fit(
    points: Points, fit: Fit, tolerance: float, rng: np.random.Generator, has_truth: bool
) -> Row:
    labelled, row = _labelled(points, fit), dict(_UNDEFINED)
    if 2 <= fit.n_found < points.n_rows:
        row |= _silhouette(labelled, tolerance, rng)
        row["calinski_harabasz"] = calinski_harabasz(labelled.by_cluster.moments)
        row["davies_bouldin"] = davies_bouldin(labelled, labelled.by_cluster.moments)
    if has_truth:
        row |= against_truth(labelled).scores()
    return row


def rescore_silhouette(points: Points, fit: Fit, tolerance: float, rng: np.random.Generator) -> Row:
    return _silhouette(_labelled(points, fit), tolerance, rng)


def _labelled(points: Points, fit: Fit) -> Points:
    centers = points.space.embed(fit.centers)
    return points.labelled_by(partial(assigning.codes, centers=centers), len(centers))


def _silhouette(points: Points, tolerance: float, rng: np.random.Generator) -> Row:
    cheap = pair_work(points) <= _CHEAP_WORK
    data = Labelled.measure(points, points.space.projection or "euclidean")
    found = estimate(data, Accuracy(tolerance=0 if cheap else tolerance), rng)
    return {
        "silhouette": found.score,
        "silhouette_low": found.low,
        "silhouette_high": found.high,
        "silhouette_exact": found.exact,
        "negative_share": found.negative_share,
    }
