"""The other libraries, as far as they are installed. Each uses all rows and all cores."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import sklearn.cluster
import sklearn.metrics

OPTIONAL = ("sklearnex", "faiss", "dask_ml", "silhouette_scalable")


class Fitted(NamedTuple):
    cluster_centers_: np.ndarray
    n_iter_: int


def lloyd(X: np.ndarray, centers: np.ndarray, n_iter: int) -> dict[str, Callable[[], Any]]:
    """From the same centres, for the same iterations."""
    k, settings = len(centers), {"init": centers, "n_init": 1, "max_iter": n_iter, "tol": 0}
    peers = {
        "scikit-learn": lambda: sklearn.cluster.KMeans(k, **settings).fit(X),
        "scikit-learn Elkan": lambda: sklearn.cluster.KMeans(k, algorithm="elkan", **settings).fit(
            X
        ),
    }
    if find_spec("sklearnex"):
        from sklearnex.cluster import KMeans

        peers["intelex"] = lambda: KMeans(k, **settings).fit(X)
    if find_spec("faiss"):
        peers["faiss"] = _faiss(X, k, centers, niter=n_iter)
    return peers


def default_fit(X: np.ndarray, k: int) -> dict[str, Callable[[], Any]]:
    peers = {"scikit-learn": lambda: sklearn.cluster.KMeans(k, random_state=0).fit(X)}
    if find_spec("sklearnex"):
        from sklearnex.cluster import KMeans

        peers["intelex"] = lambda: KMeans(k, random_state=0).fit(X)
    if find_spec("faiss"):
        peers["faiss"] = _faiss(X, k, None)
    return peers


def _faiss(
    X: np.ndarray, k: int, centers: np.ndarray | None, **settings: int
) -> Callable[[], Fitted]:
    """faiss has only float32, gets its copy for free, and does not label the rows at the end."""
    import faiss

    narrow = np.ascontiguousarray(X, np.float32)

    def fit() -> Fitted:
        model = faiss.Kmeans(
            X.shape[1], k, max_points_per_centroid=len(X), min_points_per_centroid=1, **settings
        )
        model.train(narrow, init_centroids=None if centers is None else centers.astype(np.float32))
        return Fitted(model.centroids, len(model.obj))

    return fit


def silhouette(X: np.ndarray, labels: np.ndarray) -> dict[str, Callable[[], float]]:
    peers = {"scikit-learn": lambda: sklearn.metrics.silhouette_score(X, labels)}
    if (
        find_spec("silhouette_scalable") and X.shape[1] <= 32
    ):  # Its scalar loop takes minutes beyond.
        from silhouette_scalable import compute_exact

        peers["silhouette-scalable"] = lambda: compute_exact(X, labels)["global_silhouette"]
    return peers
