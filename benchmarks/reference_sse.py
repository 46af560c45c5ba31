"""The SSE of scikit-learn's ``n_init=10`` on each case. Slow, so it is measured once and stored."""

import json
from pathlib import Path

import numpy as np

from benchmarks.datasets import KMEANS_CASES

STORE = Path(__file__).with_suffix(".json")


def sse(X: np.ndarray, centers: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Squared distances to the nearest centre in float64, whatever a library reports."""
    centers = centers.astype(np.float64)
    norms = (centers**2).sum(axis=1)
    total = 0.0
    for start in range(0, len(X), 8192):
        rows = X[start : start + 8192].astype(np.float64)
        nearest = (norms - 2 * rows @ centers.T).argmin(axis=1)
        squares = ((rows - centers[nearest]) ** 2).sum(axis=1)
        total += squares.sum() if weights is None else squares @ weights[start : start + 8192]
    return total


def stored() -> dict[str, float]:
    return json.loads(STORE.read_text()) if STORE.exists() else {}


if __name__ == "__main__":
    from sklearn.cluster import KMeans

    results = stored()
    for case in KMEANS_CASES:
        if case.name not in results:
            X = case.load()
            model = KMeans(case.k, n_init=10, random_state=0).fit(X)
            results[case.name] = sse(X, model.cluster_centers_)
            STORE.write_text(json.dumps(results, indent=2) + "\n")
