"""The silhouette's bookkeeping, which is slow in NumPy. Its tables are (clusters, rows).

`scalek.kernels.portable.pruning` derives the bounds.
"""

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import helper, kernel
from scalek.kernels.cpu.simd import lanes_of, load_like, minimum, scratch, store, where
from scalek.kernels.cpu.staging import Source, buffers_for, pack_from
from scalek.kernels.cpu.tiles import (
    WIDE_PANELS,
    WIDE_ROWS,
    wide_manhattan,
    wide_range,
    wide_splat,
    wide_squares,
)
from scalek.kernels.records import SHAPE_ROUNDING


@kernel
def by_jensen(
    source: Source, codes: Host, means: Host, reach: Host, manhattan: bool, shaped: Host
) -> tuple[Host, Host, Host]:
    """Mark the clusters within each row's *ceiling*: its least upper bound on another cluster.

    Returns the marks, the ceilings, and the lower bounds on the `shaped` clusters.
    """
    buffers, lanes, n_rows = buffers_for(source), lanes_of(means), source.n_rows
    width = WIDE_PANELS * lanes
    needed, ceilings = scratch(np.uint8, (len(means), n_rows)), scratch(means, n_rows + width)
    lower, kept = scratch(means, (len(means), width)), scratch(means, (len(shaped), n_rows + width))
    own = scratch(means, width)
    for start in range(0, n_rows, len(buffers.rows)):
        for offset in range(0, pack_from(source, start, buffers), width):
            row = start + offset
            count = np.uintp(width if row + width < n_rows else n_rows - row)
            for r in range(count):
                own[r] = codes[row + r]
            ceiling = wide_splat(means, np.inf)
            code = load_like(ceiling, own, 0)
            for first in range(0, len(means), WIDE_ROWS):
                picks = wide_range(first, len(means))
                if manhattan:
                    tile = wide_manhattan(means, picks, buffers.panels, offset // lanes)
                else:
                    tile = wide_squares(means, picks, buffers.panels, offset // lanes)
                for c in range(WIDE_ROWS):
                    is_own = code == picks[c]
                    store(lower, (picks[c], 0), where(is_own, 0, tile[c]))
                    upper = tile[c] + reach[np.uintp(picks[c])]
                    ceiling = minimum(where(is_own, np.inf, upper), ceiling)
            store(ceilings, row, ceiling)
            for cluster in range(np.uintp(len(means))):
                for r in range(count):
                    at = np.uintp(row) + r
                    needed[cluster, at] = lower[cluster, r] <= ceilings[at]
            for i in range(len(shaped)):
                store(kept, (i, row), load_like(ceiling, lower, (shaped[i], 0)))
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
    own, least = scratch(sums, len(codes)), scratch(sums, len(codes))
    nearest = scratch(np.intp, len(codes))
    for row in range(np.uintp(len(codes))):
        own[row], least[row] = sums[codes[row], row], np.inf
    for c in range(np.uintp(len(weights))):
        if weights[c] > 0 and is_needed(wanted, c):
            for row in range(np.uintp(len(codes))):
                mean = sums[c, row] / weights[c]
                better = wanted[c, row] & (c != np.uintp(codes[row])) & (mean < least[row])
                least[row] = mean if better else least[row]
                nearest[row] = np.intp(c) if better else nearest[row]
    return own, least, nearest


@helper
def is_needed(needed: Host, cluster: int) -> bool:
    """By any row."""
    found = False
    for row in range(np.uintp(needed.shape[1])):
        found |= needed[np.uintp(cluster), row]
    return found
