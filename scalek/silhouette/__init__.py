"""The silhouette (Rousseeuw 1987): exact, or estimated with an interval."""

from scalek.silhouette.api import (
    SilhouetteDetails,
    estimate_silhouette,
    silhouette_details,
    silhouette_samples,
    silhouette_score,
)
from scalek.silhouette.estimate import SilhouetteEstimate

__all__ = [
    "SilhouetteDetails",
    "SilhouetteEstimate",
    "estimate_silhouette",
    "silhouette_details",
    "silhouette_samples",
    "silhouette_score",
]
