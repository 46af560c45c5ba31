"""The silhouette's bookkeeping, which is slow in NumPy. Its tables are (clusters, rows).

`scalek.kernels.portable.pruning` derives the bounds.
"""

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import helper, kernel
from scalek.kernels.cpu.simd import lanes_of, load_like, minimum, scratch, store, store_bytes, where
from scalek.kernels.cpu.tiles import (
    WIDE_PANELS,
    WIDE_ROWS,
    wide_manhattan,
    wide_range,
    wide_splat,
    wide_squares,
)
from scalek.kernels.records import SHAPE_ROUNDING

_AT_ONCE = 1024  # Clusters. Beyond, marks go by the ceiling so far, and so are a few more.


@kernel
def by_jensen(
    points: Host, codes: Host, means: Host, reach: Host, manhattan: bool, shaped: Host
) -> tuple[Host, Host, Host]:
    """Mark the clusters within each row's *ceiling*: its least upper bound on another cluster.

    Returns the marks, the ceilings, and the lower bounds on the `shaped` clusters. Each has room
    for a last tile that is not full.
    """
    (n_rows, n_features), n_clusters, lanes = points.shape, len(means), lanes_of(means)
    width = WIDE_PANELS * lanes
    room = n_rows + width
    needed, ceilings = scratch(np.uint8, (n_clusters, room)), scratch(means, room)
    lower = scratch(means, (n_clusters if n_clusters < _AT_ONCE else _AT_ONCE, width))
    kept = scratch(means, (len(shaped), room))
    panels, own = scratch(means, (WIDE_PANELS, n_features, lanes)), scratch(means, width)
    zeros = wide_splat(means, 0)
    for row in range(0, n_rows, width):
        for r in range(width if row + width < n_rows else n_rows - row):
            own[r] = codes[row + r]
            for j in range(np.uintp(n_features)):
                panels[r // lanes, j, r % lanes] = points[row + r, j]
        code, ceiling = load_like(zeros, own, 0), wide_splat(means, np.inf)
        for start in range(0, n_clusters, len(lower)):
            stop = start + len(lower) if start + len(lower) < n_clusters else n_clusters
            for first in range(start, stop, WIDE_ROWS):
                picks = wide_range(first, stop)
                if manhattan:
                    tile = wide_manhattan(means, picks, panels, 0)
                else:
                    tile = wide_squares(means, picks, panels, 0)
                for c in range(WIDE_ROWS):
                    cluster, bound = picks[c], tile[c]
                    is_own = code == cluster
                    store(lower, (cluster - start, 0), where(is_own, 0, bound))
                    ceiling = minimum(where(is_own, np.inf, bound + reach[cluster]), ceiling)
            for cluster in range(start, stop):
                beyond = load_like(zeros, lower, (cluster - start, 0)) > ceiling
                store_bytes(needed, (cluster, row), where(beyond, zeros, 1))
            for i in range(len(shaped)):
                if start <= shaped[i] < stop:
                    store(kept, (i, row), load_like(zeros, lower, (shaped[i] - start, 0)))
        store(ceilings, row, ceiling)
    return needed, ceilings, kept


@kernel
def by_holder(
    squares: Host, along: Host, shaped: Host, terms: Host, codes: Host, ceilings: Host, needed: Host
) -> None:
    """Unmark the `shaped` clusters whose tighter lower bound is above the ceiling.

    For each of them, `squares` has a row of Jensen's bounds, `along` two products for every row,
    and `terms` its spread, the constant part of its variance, λ, and what to subtract from the
    two products.
    """
    for row in range(np.uintp(len(codes))):
        for i in range(np.uintp(len(shaped))):
            c, spread = np.uintp(shaped[i]), terms[i, 0]
            if needed[c, row] and c != np.uintp(codes[row]):
                skew, axis = along[row, i, 0] - terms[i, 3], along[row, i, 1] - terms[i, 4]
                r2 = squares[i, row] / spread
                variance = terms[i, 1] + 4 * (axis * axis - skew + terms[i, 2] * r2)
                variance = (variance if variance > 0 else 0) + SHAPE_ROUNDING * (r2 + 1)
                needed[c, row] = spread * (r2 + 1) / (1 + variance / (r2 + 1) ** 2) <= ceilings[row]


@kernel
def least_means(sums: Host, weights: Host, wanted: Host, codes: Host) -> tuple[Host, Host, Host]:
    """Each row's own sum, its least ``sums / weights`` of a wanted other cluster, and which."""
    n_rows = np.uintp(len(codes))
    own, least, nearest = scratch(sums, n_rows), scratch(sums, n_rows), scratch(np.intp, n_rows)
    for row in range(n_rows):
        own[row], least[row] = sums[codes[row], row], np.inf
    for c in range(len(weights)):
        if weights[c] == 0 or not is_needed(wanted, c):
            continue
        for row in range(n_rows):
            mean = sums[c, row] / weights[c]
            if wanted[c, row] and c != codes[row] and mean < least[row]:
                least[row], nearest[row] = mean, c
    return own, least, nearest


@helper
def is_needed(needed: Host, cluster: int) -> bool:
    """By any row."""
    found = False
    for row in range(np.uintp(needed.shape[1])):
        found |= needed[np.uintp(cluster), row]
    return found
