import os
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import array_api_strict
import dask.array as da
import matplotlib
import numpy as np
import pytest
from hypothesis import settings
from numpy.lib.array_utils import byte_bounds

import scalek
from scalek.data import inputs, placing
from scalek.kernels.devices import to_host
from scalek.kmeans import run

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
SMALL_ROWS = placing.SMALL_ROWS
HAS_GPU = find_spec("cupy") is not None and __import__("cupy").is_available()
if HAS_GPU and os.environ.get("SCALEK_TEST_WITHOUT_POOL"):
    __import__("cupy").cuda.set_allocator(None)


def host(result):
    """Any per-row result as a NumPy array."""
    return to_host(result.compute() if hasattr(result, "compute") else result)


def uneven_chunks(array):
    cuts = np.unique((len(array) * np.array([0, 0.1, 0.55, 0.6, 1])).astype(int))
    return da.from_array(array, (tuple(np.diff(cuts).tolist()), *array.shape[1:]))


def on_other_device(array):
    """Here, any stray conversion to NumPy raises."""
    return array_api_strict.asarray(array, device=array_api_strict.Device("device1"))


def on_gpu(array):
    """With the same strides."""
    import cupy

    if not array.dtype.isnative or not array.size:
        return cupy.asarray(array.astype(array.dtype.newbyteorder("=")))
    low, high = byte_bounds(array)
    memory = cupy.empty(high - low, np.uint8)
    memory.data.copy_from_host(low, high - low)
    return cupy.ndarray(
        array.shape, array.dtype, memory.data + (array.ctypes.data - low), array.strides
    )


def place_streamed(job):
    """As for backend="cupy" on data too large for the GPU: in a few blocks, of which one stays."""
    placement = placing.place(job._replace(backend="cupy"))
    if job.uses_dask:
        return placement
    lengths = [len(part) for part in np.array_split(job.matrix, min(3, len(job.matrix)))]
    return placement._replace(lengths=lengths, n_kept=1, streams=True)


PLACES = {
    "numpy": np.asarray,
    "portable": np.asarray,
    "strict": on_other_device,
    "dask": uneven_chunks,
    "dask-small": uneven_chunks,
    "cupy": on_gpu,
    "cupy-portable": on_gpu,
    "cupy-streamed": np.asarray,
    "cupy-dask": lambda array: uneven_chunks(on_gpu(array)),
}


def places(*names):
    return [pytest.param(name, marks=[pytest.mark.gpu] * ("cupy" in name)) for name in names]


@contextmanager
def placed(name):
    """Yields a function that moves a NumPy array there."""
    with ExitStack() as stack:
        stack.enter_context(scalek.config(kernels="portable" if "portable" in name else "auto"))
        if name in ("strict", "cupy"):
            stack.enter_context(patch.object(run, "AHEAD_WORK", 0))
        if name == "dask-small":
            stack.enter_context(patch.object(placing, "SMALL_ROWS", SMALL_ROWS))
        if name == "cupy-streamed":
            stack.enter_context(patch.dict(inputs.BACKENDS, auto="cupy"))
            stack.enter_context(patch.object(inputs, "place", place_streamed))
        yield lambda array: PLACES[name](np.asarray(array))


@pytest.fixture(params=places(*PLACES))
def put(request):
    """Moves a NumPy array to each backend in turn."""
    with placed(request.param) as move:
        yield move


@pytest.fixture(autouse=True)
def _small_arrays_stay_on_dask(monkeypatch):
    """Or the tests' data, which is small, would never meet that backend."""
    monkeypatch.setattr(placing, "SMALL_ROWS", 0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        (pytest.fail if os.environ.get("SCALEK_REQUIRE_GPU") else pytest.skip)("there is no GPU")


@pytest.fixture(scope="session")
def reference():
    """The folder of public reference data."""
    if "SCALEK_REFERENCE_DATA" not in os.environ:
        pytest.skip("SCALEK_REFERENCE_DATA is not set")
    return Path(os.environ["SCALEK_REFERENCE_DATA"]).resolve()
