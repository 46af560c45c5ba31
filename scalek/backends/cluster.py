"""Reach a Dask cluster, and check that it can run scalek."""

import warnings
from typing import Any
from weakref import WeakKeyDictionary

from scalek import __version__
from scalek.kernels.devices import require_gpu

_checked: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def connect(address: str) -> Any:
    """A client, with TLS as Dask's configuration sets it."""
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError(
            "a scheduler needs distributed: install scalek with its distributed extra"
        ) from error
    client = Client(address)
    if not client.nthreads():
        warnings.warn("the cluster has no workers, so this waits for one to join", stacklevel=2)
    return client


def require_gpu_workers(client: Any) -> None:
    """Raise, with what is missing, unless every worker has CuPy and a GPU."""
    client.run(require_gpu, "dask-cupy")


def require_scalek(client: Any) -> None:
    """Raise if the scheduler or a worker lacks this version. A task would fail obscurely."""

    def version() -> str:  # Nested, so that it is sent as code and needs no scalek to arrive.
        try:
            return __import__("scalek").__version__
        except ImportError:
            return "none"

    workers = set(client.nthreads())
    if client in _checked and workers <= _checked[client]:
        return
    found = {"the scheduler": client.run_on_scheduler(version)}
    found |= {
        f"the worker at {address}": answer
        for address, answer in client.run(version, on_error="ignore").items()
    }
    for place, answer in found.items():
        if answer != __version__:
            has = "does not have scalek" if answer == "none" else f"has scalek {answer}"
            raise RuntimeError(
                f"{place} {has}, and this program has scalek {__version__}: "
                "install the same version there"
            )
    _checked[client] = workers
