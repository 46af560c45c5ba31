"""Tasks that apply fitted centres to a block of new, unchecked rows."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from array_api_compat import array_namespace

from scalek.data.loading import explain_bad_values
from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import to_host


def labels(block: Block, centers: Host) -> Array:
    return _checked(block, lambda block: block.kernels.nearest(block, centers))[0]


def codes(block: Block, centers: Host) -> Host:
    return to_host(labels(block, centers))


def sse(block: Block, centers: Host) -> float:
    return block.total(_checked(block, lambda block: block.kernels.nearest(block, centers))[1])


def sse_of_each(block: Block, rivals: Host) -> Host:
    """For some sets of centres. Rows that are wider than all their distances are read once."""
    n_rivals, n_clusters, n_features = rivals.shape
    if n_features < 2 * n_rivals * n_clusters:
        return np.array([sse(block, centers) for centers in rivals])
    squares = block.kernels.distances(block, rivals.reshape(-1, n_features), "sqeuclidean")
    minimum = array_namespace(squares).minimum
    columns = np.arange(n_rivals * n_clusters).reshape(n_rivals, -1).tolist()
    return np.array([block.total(reduce(minimum, [squares[:, j] for j in own])) for own in columns])


def distances(block: Block, centers: Host) -> Array:
    """Euclidean, or on the unit sphere cosine."""
    spherical = block.space.projection is not None
    metric = "sqeuclidean" if spherical else "euclidean"

    def measure(block: Block) -> tuple[Array, Array]:
        values = block.kernels.distances(block, centers, metric, block.room)
        if spherical:
            values /= 2
        return values, values[:, 0]

    values = _checked(block, measure)[0]
    xp = array_namespace(values)
    return xp.astype(values, getattr(xp, block.space.dtype.name), copy=False)


def _checked(block: Block, kernel: Callable[[Block], tuple[Array, Array]]) -> tuple[Array, Array]:
    """Run a kernel whose second result is a distance a row. Any bad value shows up in that."""
    for attempt in (block, block.precise):
        with np.errstate(invalid="ignore", over="ignore"):
            result = kernel(attempt)
        if block.n_rows == 0 or array_namespace(result[1]).max(result[1]) < np.inf:
            return result
        explain_bad_values(block)
    raise ValueError("X holds values too large to square")
