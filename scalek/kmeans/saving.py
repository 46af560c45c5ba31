"""A fitted model as a header and plain arrays, and back."""

from __future__ import annotations

import inspect
import os
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from scalek.data.containers import host_floats
from scalek.data.grids import Features
from scalek.kernels.block import Host, Space
from scalek.kmeans import storage

if TYPE_CHECKING:
    from scalek.kmeans.model import Model

M = TypeVar("M", bound="Model")
_RESULTS = ("inertia_", "n_iter_", "converged_", "n_omitted_", "n_features_in_")


def plain_settings(model: Model) -> tuple[dict[str, Any], Host]:
    """The settings that JSON can hold, and any initial centres. The backend is not one of them."""
    names = sorted(inspect.signature(type(model)).parameters.keys() - {"backend"})
    settings, centers = {name: getattr(model, name) for name in names}, np.empty(0)
    if not isinstance(model.init, str):
        settings["init"] = "auto"
        centers = centers if callable(model.init) else host_floats(model.init)
    if not isinstance(model.random_state, Integral):
        settings["random_state"] = None
    if isinstance(model.feature_dim, tuple):
        settings["feature_dim"] = list(model.feature_dim)
    return settings, centers


def save(model: Model, path: str | os.PathLike[str]) -> None:
    (settings, init), space, features = plain_settings(model), model._space, model._features
    header = {
        "settings": settings,
        "projection": space.projection,
        "results": {name: getattr(model, name) for name in _RESULTS},
        "feature_names": list(getattr(model, "feature_names_in_", [])),
    }
    arrays = {
        "centers": model.cluster_centers_,
        "shift": space.shift,
        "factor": space.factor,
        "init": init,
    }
    if features is not None:
        header["grid"] = {"variables": features.variables, "dims": list(features.coords)}
        arrays |= {f"coords_{i}": values for i, values in enumerate(features.coords.values())}
        arrays["kept"] = features.kept
    storage.write(path, storage.MODEL, header, arrays)


def load(kind: type[M], path: str | os.PathLike[str]) -> M:
    header, arrays = storage.read(path, storage.MODEL)
    try:
        model = kind(**header["settings"])
        model.init = arrays["init"] if arrays["init"].size else model.init
        centers = model.cluster_centers_ = arrays["centers"]
        model._space = Space(centers.dtype, arrays["shift"], arrays["factor"], header["projection"])
        for name in _RESULTS:
            setattr(model, name, header["results"][name])
        if header["feature_names"]:
            model.feature_names_in_ = np.array(header["feature_names"], object)
        model._features = None
        if grid := header.get("grid"):
            coords = {dim: arrays[f"coords_{i}"] for i, dim in enumerate(grid["dims"])}
            model._features = Features(grid["variables"], coords, arrays["kept"])
        shapes = {centers.shape[1:], arrays["shift"].shape, arrays["factor"].shape}
        usable = len(centers) > 0 and centers.dtype in ("f4", "f8")
        if not usable or shapes != {(model.n_features_in_,)}:
            raise ValueError("its arrays do not fit together")
    except (KeyError, TypeError, ValueError) as error:
        raise storage.damaged(path, storage.MODEL, repr(error)) from error
    return model
