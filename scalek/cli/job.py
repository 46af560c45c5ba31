"""Turn the arguments into data, and check that the outputs can be written."""

import glob
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from scalek.backends.cluster import connect
from scalek.cli import output
from scalek.cli.output import Output
from scalek.data import Points, open_table, survey
from scalek.files.opening import read, read_labels
from scalek.files.request import Request, extension
from scalek.files.writing import check_label_path
from scalek.settings import config, current

_ROLES = ("truth", "by", "weights")  # Each takes a column or a file.
_OUTPUTS = ("labels", "model", "report", "checkpoint")
_AREA = "cos-latitude"
_LATITUDE_UNITS = ("degrees_north", "degree_north", "degrees_N", "degree_N")


@dataclass(frozen=True)
class Job:
    """The data that a command works on."""

    path: str
    X: Any
    skipped: dict[str, str]
    truth: Any
    by: Any
    weights: Any
    options: dict[str, Any]  # Keywords that fits, sweeps and silhouettes all take.

    def survey(self, **labelling: Any) -> Points:
        """Check and measure the data. `labelling` is for `open_table`."""
        reading = {name: self.options[name] for name in ("backend", "missing", "feature_dim")}
        table = open_table(self.X, weights=self.weights, once=True, **reading, **labelling)
        return survey(table, self.options["scale"])

    def facts(self, points: Points) -> Output:
        """What was read, and whether it wants scaling."""
        names = points.feature_names if points.names else list(map(str, range(points.n_features)))
        facts = output.facts(self.path, names, self.skipped, points.n_rows, points.n_omitted)
        if self.options["scale"] is not None:
            return facts
        return output.joined(facts, output.scaling_hint(points.summary.variances[0], names))


def on_data(command: Callable[[Namespace], Output]) -> Callable[[Namespace], Output]:
    """Run a command with the settings and the cluster that its arguments name."""

    @wraps(command)
    def run(arguments: Namespace) -> Output:
        progress = sys.stderr.isatty()
        with config(threads=arguments.threads, memory=arguments.memory, progress=progress):
            _check_outputs(arguments)
            with connect(arguments.scheduler) if arguments.scheduler else nullcontext():
                return command(arguments)

    return run


def load(arguments: Namespace, columns: Sequence[str] | None = None) -> Job:
    """`columns` stand in for any that the arguments do not name."""
    named = {role: name for role in _ROLES if (name := getattr(arguments, role)) is not None}
    if by_area := arguments.weights == _AREA:
        del named["weights"]
    on_dask = arguments.scheduler is not None or arguments.backend.startswith("dask")
    request = Request(
        columns=arguments.columns or columns,
        extras=[name for name in named.values() if not _is_path(name)],
        encoding=arguments.encoding,
        separator=arguments.separator,
        decimal=arguments.decimal,
        header=arguments.header,
        room=0 if on_dask else current().planning_memory // 4,  # In memory, a fit can keep bounds.
    )
    contents = read(arguments.file, request)
    found = {
        role: read_labels(name, request) if _is_path(name) else contents.extras[name]
        for role, name in named.items()
    }
    if by_area:
        found["weights"] = _cell_areas(contents.X)
    options = {
        "backend": "dask" if on_dask and arguments.backend == "auto" else arguments.backend,
        "scale": arguments.scale,
        "missing": "omit",
        "feature_dim": arguments.feature_dim,
        "metric": arguments.metric or "euclidean",
        "random_state": arguments.seed,
    }
    truth, by, weights = map(found.get, _ROLES)
    return Job(arguments.file, contents.X, contents.skipped, truth, by, weights, options)


def _check_outputs(arguments: Namespace) -> None:
    """Before any work: no output may be an input, part of one, or another output."""
    inputs = filter(None, (getattr(arguments, role) for role in ("file", "saved_model", *_ROLES)))
    taken = [path for name in inputs for path in _local_paths(name)]
    for name in filter(None, (getattr(arguments, role) for role in _OUTPUTS)):
        path = Path(name).resolve()
        for other in taken:
            if _overlap(path, other.resolve()):
                raise ValueError(f"will not write {name}, because that would change {other}")
        if not path.parent.is_dir():
            raise FileNotFoundError(f"cannot write {name}: there is no folder {path.parent}")
        if name == arguments.labels:
            check_label_path(name)
        elif path.is_dir():
            raise IsADirectoryError(f"cannot write {name}: it is a folder")
        taken.append(Path(name))


def _local_paths(name: str) -> Iterator[Path]:
    """What exists here under a name, a glob, or a URL that may end a chain."""
    if (url := name.rsplit("::", 1)[-1]).startswith(("file:", "local:", "~")):
        name = fsspec.url_to_fs(url)[1]
    return (Path(match) for match in (name, *glob.glob(name)) if os.path.exists(match))


def _overlap(first: Path, second: Path) -> bool:
    same = first.exists() and second.exists() and first.samefile(second)
    return same or first.is_relative_to(second) or second.is_relative_to(first)


def _is_path(name: str) -> bool:
    """A file needs an extension, so that a file called "class" cannot hide that column."""
    return "://" in name or (extension(name) != "" and os.path.exists(name))


def _cell_areas(X: Any) -> Any:
    for name, coord in getattr(X, "coords", {}).items():
        if coord.attrs.get("units") in _LATITUDE_UNITS or str(name).lower() in ("lat", "latitude"):
            return np.cos(np.deg2rad(coord.astype(float))).clip(min=0)
    raise ValueError(f"--weights {_AREA} needs a latitude coordinate, and the data has none")
