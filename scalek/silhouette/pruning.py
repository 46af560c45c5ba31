"""Rule out the clusters that cannot be a row's nearest.

Let D be the distance from x to a random member of a cluster, r the distance from x to the
cluster's mean, and V the cluster's spread, so that ``E[D²] = r² + V``. Then

    E[D] <= sqrt(E[D²])                     (Jensen)
    E[D] >= r                               (Jensen)
    E[D]² >= E[D²]³ / (E[D²]² + Var[D²])    (Hölder)

A cluster whose lower bound exceeds another's upper bound is skipped, and the result stays exact.
The last bound is the tight one in many dimensions, where D hardly varies. With u the offset of x
from the mean, y that of a member, and C the covariance,

    Var[D²] = Var[|y|²] - 4 u·E[|y|² y] + 4 u·Cu

For any vector v, ``u·Cu <= (u·v)² + λ r²``, where λ bounds the eigenvalues of ``C - vv'``. With v
along the principal axis, two vectors and two numbers make up a cluster's *shape*.
"""

import math
from typing import NamedTuple

import numpy as np

from scalek.data.drawing import Rows, take_rows
from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.candidates import by_holder, by_jensen
from scalek.kernels.cpu.host import lower_gram, products
from scalek.silhouette.clusters import Clusters

_CHUNK_ROWS = 512
_CHUNK_ELEMENTS = 2**17


class Shapes(NamedTuple):
    """Of some clusters, each in units that make its spread 1."""

    clusters: Host
    fourth: Host  # Var[|y|²]
    eigenvalue: Host  # λ
    vectors: Host  # (clusters, 2, features): E[|y|² y], and v

    @classmethod
    def join(cls, shapes: list["Shapes"]) -> "Shapes":
        return cls(*map(np.concatenate, zip(*shapes, strict=True)))


def candidates(rows: Rows, clusters: Clusters, shapes: Shapes | None = None) -> Host:
    """Which (rows, clusters) pairs are needed: the row's own, and any that may be nearest."""
    block, codes = Block.of_points(rows.points).precise, rows.codes
    lower = block.kernels.distances(
        block, clusters.means, "manhattan" if clusters.manhattan else "sqeuclidean"
    )
    spreads = np.sqrt(clusters.spreads) if clusters.manhattan else clusters.spreads
    ceilings, needed = np.empty(len(lower)), np.empty(lower.shape, bool)
    by_jensen(lower, spreads, codes, ceilings, needed)
    if shapes is None:
        return needed
    open_question = needed[:, shapes.clusters].any(axis=0)
    shapes = Shapes(*(values[open_question] for values in shapes))
    spreads, origin = (
        spreads[shapes.clusters],
        rows.points[0].astype(np.float64),
    )  # Nearby, so little cancels.
    vectors = shapes.vectors / np.sqrt(spreads)[:, None, None]
    along = products(rows.points - origin, vectors.reshape(-1, len(origin))).reshape(
        len(lower), len(spreads), 2
    )
    of_means = np.einsum("cvj,cj->cv", vectors, clusters.means[shapes.clusters] - origin)
    terms = np.column_stack([spreads, shapes.fourth, shapes.eigenvalue, of_means])
    by_holder(lower, np.ascontiguousarray(along), shapes.clusters, terms, codes, ceilings, needed)
    return needed


def shape(cluster: int, block: Block, edges: Host, clusters: Clusters) -> Shapes:
    """Of one cluster of a block that is sorted by cluster."""
    start, stop = edges[cluster : cluster + 2]
    n_features, unit = block.rows.shape[1], np.sqrt(clusters.spreads[cluster])
    fourth, third, covariance = (
        0.0,
        np.zeros(n_features),
        np.zeros((n_features, n_features), np.float32),
    )
    step = max(_CHUNK_ROWS, _CHUNK_ELEMENTS // (n_features + 16))
    for first in range(start, stop, step):
        rows = take_rows(block, np.arange(first, min(first + step, stop)))
        shares = rows.weights / clusters.weights[cluster]
        offsets = rows.points - clusters.means[cluster]
        excess = np.einsum("ij,ij->i", offsets, offsets) / unit**2 - 1
        fourth += np.einsum("i,i,i", shares, excess, excess)
        third += np.einsum("i,ij->j", shares * excess / unit, offsets)
        offsets *= (np.sqrt(shares) / unit)[:, None]
        covariance += lower_gram(offsets)
    covariance = _mirrored(covariance)
    axis = _principal_axis(covariance)
    covariance -= np.outer(axis, axis)
    # Squarings may cost a small share of comparing all rows with the cluster.
    n_squarings = min(3, block.n_rows * (stop - start) // (40 * n_features**2))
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
    return norm * math.sqrt(
        _eigenvalue_bound(_mirrored(lower_gram(matrix / norm)), n_squarings - 1)
    )
