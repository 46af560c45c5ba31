"""The silhouette's bookkeeping on (rows, clusters) tables, which is slow in NumPy.

`scalek.kernels.portable.pruning` derives the bounds.
"""

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import kernel
from scalek.kernels.records import SHAPE_ROUNDING


@kernel
def by_jensen(lower: Host, spreads: Host, codes: Host, ceilings: Host, needed: Host) -> None:
    """Set each row's least upper bound on another cluster, and mark the clusters within it."""
    for row in range(np.uintp(len(lower))):
        ceiling = np.inf
        for c in range(np.uintp(len(spreads))):
            upper = np.inf if c == np.uintp(codes[row]) else lower[row, c] + spreads[c]
            ceiling = upper if upper < ceiling else ceiling
        ceilings[row] = ceiling
        for c in range(np.uintp(len(spreads))):
            needed[row, c] = lower[row, c] <= ceiling
        needed[row, codes[row]] = True


@kernel
def by_holder(
    squares: Host, along: Host, shaped: Host, terms: Host, codes: Host, ceilings: Host, needed: Host
) -> None:
    """Unmark the `shaped` clusters whose tighter lower bound is above the ceiling.

    A row of `along` holds two products for each of them, and a row of `terms` one's spread, the
    constant part of its variance, λ, and what to subtract from its two products.
    """
    for row in range(np.uintp(len(squares))):
        for i in range(np.uintp(len(shaped))):
            c, spread = np.uintp(shaped[i]), terms[i, 0]
            if needed[row, c] and c != np.uintp(codes[row]):
                skew, axis = along[row, i, 0] - terms[i, 3], along[row, i, 1] - terms[i, 4]
                r2 = squares[row, c] / spread
                variance = terms[i, 1] + 4 * (axis * axis - skew + terms[i, 2] * r2)
                variance = (variance if variance > 0 else 0) + SHAPE_ROUNDING * (r2 + 1)
                needed[row, c] = spread * (r2 + 1) / (1 + variance / (r2 + 1) ** 2) <= ceilings[row]


@kernel
def least_means(
    sums: Host, weights: Host, wanted: Host, codes: Host, least: Host, nearest: Host
) -> None:
    """Each row's least ``sums / weights`` among the wanted clusters other than its own."""
    for row in range(np.uintp(len(sums))):
        least[row], nearest[row] = np.inf, 0
        for c in range(np.uintp(len(weights))):
            if wanted[row, c] and weights[c] > 0 and c != np.uintp(codes[row]):
                mean = sums[row, c] / weights[c]
                if mean < least[row]:
                    least[row], nearest[row] = mean, c
