"""Rows against centres."""

import numpy as np
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside, to_host
from scalek.kernels.portable.tiles import (
    against,
    membership,
    narrowed,
    one_hot,
    placed,
    tiles,
    weights_of,
)
from scalek.kernels.records import (
    COUNT,
    LEAST_DIRECTION,
    SUMS,
    WEIGHT,
    Assignment,
    Neighbours,
    Step,
    Update,
)


def nearest(block: Block, centers: Host) -> tuple[Array, Array]:
    xp = array_namespace(block.rows)
    parts = against(block, centers, "sqeuclidean")
    labels = xp.astype(xp.concat([xp.argmin(squares, axis=1) for _, squares in parts]), xp.int32)
    return labels, errors(block, centers, labels)


def distances(block: Block, centers: Host, metric: str, room: Host | None = None) -> Array:
    parts = [narrowed(block, values) for _, values in against(block, centers, metric)]
    return array_namespace(block.rows).concat(parts)


def errors(block: Block, centers: Host, labels: Array) -> Array:
    xp, targets = array_namespace(block.rows), placed(block, centers)
    parts = [
        xp.sum((points - xp.take(targets, labels[tile], axis=0)) ** 2, axis=1)
        for tile, points in tiles(block, 1)
    ]
    return narrowed(block, xp.concat(parts))


def potentials(block: Block, candidates: Host, closest: Array) -> Host:
    xp = array_namespace(block.rows)
    return to_host(
        sum(
            weights_of(block, tile) @ xp.minimum(squares, closest[tile][:, None])
            for tile, squares in against(block, candidates, "sqeuclidean")
        )
    )


def lloyd_step(block: Block, step: Step, assignment: Assignment) -> Array:
    xp, n_clusters = array_namespace(block.rows), step.centers.shape[0]
    labels, _ = nearest(block, step.centers)
    origin = placed(block, step.origin)
    change: Array = 0.0
    for tile, points in tiles(block, n_clusters):
        moves = one_hot(labels[tile], n_clusters)
        if assignment.labels is not None:
            moves = moves - one_hot(assignment.labels[tile], n_clusters)
        weights = weights_of(block, tile)[:, None]
        columns = [weights, xp.astype(weights > 0, xp.float64), (points - origin) * weights]
        change = change + moves.T @ xp.concat(columns, axis=1)
    assignment.labels = labels
    if step.gaps:
        labelled = block._replace(codes=labels)
        own, other, _ = neighbours(labelled, step.centers, np.zeros(n_clusters), False)
        assignment.gaps = xp.sqrt(other) - xp.sqrt(own)
    return change


def recenter(totals: Array, origin: Array, centers: Array, spherical: bool) -> Update:
    xp = array_namespace(totals)
    usable = (totals[:, WEIGHT, None] > 0) & (totals[:, COUNT, None] > 0)
    means = totals[:, SUMS:] / xp.where(usable, totals[:, WEIGHT, None], 1.0) + origin
    if spherical:
        squares = xp.sum(means * means, axis=1, keepdims=True)
        usable = usable & (squares > LEAST_DIRECTION)
        means = means / xp.sqrt(xp.where(usable, squares, 1.0))
    means = xp.where(usable, xp.astype(means, centers.dtype), centers)
    steps = xp.astype(means, xp.float64) - xp.astype(centers, xp.float64)
    return Update(means, xp.stack([xp.sum(steps * steps, axis=1), totals[:, COUNT]]))


def neighbours(block: Block, centers: Host, offsets: Host, manhattan: bool) -> Neighbours:
    xp, codes = array_namespace(block.rows), beside(block.codes, block.rows)
    own, other, cluster = [], [], []
    for tile, values in against(block, centers, "manhattan" if manhattan else "sqeuclidean"):
        costs = (values * values if manhattan else values) + beside(offsets, values)
        is_own = membership(codes[tile], centers.shape[0])
        rivals = xp.where(is_own, xp.inf, costs)
        own.append(xp.sum(xp.where(is_own, costs, 0.0), axis=1))
        other.append(xp.min(rivals, axis=1))
        cluster.append(xp.astype(xp.argmin(rivals, axis=1), xp.int32))
    return Neighbours(xp.concat(own), xp.concat(other), xp.concat(cluster))
