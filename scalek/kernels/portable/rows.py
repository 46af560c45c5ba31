"""The rows by themselves."""

import numpy as np
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside, to_host
from scalek.kernels.portable.tiles import narrowed, one_hot, points_in, tiles, weights_of
from scalek.kernels.records import Moments


def take(block: Block, indices: Host) -> Array:
    rows = array_namespace(block.rows).take(block.rows, beside(indices, block.rows), axis=0)
    return narrowed(block, points_in(block, rows))


def moments(block: Block, n_clusters: int) -> Moments:
    xp, n_features = array_namespace(block.rows), block.rows.shape[1]
    result = Moments(
        np.zeros(n_clusters, np.int64),
        np.zeros(n_clusters),
        *np.zeros((2, n_clusters, n_features)),
        *np.full((2, n_features), [[np.inf], [-np.inf]]),
    )
    for tile, points in tiles(block, n_clusters) if block.n_rows else ():
        weights = weights_of(block, tile)[:, None]
        labels = xp.zeros_like(points[:, 0], dtype=xp.int32)
        if block.codes is not None:
            labels = beside(block.codes[tile], points)
        members = one_hot(labels, n_clusters) * weights
        totals = xp.sum(members, axis=0)
        # Summing relative to a member keeps the mean of equal rows exact.
        pivots = xp.take(points, xp.argmax(members, axis=0), axis=0)
        offsets = members.T @ (points - xp.take(pivots, labels, axis=0))
        filled = totals[:, None] > 0
        means = xp.where(filled, pivots, 0.0) + offsets / xp.where(filled, totals[:, None], 1.0)
        parts = (
            xp.count_nonzero(members, axis=0),
            totals,
            means,
            members.T @ (points - xp.take(means, labels, axis=0)) ** 2,
            xp.min(xp.where(weights > 0, points, xp.inf), axis=0),
            xp.max(xp.where(weights > 0, points, -xp.inf), axis=0),
        )
        result = result.merge(Moments(*map(to_host, parts)))
    return result
