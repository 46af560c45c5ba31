"""Rule out the clusters that cannot be a row's nearest.

`scalek.kernels.portable.pruning` derives the bounds, and says what a cluster's *shape* is.
"""

import math

import numpy as np

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.cpu.host import lower_gram
from scalek.kernels.records import Shapes
from scalek.silhouette.clusters import Clusters


def candidates(queries: Block, clusters: Clusters, shapes: Shapes | None = None) -> Array:
    """Which (rows, clusters) pairs are needed: the row's own, and any that may be nearest."""
    means, spreads = clusters.means, clusters.spreads
    return queries.kernels.needed(queries, means, spreads, clusters.manhattan, shapes)


def every_cluster(n_rows: int, clusters: Clusters) -> Host:
    """`candidates` without pruning, in the column order that the CPU kernels read."""
    return np.ones((n_rows, len(clusters)), bool, order="F")


def shape(cluster: int, block: Block, edges: Host, clusters: Clusters) -> Shapes:
    """Of one cluster of a block that is sorted by cluster."""
    rows, unit = range(*edges[cluster : cluster + 2]), math.sqrt(clusters.spreads[cluster])
    fourth, third, covariance = block.kernels.higher_moments(
        block, rows, clusters.means[cluster], unit, float(clusters.weights[cluster])
    )
    covariance = _mirrored(covariance)
    axis = _principal_axis(covariance)
    covariance -= np.outer(axis, axis)
    # Squarings may cost a small share of comparing all rows with the cluster.
    n_squarings = min(3, block.n_rows * len(rows) // (40 * covariance.size))
    eigenvalue = _eigenvalue_bound(covariance, n_squarings)
    return Shapes(
        np.array([cluster]), np.array([fourth]), np.array([eigenvalue]), np.array([[third, axis]])
    )


def _mirrored(lower: Host) -> Host:
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


def _principal_axis(covariance: Host) -> Host:
    """By power iteration, and as long as the standard deviation along it."""
    axis = covariance[covariance.diagonal().argmax()]
    for _ in range(4):
        axis = np.einsum("ij,j->i", covariance, axis / np.sqrt((axis**2).sum()))
    return axis / (axis**2).sum() ** 0.25


def _eigenvalue_bound(matrix: Host, n_squarings: int) -> float:
    """The Frobenius norm bounds every eigenvalue, and that of a power does so more tightly."""
    norm = float(np.sqrt(np.einsum("ij,ij->i", matrix, matrix).sum()))
    if n_squarings == 0 or norm < 1e-3:
        return norm
    square = _mirrored(lower_gram(matrix / norm))
    return norm * math.sqrt(_eigenvalue_bound(square, n_squarings - 1))
