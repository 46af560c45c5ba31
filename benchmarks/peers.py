"""The other libraries, as far as they are installed. Each uses all rows and all cores."""

from collections.abc import Callable
from functools import partial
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
    elkan = partial(sklearn.cluster.KMeans, algorithm="elkan")
    estimators = _estimators() | {"scikit-learn Elkan": elkan}
    peers = {name: partial(make(k, **settings).fit, X) for name, make in estimators.items()}
    if find_spec("faiss"):
        peers["faiss"] = faiss_fit(X, k, centers, niter=n_iter)
    return peers


def _estimators() -> dict[str, type]:
    if not find_spec("sklearnex"):
        return {"scikit-learn": sklearn.cluster.KMeans}
    from sklearnex.cluster import KMeans

    return {"scikit-learn": sklearn.cluster.KMeans, "intelex": KMeans}


def default_fit(X: np.ndarray, k: int, weights: Any = None) -> dict[str, Callable[[], Any]]:
    peers = {
        name: partial(estimator(k, random_state=0).fit, X, sample_weight=weights)
        for name, estimator in _estimators().items()
    }
    if not find_spec("faiss"):
        return peers
    # With thousands of clusters, k-means++ alone takes several times faiss's whole fit.
    return (peers if k < 2000 else {}) | {"faiss": faiss_fit(X, k, weights=weights)}


def applying(X: np.ndarray, centers: np.ndarray, method: str) -> dict[str, Callable[[], Any]]:
    """`predict`, `transform` or `score` with these centres."""
    centers = centers.astype(np.float32 if X.dtype == np.float32 else np.float64)
    peers = {}
    for name, estimator in _estimators().items():
        model = estimator(len(centers), init=centers, max_iter=1).fit(np.tile(centers, (2, 1)))
        peers[name] = partial(getattr(model, method), X)
    if method == "predict" and find_spec("faiss"):
        import faiss

        narrow = (np.ascontiguousarray(values, np.float32) for values in (X, centers))
        peers["faiss"] = partial(faiss.knn, *narrow, 1)
    return peers


def faiss_fit(
    X: np.ndarray,
    k: int,
    centers: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    kind: str = "Kmeans",
    **settings: int,
) -> Callable[[], Fitted]:
    """faiss has only float32, gets its copy for free, and does not label the rows at the end."""
    import faiss

    X, weights, centers = (
        None if values is None else np.ascontiguousarray(values, np.float32)
        for values in (X, weights, centers)
    )

    def fit() -> Fitted:
        model = getattr(faiss, kind)(
            X.shape[1], k, max_points_per_centroid=len(X), min_points_per_centroid=1, **settings
        )
        model.train(X, weights, centers)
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
