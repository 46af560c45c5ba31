"""Every copy between the host and a device."""

from functools import cache

import numpy as np
from array_api_compat import array_namespace, device

from scalek.kernels.block import Array, Host


def to_host(array: Array) -> Host:
    """A NumPy array with the same values."""
    return array if isinstance(array, np.ndarray) else np.from_dlpack(array, device="cpu")


def beside(values: Array, like: Array) -> Array:
    """`values` in the library and on the device of `like`."""
    if isinstance(like, np.ndarray):
        return to_host(values)
    return array_namespace(like).asarray(values, device=device(like))


@cache
def require_gpu(backend: str) -> None:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            f"backend={backend!r} needs CuPy: install scalek with its cuda12 or cuda13 extra"
        ) from error
    if backend == "cupy" and not cupy.is_available():  # Under Dask, the workers hold the GPUs.
        raise RuntimeError("backend='cupy' needs an NVIDIA GPU and driver, and CuPy finds none")


def gpu_names() -> list[str]:
    from cupy.cuda import runtime

    return [
        runtime.getDeviceProperties(i)["name"].decode() for i in range(runtime.getDeviceCount())
    ]
