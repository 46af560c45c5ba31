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

import numpy as np
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside, to_host
from scalek.kernels.portable.tiles import membership, placed, points_in, slices, weights_of
from scalek.kernels.records import SHAPE_ROUNDING, Shapes


def needed(
    block: Block, means: Host, spreads: Host, manhattan: bool, shapes: Shapes | None
) -> Array:
    xp, metric = array_namespace(block.rows), "manhattan" if manhattan else "sqeuclidean"
    lower = block.kernels.distances(block.precise, means, metric)
    is_own = membership(beside(block.codes, lower), len(means))
    upper = lower + beside(np.sqrt(spreads) if manhattan else spreads, lower)
    ceilings = xp.min(xp.where(is_own, xp.inf, upper), axis=1, keepdims=True)
    if shapes is not None:
        lower = xp.maximum(lower, _by_holder(block, lower, means, spreads, shapes))
    return is_own | (lower <= ceilings)


def _by_holder(block: Block, squares: Array, means: Host, spreads: Host, shapes: Shapes) -> Array:
    """Lower bounds on the squared mean distances; zero where a cluster has no shape."""
    xp, shaped = array_namespace(squares), shapes.clusters
    terms, vectors = np.zeros((4, len(means))), np.zeros((2, *means.shape))
    terms[:, shaped] = spreads[shaped], 1 / spreads[shaped], shapes.fourth, shapes.eigenvalue
    vectors[:, shaped] = shapes.vectors.swapaxes(0, 1) / np.sqrt(spreads[shaped, None])
    spread, per_spread, fourth, eigenvalue = (placed(block, term) for term in terms)
    points = xp.astype(block.rows, xp.float64)
    origin = points[:1, :]  # Nearby, so little cancels.
    points, centers = points - origin, placed(block, means) - origin
    skew, axis = (
        points @ vector.T - xp.sum(centers * vector, axis=1)
        for vector in (placed(block, values) for values in vectors)
    )
    r2 = squares * per_spread
    variance = xp.maximum(fourth + 4 * (axis * axis - skew + eigenvalue * r2), 0.0)
    return spread * (r2 + 1) / (1 + (variance / (r2 + 1) + SHAPE_ROUNDING) / (r2 + 1))


def higher_moments(
    block: Block, rows: range, mean: Host, unit: float, weight: float
) -> tuple[float, Host, Host]:
    xp, sums = array_namespace(block.rows), 0.0
    for tile in slices(block.rows, len(rows), len(mean)):
        members = slice(rows.start + tile.start, rows.start + tile.stop)
        offsets = (points_in(block, block.rows[members, :]) - placed(block, mean)) / unit
        both = xp.concat([xp.sum(offsets * offsets, axis=1, keepdims=True) - 1, offsets], axis=1)
        sums = sums + (both * (weights_of(block, members)[:, None] / weight)).T @ both
    table = to_host(sums)
    return float(table[0, 0]), table[0, 1:], table[1:, 1:].astype(np.float32)
