"""Scores for clusterings, with scikit-learn's names and argument order."""

from scalek.metrics.agreement import (
    adjusted_mutual_info_score,
    adjusted_rand_score,
    agreement_scores,
    completeness_score,
    contingency_matrix,
    fowlkes_mallows_score,
    homogeneity_completeness_v_measure,
    homogeneity_score,
    mutual_info_score,
    normalized_mutual_info_score,
    rand_score,
    v_measure_score,
)
from scalek.metrics.classifier import classifier_accuracy
from scalek.metrics.dispersion import calinski_harabasz_score, davies_bouldin_score, sse
from scalek.silhouette import estimate_silhouette, silhouette_samples, silhouette_score

__all__ = [
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "agreement_scores",
    "calinski_harabasz_score",
    "classifier_accuracy",
    "completeness_score",
    "contingency_matrix",
    "davies_bouldin_score",
    "estimate_silhouette",
    "fowlkes_mallows_score",
    "homogeneity_completeness_v_measure",
    "homogeneity_score",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "rand_score",
    "silhouette_samples",
    "silhouette_score",
    "sse",
    "v_measure_score",
]
