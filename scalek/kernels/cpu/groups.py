"""A Lloyd iteration with a lower bound for each group of centres, as `lloyd` describes."""

from typing import NamedTuple

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import helper, inlined, kernel
from scalek.kernels.cpu.moving import SUMS, move
from scalek.kernels.cpu.screening import (
    SCREENED_ROWS,
    Sieve,
    bound_costs,
    cheapest,
    least_cost,
    round_row,
)
from scalek.kernels.cpu.simd import first_true, lane_numbers, lanes_of, scratch, smallest, where
from scalek.kernels.cpu.staging import Source, squared_distance, stage
from scalek.kernels.cpu.tiles import TALL_ROWS, tall_picks, tall_squares

_BATCH_ROWS = 384  # Enough rows at once that each group finds several tiles of work.
_SCREEN_SPEED = 3  # A screen gets through about this many groups while tiles take one.


class Groups(NamedTuple):
    """Centres in *slots*, group after group, and their `Travel`."""

    of_center: Host
    of_group: Host
    members: Host  # The centre in each slot, or -1. One more slot at the end stands for none.
    size: int
    panels: Host


class _Batch(NamedTuple):
    """Rows that are due, and for each the nearest centre so far."""

    rows: Host
    slots: Host  # -1 for a row that need not be searched for after all.
    best: Host  # Its squared distance.
    rivals: Host  # The least to any other centre of each group; -1 where that is not asked for.


@kernel
def step_groups(
    source: Source,
    centers: Host,
    origin: Host,
    groups: Groups,
    sieve: Sieve | None,
    slack: float,
    labels: Host,
    bounds: Host,
) -> Host:
    """The last column of `bounds` is the upper bound."""
    of_center, of_group, n_groups = groups.of_center, groups.of_group, len(groups.of_group)
    due, rows = scratch(np.intp, _BATCH_ROWS), scratch(centers, (_BATCH_ROWS, len(source.shift)))
    slots, best = scratch(due, _BATCH_ROWS), scratch(rows, _BATCH_ROWS)
    batch = _Batch(rows, slots, best, scratch(rows, (_BATCH_ROWS, n_groups + 1)))
    # Rows by the group that they ask for, and last those that ask for so many as to be screened.
    askers, n_askers = scratch(due, (n_groups + 1, _BATCH_ROWS)), scratch(due, n_groups + 1)
    group_of = scratch(due, len(centers) + 1)
    for slot in range(len(groups.members) - 1):
        group_of[groups.members[slot]] = slot // groups.size
    change, row = scratch(np.float64, (len(centers), SUMS + len(origin))), 0
    while row < source.n_rows:
        count = 0
        while row < source.n_rows and count < _BATCH_ROWS:
            due[count] = row
            count += _is_due(bounds, row, bounds[row, n_groups] + of_center[labels[row]], of_group)
            row += 1
        stage(source, due, count, rows)

        for r in range(np.uintp(count)):
            i, upper = np.uintp(due[r]), np.inf
            label, slots[r] = labels[i], -1
            if label < len(centers):
                upper = np.sqrt(squared_distance(rows, r, centers, label)) * (1 + slack)
                bounds[i, n_groups] = upper - of_center[label] * (1 - slack)
            if _is_due(bounds, i, upper, of_group):
                # The row's own centre is sure to beat this, and few others will.
                slots[r], best[r] = len(groups.members) - 1, (upper * (1 + slack)) ** 2 + 1e-37
                n_asked = _ask(bounds, i, upper, of_group, group_of[label], batch.rivals, r)
                screened = sieve is not None and (n_asked - 1) * _SCREEN_SPEED > n_groups
                batch.rivals[r, n_groups] = np.inf if screened else -1
                for g in range(np.uintp(n_groups if screened else 0), np.uintp(n_groups + 1)):
                    askers[g, np.uintp(n_askers[g])] = r
                    n_askers[g] += batch.rivals[r, g] > 0

        for g in range(n_groups):
            _search_group(batch, groups, g, askers, n_askers[g])
            n_askers[g] = 0
        if sieve is not None:
            _screen_groups(batch, groups.size, sieve, askers, n_askers[n_groups])
            n_askers[n_groups] = 0

        for r in range(np.uintp(count)):
            if slots[r] >= 0:
                i, label = np.uintp(due[r]), groups.members[slots[r]]
                for g in range(np.uintp(n_groups)):
                    lower = (np.sqrt(abs(batch.rivals[r, g])) + of_group[g]) * (1 - slack)
                    bounds[i, g] = lower if batch.rivals[r, g] >= 0 else bounds[i, g]
                upper = np.sqrt(best[r]) * (1 + slack)
                bounds[i, n_groups] = upper - of_center[label] * (1 - slack)
                if label != labels[i]:
                    move(source, rows, r, i, label, origin, labels, change)
    return change


@inlined
def _is_due(bounds: Host, row: int, upper: float, of_group: Host) -> bool:
    due = False
    for g in range(np.uintp(len(of_group))):
        due |= bounds[row, g] <= upper + of_group[g]
    return due


@inlined
def _ask(
    bounds: Host, row: int, upper: float, of_group: Host, own: int, rivals: Host, r: int
) -> int:
    """Mark the groups that may hold a row's nearest centre. Returns how many."""
    count = 0
    for g in range(np.uintp(len(of_group))):
        asks = (bounds[row, g] <= upper + of_group[g]) | (g == np.uintp(own))
        rivals[r, g] = np.inf if asks else -1
        count += asks
    return count


@inlined
def _search_group(batch: _Batch, groups: Groups, group: int, askers: Host, count: int) -> None:
    """Compare the rows that ask for a group with its centres."""
    rows, slots, best, rivals = batch
    lanes, members = lanes_of(rows), groups.members
    for slot in range(group * groups.size, (group + 1) * groups.size, lanes):
        for first in range(0, count if members[slot] >= 0 else 0, TALL_ROWS):
            picks = tall_picks(askers, (group, first), count)
            tile = tall_squares(rows, picks, groups.panels, slot // lanes)
            for t in range(TALL_ROWS if first + TALL_ROWS < count else count - first):
                r, least = np.uintp(picks[t]), smallest(tile[t])
                if least <= best[r]:
                    lane = first_true(tile[t] == least)
                    if least < best[r] or members[slot + lane] < members[slots[r]]:
                        beaten = np.uint32(slots[r]) // np.uint32(groups.size)
                        rivals[r, beaten] = _lesser(best[r], rivals[r, beaten])
                        slots[r], best[r] = slot + lane, least
                        least = smallest(where(lane_numbers(rows) == lane, np.inf, tile[t]))
                rivals[r, np.uintp(group)] = _lesser(least, rivals[r, np.uintp(group)])


@inlined
def _lesser(first: float, second: float) -> float:
    return first if first < second else second


@helper
def _screen_groups(batch: _Batch, size: int, sieve: Sieve, askers: Host, count: int) -> None:
    """As `_search_group` would for every group, but `rivals` get lower bounds."""
    n_groups, width = len(askers) - 1, sieve.costs.shape[1]
    for first in range(0, count, SCREENED_ROWS):
        n_rows = SCREENED_ROWS if first + SCREENED_ROWS < count else count - first
        for i in range(n_rows):
            round_row(sieve, batch.rows, askers[n_groups, first + i], i)
        bound_costs(sieve, n_rows)
        for i in range(n_rows):
            r = askers[n_groups, first + i]
            batch.slots[r], batch.best[r] = cheapest(sieve, batch.rows, r, i)
            for g in range(n_groups):
                least = least_cost(sieve.costs, i, g * size, _lesser((g + 1) * size, width))
                batch.rivals[r, g] = least if least > 0 else 0
