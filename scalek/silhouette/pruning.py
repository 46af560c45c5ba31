"""Rule out the clusters that cannot be a row's nearest.

Let D be the distance from x to a random member of a cluster, r the distance from x to the
cluster's mean, and V the cluster's spread, so that ``E[D²] = r² + V``. Then

    E[D] <= sqrt(E[D²])                     (Jensen)
    E[D] >= r                               (Jensen)
    E[D]² >= E[D²]³ / (E[D²]² + Var[D²])    (Hölder)

A cluster whose lower bound exceeds another's upper bound is skipped, and the result stays exact.
The last bound is the tight one in many dimensions, where D hardly varies. With y a member's
offset from the mean, ``Var[D²] <= Var[|y|²] + 4 r |E[|y|² y]| + 4 r² λ``, where λ is the largest
eigenvalue of the covariance. Those three numbers are a cluster's *shape*.
"""

from typing import NamedTuple

import numpy as np

from scalek.data.drawing import Rows, take_rows
from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.host import gram
from scalek.silhouette.clusters import Clusters

_MARGIN = 1.01  # Covers float32 rounding in a shape.
_CHUNK_ROWS = 512
_CHUNK_ELEMENTS = 2**17


class Shapes(NamedTuple):
    """For some clusters, the coefficients of 1, r and r² in the bound on Var[D²], with V = 1."""

    clusters: Host
    coefficients: Host  # (3, clusters)


def candidates(rows: Rows, clusters: Clusters, shapes: Shapes | None = None) -> Host:
    """Which (rows, clusters) pairs need their distances: the row's own, and any possible nearest."""
    block, index = Block.of_points(rows.points).precise, np.arange(len(rows.points))
    lower = block.kernels.distances(
        block, clusters.means, "manhattan" if clusters.manhattan else "sqeuclidean"
    )
    upper = lower + (np.sqrt(clusters.spreads) if clusters.manhattan else clusters.spreads)
    upper[index, rows.codes] = np.inf
    likeliest = upper.argmin(axis=1)
    if shapes is not None:
        spreads = clusters.spreads[shapes.clusters]
        lower[:, shapes.clusters] = spreads * _lower_bound(
            lower[:, shapes.clusters] / spreads, shapes
        )
    needed = lower <= upper[index, likeliest][:, None]
    needed[index, likeliest] = needed[index, rows.codes] = True
    return needed


def _lower_bound(squares: Host, shapes: Shapes) -> Host:
    """On E[D]², from r², both in units of the spread."""
    constant, linear, quadratic = shapes.coefficients
    mean_square = squares + 1
    variance = constant + linear * np.sqrt(squares) + quadratic * squares
    return np.maximum(squares, mean_square / (1 + variance / mean_square / mean_square))


def shape(block: Block, start: int, stop: int, clusters: Clusters, cluster: int) -> Host:
    """The coefficients for one cluster, whose rows are ``start:stop`` of the block."""
    n_features, unit = block.rows.shape[1], np.sqrt(clusters.spreads[cluster])
    fourth, third, covariance = 0.0, np.zeros(n_features), np.zeros((n_features, n_features))
    step = max(_CHUNK_ROWS, _CHUNK_ELEMENTS // (n_features + 16))
    for first in range(start, stop, step):
        rows = take_rows(block, np.arange(first, min(first + step, stop)))
        shares = rows.weights / clusters.weights[cluster]
        offsets = (rows.points - clusters.means[cluster]) / unit
        excess = np.einsum("ij,ij->i", offsets, offsets) - 1
        fourth += np.einsum("i,i,i", shares, excess, excess)
        third += np.einsum("i,ij->j", shares * excess, offsets)
        covariance += gram(offsets * np.sqrt(shares)[:, None])
    eigenvalue = _eigenvalue_bound(
        covariance, n_squarings=min(3, (stop - start) // (4 * n_features))
    )
    return _MARGIN * np.array([fourth, 4 * np.sqrt((third**2).sum()), 4 * eigenvalue])


def _eigenvalue_bound(matrix: Host, n_squarings: int) -> float:
    """The Frobenius norm bounds the largest eigenvalue, and more tightly for a power."""
    norm = float(np.sqrt(np.einsum("ij,ij", matrix, matrix)))
    if n_squarings == 0 or norm == 0:
        return norm
    return norm * float(np.sqrt(_eigenvalue_bound(gram(matrix / norm), n_squarings - 1)))
