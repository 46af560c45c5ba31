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
from scalek.kernels.cpu.groups import Groups, step_groups
from scalek.kernels.cpu.jit import helper, kernel
from scalek.kernels.cpu.moving import SUMS, WEIGHT, add, move
from scalek.kernels.cpu.nearest import nearest_two
from scalek.kernels.cpu.screening import SCREENED_ROWS, Sieve, cheapest, screen_of, sieve_for, sift
from scalek.kernels.cpu.simd import lanes_of, scratch, sqrt, store
from scalek.kernels.cpu.staging import (
    Source,
    buffers_for,
    fetch_ahead,
    pack,
    padded,
    panels_of,
    source_of,
    stage,
    weight_of,
)
from scalek.kernels.cpu.tiles import WIDE_PANELS
from scalek.kernels.records import Assignment, Step

_SCANNED_ROWS = 4096


def lloyd_step(block: Block, step: Step, assignment: Assignment) -> Host:
    dtype, (n_clusters, n_features) = block.space.dtype, step.centers.shape
    n_groups = 0 if step.travel is None else len(step.travel.groups)
    if assignment.labels is None:
        # Until its first step, a row belongs to an extra cluster that is always due.
        assignment.labels = np.full(block.n_rows * assignment.wanted, n_clusters, np.int32)
        shape = (block.n_rows, n_groups + 1) if n_groups > 1 else block.n_rows * n_groups
        assignment.bounds = np.zeros(shape, dtype)
    if step.layout is None:
        step.layout = _layout(step, dtype)
    bounds = assignment.bounds
    if step.gaps:  # With no travel, bounds of zero make every row due, and become the gaps.
        bounds = assignment.gaps = np.zeros(block.n_rows, dtype)
    run, labels = step_groups if n_groups > 1 else _step, assignment.labels.view(np.uint32)
    *layout, screen = step.layout
    sieve = None if screen is None else sieve_for(screen)
    change = run(source_of(block), *layout, sieve, block.space.slack, labels, bounds)
    return change[:, WEIGHT : SUMS + n_features]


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
    members = np.append(groups, -1)
    in_order = members[members >= 0]
    panels = panels_of(centers[in_order], dtype)
    grouped = Groups(of_center, of_group, members, groups.shape[1], panels)
    screen = screen_of(centers[in_order], dtype, ranks=in_order)
    return padded(centers, dtype), origin, grouped, screen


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
    change = scratch(np.float64, (len(centers), SUMS + len(origin)))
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
                if len(labels) == 0:
                    add(change, cluster, rows, r, origin, weight_of(source, row))
                elif cluster != labels[row]:
                    move(source, rows, r, row, cluster, origin, labels, change)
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
def _collect_due(
    n_rows: int, labels: Host, bounds: Host, travel: Host, start: int, due: Host
) -> np.intp:
    """Of as many rows from `start` on as `due` could hold, list those that are due."""
    count, stop = np.uintp(0), start + len(due) if start + len(due) < n_rows else n_rows
    for row in range(np.uintp(start), np.uintp(stop)):
        due[count] = row
        count += np.uintp(not (len(bounds) and bounds[row] > travel[labels[row]]))
    return np.intp(count)
