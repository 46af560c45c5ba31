"""K-Means, and how many clusters there are and how good they are, at any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scalek import metrics, plot
    from scalek.files import open_data, write_labels
    from scalek.kmeans.estimator import KMeans, load_model
    from scalek.metrics.describe import describe_clusters
    from scalek.selection.choosing import choose_k
    from scalek.selection.sweep import Sweep
    from scalek.settings import config
    from scalek.silhouette import (
        SilhouetteDetails,
        SilhouetteEstimate,
        estimate_silhouette,
        silhouette_details,
        silhouette_samples,
        silhouette_score,
    )

__version__ = "0.1.0"

__all__ = [
    "KMeans",
    "SilhouetteDetails",
    "SilhouetteEstimate",
    "Sweep",
    "choose_k",
    "config",
    "describe_clusters",
    "estimate_silhouette",
    "load_model",
    "metrics",
    "open_data",
    "plot",
    "silhouette_details",
    "silhouette_samples",
    "silhouette_score",
    "write_labels",
]

_HOMES = {
    "KMeans": "kmeans.estimator",
    "load_model": "kmeans.estimator",
    "Sweep": "selection.sweep",
    "choose_k": "selection.choosing",
    "config": "settings",
    "describe_clusters": "metrics.describe",
    "open_data": "files",
    "write_labels": "files",
    "SilhouetteDetails": "silhouette",
    "SilhouetteEstimate": "silhouette",
    "estimate_silhouette": "silhouette",
    "silhouette_details": "silhouette",
    "silhouette_samples": "silhouette",
    "silhouette_score": "silhouette",
}


def __getattr__(name: str) -> Any:
    """Import on first use: scikit-learn and Numba take a second, which `--help` need not pay."""
    if name not in __all__:
        raise AttributeError(f"module 'scalek' has no attribute {name!r}")
    module = import_module(f"scalek.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
