"""Sums of distances by cluster, for the silhouette."""

import numpy as np
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside, to_host
from scalek.kernels.portable.tiles import (
    membership,
    one_hot,
    pairwise,
    placed,
    points_in,
    slices,
    tiles,
    weights_of,
)
from scalek.kernels.records import Neighbours, Pairing


def distance_sums(block: Block, pairing: Pairing) -> tuple[Host, Host]:
    xp = array_namespace(block.rows)
    metric = "manhattan" if pairing.manhattan else "euclidean"
    order = np.arange(block.n_rows) if pairing.order is None else to_host(pairing.order)
    points, needed = placed(block, pairing.points), to_host(pairing.needed)
    sums, columns = np.zeros(needed.shape), [np.empty(0)]
    for cluster in np.flatnonzero(needed.any(axis=0) & (pairing.stops > pairing.starts)):
        asking = needed[:, cluster]
        queries = xp.take(points, beside(np.flatnonzero(asking), points), axis=0)
        members = order[pairing.starts[cluster] : pairing.stops[cluster]]
        for tile in slices(block.rows, len(members), max(queries.shape)):
            rows = xp.take(block.rows, beside(members[tile], block.rows), axis=0)
            values = pairwise(queries, points_in(block, rows), metric)
            sums[asking, cluster] += to_host(values @ weights_of(block, members[tile]))
            if pairing.mutual[cluster]:
                columns.append(to_host(beside(pairing.weights[asking], values) @ values))
    return sums, np.concatenate(columns)


def column_sums(block: Block, codes: Host, weights: Host, n_clusters: int) -> Host:
    sums = np.zeros((block.n_rows, n_clusters))
    for tile, points in tiles(block, n_clusters):
        for part in slices(points, len(codes), n_clusters):
            members = one_hot(beside(codes[part], points), n_clusters)
            sums[tile] += to_host((points[:, part] * beside(weights[part], points)) @ members)
    return sums


def least_means(sums: Array, weights: Host, wanted: Array, codes: Host) -> Neighbours:
    xp, present = array_namespace(wanted), weights > 0
    sums, is_own = beside(sums, wanted), membership(beside(codes, wanted), len(weights))
    rivals = wanted & ~is_own & beside(present, wanted)
    means = xp.where(rivals, sums / beside(np.where(present, weights, 1), wanted), xp.inf)
    own = xp.sum(xp.where(is_own, sums, 0.0), axis=1)
    return Neighbours(*map(to_host, (own, xp.min(means, axis=1), xp.argmin(means, axis=1))))
