"""K-Means."""

from scalek.kmeans.estimator import KMeans, load_model

__all__ = ["KMeans", "load_model"]
