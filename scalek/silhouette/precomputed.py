"""Silhouettes from a matrix of distances."""

import numpy as np
from array_api_compat import array_namespace

from scalek.data import Points
from scalek.kernels.block import Block, Host
from scalek.kernels.devices import beside, to_host
from scalek.silhouette.clusters import Clusters, Widths
from scalek.silhouette.pruning import every_cluster


def column_labels(points: Points) -> tuple[Host, Host]:
    """Check the matrix, and return its columns' codes and weights. Omitted ones weigh nothing."""
    if points.summary.low.min() < 0:
        raise ValueError("a precomputed matrix must not hold negative distances")
    codes, weights = np.zeros(points.n_features, np.int32), np.zeros(points.n_features)
    for rows, *values in points.collect(_checked_labels):
        codes[rows], weights[rows] = values
    return codes, weights


def _checked_labels(block: Block) -> tuple[Host, Host, Host]:
    xp, rows = array_namespace(block.rows), block.input_rows
    diagonal = xp.take_along_axis(block.rows, beside(rows[:, None], block.rows), axis=1)
    nonzero = np.flatnonzero(to_host(diagonal) > 100 * np.finfo(block.space.dtype).eps)
    if len(nonzero):
        raise ValueError(
            f"a precomputed matrix needs zeros on its diagonal, but row {rows[nonzero[0]]} has none"
        )
    return rows, block.codes, block.all_weights


def widths(block: Block, clusters: Clusters, codes: Host, weights: Host) -> Widths:
    sums = block.kernels.column_sums(block, codes, weights, len(clusters))
    found = clusters.reduce_sums(sums, every_cluster(block.n_rows, clusters), block.codes)
    return clusters.widths(found, block.codes, block.weights)
