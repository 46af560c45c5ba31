"""What is known of devices, and the copies between them and the host."""

from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_cupy_array


def to_host(array: Any) -> np.ndarray[Any, Any]:
    """A NumPy array with the same values."""
    if isinstance(array, np.ndarray):
        return array
    return array.get() if is_cupy_array(array) else np.from_dlpack(array, device="cpu")


def start_fetch(array: Any) -> Callable[[], np.ndarray[Any, Any]]:
    """`to_host` in two steps. The second does not wait for what was queued after the first."""
    if not is_cupy_array(array):
        return partial(to_host, array)
    import cupy
    import cupyx

    result = array.get(out=cupyx.empty_pinned(array.shape, array.dtype), blocking=False)
    copied = cupy.cuda.get_current_stream().record()

    def finish() -> np.ndarray[Any, Any]:
        copied.synchronize()
        return result

    return finish


def beside(values: Any, like: Any) -> Any:
    """`values` in the library and on the device of `like`."""
    if isinstance(like, np.ndarray):
        return to_host(values)
    if type(values) is type(like):
        return values
    return array_namespace(like).asarray(values, device=device(like))


def copy_into(target: Any, values: Any) -> None:
    """Overwrite an array that is in row order, from the host or from beside it."""
    if is_cupy_array(target) and isinstance(values, np.ndarray):
        target.set(np.ascontiguousarray(values, target.dtype))
    else:
        target[...] = values


def where_true(flags: Any) -> np.ndarray[Any, Any]:
    """The positions of the true ones, on the host."""
    return to_host(array_namespace(flags).nonzero(flags)[0])


def pick(values: Any, positions: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Some entries of a vector, on the host."""
    if isinstance(values, np.ndarray):
        return values[positions]
    return to_host(array_namespace(values).take(values, beside(positions, values)))


def look_up(table: np.ndarray[Any, Any], positions: Any) -> Any:
    """Some entries of a small host vector, beside the positions."""
    if isinstance(positions, np.ndarray):
        return table[positions]
    return array_namespace(positions).take(beside(table, positions), positions)


@cache
def require_gpu(backend: str) -> None:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            f"backend={backend!r} needs CuPy: install scalek with its cuda12 or cuda13 extra"
        ) from error
    if not cupy.is_available():
        raise RuntimeError(
            f"backend={backend!r} needs an NVIDIA GPU and driver, and CuPy finds none"
        )


@cache
def lack_for_fused(number: int) -> str | None:
    """What keeps the fused kernels from running on a GPU, if anything."""
    import cupy

    if find_spec("triton") is None:
        return "Triton is not installed"
    from triton import __version__

    if not __version__.startswith("3.6."):  # Starting its kernels depends on how it calls them.
        return f"Triton is {__version__}, not 3.6"
    capability = int(cupy.cuda.Device(number).compute_capability)
    return None if capability >= 80 else "the GPU's compute capability is below 8.0"


def gpu_names() -> list[str]:
    from cupy.cuda import runtime

    return [
        runtime.getDeviceProperties(i)["name"].decode() for i in range(runtime.getDeviceCount())
    ]
