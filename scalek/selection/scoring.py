"""One row of a sweep's table."""

from functools import partial

import numpy as np

from scalek.data import Points
from scalek.kmeans import assigning
from scalek.kmeans.lloyd import Fit
from scalek.metrics.contingency import against_truth
from scalek.metrics.dispersion import calinski_harabasz, davies_bouldin
from scalek.silhouette.estimate import Accuracy, estimate
from scalek.silhouette.exact import Labelled

COLUMNS = (
    "silhouette",
    "silhouette_low",
    "silhouette_high",
    "silhouette_exact",
    "negative_share",
    "calinski_harabasz",
    "davies_bouldin",
)
_CHEAP_WORK = 4 * 10**9  # Multiplications of an exact silhouette that takes a moment.


def score_fit(
    points: Points, fit: Fit, tolerance: float, rng: np.random.Generator, has_truth: bool
) -> dict[str, float]:
    labelled = _labelled(points, fit)
    row = dict.fromkeys(COLUMNS, np.nan) | {"silhouette_exact": False}
    if 2 <= fit.n_found < points.n_rows:
        row |= _silhouette(labelled, tolerance, rng)
        row["calinski_harabasz"] = calinski_harabasz(labelled.by_cluster.moments)
        row["davies_bouldin"] = davies_bouldin(labelled, labelled.by_cluster.moments)
    if has_truth:
        row |= against_truth(labelled).scores()
    return row


def rescore_silhouette(
    points: Points, fit: Fit, tolerance: float, rng: np.random.Generator
) -> dict[str, float]:
    return _silhouette(_labelled(points, fit), tolerance, rng)


def _labelled(points: Points, fit: Fit) -> Points:
    centers = points.space.embed(fit.centers)
    return points.labelled_by(partial(assigning.codes, centers=centers), len(centers))


def _silhouette(points: Points, tolerance: float, rng: np.random.Generator) -> dict[str, float]:
    cheap = points.n_rows**2 * (points.n_features + 8) <= _CHEAP_WORK
    data = Labelled.measure(points, points.space.projection or "euclidean")
    found = estimate(data, Accuracy(tolerance=0 if cheap else tolerance), rng)
    values = found.score, found.low, found.high, found.exact, found.negative_share
    return dict(zip(COLUMNS, values, strict=False))
