"""Turn the arguments of a call into a table of blocks."""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_dask_array

from scalek.backends import Deferred
from scalek.backends.threads import Threads
from scalek.checks import one_of
from scalek.data.containers import read_source
from scalek.data.grids import FeatureDim, Features
from scalek.data.labels import encode_labels
from scalek.data.loading import Loader
from scalek.data.placing import Job, fetch_if_small, host_lengths, place
from scalek.data.points import Points, measure
from scalek.data.results import Kind
from scalek.data.table import Table
from scalek.kernels.block import Array, Block, Host, Projection, Space
from scalek.settings import current

BACKENDS = {"auto": None, "numpy": "numpy", "cupy": "cupy", "dask": None, "dask-cupy": "cupy"}
NO_LABELS = object()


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
    sums_only: bool = False,
) -> Table:
    """Check the arguments and plan the blocks. Values are checked as they are read.

    The codes of `truth` are attached to the blocks, and omit no rows. `features` are those of a
    fitted model. `n_clusters`, `result_width` and `sums_only` size the blocks (see `Job`), which
    are cached where they fit the budget, unless they are to be read only `once`.
    """
    library = BACKENDS[one_of("backend", backend, BACKENDS)]
    one_of("missing", missing, ("auto", "omit", "raise"))
    source, settings = read_source(X, feature_dim, features), current()
    matrix = source.matrix
    if missing == "auto" and source.marks_missing:
        missing = "omit"
    labels = None if labels is NO_LABELS else source.vector("labels", labels)
    truth = None if truth is None else source.vector("truth", truth)
    weights = None if weights is None else source.weights(weights)
    masks = missing == "omit" or _is_masked(matrix) or _is_masked(weights)
    chunks = matrix.chunks[0] if is_dask_array(matrix) else None

    space = Space.plain(matrix.shape[1], _arithmetic_dtype(matrix))
    sizing = space.dtype.itemsize, n_clusters, result_width, once, sums_only
    job = Job(matrix, backend, source.local, *sizing)
    like = job.like
    if in_memory := fetch_if_small(job, [labels, truth, weights]):
        matrix, labels, truth, weights = in_memory
    classes, codes = (np.empty(0), None) if labels is None else encode_labels(labels, ignore_label)
    truth = None if truth is None else encode_labels(truth).codes
    job = job._replace(matrix=matrix, n_clusters=max(n_clusters, len(classes)))

    runner, lengths, n_kept, streams, on_device = place(job)
    edges, lazy = list(accumulate(lengths, initial=0)), is_dask_array(matrix)
    n_copiers = 1 if job.uses_dask else settings.n_threads
    loader = Loader(space, missing, library, settings.kernels == "portable", n_copiers)
    loads = _loads(loader, [matrix, weights, codes, truth], edges, lazy)
    parts = runner.cache(loads[:n_kept]) + loads[n_kept:] if n_kept and not once else loads
    return Table(
        runner,
        parts,
        loads if lazy else parts,
        edges,
        space,
        Kind(like, lazy, masks, source.grid, chunks),
        streams,
        on_device,
        classes=classes,
        names=source.names,
        features=source.features,
    )


def points_of(points: Host, weights: Host | None = None, projection: Projection = None) -> Points:
    """Over host points that scalek made itself, and so in their own dtype whatever their size."""
    lengths = host_lengths(Job(points, "numpy", True, points.itemsize, result_width=0))
    edges = list(accumulate(lengths, initial=0))
    space = replace(Space.plain(points.shape[1], points.dtype), projection=projection)
    parts = zip(chunks_of(points, edges, False), chunks_of(weights, edges, False), strict=True)
    blocks = [
        Block(rows, space, own, number=n, start=edges[n]) for n, (rows, own) in enumerate(parts)
    ]
    return measure(
        Table(Threads(current().n_threads), blocks, blocks, edges, space, Kind(points[:0]))
    )


def chunks_of(values: Array, edges: list[int], lazy: bool) -> list[Any]:
    """Cut at `edges`: into Dask's delayed chunks if both the values and the table are `lazy`."""
    if values is None:
        return [None] * (len(edges) - 1)
    if is_dask_array(values):
        if lazy:
            from scalek.backends.graph import delayed_chunks

            lengths = tuple(stop - start for start, stop in pairwise(edges))
            return delayed_chunks(values.rechunk((lengths, *values.shape[1:])))
        values = values.compute()
    return [
        values[(slice(start, stop), ...) if values.ndim > 1 else slice(start, stop)]
        for start, stop in pairwise(edges)
    ]


def _loads(loader: Loader, columns: list[Array], edges: list[int], lazy: bool) -> list[Deferred]:
    by_block = zip(*(chunks_of(values, edges, lazy) for values in columns), strict=True)
    return [Deferred(loader.load, (*chunks, n, edges[n])) for n, chunks in enumerate(by_block)]


def _is_masked(values: Array) -> bool:
    return isinstance(getattr(values, "_meta", values), np.ma.MaskedArray)


def _arithmetic_dtype(X: Array) -> type:
    """float32 where it holds every value exactly."""
    if isinstance(X.dtype, np.dtype):
        return np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
    xp = array_namespace(X)
    narrow = (xp.float32, xp.bool, xp.int8, xp.uint8, xp.int16, xp.uint16)
    return np.float32 if X.dtype in narrow else np.float64
