"""Decode whole rows of a local Zarr array straight into their place.

Zarr holds three copies of a chunk on the way, each made by another thread, and the allocator
keeps memory for every such thread. This covers its default encoding, and leaves the rest to it.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from scalek.kernels.block import Host

_UNWRITTEN = np.frombuffer(b"\x8f\x1b\xe4\x37", np.uint8)  # Shows up a chunk that is too short.


def has_plain_rows(array: Any) -> bool:
    """Whether each chunk is a local file of whole rows of numbers, compressed with Zstandard."""
    codecs = list(getattr(getattr(array, "metadata", None), "codecs", []))
    if len(codecs) != 2:  # Format 2 has none, nor has Zarr 2 the classes below.
        return False
    from zarr.codecs import BytesCodec, ZstdCodec

    from scalek.data.zarr_store import FolderStore

    return (
        type(array.store) is FolderStore
        and list(map(type, codecs)) == [BytesCodec, ZstdCodec]
        and codecs[0].to_dict() == BytesCodec().to_dict()  # In this machine's byte order.
        and array.dtype.kind in "iuf"
        and array.dtype.isnative
        and array.ndim == 2
        and array.chunks[1] == array.shape[1]
    )


class ZarrRows:
    """Slices like the array that it wraps."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.ndim, self.dtype = array, array.shape, array.ndim, array.dtype

    def __getitem__(self, index: Any) -> Host:
        if self._is_whole_rows(index):
            # Zarr fills a chunk that is absent, and says what is wrong with one that is damaged.
            with suppress(OSError, RuntimeError, ValueError):
                return self._rows(*index[0].indices(self.shape[0])[:2])
        return self._array[index]

    def _is_whole_rows(self, index: Any) -> bool:
        if not isinstance(index, tuple) or list(map(type, index)) != [slice, slice]:
            return False
        rows, columns = (range(size)[part] for part, size in zip(index, self.shape, strict=True))
        aligned = len(rows) > 0 and rows.step == 1 and rows.start % self._array.chunks[0] == 0
        return aligned and columns == range(self.shape[1])

    def _rows(self, start: int, stop: int) -> Host:
        length = self._array.chunks[0]
        numbers = range(start // length, -(-stop // length))
        chunks = np.empty((len(numbers), length * self.shape[1]), self.dtype)
        for number, chunk in zip(numbers, chunks, strict=True):
            self._decode(number, chunk.view(np.uint8))
        return chunks.reshape(-1, self.shape[1])[: stop - start]

    def _decode(self, number: int, target: Host) -> None:
        from numcodecs import Zstd

        array, end = self._array, target[-len(_UNWRITTEN) :]
        path = array.store.root / array.path / array.metadata.encode_chunk_key((number, 0))
        end[:] = _UNWRITTEN
        Zstd().decode(np.memmap(path, mode="r"), target)
        if np.array_equal(end, _UNWRITTEN):
            raise ValueError(f"{path} may be too short")
