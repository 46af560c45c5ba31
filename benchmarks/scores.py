"""The metrics, and a whole sweep over k."""

from functools import partial

import numpy as np
import sklearn.cluster
import sklearn.metrics

import scalek
from benchmarks.datasets import mixture
from benchmarks.harness import RACE_COLUMNS, heading, race, require, row
from benchmarks.kmeans import fit
from benchmarks.reference_sse import sse

AGREEMENT = [
    "rand_score",
    "adjusted_rand_score",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "adjusted_mutual_info_score",
    "homogeneity_score",
    "completeness_score",
    "v_measure_score",
    "fowlkes_mallows_score",
    "contingency_matrix",
]


def _race(name, *arguments):
    theirs = getattr(sklearn.metrics, name, None) or getattr(sklearn.metrics.cluster, name)
    result = race(
        partial(getattr(scalek.metrics, name), *arguments),
        {"scikit-learn": partial(theirs, *arguments)},
    )
    require(np.allclose(result.ours.result, result.peers["scikit-learn"].result, 1e-3, 1e-8), name)
    return result


def _labels(n, k):
    rng = np.random.default_rng(0)
    truth = rng.choice(k, n, p=rng.dirichlet(np.full(k, 5)))
    return truth, np.where(rng.random(n) < 0.7, truth, rng.integers(k, size=n))


def metrics():
    """Each metric at 10 million rows and at 150."""
    heading("Metrics", "Metric", *RACE_COLUMNS, "Ratio at 150 rows")
    pairs = [_labels(n, 10) for n in (10_000_000, 150)]
    labelled = [(X, fit(X, 8).labels_) for X in (mixture(n, 8, 16) for n in (10_000_000, 150))]
    for name in [*AGREEMENT, "calinski_harabasz_score", "davies_bouldin_score"]:
        large, tiny = (
            _race(name, *arguments) for arguments in (pairs if name in AGREEMENT else labelled)
        )
        row(name, *large.cells, tiny.cells[-1])
    row(
        "adjusted_mutual_info_score, 100,000 rows, 1,000 labels a side",
        *_race("adjusted_mutual_info_score", *_labels(100_000, 1000)).cells,
        "",
    )
    row("silhouette_score", "", "", "", _race("silhouette_score", *labelled[1]).cells[-1])


def sweep():
    """k = 2..12 against a loop of single fits and sampled silhouettes."""
    X, ks = mixture(300_000, 6, 12), range(2, 13)

    def loop():
        models = [sklearn.cluster.KMeans(k, random_state=0).fit(X) for k in ks]
        return [
            sklearn.metrics.silhouette_score(X, model.labels_, sample_size=10_000, random_state=0)
            for model in models
        ]

    result = race(partial(scalek.choose_k, X, ks), {"scikit-learn": loop})
    table, models = result.ours.result.table, result.ours.result.models
    best_of_ten = [
        sse(X, sklearn.cluster.KMeans(k, n_init=10, random_state=0).fit(X).cluster_centers_)
        for k in ks
    ]
    errors = table["silhouette"] - [scalek.silhouette_score(X, models[k].labels_) for k in ks]
    heading(
        "choose_k", "Case", *RACE_COLUMNS, "Worst SSE against n_init=10", "Worst silhouette error"
    )
    row(
        "300,000 x 6, k=2..12",
        *result.cells,
        f"{(table['inertia'] / best_of_ten).max() - 1:+.3%}",
        f"{errors.abs().max():.4f}",
    )
