"""Two labellings of the same rows, chunk by chunk."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, TypeVar

from array_api_compat import is_dask_array

from scalek.backends import Backend, Deferred, same
from scalek.backends.threads import Threads
from scalek.data.containers import as_vector, is_instance
from scalek.data.grids import Grid
from scalek.data.inputs import chunks_of
from scalek.data.labels import Labels, encode_labels
from scalek.kernels.block import Array
from scalek.settings import current

T = TypeVar("T")

_CHUNK_ROWS = 2**20


def fold_pairs(
    first: Any,
    second: Any,
    ignore_label: Any,
    task: Callable[[Labels, Labels], T],
    merge: Callable[[T, T], T],
) -> T:
    """Merge the task's results over aligned chunks. Each chunk has its own numbering."""
    first, second = _aligned(first, second)
    lazy = [labels for labels in (first, second) if is_dask_array(labels)]
    backend: Backend = Threads(current().n_threads)
    edges = [*range(0, max(1, len(first)), _CHUNK_ROWS), len(first)]
    if lazy:
        from scalek.backends.dask import Dask

        backend = Dask(current().n_threads, local=False)
        edges = list(accumulate(lazy[0].chunks[0], initial=0))

    def run(*chunks: Array) -> T:
        return task(*(encode_labels(as_vector("labels", chunk), ignore_label) for chunk in chunks))

    pairs = zip(*(chunks_of(labels, edges, bool(lazy)) for labels in (first, second)), strict=True)
    return backend.fold(same, [Deferred(run, pair) for pair in pairs], merge)


def _aligned(first: Any, second: Any) -> tuple[Array, Array]:
    grids = [labels for labels in (first, second) if is_instance(labels, "xarray", "DataArray")]
    if grids:
        grid = Grid.of(widest := max(grids, key=lambda array: array.ndim), widest.dims)
        first, second = grid.flatten("labels_true", first), grid.flatten("labels_pred", second)
    first = as_vector("labels_true", first)
    return first, as_vector("labels_pred", second, len(first))
