"""Score some rows against all rows, one block at a time. Nothing large is ever held."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from scalek.data import Points
from scalek.data.drawing import Rows, take_rows
from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.host import order_by_cluster
from scalek.kernels.records import Neighbours, Pairing
from scalek.progress import progress
from scalek.settings import current
from scalek.silhouette.clusters import Clusters
from scalek.silhouette.pruning import candidates

_TASK_WORK = 4 * 10**10  # Multiplications: a task ends soon enough to answer Ctrl-C.
_DEVICE_TASK_WORK = 4 * 10**12
_TABLE_BYTES = 32 * 2**20


def queries_at_once(points: Points, n_clusters: int, n_targets: int) -> int:
    """How many rows one task may compare with `n_targets` others."""
    room = min(_TABLE_BYTES, current().planning_memory // 8) // (
        40 * n_clusters + 16 * points.n_features
    )
    work = _DEVICE_TASK_WORK if points.on_device else _TASK_WORK
    return max(1, min(room, work // (n_targets * (points.n_features + 8))))


def against_all(points: Points, clusters: Clusters, rows: Rows) -> Neighbours:
    """Own sums and nearest other clusters of a few rows, in one pass where they fit."""
    step = queries_at_once(points, len(clusters), points.sizes.max())
    batches = (rows.select(slice(start, start + step)) for start in range(0, len(rows.ids), step))
    with progress("Silhouette sample", len(rows.ids)) as report:
        return Neighbours.join([_one_pass(points, clusters, batch, report) for batch in batches])


def all_against_all(points: Points, clusters: Clusters) -> list[Neighbours]:
    """The same for every row, block by block."""
    step = queries_at_once(points, len(clusters), points.sizes.max())

    def score_block(number: int) -> Neighbours:
        found = [Neighbours(np.empty(0), np.empty(0), np.empty(0, np.intp))]
        for start, stop in pairwise([*range(0, points.sizes[number], step), points.sizes[number]]):
            (rows,) = points.collect(
                partial(take_rows, indices=np.arange(start, stop)), only=[number]
            )
            found.append(_one_pass(points, clusters, rows, report))
        return Neighbours.join(found)

    with progress("Silhouette", points.n_rows) as report:
        return [score_block(number) for number in range(len(points.sizes))]


def _one_pass(
    points: Points, clusters: Clusters, rows: Rows, report: Callable[[float], object]
) -> Neighbours:
    needed, manhattan = candidates(rows, clusters), clusters.manhattan

    def task(block: Block) -> Host:
        order, edges = order_by_cluster(block.codes, needed.shape[1])
        one_sided = np.zeros(needed.shape[1], bool)
        pairing = Pairing(
            rows.points, rows.weights, needed, order, edges[:-1], edges[1:], one_sided, manhattan
        )
        return block.kernels.distance_sums(block, pairing)[0]

    found = clusters.reduce_sums(points.total(task), needed, rows.codes)
    report(len(needed))
    return found
