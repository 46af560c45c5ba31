"""What can run on this machine."""

import platform
from argparse import Namespace
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from scalek import __version__
from scalek.cli.output import Output
from scalek.kernels.cpu.tiles import instruction_set
from scalek.kernels.devices import gpu_names, lack_for_fused, require_gpu
from scalek.settings import current

_PACKAGES = (
    "numpy",
    "numba",
    "triton",
    "dask",
    "distributed",
    "xarray",
    "zarr",
    "h5py",
    "netCDF4",
    "rioxarray",
)


def info(arguments: Namespace) -> Output:
    fields = _describe_machine()
    return Output([f"{name}: {value}" for name, value in fields.items()], fields)


def _describe_machine() -> dict[str, Any]:
    name, bits = instruction_set()
    try:
        require_gpu("cupy")
        gpus, gpu_backends = gpu_names(), ["cupy", "dask-cupy"]
        lack = lack_for_fused(0)
        gpu_kernels = f"portable ({lack})" if lack else "fused"
    except (ImportError, RuntimeError) as error:
        gpus, gpu_backends, gpu_kernels = [f"none ({error})"], [], "none"
    return {
        "scalek": __version__,
        "python": platform.python_version(),
        "backends": ", ".join(["numpy", "dask", *gpu_backends]),
        "threads": current().n_threads,
        "cpu kernels": f"tuned, for {name}",
        "vector bits": bits,
        "gpus": ", ".join(gpus),
        "gpu kernels": gpu_kernels,
    } | {package: _version(package) for package in _PACKAGES}


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"
