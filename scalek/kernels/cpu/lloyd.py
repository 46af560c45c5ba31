"""One Lloyd iteration that skips the rows which cannot have changed cluster.

A row keeps an upper bound on the distance to its centre and a lower bound on the distance to
the others: one for all (Hamerly 2010) or one per group of centres (Ding et al. 2015). A centre
that moves by s changes any distance by at most s. Bounds are stored relative to the total
`Travel`, so they stay true without being rewritten, and a skipped row costs one comparison.

Rows that are due go through the same tiles as a dense pass, and move in the same order, so
bounds change the time but never a bit of the result.
"""

from typing import Any

import numpy as np

from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.jit import helper, inlined, kernel
from scalek.kernels.cpu.nearest import nearest_two
from scalek.kernels.cpu.screening import (
    SCREENED_ROWS,
    Sieve,
    bound_costs,
    cheapest,
    least_cost,
    round_row,
    screen_of,
    sieve_for,
    sift,
)
from scalek.kernels.cpu.simd import (
    first_true,
    fma,
    lane_numbers,
    lanes_of,
    load,
    load_like,
    scratch,
    smallest,
    sqrt,
    store,
    where,
)
from scalek.kernels.cpu.staging import (
    Source,
    buffers_for,
    fetch_ahead,
    pack,
    padded,
    panels_of,
    source_of,
    squared_distance,
    stage,
    weight_of,
)
from scalek.kernels.cpu.tiles import TALL_ROWS, WIDE_PANELS, tall_picks, tall_squares
from scalek.kernels.records import Assignment, Step

_EPSILON = {4: 2.0**-23, 8: 2.0**-52}
_SCANNED_ROWS = 4096
_GROUPED_ROWS = 384  # Enough rows at once that each group finds several tiles of work.
_SCREEN_SPEED = 3  # A screen gets through about this many groups while tiles take one.
_WEIGHT, _COUNT, _SUMS = 6, 7, 8  # Columns of a change, placed so that the sums are aligned.


def lloyd_step(block: Block, step: Step, assignment: Assignment) -> Host:
    dtype, (n_clusters, n_features) = block.space.dtype, step.centers.shape
    n_groups = 0 if step.travel is None else len(step.travel.groups)
    if assignment.labels is None:
        # Until its first step, a row belongs to an extra cluster that is always due.
        assignment.labels = np.full(block.n_rows, n_clusters, np.int32)
        assignment.bounds = np.zeros(
            (block.n_rows, n_groups + 1) if n_groups > 1 else block.n_rows * n_groups, dtype
        )
    if step.layout is None:
        step.layout = _layout(step, dtype)
    bounds = assignment.bounds
    if step.gaps:  # With no travel, bounds of zero make every row due, and become the gaps.
        bounds = assignment.gaps = np.zeros(block.n_rows, dtype)
    # Covers the rounding of a distance and of the bounds made from it.
    slack = _EPSILON[dtype.itemsize] * (n_features / 2 + 8)
    run, labels = _step_groups if n_groups > 1 else _step, assignment.labels.view(np.uint32)
    *layout, screen = step.layout
    sieve = None if screen is None else sieve_for(screen)
    change = run(source_of(block), *layout, sieve, slack, labels, bounds)
    return change[:, _WEIGHT : _SUMS + n_features]


def _layout(step: Step, dtype: np.dtype) -> tuple[Any, ...]:
    """The kernel's arguments that all blocks share, and last a screen or None."""
    centers, origin = step.centers, padded(step.origin[None], np.dtype(np.float64))[0]
    shared = np.array(centers, dtype, order="C"), origin
    if step.travel is None:
        return *shared, np.zeros(len(centers) + 1), screen_of(centers, dtype)
    groups, of_center, of_group = step.travel
    of_center = np.append(of_center, np.inf)
    if len(groups) == 1:
        return *shared, of_center + of_group, screen_of(centers, dtype)
    members = groups.ravel()
    in_order = members[members >= 0]
    panels, screen = (
        panels_of(centers[in_order], dtype),
        screen_of(centers[in_order], dtype, ranks=in_order),
    )
    return padded(centers, dtype), origin, of_center, of_group, members, panels, screen


@kernel
def _step(
    source: Source,
    centers: Host,
    origin: Host,
    travel: Host,
    sieve: Sieve | None,
    slack: float,
    labels: Host,
    bounds: Host,
) -> Host:
    """With one number a row: the `travel` of its cluster at which the row falls due."""
    picks, rows, panels = buffers_for(source)
    length, lanes, due = len(rows), lanes_of(centers), scratch(np.intp, _SCANNED_ROWS)
    nearest, gaps = scratch(np.uint32, length), scratch(centers, length)
    change = scratch(np.float64, (len(centers), _SUMS + len(origin)))
    for start in range(0, source.n_rows, len(due)):
        n_due = _collect_due(labels, bounds, travel, start, due)
        for first in range(0, n_due, length):
            count = length if first + length < n_due else n_due - first
            for r in range(np.uintp(count)):
                picks[r] = due[np.uintp(first) + r]
            stage(source, picks, count, rows)
            if 2 * n_due < len(due):  # The processor fetches a dense run of rows by itself.
                stop = first + 2 * length
                fetch_ahead(source, due, first + count, stop if stop < n_due else n_due)
            if sieve is None:
                pack(rows, count, panels)
                for r in range(0, count, WIDE_PANELS * lanes):
                    label, best, second = nearest_two(centers, panels, r // lanes)
                    store(nearest, r, label)
                    store(gaps, r, sqrt(second) * (1 - slack) - sqrt(best) * (1 + slack))
            else:
                _screen_two(sieve, rows, count, slack if len(bounds) else 0.0, nearest, gaps)
            for r in range(np.uintp(count)):
                row, cluster = np.uintp(picks[r]), nearest[r]
                if len(bounds):
                    bounds[row] = gaps[r] + travel[cluster] * (1 - slack)
                if cluster != labels[row]:
                    _move(source, rows, r, row, cluster, origin, labels, change)
    return change


@helper
def _screen_two(
    sieve: Sieve, rows: Host, count: int, slack: float, nearest: Host, gaps: Host
) -> None:
    """What the wide tiles find. Without `slack`, no gaps are wanted."""
    for first in range(0, count, SCREENED_ROWS):
        for i in range(sift(sieve, rows, first, count)):
            nearest[first + i], best = cheapest(sieve, rows, first + i, i)
            if slack:
                second = cheapest(sieve, rows, first + i, i)[1]
                gaps[first + i] = np.sqrt(second) * (1 - slack) - np.sqrt(best) * (1 + slack)


@helper
def _collect_due(labels: Host, bounds: Host, travel: Host, start: int, due: Host) -> np.intp:
    """Of as many rows from `start` on as `due` could hold, list those that are due."""
    count, stop = np.uintp(0), start + len(due) if start + len(due) < len(labels) else len(labels)
    for row in range(np.uintp(start), np.uintp(stop)):
        due[count] = row
        count += np.uintp(not (len(bounds) and bounds[row] > travel[labels[row]]))
    return np.intp(count)


@kernel
def _step_groups(
    source: Source,
    centers: Host,
    origin: Host,
    of_center: Host,
    of_group: Host,
    members: Host,
    panels: Host,
    sieve: Sieve | None,
    slack: float,
    labels: Host,
    bounds: Host,
) -> Host:
    """With a lower bound per group, and the upper bound in the last column."""
    n_groups, length = len(of_group), _GROUPED_ROWS
    group_size = len(members) // n_groups
    due, rows = scratch(np.intp, length), scratch(centers, (length, len(source.shift)))
    askers, n_askers = scratch(np.intp, (n_groups, length)), scratch(np.intp, n_groups)
    slots, best = scratch(np.intp, length), scratch(centers, length)
    rivals, sifted = scratch(centers, (length, n_groups)), scratch(np.intp, length)
    group_of = scratch(np.intp, len(centers) + 1)
    change = scratch(np.float64, (len(centers), _SUMS + len(origin)))
    for slot in range(len(members)):
        group_of[members[slot]] = slot // group_size
    row = 0
    while row < source.n_rows:
        count = 0
        while row < source.n_rows and count < length:
            due[count] = row
            count += _is_due(bounds, row, bounds[row, n_groups] + of_center[labels[row]], of_group)
            row += 1
        stage(source, due, count, rows)

        n_sifted = 0
        for r in range(count):
            i, label, upper = due[r], labels[due[r]], np.inf
            slots[r], best[r] = -1, np.inf
            if label < len(centers):
                upper = np.sqrt(squared_distance(rows, r, centers, label)) * (1 + slack)
                bounds[i, n_groups] = upper - of_center[label] * (1 - slack)
            if _is_due(bounds, i, upper, of_group):
                slots[r] = n_asked = 0
                for g in range(np.uintp(n_groups)):
                    asks = (bounds[i, g] <= upper + of_group[g]) | (g == group_of[label])
                    rivals[r, g] = np.inf if asks else -1
                    n_asked += asks
                if sieve is not None and n_asked * _SCREEN_SPEED > n_groups + _SCREEN_SPEED:
                    sifted[n_sifted] = r
                    n_sifted += 1
                    continue
                for g in range(np.uintp(n_groups)):
                    askers[g, np.uintp(n_askers[g])] = r
                    n_askers[g] += rivals[r, g] > 0

        for g in range(n_groups):
            _search_group(
                rows, askers, n_askers[g], g, group_size, panels, members, slots, best, rivals
            )
            n_askers[g] = 0
        if sieve is not None:
            _screen_groups(sieve, rows, sifted, n_sifted, group_size, slots, best, rivals)

        for r in range(count):
            if slots[r] >= 0:
                i, label = due[r], members[slots[r]]
                for g in range(np.uintp(n_groups)):
                    if rivals[r, g] >= 0:
                        bounds[i, g] = (np.sqrt(rivals[r, g]) + of_group[g]) * (1 - slack)
                upper = np.sqrt(best[r]) * (1 + slack)
                bounds[i, n_groups] = upper - of_center[label] * (1 - slack)
                if label != labels[i]:
                    _move(source, rows, r, i, label, origin, labels, change)
    return change


@inlined
def _is_due(bounds: Host, row: int, upper: float, of_group: Host) -> bool:
    due = False
    for g in range(np.uintp(len(of_group))):
        due |= bounds[row, g] <= upper + of_group[g]
    return due


@helper
def _search_group(
    rows: Host,
    askers: Host,
    count: int,
    group: int,
    group_size: int,
    panels: Host,
    members: Host,
    slots: Host,
    best: Host,
    rivals: Host,
) -> None:
    """Compare some staged rows with one group.

    Keeps, per row, the slot in `members` of the nearest centre so far, its squared distance, and
    the least squared distance to any other centre of each group.
    """
    lanes = lanes_of(rows)
    for slot in range(group * group_size, (group + 1) * group_size, lanes):
        for first in range(0, count if members[slot] >= 0 else 0, TALL_ROWS):
            picks = tall_picks(askers, (group, first), count)
            tile = tall_squares(rows, picks, panels, slot // lanes)
            for t in range(TALL_ROWS if first + TALL_ROWS < count else count - first):
                r, least = np.uintp(picks[t]), smallest(tile[t])
                if least <= best[r]:
                    lane = first_true(tile[t] == least)
                    if least < best[r] or members[slot + lane] < members[slots[r]]:
                        beaten = slots[r] // group_size
                        if best[r] < rivals[r, beaten]:
                            rivals[r, beaten] = best[r]
                        slots[r], best[r] = slot + lane, least
                        least = smallest(where(lane_numbers(rows) == lane, np.inf, tile[t]))
                if least < rivals[r, group]:
                    rivals[r, group] = least


@helper
def _screen_groups(
    sieve: Sieve,
    rows: Host,
    picks: Host,
    count: int,
    group_size: int,
    slots: Host,
    best: Host,
    rivals: Host,
) -> None:
    """As `_search_group` would for every group, but `rivals` get lower bounds."""
    width = sieve.costs.shape[1]
    for first in range(0, count, SCREENED_ROWS):
        n_rows = SCREENED_ROWS if first + SCREENED_ROWS < count else count - first
        for i in range(n_rows):
            round_row(sieve, rows, picks[first + i], i)
        bound_costs(sieve, n_rows)
        for i in range(n_rows):
            r = picks[first + i]
            slots[r], best[r] = cheapest(sieve, rows, r, i)
            for g in range(rivals.shape[1]):
                stop = (g + 1) * group_size
                least = least_cost(sieve.costs, i, g * group_size, stop if stop < width else width)
                rivals[r, g] = least if least > 0 else 0


@inlined
def _move(
    source: Source,
    rows: Host,
    r: int,
    row: int,
    cluster: int,
    origin: Host,
    labels: Host,
    change: Host,
) -> None:
    """Put a row, which is staged at `r`, in another cluster."""
    weight, previous = weight_of(source, row), labels[row]
    labels[row] = cluster
    _add(change, cluster, rows, r, origin, weight)
    if previous < len(change):
        _add(change, previous, rows, r, origin, -weight)


@inlined
def _add(change: Host, cluster: int, rows: Host, r: int, origin: Host, weight: float) -> None:
    change[cluster, _WEIGHT] += weight
    change[cluster, _COUNT] += (weight > 0) - (weight < 0)
    for j in range(0, len(origin), lanes_of(origin)):
        offset = load_like(load(origin, j), rows, (r, j)) - load(origin, j)
        store(change, (cluster, _SUMS + j), fma(offset, weight, load(change, (cluster, _SUMS + j))))
