"""Per-row results in the kind of the input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from scalek.backends import Backend, same
from scalek.data.grids import Grid
from scalek.kernels.block import Array, Block
from scalek.kernels.devices import beside


@dataclass(frozen=True)
class Kind:
    """What sort of array the input was."""

    like: Array  # An empty array of the library and device of the input, or of its chunks.
    lazy: bool = False
    masks: bool = False  # Whether labels mark omitted rows with a mask.
    grid: Grid | None = None
    chunks: tuple[int, ...] | None = None  # Chunk lengths of Dask input, even if it was fetched.

    def assemble(
        self,
        backend: Backend,
        parts: Sequence[Any],
        edges: list[int],
        task: Callable[[Block], Array],
        dtype: np.dtype,
        width: int | None,
    ) -> Array:
        """The task's values for all rows, as a flat array. Omitted rows get -1 or NaN."""
        like, row_shape = self.like, () if width is None else (width,)
        on_host = isinstance(like, np.ndarray)
        masked = self.masks and on_host and dtype.kind == "i" and not self.grid
        mark = _mask_gaps if masked else same

        def piece(block: Block) -> Array:
            return _with_gaps(beside(task(block), like), block)

        if self.lazy:
            from scalek.backends.dask import stack

            meta = mark(beside(np.empty((0, *row_shape), dtype), like))
            return stack(lambda block: mark(piece(block)), parts, np.diff(edges).tolist(), meta)
        if len(parts) == 1 or not (on_host and backend.keeps_state):
            pieces = backend.collect(piece, parts)
            return mark(pieces[0] if len(pieces) == 1 else array_namespace(like).concat(pieces))
        values = np.empty((edges[-1], *row_shape), dtype)

        def fill(block: Block) -> None:
            part = values[block.start : edges[block.number + 1]]
            found = piece(block._replace(room=part) if block.kept is None else block)
            if found is not part:
                part[...] = found

        backend.collect(fill, parts)
        return mark(values)

    def shaped(self, values: Array, name: str) -> Any:
        """Flat values in the input's chunks and on its grid, if it has those."""
        if self.chunks is not None and not self.lazy:
            from scalek.backends.dask import chunked

            values = chunked(values, self.chunks)
        return values if self.grid is None else self.grid.restore(values, name)


def _with_gaps(values: Array, block: Block) -> Array:
    if block.kept is None:
        return values
    xp = array_namespace(values)
    gap = -1 if xp.isdtype(values.dtype, "integral") else np.nan
    extra = xp.astype(beside(np.full((1, *values.shape[1:]), gap), values), values.dtype)
    places = np.cumsum(block.kept) * block.kept
    return xp.take(xp.concat([extra, values]), beside(places, values), axis=0)


def _mask_gaps(labels: Array) -> Array:
    return np.ma.MaskedArray(labels, labels == -1, fill_value=-1)
