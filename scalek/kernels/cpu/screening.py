"""Rule out most centres with 8-bit products, and measure only the rest.

A row x and a centre c, both relative to the centres' mean, are rounded to bytes that stand for
x' and c'. Then ``x·c <= x'·c' + |x - x'| |c'| + |x| |c - c'|``, which gives a lower bound on each
squared distance at a quarter of the cost of a float32 tile. Only the centres whose bound is within
the best distance are measured, so the nearest centre is the one that a tile would find.
"""

from typing import NamedTuple

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import helper, inlined, kernel
from scalek.kernels.cpu.simd import (
    first_true,
    fma,
    lanes_of,
    load,
    load_like,
    maximum,
    minimum,
    rounded,
    scratch,
    smallest,
    splat,
    store,
    store_bytes,
    to_dtype_of,
    total,
)
from scalek.kernels.cpu.staging import padded, squared_distance
from scalek.kernels.cpu.tiles import MULTIPLIES_BYTES, TALL_ROWS, tall_bytes, tall_range

SCREENED_ROWS = 2 * TALL_ROWS
_PANEL = 16  # Centres
# Rounding a row costs as much as some centres, and sorting out a centre as much as some features.
_SPENT_CENTERS, _SPENT_FEATURES, _LEAST_SAVED_BYTES = 32, 48, 100_000
_MOST_FEATURES = 2**14  # With more, a sum of products could overflow.
_MOST_CONFUSED = 0.08  # The share of pairs of centres that bytes may fail to tell apart.
_STEP, _SQUARE, _ERROR, _SUM, _LENGTH = range(5)  # What is noted of a rounded row.


class Screen(NamedTuple):
    """Centres, also as bytes. The cost of one is its factor times its squared distance."""

    centers: Host  # Padded to whole vectors.
    factors: Host
    ranks: Host  # The lower wins a tie.
    origin: Host
    panels: Host  # Four unsigned bytes to a word, each 128 more than its value.
    notes: Host  # (5, centres), infinitely far where there is none
    slack: float  # The share of a squared distance or length that rounding may account for.
    least_step: float


class Sieve(NamedTuple):
    """Room to screen some rows."""

    screen: Screen
    words: Host  # Four signed bytes each.
    notes: Host
    costs: Host  # (rows, centres) lower bounds


def screen_of(
    centers: Host, dtype: np.dtype, factors: Host | None = None, ranks: Host | None = None
) -> Screen | None:
    """None where plain tiles would be as fast. That depends on the centres alone."""
    n_centers, n_features = centers.shape
    saved = max(0, n_centers - _SPENT_CENTERS) * (n_features - _SPENT_FEATURES) * dtype.itemsize
    if not MULTIPLIES_BYTES or saved < _LEAST_SAVED_BYTES or n_features > _MOST_FEATURES:
        return None
    centers, n_panels = padded(centers, dtype), -(-n_centers // _PANEL)
    all_factors = np.ones(n_panels * _PANEL, dtype)
    all_factors[:n_centers] = 1 if factors is None else factors
    ranks = np.arange(n_centers) if ranks is None else ranks
    limits = 2.0**-23 * (2 * n_features + 64), float(np.finfo(dtype).tiny)
    screen, confused = _screen(centers, all_factors, ranks, n_features, *limits)
    return screen if confused <= _MOST_CONFUSED else None


@kernel
def _screen(
    centers: Host, factors: Host, ranks: Host, n_features: int, slack: float, least_step: float
) -> tuple[Screen, float]:
    """Also returns the share of pairs of centres that it cannot tell apart, among some."""
    (n_centers, width), lanes = centers.shape, lanes_of(centers)
    origin, notes = scratch(centers, width), scratch(centers, (5, len(factors)))
    panels = scratch(np.int32, (len(factors) // _PANEL, (n_features + 3) // 4, _PANEL))
    screen = Screen(centers, factors, ranks, origin, panels, notes, slack, least_step)
    sieve = sieve_for(screen)
    for c in range(n_centers):
        for j in range(0, width, lanes):
            store(origin, j, fma(load(centers, (c, j)), 1 / n_centers, load(origin, j)))
    for c in range(n_centers, len(factors)):
        notes[_SQUARE, c] = np.inf
    for c in range(n_centers):
        round_row(sieve, centers, c, 0)
        for word in range(panels.shape[1]):
            panels[c // _PANEL, word, c % _PANEL] = sieve.words[0, word] ^ 0x80808080
        for note in range(5):
            notes[note, c] = sieve.notes[0, note]
        notes[_LENGTH, c] += notes[_ERROR, c]
    for i in range(SCREENED_ROWS):
        round_row(sieve, centers, i * n_centers // SCREENED_ROWS, i)
    bound_costs(sieve, SCREENED_ROWS)
    confused = -SCREENED_ROWS
    for i in range(SCREENED_ROWS):
        for c in range(n_centers):
            confused += not 0 < sieve.costs[i, c] < np.inf
    return screen, confused / (SCREENED_ROWS * n_centers)


@kernel
def sieve_for(screen: Screen) -> Sieve:
    words = scratch(np.int32, (SCREENED_ROWS, len(screen.origin) // 4))
    notes = scratch(screen.origin, (SCREENED_ROWS, 5))
    return Sieve(screen, words, notes, scratch(notes, (SCREENED_ROWS, len(screen.factors))))


@helper
def sift(sieve: Sieve, rows: Host, first: int, stop: int) -> int:
    """Bound the costs of as many staged rows from `first` on as fit. Returns how many."""
    count = SCREENED_ROWS if first + SCREENED_ROWS < stop else stop - first
    for i in range(count):
        round_row(sieve, rows, first + i, i)
    bound_costs(sieve, count)
    return count


@inlined
def round_row(sieve: Sieve, rows: Host, r: int, i: int) -> None:
    """Make staged row `r` the sieve's row `i`."""
    screen, lanes, notes = sieve.screen, lanes_of(rows), sieve.notes
    origin = screen.origin
    low = high = squares = errors = sums = splat(rows, 0)
    for j in range(0, len(origin), lanes):
        values = load(rows, (r, j)) - load(origin, j)
        low, high = minimum(values, low), maximum(values, high)
        squares = fma(values, values, squares)
    step = screen.least_step - smallest(minimum(low, 0 - high)) / 127
    for j in range(0, len(origin), lanes):
        values = (load(rows, (r, j)) - load(origin, j)) * (1 / step)
        whole = rounded(values)
        errors, sums = fma(values - whole, values - whole, errors), sums + whole
        store_bytes(sieve.words, (i, j >> 2), whole)
    square = total(squares)
    notes[i, _STEP], notes[i, _SQUARE] = step, square * (1 - screen.slack)
    notes[i, _ERROR], notes[i, _SUM] = step * np.sqrt(total(errors)), total(sums)
    notes[i, _LENGTH] = np.sqrt(square)


@helper
def bound_costs(sieve: Sieve, count: int) -> None:
    """Of the sieve's first `count` rows."""
    screen, costs, ours = sieve.screen, sieve.costs, sieve.notes
    for panel in range(len(screen.panels)):
        c, theirs = panel * _PANEL, screen.notes
        for top in range(0, count, TALL_ROWS):
            tile = tall_bytes(sieve.words, tall_range(top, count), screen.panels, panel)
            like = to_dtype_of(costs, tile[0])
            steps = load_like(like, theirs, (_STEP, c))
            squares = load_like(like, theirs, (_SQUARE, c))
            errors = load_like(like, theirs, (_ERROR, c))
            lengths = load_like(like, theirs, (_LENGTH, c))
            factors = load_like(like, screen.factors, c)
            for t in range(TALL_ROWS):
                i = np.uintp(top + t)
                products = fma(ours[i, _SUM], -128, to_dtype_of(costs, tile[t]))
                most = products * (steps * ours[i, _STEP])
                most = fma(lengths, ours[i, _ERROR], fma(errors, ours[i, _LENGTH], most))
                store(costs, (i, c), fma(most, -2, squares + ours[i, _SQUARE]) * factors)


@inlined
def cheapest(sieve: Sieve, rows: Host, r: int, i: int) -> tuple[int, float]:
    """The centre and its cost for staged row `r`, which is the sieve's row `i`.

    Bounds are raised to what is measured, and the winner's becomes infinite.
    """
    screen, costs = sieve.screen, sieve.costs
    centers, factors, lanes = screen.centers, screen.factors, lanes_of(costs)
    least, c = least_cost(costs, i, 0, costs.shape[1]), 0
    while c < len(centers) and first_true(load(costs, (i, c)) == least) == lanes:
        c += lanes
    winner = c + first_true(load(costs, (i, c)) == least) if least < np.inf else 0
    best = squared_distance(rows, r, centers, winner) * factors[winner]
    costs[i, winner] = np.inf
    for start in range(0, costs.shape[1], lanes):
        if first_true(load(costs, (i, start)) <= best) == lanes or not best < np.inf:
            continue
        for c in range(start, start + lanes):
            if costs[i, c] <= best:
                cost = squared_distance(rows, r, centers, c) * factors[c]
                wins = cost < best
                if cost * (1 - screen.slack) <= best <= cost * (1 + screen.slack):
                    wins = _wins_tie(screen, rows, r, c, winner)
                if wins:
                    costs[i, winner], costs[i, c] = best * (1 - screen.slack), np.inf
                    winner, best = c, cost
                else:
                    costs[i, c] = cost * (1 - screen.slack)
    return winner, best


@inlined
def least_cost(costs: Host, i: int, start: int, stop: int) -> float:
    least = splat(costs, np.inf)
    for c in range(start, stop, lanes_of(costs)):
        least = minimum(load(costs, (i, c)), least)
    return smallest(least)


@helper
def _wins_tie(screen: Screen, rows: Host, r: int, challenger: int, holder: int) -> bool:
    """Adds the squares in a tile's order, so as to round as it does."""
    centers, ours, theirs = screen.centers, splat(rows, 0), splat(rows, 0)
    for j in range(np.uintp(centers.shape[1])):
        x = splat(rows, rows[r, j])
        ours = fma(x - centers[challenger, j], x - centers[challenger, j], ours)
        theirs = fma(x - centers[holder, j], x - centers[holder, j], theirs)
    first = smallest(ours) * screen.factors[challenger]
    second = smallest(theirs) * screen.factors[holder]
    return screen.ranks[challenger] < screen.ranks[holder] if first == second else first < second
