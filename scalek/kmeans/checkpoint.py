"""Save every run's state after each pass, so that a killed fit can go on."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from scalek.data import Points
from scalek.kernels.block import Host
from scalek.kmeans import storage
from scalek.kmeans.lloyd import State


class Checkpoint:
    """The states of a fit's runs, by number, mirrored in a file."""

    def __init__(
        self, path: str | os.PathLike[str], points: Points, settings: dict[str, Any], init: Host
    ) -> None:
        self._path, self._settings = path, settings
        self._identity = _identity(points) | {"init": init}
        self.states: dict[int, State] = {}
        if not Path(path).exists():
            self._write()  # A path that cannot be written fails now, not after the first pass.
            return
        header, arrays = storage.read(path, storage.CHECKPOINT)
        changed = [
            name for name, value in settings.items() if header["settings"].get(name) != value
        ]
        if changed or not _agree(arrays["init"], init):
            names = ", ".join(changed or ["init"])
            raise ValueError(
                f"the checkpoint {path} was made with other settings ({names}): "
                "delete it, or name another"
            )
        if not all(_agree(arrays[name], values) for name, values in self._identity.items()):
            raise ValueError(
                f"the checkpoint {path} was made for other data: delete it, or name another"
            )
        for run, fields in header["runs"].items():
            self.states[int(run)] = State(arrays[f"centers_{run}"], *fields)

    def save(self, run: int, state: State) -> None:
        self.states[run] = state
        self._write()

    def _write(self) -> None:
        header = {
            "settings": self._settings,
            "runs": {run: state[1:] for run, state in self.states.items()},
        }
        centers = {f"centers_{run}": state.centers for run, state in self.states.items()}
        storage.write(self._path, storage.CHECKPOINT, header, self._identity | centers)


def _identity(points: Points) -> dict[str, Host]:
    """What the first pass learns of the data. Other chunks change it by rounding only."""
    summary = points.summary
    mean, spread = summary.means[0], np.sqrt(summary.variances[0])
    sizes = points.edges[-1], points.n_rows, points.space.dtype.itemsize, *summary.weights
    return {
        "sizes": np.array(sizes),
        "means": mean + 2 * np.abs(mean) + spread,  # Never a difference near 0.
        "spreads": spread,
        "pilot": points.pilot[:: max(1, points.pilot.size // 4096)],
    }


def _agree(stored: Host, values: Host) -> bool:
    return stored.shape == values.shape and np.allclose(stored, values, rtol=1e-10, atol=0)
