"""Cut a block into tiles of float64 points, and measure distances between tiles."""

from collections.abc import Iterator

import numpy as np
from array_api_compat import array_namespace, device

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside

_HOST_TILE, _DEVICE_TILE = 2**17, 2**23  # Elements in a temporary array.


def slices(like: Array, length: int, width: int) -> Iterator[slice]:
    """Cut `length` rows of `width` temporary values into tiles; one, if there are no rows."""
    step = max(1, (_HOST_TILE if isinstance(like, np.ndarray) else _DEVICE_TILE) // width)
    return (slice(start, min(start + step, length)) for start in range(0, max(length, 1), step))


def points_in(block: Block, rows: Array) -> Array:
    """Rows as float64 points, rounded as the block's space rounds them."""
    xp, space = array_namespace(rows), block.space
    shift, factor = (beside(part.astype(space.dtype), rows) for part in (space.shift, space.factor))
    points = (xp.astype(rows, shift.dtype) - shift) * factor
    if space.projection == "correlation":
        points = points - points[:, :1]  # A constant row becomes exactly zero.
        points = points - xp.mean(points, axis=1, keepdims=True)
    if space.projection:
        points = xp.astype(points, xp.float64)  # Or the squares might overflow or vanish.
        lengths = xp.sqrt(xp.sum(points * points, axis=1, keepdims=True))
        lengths = xp.where((lengths > 0) & (lengths < xp.inf), lengths, xp.nan)
        points = xp.astype(points / lengths, shift.dtype)
    return xp.astype(points, xp.float64)


def tiles(block: Block, width: int) -> Iterator[tuple[slice, Array]]:
    for tile in slices(block.rows, block.n_rows, max(width, block.rows.shape[1])):
        yield tile, points_in(block, block.rows[tile, :])


def weights_of(block: Block, rows: slice | Host) -> Array:
    xp, weights = array_namespace(block.rows), block.placed_weights
    if weights is None:
        one = xp.ones(1, dtype=xp.float64, device=device(block.rows))
        weights = xp.broadcast_to(one, (block.n_rows,))
    return weights[rows] if isinstance(rows, slice) else xp.take(weights, beside(rows, weights))


def narrowed(block: Block, values: Array) -> Array:
    xp = array_namespace(values)
    return xp.astype(values, getattr(xp, block.space.dtype.name))


def membership(labels: Array, n_clusters: int) -> Array:
    xp = array_namespace(labels)
    return labels[:, None] == xp.arange(n_clusters, dtype=labels.dtype, device=device(labels))


def one_hot(labels: Array, n_clusters: int) -> Array:
    xp = array_namespace(labels)
    return xp.astype(membership(labels, n_clusters), xp.float64)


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
        for part in slices(x, rows.shape[0], x.shape[1])
    ]
    squares[cancelled] = xp.concat(direct)
    return squares


def pairwise(x: Array, y: Array, metric: str) -> Array:
    xp = array_namespace(x)
    if metric == "manhattan":
        return sum(xp.abs(x[:, j, None] - y[:, j]) for j in range(x.shape[1]))
    squares = _squared_distances(x, y)
    return squares if metric == "sqeuclidean" else xp.sqrt(squares)


def placed(block: Block, centers: Array) -> Array:
    xp = array_namespace(block.rows)
    return xp.astype(beside(centers, block.rows), xp.float64)


def against(block: Block, centers: Array, metric: str) -> Iterator[tuple[slice, Array]]:
    targets = placed(block, centers)
    for tile, points in tiles(block, centers.shape[0]):
        yield tile, pairwise(points, targets, metric)
