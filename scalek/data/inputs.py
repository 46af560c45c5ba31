"""Cut the input into blocks, and choose where they run."""

import math
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_dask_array

from scalek.backends import Backend, Deferred
from scalek.backends.threads import Threads
from scalek.checks import one_of
from scalek.data.containers import Source, read_source
from scalek.data.grids import FeatureDim, Features
from scalek.data.labels import encode_labels
from scalek.data.loading import Loader
from scalek.data.points import Points, measure
from scalek.data.results import Kind
from scalek.data.table import Table
from scalek.kernels.block import Array, Block, Host, Projection, Space
from scalek.kernels.devices import require_gpu
from scalek.settings import current

BACKENDS = {"auto": None, "numpy": "numpy", "cupy": "cupy", "dask": None, "dask-cupy": "cupy"}
NO_LABELS = object()

_BLOCK_BYTES = 32 * 2**20
_BLOCK_WORK = 2 * 10**10  # Multiplications: a block ends soon enough to answer Ctrl-C.


def open_table(
    X: Any,
    labels: Any = NO_LABELS,
    *,
    weights: Any = None,
    truth: Any = None,
    ignore_label: Any = None,
    backend: str = "auto",
    missing: str = "auto",
    feature_dim: FeatureDim = None,
    features: Features | None = None,
    n_clusters: int = 1,
    result_width: int = 1,
    once: bool = False,
) -> Table:
    """Check the arguments and plan the blocks. Values are checked as they are read.

    The codes of `truth` are attached to the blocks, and omit no rows. `features` are those of a
    fitted model. `n_clusters` and `result_width` size the blocks, which are cached where they fit
    the budget, unless they are to be read only `once`.
    """
    library = BACKENDS[one_of("backend", backend, BACKENDS)]
    one_of("missing", missing, ("auto", "omit", "raise"))
    if library == "cupy":
        require_gpu(backend)
    source, settings = read_source(X, feature_dim, features), current()
    matrix, (n_rows, n_features) = source.matrix, source.matrix.shape
    if missing == "auto" and source.marks_missing:
        missing = "omit"
    classes, codes = np.empty(0), None
    if labels is not NO_LABELS:
        classes, codes = encode_labels(source.vector("labels", labels), ignore_label)
    if truth is not None:
        truth = encode_labels(source.vector("truth", truth)).codes
    weights = None if weights is None else source.weights(weights)

    lazy, space = is_dask_array(matrix), Space.plain(n_features, _arithmetic_dtype(matrix))
    row_bytes = space.dtype.itemsize * (n_features + 2 * result_width) + 64
    if lazy:
        lengths = [part for length in matrix.chunks[0] for part in _cut_giant(length, row_bytes)]
    else:
        lengths = _block_lengths(matrix.shape, row_bytes, max(n_clusters, len(classes)))
    edges = list(accumulate(lengths, initial=0))
    loader = Loader(space, missing, library, settings.kernels == "portable")
    columns = [chunks_of(values, edges, lazy) for values in (matrix, weights, codes, truth)]
    loads = [
        Deferred(loader.load, (*chunks, n, edges[n]))
        for n, chunks in enumerate(zip(*columns, strict=True))
    ]

    affordable = max(1, settings.planning_memory // (2 * max(lengths) * row_bytes))
    runner = _backend(backend, source, min(settings.n_threads, affordable))
    n_bytes = n_rows * n_features * space.dtype.itemsize
    fits = library != "cupy" and settings.allows_cache(n_bytes + 16 * n_rows)
    parts = runner.cache(loads) if not once and (fits or runner.is_remote) else loads
    like = matrix._meta if lazy else matrix[:0, :]
    masked = (isinstance(getattr(v, "_meta", v), np.ma.MaskedArray) for v in (like, weights))
    masks = missing == "omit" or any(masked)
    on_disk = n_bytes > settings.planning_memory and _is_mapped(matrix)
    return Table(
        runner,
        parts,
        loads if lazy else parts,
        edges,
        space,
        Kind(like, lazy, masks, source.grid),
        streams=on_disk or not isinstance(runner, Threads),
        classes=classes,
        names=source.names,
        features=source.features,
    )


def points_of(points: Host, weights: Host | None = None, projection: Projection = None) -> Points:
    """Over host points that scalek made itself, and so in their own dtype whatever their size."""
    edges = list(accumulate(_block_lengths(points.shape, points[0].nbytes + 64, 1), initial=0))
    space = replace(Space.plain(points.shape[1], points.dtype), projection=projection)
    parts = zip(chunks_of(points, edges, False), chunks_of(weights, edges, False), strict=True)
    blocks = [
        Block(rows, space, own, number=n, start=edges[n]) for n, (rows, own) in enumerate(parts)
    ]
    return measure(
        Table(Threads(current().n_threads), blocks, blocks, edges, space, Kind(points[:0]))
    )


def _backend(name: str, source: Source, n_threads: int) -> Backend:
    if not (is_dask_array(source.matrix) or name.startswith("dask")):
        return Threads(n_threads)
    from scalek.backends.dask import Dask

    return Dask(n_threads, local=name in ("numpy", "cupy") or source.local)


def _is_mapped(array: Any) -> bool:
    return isinstance(array, np.memmap) or (
        isinstance(array, np.ndarray) and _is_mapped(array.base)
    )


def _block_lengths(shape: tuple[int, ...], row_bytes: int, n_clusters: int) -> list[int]:
    """Near-equal lengths. They fix the order of sums, so threads and free memory play no part."""
    n_rows, work_per_row = shape[0], shape[1] + 8
    longest = min(
        min(_BLOCK_BYTES, current().planning_memory // 8) // row_bytes,
        _BLOCK_WORK // (min(n_clusters, n_rows) * work_per_row),
    )
    # Both the number of blocks and their size grow with the job, to feed more threads.
    for_threads = 2 ** int(math.log2(max(1, n_rows * work_per_row / 1e5)) / 2)
    return _even(n_rows, min(n_rows, max(for_threads, math.ceil(n_rows / max(longest, 1)))))


def _cut_giant(length: int, row_bytes: int) -> list[int]:
    """A user's chunk stays whole, unless it is so large that it would leave the threads idle."""
    giant = length * row_bytes > 16 * _BLOCK_BYTES
    return (
        _even(length, min(length, length * row_bytes // (2 * _BLOCK_BYTES))) if giant else [length]
    )


def _even(total: int, count: int) -> list[int]:
    length, longer = divmod(total, count)
    return [length + 1] * longer + [length] * (count - longer)


def chunks_of(values: Array, edges: list[int], lazy: bool) -> list[Any]:
    """Cut at `edges`: into Dask's delayed chunks if both the values and the table are `lazy`."""
    if values is None:
        return [None] * (len(edges) - 1)
    if is_dask_array(values):
        if lazy:
            lengths = tuple(stop - start for start, stop in pairwise(edges))
            return list(values.rechunk((lengths, *values.shape[1:])).to_delayed().ravel())
        values = values.compute()
    return [
        values[(slice(start, stop), ...) if values.ndim > 1 else slice(start, stop)]
        for start, stop in pairwise(edges)
    ]


def _arithmetic_dtype(X: Array) -> type:
    """float32 where it holds every value exactly."""
    if isinstance(X.dtype, np.dtype):
        return np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
    xp = array_namespace(X)
    narrow = (xp.float32, xp.bool, xp.int8, xp.uint8, xp.int16, xp.uint16)
    return np.float32 if X.dtype in narrow else np.float64
