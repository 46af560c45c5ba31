"""Decide how long blocks are, where they run, and which of them are kept between passes."""

import math
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_cupy_array, is_dask_array

from scalek.backends import Backend
from scalek.backends.cluster import require_gpu_workers
from scalek.backends.threads import Threads
from scalek.kernels.block import Array
from scalek.kernels.devices import require_gpu
from scalek.settings import current

_BLOCK_BYTES = 32 * 2**20
_BLOCK_WORK = 2 * 10**10  # Multiplications: a block ends soon enough to answer Ctrl-C.
SMALL_ROWS, _SMALL_BYTES = 2**17, 8 * 2**20  # Fetching these takes less than scheduling passes.
_DEVICE_BLOCK_BYTES, _SENT_BLOCK_BYTES = 16 * 2**30, 256 * 2**20
_DEVICE_BLOCK_WORK = 10**13
_VECTOR_BYTES = 64  # What a task may hold for each row, besides its point and its result.
_ROWS_PER_SUM = 4
_KEPT_SHARE = 0.6  # Of a GPU's budget. The rest is for blocks in flight and their vectors.


class Job(NamedTuple):
    """What decides the placement."""

    matrix: Array
    backend: str
    local: bool  # Whether only this process can read the matrix.
    itemsize: int  # Of the arithmetic.
    n_clusters: int = 1
    result_width: int = 1
    once: bool = False  # Whether there is only one pass.
    sums_only: bool = False  # Whether rows are summed by cluster, and not compared with clusters.

    @property
    def like(self) -> Array:
        """An empty array of the kind that the matrix, or each of its chunks, is."""
        return self.matrix._meta if is_dask_array(self.matrix) else self.matrix[:0, :]

    @property
    def row_bytes(self) -> int:
        return self.itemsize * (self.matrix.shape[1] + 2 * self.result_width) + _VECTOR_BYTES

    @property
    def n_bytes(self) -> int:
        return math.prod(self.matrix.shape) * self.itemsize

    @property
    def row_work(self) -> int:
        n_rows, n_features = self.matrix.shape
        return (1 if self.sums_only else min(self.n_clusters, n_rows)) * (n_features + 8)

    @property
    def uses_dask(self) -> bool:
        return is_dask_array(self.matrix) or self.backend.startswith("dask")


class Placement(NamedTuple):
    """Lengths fix the order of sums, so threads and free memory play no part in them."""

    runner: Backend
    lengths: list[int]
    n_kept: int  # The first so many blocks are worth holding, once loaded.
    streams: bool
    on_device: bool = False


def fetch_if_small(job: Job, vectors: list[Any]) -> list[Any] | None:
    """The matrix and the vectors in memory, if it is a Dask array too small to gain from Dask."""
    most_bytes = min(_SMALL_BYTES, current().planning_memory // 16)
    if job.backend != "auto" or job.once or not is_dask_array(job.matrix):
        return None
    if job.matrix.shape[0] > SMALL_ROWS or job.n_bytes > most_bytes:
        return None
    if not isinstance(job.like, np.ndarray):
        return None
    return _dask(job, current().n_threads).gather([job.matrix, *vectors])


def place(job: Job) -> Placement:
    asked = job.backend.endswith("cupy")
    if asked or (job.backend != "numpy" and is_cupy_array(job.like)):
        return _on_gpu(job)
    elsewhere = job.backend != "numpy" and not isinstance(job.like, np.ndarray)
    settings = current()
    lengths = _chunk_lengths(job, _BLOCK_BYTES) or host_lengths(job)
    n_threads = _affordable(settings.planning_memory, max(lengths) * job.row_bytes)
    runner = _dask(job, n_threads) if job.uses_dask else Threads(n_threads)
    keep = runner.is_remote or settings.allows_cache(job.n_bytes + 16 * sum(lengths))
    on_disk = job.n_bytes > settings.planning_memory and _is_mapped(job.matrix)
    return Placement(runner, lengths, len(lengths) * keep, on_disk or job.uses_dask, elsewhere)


def host_lengths(job: Job) -> list[int]:
    n_rows, n_features = job.matrix.shape
    room = min(_BLOCK_BYTES, current().planning_memory // 8)
    # Both the number of blocks and their size grow with the job, to feed more threads.
    for_threads = 2 ** int(math.log2(max(1, n_rows * (n_features + 8) / 1e5)) / 2)
    longest = min(room // job.row_bytes, _BLOCK_WORK // job.row_work)
    if job.sums_only:  # A block's sums should be small beside its rows.
        shortest = _ROWS_PER_SUM * job.n_clusters
        longest, for_threads = max(longest, shortest), min(for_threads, n_rows // shortest)
    return _even(n_rows, longest, for_threads)


def _on_gpu(job: Job) -> Placement:
    settings, n_rows = current(), job.matrix.shape[0]
    cluster = _dask(job, 1) if job.uses_dask else None
    if cluster is not None and cluster.is_remote:
        require_gpu_workers(cluster.client)
        lengths = _device_lengths(job, _SENT_BLOCK_BYTES)
        return Placement(cluster, lengths, len(lengths), streams=True, on_device=True)
    require_gpu(job.backend if job.backend.endswith("cupy") else "cupy")
    from scalek.backends import gpu

    gpu.require_current(job.matrix)
    free, total = gpu.memory()
    budget = settings.device_memory or total * 3 // 4
    stored = job.matrix.dtype.itemsize * job.matrix.shape[1] + 16  # Bytes a row.
    too_large = not is_cupy_array(job.matrix) and n_rows * stored > _KEPT_SHARE * budget
    lengths = _device_lengths(job, min(_DEVICE_BLOCK_BYTES, budget // (16 if too_large else 4)))
    longest = max(lengths)
    on_host = job.row_bytes if is_dask_array(job.matrix) else _VECTOR_BYTES
    n_threads = min(
        _affordable(int(budget * (1 - _KEPT_SHARE)), longest * job.row_bytes),
        _affordable(settings.planning_memory, longest * on_host),
    )
    state = n_rows * (8 + 4 * job.itemsize)  # At most, of labels, bounds and norms.
    runner = _dask(job, n_threads) if job.uses_dask else gpu.Gpu(n_threads, state <= budget / 5)
    runner.worker_memory = budget
    if too_large and not (job.uses_dask or job.once) and _can_pin(job.matrix):
        runner.pin(job.matrix)
    n_kept = np.searchsorted(np.cumsum(lengths) * stored, _KEPT_SHARE * min(budget, free), "right")
    return Placement(runner, lengths, int(n_kept), too_large or job.uses_dask, on_device=True)


def _device_lengths(job: Job, room: int) -> list[int]:
    """Each block costs a GPU some launches and a wait, so they are as long as can be."""
    longest = min(
        room // job.row_bytes,
        current().planning_memory // _VECTOR_BYTES,
        _DEVICE_BLOCK_WORK // job.row_work,
        2**28,  # Kernels number the rows of a block in 32 bits.
    )
    return _chunk_lengths(job, _SENT_BLOCK_BYTES) or _even(job.matrix.shape[0], longest)


def _chunk_lengths(job: Job, usual_bytes: int) -> list[int]:
    """A user's chunk stays whole, unless it is giant. Empty for an array that has no chunks."""
    lengths: list[int] = []
    for length in job.matrix.chunks[0] if is_dask_array(job.matrix) else ():
        size = length * job.row_bytes / usual_bytes
        lengths += _even(length, length, int(size / 2)) if size > 16 else [length]
    return lengths


def _even(total: int, longest: int, least_count: int = 1) -> list[int]:
    count = min(total, max(least_count, math.ceil(total / max(longest, 1))))
    length, longer = divmod(total, count)
    return [length + 1] * longer + [length] * (count - longer)


def _affordable(budget: int, block_bytes: int) -> int:
    """How many threads may hold a block each."""
    return min(current().n_threads, max(1, budget // (2 * block_bytes)))


def _dask(job: Job, n_threads: int) -> Any:
    from scalek.backends.dask import Dask

    return Dask(n_threads, local=job.backend in ("numpy", "cupy") or job.local)


def _can_pin(array: Any) -> bool:
    """Only memory that NumPy allocated: pinning a mapped file would load all of it."""
    if not (isinstance(array, np.ndarray) and array.flags.c_contiguous):
        return False
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.base is None


def _is_mapped(array: Any) -> bool:
    return isinstance(array, np.memmap) or (
        isinstance(array, np.ndarray) and _is_mapped(array.base)
    )
