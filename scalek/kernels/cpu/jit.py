"""All Numba policy.

Kernels are serial and release the GIL: Numba's own thread pools can abort under Dask's
threads and do not survive a fork, so the backends supply the parallelism.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

_HERE = Path(__file__).parent
_FILES = [*sorted(_HERE.glob("*.py")), _HERE.parent / "records.py"]  # For its constants.
_SOURCES = b"".join(path.read_bytes() for path in _FILES)
_FINGERPRINT = hashlib.sha256(_SOURCES).hexdigest()[:8]
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep it on disk for later processes."""
    # Numba notices edits to the defining file only. The name of the cache file covers the rest.
    function.__qualname__ += f"_{_FINGERPRINT}"
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable, so every process compiles.
        compiled.enable_caching()
    return compiled


def allocator(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, and that may return new arrays."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It counts no references, so cannot allocate."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper into its callers: for inner loops, and to keep vectors in registers."""
    options = {"no_cpython_wrapper": True, "_nrt": False, "forceinline": True}
    return numba.njit(**options, **_OPTIONS)(function)
