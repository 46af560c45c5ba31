import os
from pathlib import Path

import array_api_strict
import dask.array as da
import matplotlib
import numpy as np
import pytest
from hypothesis import settings

import scalek
from scalek.kernels.devices import to_host

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def host(result):
    """Any per-row result as a NumPy array."""
    return to_host(result.compute() if hasattr(result, "compute") else result)


def uneven_chunks(array):
    cuts = np.unique((len(array) * np.array([0, 0.1, 0.55, 0.6, 1])).astype(int))
    return da.from_array(array, (tuple(np.diff(cuts).tolist()), *array.shape[1:]))


def on_other_device(array):
    """Here, any stray conversion to NumPy raises."""
    return array_api_strict.asarray(array, device=array_api_strict.Device("device1"))


@pytest.fixture(params=["numpy", "portable", "strict", "dask", "cupy"])
def put(request):
    """Moves a NumPy array to each backend in turn."""
    convert = {"strict": on_other_device, "dask": uneven_chunks}.get(request.param, np.asarray)
    if request.param == "cupy":
        cupy = pytest.importorskip("cupy")
        if not cupy.is_available():
            pytest.skip("there is no GPU")
        convert = cupy.asarray
    with scalek.config(kernels="portable" if request.param == "portable" else "auto"):
        yield lambda array: convert(np.asarray(array))


@pytest.fixture(scope="session")
def reference():
    """The folder of public reference data."""
    if "SCALEK_REFERENCE_DATA" not in os.environ:
        pytest.skip("SCALEK_REFERENCE_DATA is not set")
    return Path(os.environ["SCALEK_REFERENCE_DATA"]).resolve()
