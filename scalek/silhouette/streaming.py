"""Score some rows against all rows, one block at a time. Nothing large is ever held."""

from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from scalek.data import Points
from scalek.data.drawing import Rows, take_rows
from scalek.kernels.block import Block, Host
from scalek.kernels.devices import to_host
from scalek.kernels.records import Neighbours, Pairing
from scalek.progress import progress
from scalek.settings import current
from scalek.silhouette.clusters import Clusters, Scored, pair_work
from scalek.silhouette.pruning import candidates, every_cluster

_TASK_WORK = 4 * 10**10  # Multiplications: a task ends soon enough to answer Ctrl-C.
_DEVICE_TASK_WORK = 4 * 10**12
_TABLE_BYTES, _DEVICE_TABLE_BYTES = 32 * 2**20, 512 * 2**20
_SMALL_WORK = 5 * 10**7  # Multiplications that take less time than sorting and pruning would.
_WAITING_TASKS = 1024  # Beyond this many in a lazy result, batches grow as memory allows.


class _Queries(NamedTuple):
    rows: Rows
    needed: Host  # (rows, clusters)
    manhattan: bool


def queries_at_once(points: Points, n_clusters: int, n_targets: int, placed: bool = False) -> int:
    """How many rows one task may compare with `n_targets` others.

    Their tables are on the host, unless the rows are `placed` on a device.
    """
    table_bytes = min(_TABLE_BYTES, current().planning_memory // 8)
    query_bytes, work = _query_bytes(points, n_clusters), n_targets * (points.n_features + 8)
    if not points.on_device:
        return max(1, min(table_bytes // query_bytes, _TASK_WORK // work))
    device_bytes = int(min(_DEVICE_TABLE_BYTES, points.backend.worker_memory / 128))
    # A device also holds a partial sum for every few thousand targets.
    most = min(device_bytes // (query_bytes + n_targets // 512), _DEVICE_TASK_WORK // work)
    return max(1, most if placed else min(most, table_bytes // query_bytes))


def against_all(points: Points, clusters: Clusters, rows: Rows) -> Neighbours:
    """Own sums and nearest other clusters of a few rows, in one pass where they fit."""
    step, found = queries_at_once(points, len(clusters), points.sizes.max()), []
    with progress("Silhouette sample", len(rows.ids)) as report:
        for start in range(0, len(rows.ids), step):
            batch = rows.select(slice(start, start + step))
            found.append(_one_pass(points, clusters, [batch]).found)
            report(len(batch.ids))
    return Neighbours.join(found)


def all_against_all(points: Points, clusters: Clusters) -> Iterator[tuple[int, Scored]]:
    """The same for every row, in a pass for each batch. Yields its length, and the batch."""
    with progress("Silhouette", points.n_rows) as report:
        for wanted in _batches(points.sizes.tolist(), _batch_length(points, len(clusters))):
            parts = points.collect(partial(_take, wanted=wanted), only=wanted)
            length = sum(map(len, wanted.values()))
            yield length, _one_pass(points, clusters, parts)
            report(length)


def is_small(points: Points, n_clusters: int) -> bool:
    """Whether `all_at_once` is the quickest way."""
    n_rows = points.n_rows
    n_targets = n_rows + 16 * n_clusters  # Finishing a cluster's sum costs as much as some rows.
    if points.on_device or pair_work(points, n_targets) > _SMALL_WORK:
        return False
    return n_rows <= queries_at_once(points, n_clusters, n_rows)


def all_at_once(points: Points, clusters: Clusters) -> list[tuple[int, Scored]]:
    """`all_against_all` in one task, which measures every pair."""
    return [(points.n_rows, points.share(partial(_every_pair, clusters=clusters)))]


def _every_pair(blocks: list[Block], clusters: Clusters) -> Scored:
    rows = Rows.join([take_rows(block, np.arange(block.n_rows)) for block in blocks])
    queries = _Queries(rows, every_cluster(len(rows.ids), clusters), clusters.manhattan)
    return _scored(queries, reduce(add, [_sums(block, queries) for block in blocks]), clusters)


def _batches(sizes: list[int], longest: int) -> Iterator[dict[int, range]]:
    """Rows by block: whole blocks, or part of one. Mixing the two makes Dask hold blocks."""
    wanted: dict[int, range] = {}
    room = longest
    for number, size in enumerate(sizes):
        for start in range(0, size, longest):
            if wanted and size > room:
                yield wanted
                wanted, room = {}, longest
            wanted[number], room = range(start, min(start + longest, size)), room - size
    yield wanted


def _query_bytes(points: Points, n_clusters: int) -> int:
    return 40 * n_clusters + 16 * points.n_features


def _batch_length(points: Points, n_clusters: int) -> int:
    room = min(current().planning_memory, points.backend.worker_memory / 2) / 16
    for_few_tasks = points.n_rows * points.backend.tasks_a_pass(points.parts) / _WAITING_TASKS
    longer = int(min(for_few_tasks, room / _query_bytes(points, n_clusters)))
    return max(longer, queries_at_once(points, n_clusters, points.sizes.max()))


def _take(block: Block, wanted: dict[int, range]) -> Rows:
    rows = wanted[block.number]
    return take_rows(block, np.arange(rows.start, rows.stop))


def _one_pass(points: Points, clusters: Clusters, parts: list[Rows]) -> Scored:
    queries = points.backend.call(_queries, parts, clusters)
    return points.backend.call(_scored, queries, points.total_with(_sums, queries), clusters)


def _queries(parts: list[Rows], clusters: Clusters) -> _Queries:
    rows = Rows.join(parts)
    needed = candidates(Block.of_points(rows.points, None, rows.codes), clusters)
    return _Queries(rows, needed, clusters.manhattan)


def _sums(block: Block, queries: _Queries) -> Host:
    rows, needed, manhattan = queries
    order, edges = block.by_cluster(needed.shape[1])
    one_sided = np.zeros(needed.shape[1], bool)
    pairing = Pairing(
        rows.points, rows.weights, needed, order, edges[:-1], edges[1:], one_sided, manhattan
    )
    return to_host(block.kernels.distance_sums(block, pairing)[0])


def _scored(queries: _Queries, sums: Host, clusters: Clusters) -> Scored:
    rows = queries.rows
    return Scored(rows.codes, rows.weights, clusters.reduce_sums(sums, queries.needed, rows.codes))
