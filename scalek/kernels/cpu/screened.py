"""Rows against all centres, by way of a screen."""

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import kernel
from scalek.kernels.cpu.screening import SCREENED_ROWS, Screen, cheapest, sieve_for, sift
from scalek.kernels.cpu.simd import first_true, lanes_of, load, scratch
from scalek.kernels.cpu.staging import Source, squared_distance, stage_from, weight_of

NONE_BARRED = np.empty(0, np.int32)


@kernel
def nearest(
    source: Source,
    screen: Screen,
    barred: Host,
    barred_costs: Host,
    labels: Host,
    costs: Host,
    start: int,
    stop: int,
) -> None:
    """The cheapest centre of some rows and its cost; or the cheapest but for one `barred`."""
    sieve, picks = sieve_for(screen), scratch(np.intp, SCREENED_ROWS)
    rows = scratch(screen.origin, (SCREENED_ROWS, len(screen.origin)))
    for first in range(start, stop, SCREENED_ROWS):
        stage_from(source, first, picks, rows)
        for r in range(sift(sieve, rows, 0, stop - first)):
            if len(barred):
                c = barred[first + r]
                square = squared_distance(rows, r, screen.centers, c)
                barred_costs[first + r], sieve.costs[r, c] = square * screen.factors[c], np.inf
            labels[first + r], costs[first + r] = cheapest(sieve, rows, r, r)


@kernel
def potentials(source: Source, screen: Screen, closest: Host) -> Host:
    sieve, picks = sieve_for(screen), scratch(np.intp, SCREENED_ROWS)
    rows = scratch(screen.origin, (SCREENED_ROWS, len(screen.origin)))
    lanes = lanes_of(rows)
    result, before = scratch(np.float64, len(screen.centers)), 0.0
    for first in range(0, source.n_rows, SCREENED_ROWS):
        for r in range(sift(sieve, rows, 0, stage_from(source, first, picks, rows))):
            cap, weight = np.float64(closest[first + r]), weight_of(source, first + r)
            before += weight * cap
            for start in range(0, len(result), lanes):
                if first_true(load(sieve.costs, (r, start)) < cap) == lanes:
                    continue
                for c in range(start, start + lanes):
                    if sieve.costs[r, c] < cap:
                        square = squared_distance(rows, r, screen.centers, c)
                        result[c] -= weight * (cap - square) if square < cap else 0.0
    for c in range(len(result)):
        result[c] += before
    return result
