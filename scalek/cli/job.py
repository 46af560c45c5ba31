"""Turn the arguments into data, and check that the outputs can be written."""

import glob
import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from scalek.files.opening import read, read_labels
from scalek.files.request import Request, extension
from scalek.files.writing import check_label_path
from scalek.settings import current

_ROLES = ("truth", "by", "weights")  # Each takes a column or a file.
_AREA = "cos-latitude"
_LATITUDE_UNITS = ("degrees_north", "degree_north", "degrees_N", "degree_N")


@dataclass(frozen=True)
class Job:
    """The data that a command works on."""

    X: Any
    skipped: dict[str, str]
    truth: Any
    by: Any
    weights: Any
    options: dict[str, Any]  # The keywords that every function of `X` takes.


def load(arguments: Namespace, columns: Sequence[str] | None = None) -> Job:
    """`columns` stand in for any that the arguments do not name."""
    named = {role: name for role in _ROLES if (name := getattr(arguments, role)) is not None}
    files = {role: name for role, name in named.items() if _is_path(name)}
    extras = [name for role, name in named.items() if role not in files and name != _AREA]
    on_dask = arguments.scheduler is not None or arguments.backend.startswith("dask")
    request = Request(
        columns=arguments.columns or columns,
        extras=extras,
        encoding=arguments.encoding,
        separator=arguments.separator,
        decimal=arguments.decimal,
        header=arguments.header,
        room=0 if on_dask else current().planning_memory // 4,  # In memory, a fit can keep bounds.
    )
    contents = read(arguments.file, request)
    X = contents.X
    found = {
        role: read_labels(name, request) if role in files else contents.extras.get(name)
        for role, name in named.items()
    }
    if arguments.weights == _AREA:
        found["weights"] = _cell_areas(X)
    backend = "dask" if arguments.scheduler and arguments.backend == "auto" else arguments.backend
    options = {
        "backend": backend,
        "scale": arguments.scale,
        "missing": "omit",
        "feature_dim": arguments.feature_dim,
    }
    truth, by, weights = map(found.get, _ROLES)
    return Job(X, contents.skipped, truth, by, weights, options)


def check_outputs(arguments: Namespace) -> None:
    """Before any work: no output may be an input, part of one, or another output."""
    given = [getattr(arguments, role) for role in ("file", "saved_model", *_ROLES)]
    # A local file may also be named by a URL, alone or at the end of a chain.
    given = [
        fsspec.url_to_fs(name.rsplit("::", 1)[-1])[1] if _is_local_url(name) else name
        for name in given
    ]
    taken = [
        Path(match)
        for name in given
        if name
        for match in (name, *glob.glob(name))
        if os.path.exists(match)
    ]
    outputs = [getattr(arguments, role) for role in ("labels", "model", "report", "checkpoint")]
    for name in filter(None, outputs):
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


def _is_local_url(name: str | None) -> bool:
    return name is not None and name.rsplit("::", 1)[-1].startswith(("file:", "local:", "~"))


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
