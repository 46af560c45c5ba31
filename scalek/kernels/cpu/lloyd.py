"""One Lloyd iteration that skips the rows which cannot have changed cluster.

A row keeps an upper bound on the distance to its centre and a lower bound on the distance to
the others: one for all (Hamerly 2010) or one per group of centres (Ding et al. 2015). A centre
that moves by s changes any distance by at most s. Bounds are stored relative to the total
`Travel`, so they stay true without being rewritten, and a skipped row costs one comparison.

Rows that are due go through the same tiles as a dense pass, and move in the same order, so
bounds change the time but never a bit of the result.
"""

import numpy as np

from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.jit import helper, inlined, kernel
from scalek.kernels.cpu.nearest import nearest_two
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
    fetch_ahead,
    pack,
    padded,
    panels_of,
    source_of,
    squared_distance,
    stage,
    staged_length,
    weight_of,
)
from scalek.kernels.cpu.tiles import TALL_ROWS, WIDE_PANELS, tall_picks, tall_squares
from scalek.kernels.records import Assignment, Step

_EPSILON = {4: 2.0**-23, 8: 2.0**-52}
_SCANNED_ROWS = 4096
_GROUPED_ROWS = 384  # Enough rows at once that each group finds several tiles of work.
_WEIGHT, _COUNT, _SUMS = 6, 7, 8  # Columns of a change, placed so that the sums are aligned.


def lloyd_step(block: Block, step: Step, assignment: Assignment) -> Host:
    dtype, (n_clusters, n_features) = block.space.dtype, step.centers.shape
    n_groups = 0 if step.travel is None else len(step.travel.groups)
    if assignment.labels is None:
        # Until its first step, a row belongs to an extra cluster that is always due.
        assignment.labels = np.full(block.n_rows * assignment.wanted, n_clusters, np.int32)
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
    return run(source_of(block), *step.layout, slack, labels, bounds)[
        :, _WEIGHT : _SUMS + n_features
    ]


def _layout(step: Step, dtype: np.dtype) -> tuple[Host, ...]:
    origin = np.zeros(-(-len(step.origin) // 8) * 8)
    origin[: len(step.origin)] = step.origin
    shared = np.array(step.centers, dtype, order="C"), origin
    if step.travel is None:
        return *shared, np.zeros(len(step.centers) + 1)
    groups, of_center, of_group = step.travel
    of_center = np.append(of_center, np.inf)
    if len(groups) == 1:
        return *shared, of_center + of_group
    members = groups.ravel()
    return (
        padded(step.centers, dtype),
        origin,
        of_center,
        of_group,
        members,
        panels_of(step.centers[members[members >= 0]], dtype),
    )


@kernel
def _step(
    source: Source,
    centers: Host,
    origin: Host,
    travel: Host,
    slack: float,
    labels: Host,
    bounds: Host,
) -> Host:
    """With one number a row: the `travel` of its cluster at which the row falls due."""
    lanes = lanes_of(centers)
    length = staged_length(source, WIDE_PANELS * lanes)
    due, rows = scratch(np.intp, _SCANNED_ROWS), scratch(centers, (length, len(source.shift)))
    panels = scratch(centers, (length // lanes, source.n_features, lanes))
    picks, nearest, gaps = (
        scratch(due, length),
        scratch(np.uint32, length),
        scratch(centers, length),
    )
    change = scratch(np.float64, (len(centers), _SUMS + len(origin)))
    for start in range(0, source.n_rows, len(due)):
        n_due = _collect_due(source.n_rows, labels, bounds, travel, start, due)
        for first in range(0, n_due, length):
            count = length if first + length < n_due else n_due - first
            for r in range(np.uintp(count)):
                picks[r] = due[np.uintp(first) + r]
            stage(source, picks, count, rows)
            if 2 * n_due < len(due):  # The processor fetches a dense run of rows by itself.
                stop = first + 2 * length
                fetch_ahead(source, due, first + count, stop if stop < n_due else n_due)
            pack(rows, count, panels)
            for r in range(0, count, WIDE_PANELS * lanes):
                label, best, second = nearest_two(centers, panels, r // lanes)
                store(nearest, r, label)
                store(gaps, r, sqrt(second) * (1 - slack) - sqrt(best) * (1 + slack))
            for r in range(np.uintp(count)):
                row, cluster = np.uintp(picks[r]), nearest[r]
                if len(bounds):
                    bounds[row] = gaps[r] + travel[cluster] * (1 - slack)
                if len(labels) == 0:
                    _add(change, cluster, rows, r, origin, weight_of(source, row))
                elif cluster != labels[row]:
                    _move(source, rows, r, row, cluster, origin, labels, change)
    return change


@helper
def _collect_due(
    n_rows: int, labels: Host, bounds: Host, travel: Host, start: int, due: Host
) -> np.intp:
    """Of as many rows from `start` on as `due` could hold, list those that are due."""
    count, stop = np.uintp(0), start + len(due) if start + len(due) < n_rows else n_rows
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
    rivals = scratch(centers, (length, n_groups))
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

        for r in range(count):
            i, label, upper = due[r], labels[due[r]], np.inf
            slots[r], best[r] = -1, np.inf
            if label < len(centers):
                upper = np.sqrt(squared_distance(rows, r, centers, label)) * (1 + slack)
                bounds[i, n_groups] = upper - of_center[label] * (1 - slack)
            if _is_due(bounds, i, upper, of_group):
                slots[r] = 0
                for g in range(np.uintp(n_groups)):
                    asks = (bounds[i, g] <= upper + of_group[g]) | (g == group_of[label])
                    rivals[r, g] = np.inf if asks else -1
                    askers[g, np.uintp(n_askers[g])] = r
                    n_askers[g] += asks

        for g in range(n_groups):
            _search_group(
                rows, askers, n_askers[g], g, group_size, panels, members, slots, best, rivals
            )
            n_askers[g] = 0

        for r in range(count):
            if slots[r] >= 0:
                i, label = due[r], members[slots[r]]
                for g in range(np.uintp(n_groups)):
                    if rivals[r, g] >= 0:
                        bounds[i, g] = (np.sqrt(rivals[r, g]) + of_group[g]) * (1 - slack)
                bounds[i, n_groups] = np.sqrt(best[r]) * (1 + slack) - of_center[label] * (
                    1 - slack
                )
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
