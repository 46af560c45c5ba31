"""Tasks on one GPU, and the copies that bring it host data."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import runtime

from scalek.backends.threads import Threads
from scalek.kernels.block import Array, Host

_PIECE_BYTES = 8 * 2**20
_pinned: set[range] = set()  # Addresses
_local = threading.local()


class Gpu(Threads):
    """Threads that all work on the caller's stream, and so in the order that the caller expects."""

    def __init__(self, n_threads: int, keeps_state: bool) -> None:
        super().__init__(n_threads)
        self.keeps_state = keeps_state
        self._device, self._stream = cupy.cuda.Device().id, cupy.cuda.get_current_stream()

    def help_with(self, work: Callable[[], None]) -> None:
        with cupy.cuda.Device(self._device), self._stream:
            work()

    def pin(self, rows: Host) -> None:
        """While this backend lives, let the GPU read an array in place. The driver may refuse."""
        span = range(rows.ctypes.data, rows.ctypes.data + rows.nbytes)
        with suppress(runtime.CUDARuntimeError):
            runtime.hostRegister(span.start, len(span), 0)
            _pinned.add(span)
            weakref.finalize(self, _unpin, span, rows)


def _unpin(span: range, owner: Host) -> None:
    _pinned.remove(span)
    runtime.hostUnregister(span.start)


def require_current(like: Array) -> None:
    """As in CuPy itself, work happens on the current GPU."""
    if isinstance(like, cupy.ndarray) and like.device != (current := cupy.cuda.Device()):
        raise ValueError(
            f"X is on GPU {like.device.id}, and the current one is {current.id}: "
            "make this call inside `with X.device:`"
        )


def memory() -> tuple[int, int]:
    """Free and total bytes. What CuPy holds in reserve counts as free."""
    free, total = cupy.cuda.Device().mem_info
    return free + cupy.get_default_memory_pool().free_bytes(), total


def upload(rows: Host, n_threads: int) -> Array:
    """Copy to the current GPU, while it goes on computing.

    Only pinned memory moves at the speed of the bus, and filling it takes several threads.
    """
    if rows.nbytes <= _PIECE_BYTES:
        return cupy.asarray(rows, order="C")
    ends = rows.ctypes.data, rows.ctypes.data + rows.nbytes - 1
    in_place = rows.flags.c_contiguous and any(
        ends[0] in span and ends[1] in span for span in tuple(_pinned)
    )
    result = cupy.empty(rows.shape, rows.dtype)
    step = len(rows) if in_place else max(1, _PIECE_BYTES // rows[0].nbytes)
    # Kernels that are still queued may use what this memory held before.
    vacated = cupy.cuda.get_current_stream().record()

    def copy(start: int) -> None:
        piece = rows[start : start + step]
        with cupy.cuda.Device(result.device.id) as device:
            staged, stream = _staging(piece[:0] if in_place else piece, device.id)
            if in_place:
                staged = piece
            else:
                np.copyto(staged, piece)
            stream.wait_event(vacated)
            target = result.data + start * rows[0].nbytes
            target.copy_from_host_async(staged.ctypes.data, staged.nbytes, stream)
            stream.synchronize()

    Threads(n_threads).collect(copy, range(0, len(rows), step))
    return result


def _staging(like: Host, device: int) -> tuple[Host, Any]:
    """This thread's pinned array of the same shape, and its stream for copies."""
    own = vars(_local).setdefault("by_device", {})
    if device not in own or own[device][0].nbytes < like.nbytes:
        buffer = cupyx.empty_pinned(max(_PIECE_BYTES, like.nbytes), np.uint8)
        own[device] = buffer, cupy.cuda.Stream(non_blocking=True)
    buffer, stream = own[device]
    return buffer[: like.nbytes].view(like.dtype).reshape(like.shape), stream
