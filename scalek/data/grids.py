"""xarray objects as rows of features, and per-row results back on the grid."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, is_dask_array

from scalek.kernels.block import Array, Host
from scalek.kernels.devices import to_host
from scalek.lazy import lazy

FeatureDim: TypeAlias = Hashable | Sequence[Hashable] | None

_FEATURE_NAMES = {
    "band",
    "bands",
    "channel",
    "column",
    "feature",
    "features",
    "variable",
    "wavelength",
}
_FILL_ATTRIBUTES = ("_FillValue", "missing_value", "nodata")
_ARRAY = ""  # Stands for the name of a DataArray, which plays no part in matching.


@dataclass(frozen=True)
class Features:
    """What the columns of a flattened xarray object stand for."""

    variables: dict[str, list[str]]  # The feature dimensions of each variable.
    coords: dict[str, Host]
    kept: Host  # The columns that are in use.

    @lazy
    def names(self) -> list[str]:
        """Of the columns in use."""
        ticks = {
            dim: [f"{dim}={_tick(value)}" for value in values]
            for dim, values in self.coords.items()
        }
        names = []
        for variable, dims in self.variables.items():
            if variable == _ARRAY and len(dims) == 1 and self.coords[dims[0]].dtype.kind == "U":
                names += self.coords[dims[0]].tolist()
                continue
            for place in map(", ".join, product(*(ticks[dim] for dim in dims))):
                names.append(
                    f"{variable}[{place}]" if variable and place else variable or place or "value"
                )
        return [names[column] for column in self.kept]

    def label(self, centers: Host) -> Any:
        """Rows of features as an xarray object over "cluster", with NaN in dropped features."""
        import xarray as xr

        shapes = [[len(self.coords[dim]) for dim in dims] for dims in self.variables.values()]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        full = np.full((len(centers), ends[-1]), np.nan, centers.dtype)
        full[:, self.kept] = centers
        parts = zip(self.variables.items(), shapes, np.split(full, ends[:-1], 1), strict=True)
        arrays = {
            name: (["cluster", *dims], values.reshape(len(centers), *shape))
            for (name, dims), shape, values in parts
        }
        dataset = xr.Dataset(arrays, {"cluster": np.arange(len(centers)), **self.coords})
        return dataset[_ARRAY].rename("center") if _ARRAY in arrays else dataset


@dataclass(frozen=True)
class Grid:
    """The sample dimensions of an xarray object."""

    sizes: dict[Hashable, int]
    coords: Any
    grid_mapping: str | None = None

    @classmethod
    def of(cls, array: Any, dims: Sequence[Hashable]) -> Grid:
        others = [name for name, coord in array.coords.items() if not set(coord.dims) <= set(dims)]
        mapping = array.encoding.get("grid_mapping", array.attrs.get("grid_mapping"))
        coords = array.coords.to_dataset().drop_vars(others).coords
        sizes = {dim: array.sizes[dim] for dim in dims}
        return cls(sizes, coords, mapping if mapping in coords else None)

    def flatten(self, name: str, array: Any) -> Array:
        """A value for each row. A DataArray is matched and broadcast by name."""
        if not hasattr(array, "coords"):
            shape = tuple(self.sizes.values())
            on_grid = len(shape) > 1 and getattr(array, "shape", None) == shape
            return array.reshape(-1) if on_grid else array
        if extra := [dim for dim in array.dims if dim not in self.sizes]:
            raise ValueError(
                f"{name} has the dimensions {extra}, but the samples lie along {list(self.sizes)}"
            )
        for dim in array.dims:
            order = slice(None) if array.sizes[dim] == self.sizes[dim] else None
            if order is not None and dim in self.coords.indexes and dim in array.indexes:
                order = _order(self.coords.indexes[dim], array.indexes[dim])
            if order is None:
                raise ValueError(f"{name} is on another grid: its {dim!r} coordinates do not align")
            array = array.isel({dim: order})
        return _columns(array.variable.set_dims(self.sizes), list(self.sizes), [])[:, 0]

    def restore(self, values: Array, name: str) -> Any:
        """Per-row values on the grid. A second axis becomes "cluster"."""
        import xarray as xr

        integral = np.dtype(values.dtype).kind == "i"
        values = values.reshape((*self.sizes.values(), *values.shape[1:]))
        dims = [*self.sizes, "cluster"][: values.ndim]
        attrs = {"_FillValue": values.dtype.type(-1)} if integral else {}
        result = xr.DataArray(values, self.coords, dims, name, attrs)
        if self.grid_mapping is not None:
            result.encoding["grid_mapping"] = self.grid_mapping
        return result


def flatten(
    X: Any, feature_dim: FeatureDim, fitted: Features | None
) -> tuple[Array, Grid, Features]:
    """The matrix of an xarray object; with `fitted`, of just those features in their order."""
    arrays = _variables(X, fitted)
    dims = _feature_dims(X, feature_dim) if fitted is None else list(fitted.coords)
    dims = [dim for dim in dims if dim in X.dims]
    first = next(iter(arrays.values()))
    grid = Grid.of(first, [dim for dim in first.dims if dim not in dims])
    if not grid.sizes:
        raise ValueError(
            f"all of the dimensions {list(first.dims)} are features, so there are no samples"
        )
    if any(set(array.dims) - set(dims) != set(grid.sizes) for array in arrays.values()):
        listed = ", ".join(f"{name} {array.dims}" for name, array in arrays.items())
        raise ValueError(
            f"the variables must share their sample dimensions, so select some of: {listed}"
        )
    variables = {name: [dim for dim in dims if dim in array.dims] for name, array in arrays.items()}
    parts = [
        _columns(arrays[name].variable, list(grid.sizes), own) for name, own in variables.items()
    ]
    matrix = parts[0] if len(parts) == 1 else _side_by_side(parts)
    coords = {dim: _plain(X[dim].values) for dim in dims}
    features = Features(variables, coords, np.arange(matrix.shape[1]))
    kept = _present(matrix) if fitted is None else _matching(features, fitted)
    if not np.array_equal(kept, features.kept):
        matrix = matrix[:, kept]
    return matrix, grid, replace(features, kept=kept)


def _order(ours: Any, theirs: Any) -> Any:
    """The index that puts their coordinates in our order, or None if they are other coordinates."""
    if ours.equals(theirs):
        return slice(None)
    if not (ours.is_unique and theirs.is_unique):
        return None
    if ours.dtype.kind == theirs.dtype.kind == "f" and len(ours) > 1:
        # A GeoTIFF or a float32 file stores the same places with other rounding.
        slack = 1e-3 * np.diff(np.sort(ours)).min()
        order = np.argsort(theirs)[np.argsort(np.argsort(ours))]
        found = np.abs(theirs.to_numpy()[order] - ours.to_numpy()) <= slack
    else:
        found = (order := theirs.get_indexer(ours)) >= 0
    return None if not found.all() else slice(None) if (np.diff(order) == 1).all() else order


def _variables(X: Any, fitted: Features | None) -> dict[str, Any]:
    if not hasattr(X, "data_vars"):
        return {_ARRAY: X}
    arrays = {str(name): array for name, array in X.data_vars.items() if array.ndim}
    if fitted is not None and set(fitted.variables) <= set(arrays):
        return {name: arrays[name] for name in fitted.variables}
    if not arrays:
        raise ValueError("X is a Dataset without variables")
    return arrays


def _feature_dims(X: Any, feature_dim: FeatureDim) -> list[Any]:
    if feature_dim is not None:
        dims = list(feature_dim) if isinstance(feature_dim, list | tuple) else [feature_dim]
        if unknown := [dim for dim in dims if dim not in X.dims]:
            raise ValueError(f"feature_dim names {unknown}, but the dimensions are {dict(X.sizes)}")
        return list(dict.fromkeys(dims))
    evident = [dim for dim in X.dims if str(dim).lower() in _FEATURE_NAMES]
    if len(evident) == 1 or (not evident and (hasattr(X, "data_vars") or X.ndim == 1)):
        return evident
    raise ValueError(
        f"it is not clear which of the dimensions {dict(X.sizes)} are features: name them in "
        "feature_dim, or pass feature_dim=[] to take each value as a sample"
    )


def _columns(variable: Any, sample_dims: list[Any], feature_dims: list[Any]) -> Array:
    """One variable as a matrix: unpacked, and masked where it holds its fill value."""
    if variable.dtype.kind not in "biuf" and feature_dims:
        raise TypeError(f"X holds {variable.dtype} values, not numbers")
    data, attrs = variable.transpose(*sample_dims, *feature_dims).data, variable.attrs
    n_samples = math.prod(data.shape[: len(sample_dims)])
    if is_dask_array(data) and feature_dims:
        data = data.rechunk(dict.fromkeys(range(len(sample_dims), data.ndim), -1))
    return decode(data.reshape((n_samples, math.prod(data.shape[len(sample_dims) :]))), attrs)


def decode(data: Array, attrs: Mapping[str, Any]) -> Array:
    """Apply the CF conventions' attributes for fill values and packing."""
    given = [np.ravel(attrs[key]) for key in _FILL_ATTRIBUTES if attrs.get(key) is not None]
    fills = np.array([fill for values in given for fill in values if not isinstance(fill, str)])
    packing = attrs.get("scale_factor", 1), attrs.get("add_offset", 0)
    if data.dtype.kind not in "biuf" or (np.isnan(fills).all() and packing == (1, 0)):
        return data
    if is_dask_array(data):
        return data.map_blocks(_decoded, fills, packing, meta=_decoded(data._meta, fills, packing))
    return _decoded(data, fills, packing)


def _decoded(data: Array, fills: Host, packing: tuple[float, float]) -> Array:
    xp = array_namespace(data)
    absent = xp.zeros_like(data, dtype=bool)
    for fill in fills.astype(data.dtype) if data.dtype.kind == "f" else fills:
        absent |= data == fill.item()
    if packing != (1, 0):
        data = data.astype(np.result_type(np.float32, *packing)) * packing[0] + packing[1]
    if isinstance(data, np.ndarray):
        return np.ma.MaskedArray(data, absent)  # Unlike NaN, this needs no copy of integers.
    return xp.where(absent, xp.nan, data)


def _side_by_side(parts: list[Array]) -> Array:
    masked = any(isinstance(part, np.ma.MaskedArray) for part in parts)
    if masked and not any(map(is_dask_array, parts)):
        return np.ma.concatenate(parts, axis=1)
    return np.concatenate(parts, axis=1)  # Dispatches to Dask or CuPy.


def _present(matrix: Array) -> Host:
    """The columns that hold a value in some row. The first rows usually settle it."""
    seen = np.zeros(matrix.shape[1], bool)
    for rows in (matrix[:1024], matrix[:: max(1, matrix.shape[0] // 1024)], matrix):
        if is_dask_array(rows):
            by_chunk = rows.map_blocks(_any_value, chunks=(1, rows.chunks[1]), meta=seen[None, :0])
            seen |= by_chunk.any(axis=0).compute()
        else:
            seen |= _any_value(rows)[0]
        if seen.all():
            break
    if len(seen) and matrix.shape[0] and not seen.any():
        raise ValueError("every value of X is missing")
    return np.flatnonzero(seen) if seen.any() else np.arange(len(seen))


def _any_value(rows: Array) -> Host:
    valid = rows == rows  # False for NaN.
    valid = valid.filled(False) if isinstance(valid, np.ma.MaskedArray) else valid
    return to_host(valid.any(axis=0))[None]


def _matching(features: Features, fitted: Features) -> Host:
    in_range = len(features.kept) > fitted.kept.max()
    if in_range and [features.names[i] for i in fitted.kept] == fitted.names:
        return fitted.kept
    columns = {name: column for column, name in enumerate(features.names)}
    if lacking := [name for name in fitted.names if name not in columns]:
        raise ValueError(
            f"X does not align with the fitted model: it lacks {len(lacking)} of its features, "
            f"such as {lacking[0]!r}; its own begin with {features.names[:3]}"
        )
    return np.array([columns[name] for name in fitted.names])


def _plain(values: Host) -> Host:
    return values.astype(str) if values.dtype.kind in "OST" else values


def _tick(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return f"{value:.7g}" if isinstance(value, np.floating) else str(value)
