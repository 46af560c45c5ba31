"""Plain float64 computations that share nothing with scalek, and data that several tests use."""

import numpy as np
from scipy.spatial.distance import cdist

GROUPS = np.arange(600) % 3
BLOBS = np.random.default_rng(0).standard_normal((600, 2)) + 10 * GROUPS[:, None]
BLOBS.flags.writeable = False


def mixture(n, d, k, spread=3.0, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.choice(k, n, p=rng.dirichlet(np.full(k, 4)))
    return (spread * rng.standard_normal((k, d))[groups] + rng.standard_normal((n, d))).astype(
        dtype
    ), groups


def silhouette(X, labels, metric="euclidean", weights=None):
    """Each row's a, b, nearest other label and s."""
    X, (classes, codes) = np.asarray(X, float), np.unique(labels, return_inverse=True)
    weights, rows = np.ones(len(X)) if weights is None else weights, np.arange(len(X))
    members = (codes[:, None] == np.arange(len(classes))) * weights[:, None]
    metric = metric.replace("manhattan", "cityblock")
    sums = np.concatenate(
        [cdist(X[i : i + 1000], X, metric) @ members for i in range(0, len(X), 1000)]
    )
    totals = members.sum(axis=0)
    alone = (members > 0).sum(axis=0)[codes] - (weights > 0) == 0
    with np.errstate(invalid="ignore", divide="ignore"):
        a = np.where(alone, 0, sums[rows, codes] / (totals[codes] - weights))
        means = np.where(totals > 0, sums / totals, np.inf)
        means[rows, codes] = np.inf
        b = means.min(axis=1)
        return (
            a,
            b,
            classes[means.argmin(axis=1)],
            np.where(alone, 0, np.nan_to_num((b - a) / np.maximum(a, b))),
        )


def sse(X, centers, weights=1):
    return (cdist(X, centers, "sqeuclidean").min(axis=1) * weights).sum()


def same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))
