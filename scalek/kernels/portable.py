"""Every kernel in the array API: the readable definition, and what runs on other devices.

`scalek.kernels.interface` says what each one does.
"""

from collections.abc import Iterator

import numpy as np
from array_api_compat import array_namespace, device

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside, to_host
from scalek.kernels.records import (
    COUNT,
    LEAST_DIRECTION,
    SUMS,
    WEIGHT,
    Assignment,
    Moments,
    Neighbours,
    Pairing,
    Step,
    Update,
)

_HOST_TILE, _DEVICE_TILE = 2**17, 2**23  # Elements in a temporary array.


def _slices(like: Array, length: int, width: int) -> Iterator[slice]:
    """Cut `length` rows of `width` temporary values into tiles; one, if there are no rows."""
    step = max(1, (_HOST_TILE if isinstance(like, np.ndarray) else _DEVICE_TILE) // width)
    return (slice(start, min(start + step, length)) for start in range(0, max(length, 1), step))


def _points(block: Block, rows: Array) -> Array:
    """Rows as float64 points, rounded as the block's space rounds them."""
    xp, space = array_namespace(rows), block.space
    shift, factor = (beside(part.astype(space.dtype), rows) for part in (space.shift, space.factor))
    points = (xp.astype(rows, shift.dtype) - shift) * factor
    if space.projection == "correlation":
        points = points - points[:, :1]  # A constant row becomes exactly zero.
        points = points - xp.mean(points, axis=1, keepdims=True)
    if space.projection:
        lengths = xp.sqrt(xp.sum(points * points, axis=1, keepdims=True))
        points = points / xp.where(lengths > 0, lengths, xp.nan)
    return xp.astype(points, xp.float64)


def _tiles(block: Block, width: int) -> Iterator[tuple[slice, Array]]:
    for tile in _slices(block.rows, block.n_rows, max(width, block.rows.shape[1])):
        yield tile, _points(block, block.rows[tile, :])


def _weights(block: Block, rows: slice | Host) -> Array:
    weights = np.broadcast_to(1.0, block.n_rows) if block.weights is None else block.weights
    return beside(np.array(weights[rows]), block.rows)


def _narrowed(block: Block, values: Array) -> Array:
    xp = array_namespace(values)
    return xp.astype(values, getattr(xp, block.space.dtype.name))


def _membership(labels: Array, n_clusters: int) -> Array:
    xp = array_namespace(labels)
    return labels[:, None] == xp.arange(n_clusters, dtype=labels.dtype, device=device(labels))


def _one_hot(labels: Array, n_clusters: int) -> Array:
    xp = array_namespace(labels)
    return xp.astype(_membership(labels, n_clusters), xp.float64)


def _squared_distances(x: Array, y: Array) -> Array:
    """By a matrix product around a nearby point, and directly where that would cancel."""
    xp = array_namespace(x)
    near_x, near_y = x - y[:1, :], y - y[:1, :]
    norms = xp.sum(near_x * near_x, axis=1)[:, None] + xp.sum(near_y * near_y, axis=1)
    squares = norms - 2 * (near_x @ near_y.T)
    cancelled = squares < 1e-5 * norms
    rows, columns = xp.nonzero(cancelled)
    direct = [
        xp.sum((xp.take(x, rows[part], axis=0) - xp.take(y, columns[part], axis=0)) ** 2, axis=1)
        for part in _slices(x, rows.shape[0], x.shape[1])
    ]
    squares[cancelled] = xp.concat(direct)
    return squares


def _pairwise(x: Array, y: Array, metric: str) -> Array:
    xp = array_namespace(x)
    if metric == "manhattan":
        return sum(xp.abs(x[:, j, None] - y[:, j]) for j in range(x.shape[1]))
    squares = _squared_distances(x, y)
    return squares if metric == "sqeuclidean" else xp.sqrt(squares)


def _targets(block: Block, centers: Array) -> Array:
    xp = array_namespace(block.rows)
    return xp.astype(beside(centers, block.rows), xp.float64)


def _against(block: Block, centers: Array, metric: str) -> Iterator[tuple[slice, Array]]:
    targets = _targets(block, centers)
    for tile, points in _tiles(block, centers.shape[0]):
        yield tile, _pairwise(points, targets, metric)


def take(block: Block, indices: Host) -> Host:
    rows = array_namespace(block.rows).take(block.rows, beside(indices, block.rows), axis=0)
    return to_host(_points(block, rows)).astype(block.space.dtype)


def moments(block: Block, n_clusters: int) -> Moments:
    xp, n_features = array_namespace(block.rows), block.rows.shape[1]
    codes = np.zeros(block.n_rows, np.int32) if block.codes is None else block.codes
    result = Moments(
        np.zeros(n_clusters, np.int64),
        np.zeros(n_clusters),
        *np.zeros((2, n_clusters, n_features)),
        *np.full((2, n_features), [[np.inf], [-np.inf]]),
    )
    for tile, points in _tiles(block, n_clusters) if block.n_rows else ():
        labels, weights = beside(codes[tile], points), _weights(block, tile)[:, None]
        members = _one_hot(labels, n_clusters) * weights
        totals = xp.sum(members, axis=0)
        # Summing relative to a member keeps the mean of equal rows exact.
        pivots = xp.take(points, xp.argmax(members, axis=0), axis=0)
        offsets = members.T @ (points - xp.take(pivots, labels, axis=0))
        means = (
            xp.where(totals[:, None] > 0, pivots, 0.0)
            + offsets / xp.where(totals > 0, totals, 1.0)[:, None]
        )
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


def nearest(block: Block, centers: Host) -> tuple[Array, Array]:
    xp = array_namespace(block.rows)
    tiles = _against(block, centers, "sqeuclidean")
    labels = xp.astype(xp.concat([xp.argmin(squares, axis=1) for _, squares in tiles]), xp.int32)
    return labels, errors(block, centers, labels)


def distances(block: Block, centers: Host, metric: str) -> Array:
    tiles = [_narrowed(block, values) for _, values in _against(block, centers, metric)]
    return array_namespace(block.rows).concat(tiles)


def errors(block: Block, centers: Host, labels: Array) -> Array:
    xp, targets = array_namespace(block.rows), _targets(block, centers)
    tiles = [
        xp.sum((points - xp.take(targets, labels[tile], axis=0)) ** 2, axis=1)
        for tile, points in _tiles(block, 1)
    ]
    return _narrowed(block, xp.concat(tiles))


def potentials(block: Block, candidates: Host, closest: Array) -> Host:
    xp = array_namespace(block.rows)
    return to_host(
        sum(
            _weights(block, tile) @ xp.minimum(squares, closest[tile][:, None])
            for tile, squares in _against(block, candidates, "sqeuclidean")
        )
    )


def lloyd_step(block: Block, step: Step, assignment: Assignment) -> Array:
    xp, n_clusters = array_namespace(block.rows), step.centers.shape[0]
    labels, _ = nearest(block, step.centers)
    origin = _targets(block, step.origin)
    change: Array = 0.0
    for tile, points in _tiles(block, n_clusters):
        moves = _one_hot(labels[tile], n_clusters)
        if assignment.labels is not None:
            moves = moves - _one_hot(assignment.labels[tile], n_clusters)
        weights = _weights(block, tile)[:, None]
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
    return Update(means, to_host(xp.sum(steps * steps, axis=1)), to_host(totals[:, COUNT]))


def neighbours(block: Block, centers: Host, offsets: Host, manhattan: bool) -> Neighbours:
    xp, codes = array_namespace(block.rows), beside(block.codes, block.rows)
    own, other, cluster = [], [], []
    for tile, values in _against(block, centers, "manhattan" if manhattan else "sqeuclidean"):
        costs = (values * values if manhattan else values) + beside(offsets, values)
        is_own = _membership(codes[tile], centers.shape[0])
        rivals = xp.where(is_own, xp.inf, costs)
        own.append(xp.sum(xp.where(is_own, costs, 0.0), axis=1))
        other.append(xp.min(rivals, axis=1))
        cluster.append(xp.astype(xp.argmin(rivals, axis=1), xp.int32))
    return Neighbours(xp.concat(own), xp.concat(other), xp.concat(cluster))


def distance_sums(block: Block, pairing: Pairing) -> tuple[Host, Host]:
    xp = array_namespace(block.rows)
    metric = "manhattan" if pairing.manhattan else "euclidean"
    order = np.arange(block.n_rows) if pairing.order is None else pairing.order
    sums, columns = np.zeros(pairing.needed.shape), [np.empty(0)]
    for cluster in np.flatnonzero(pairing.needed.any(axis=0) & (pairing.stops > pairing.starts)):
        asking = pairing.needed[:, cluster]
        queries = beside(pairing.points[asking].astype(np.float64), block.rows)
        members = order[pairing.starts[cluster] : pairing.stops[cluster]]
        for tile in _slices(block.rows, len(members), max(queries.shape)):
            rows = xp.take(block.rows, beside(members[tile], block.rows), axis=0)
            values = _pairwise(queries, _points(block, rows), metric)
            sums[asking, cluster] += to_host(values @ _weights(block, members[tile]))
            if pairing.mutual[cluster]:
                columns.append(to_host(beside(pairing.weights[asking], values) @ values))
    return sums, np.concatenate(columns)


def column_sums(block: Block, codes: Host, weights: Host, n_clusters: int) -> Host:
    sums = np.zeros((block.n_rows, n_clusters))
    for tile, points in _tiles(block, n_clusters):
        for part in _slices(points, len(codes), n_clusters):
            members = _one_hot(beside(codes[part], points), n_clusters)
            sums[tile] += to_host((points[:, part] * beside(weights[part], points)) @ members)
    return sums
