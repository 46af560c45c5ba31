"""xarray objects as rows of features, and per-row results back on the grid."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, is_dask_array

from scalek.kernels.block import Array, Host
from scalek.kernels.devices import to_host
from scalek.lazy import lazy

FeatureDim: TypeAlias = Hashable | Sequence[Hashable] | None

_FEATURE_NAMES = {"band", "channel", "column", "feature", "variable", "wavelength"}
_FEATURE_NAMES |= {"bands", "features"}
_FILL_ATTRIBUTES = ("_FillValue", "missing_value", "nodata")
_FIRST_ROWS = 1024
_AS_IT_IS = slice(None)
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
        names = [name for variable in self.variables for name in self._names_in(variable)]
        return [names[column] for column in self.kept.tolist()]

    def _names_in(self, variable: str) -> list[str]:
        dims = self.variables[variable]
        if not dims:
            return [variable or "value"]
        if variable == _ARRAY and len(dims) == 1 and self.coords[dims[0]].dtype.kind == "U":
            return self.coords[dims[0]].tolist()
        ticks = ([f"{dim}={tick}" for tick in _ticks(self.coords[dim])] for dim in dims)
        places = map(", ".join, product(*ticks))
        return list(places) if variable == _ARRAY else [f"{variable}[{place}]" for place in places]

    def matching(self, fitted: Features) -> Features:
        """With just the columns that `fitted` uses, in its order. All of these must be in use."""
        same_ticks = (np.array_equal(self.coords[dim], fitted.coords[dim]) for dim in self.coords)
        if list(self.variables.items()) == list(fitted.variables.items()) and all(same_ticks):
            return fitted
        in_range = len(self.kept) > fitted.kept.max()
        if in_range and [self.names[column] for column in fitted.kept] == fitted.names:
            return replace(self, kept=fitted.kept)  # Even where names repeat.
        columns = {name: column for column, name in enumerate(self.names)}
        if lacking := [name for name in fitted.names if name not in columns]:
            raise ValueError(
                f"X does not align with the fitted model: it lacks {len(lacking)} of its features, "
                f"such as {lacking[0]!r}; its own begin with {self.names[:3]}"
            )
        return replace(self, kept=np.array([columns[name] for name in fitted.names]))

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
        """Those dimensions of a DataArray that are among `dims`."""
        sizes = {dim: size for dim, size in array.sizes.items() if dim in dims}
        bare = array.coords.to_dataset()  # The array's own coordinates would keep it in memory.
        others = [name for name, coord in bare.variables.items() if coord.dims - sizes.keys()]
        bare = bare.drop_vars(others) if others else bare
        mapping = array.encoding.get("grid_mapping", array.attrs.get("grid_mapping"))
        return cls(sizes, bare.coords, mapping if mapping in bare.variables else None)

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
        variable = array.variable
        for dim in array.dims:
            if (order := self._order_along(dim, array)) is None:
                raise ValueError(f"{name} is on another grid: its {dim!r} coordinates do not align")
            variable = variable if order is _AS_IT_IS else variable.isel({dim: order})
        if variable.ndim < len(self.sizes):
            variable = variable.set_dims(self.sizes)
        return _columns(variable, list(self.sizes), [])[:, 0]

    def _order_along(self, dim: Hashable, array: Any) -> Any:
        if array.sizes[dim] != self.sizes[dim]:
            return None
        if dim in self.coords.xindexes and dim in array.xindexes:
            return _order(self.coords.indexes[dim], array.indexes[dim])
        return _AS_IT_IS

    def restore(self, values: Array, name: str) -> Any:
        """Per-row values on the grid. A second axis becomes "cluster"."""
        integral = np.dtype(values.dtype).kind == "i"
        values = values.reshape((*self.sizes.values(), *values.shape[1:]))
        dims = [*self.sizes, "cluster"][: values.ndim]
        attrs = {"_FillValue": values.dtype.type(-1)} if integral else {}
        result = data_array(values, dims, self.coords, name, attrs)
        if self.grid_mapping is not None:
            result.encoding["grid_mapping"] = self.grid_mapping
        return result


def data_array(
    values: Array, dims: Sequence[Hashable], coords: Any, name: str | None = None, attrs: Any = None
) -> Any:
    """A DataArray around an array that has no mask."""
    import xarray as xr

    # Otherwise xarray looks for a mask, and imports Dask to do so.
    return xr.DataArray(xr.Variable(dims, values, fastpath=True), coords, dims, name, attrs)


def flatten(
    X: Any, feature_dim: FeatureDim, fitted: Features | None
) -> tuple[Array, Grid, Features]:
    """The matrix of an xarray object; with `fitted`, of just those features in their order."""
    arrays = _variables(X, fitted)
    dims = _feature_dims(X, feature_dim) if fitted is None else list(fitted.coords)
    dims = [dim for dim in dims if dim in X.dims]
    grid = _shared_grid(arrays, dims)
    variables = {name: [dim for dim in dims if dim in array.dims] for name, array in arrays.items()}
    parts = [_columns(arrays[name].variable, [*grid.sizes], own) for name, own in variables.items()]
    matrix = parts[0] if len(parts) == 1 else _side_by_side(parts)
    coords, every = {dim: _coordinate(X, dim) for dim in dims}, np.arange(matrix.shape[1])
    if fitted is None:
        features = Features(variables, coords, _present(matrix))
    else:
        features = Features(variables, coords, every).matching(fitted)
    whole = np.array_equal(features.kept, every)
    return matrix if whole else matrix[:, features.kept], grid, features


def _shared_grid(arrays: dict[str, Any], feature_dims: list[Any]) -> Grid:
    first, *others = arrays.values()
    dims = [dim for dim in first.dims if dim not in feature_dims]
    if not dims:
        raise ValueError(
            f"all of the dimensions {list(first.dims)} are features, so there are no samples"
        )
    if any(set(array.dims) - set(feature_dims) != set(dims) for array in others):
        listed = ", ".join(f"{name} {array.dims}" for name, array in arrays.items())
        raise ValueError(
            f"the variables must share their sample dimensions, so select some of: {listed}"
        )
    return Grid.of(first, dims)


def _order(ours: Any, theirs: Any) -> Any:
    """The index that puts their coordinates in our order, or None if they are other coordinates."""
    if ours.equals(theirs):
        return _AS_IT_IS
    if not (ours.is_unique and theirs.is_unique):
        return None
    if ours.dtype.kind == theirs.dtype.kind == "f" and len(ours) > 1:
        # A GeoTIFF or a float32 file stores the same places with other rounding.
        slack = 1e-3 * np.diff(np.sort(ours)).min()
        order = np.argsort(theirs)[np.argsort(np.argsort(ours))]
        found = np.abs(theirs.to_numpy()[order] - ours.to_numpy()) <= slack
    else:
        found = (order := theirs.get_indexer(ours)) >= 0
    if not found.all():
        return None
    return _AS_IT_IS if (np.diff(order) == 1).all() else order


def _variables(X: Any, fitted: Features | None) -> dict[str, Any]:
    if not isinstance(X, Mapping):  # A Dataset is one.
        return {_ARRAY: X}
    arrays = {str(name): array for name, array in X.items() if array.ndim}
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
    if len(evident) == 1 or (not evident and (isinstance(X, Mapping) or X.ndim == 1)):
        return evident
    raise ValueError(
        f"it is not clear which of the dimensions {dict(X.sizes)} are features: name them in "
        "feature_dim, or pass feature_dim=[] to take each value as a sample"
    )


def _columns(variable: Any, sample_dims: list[Any], feature_dims: list[Any]) -> Array:
    """One variable as a matrix: unpacked, and masked where it holds its fill value."""
    if variable.dtype.kind not in "biuf" and feature_dims:
        raise TypeError(f"X holds {variable.dtype} values, not numbers")
    dims, n_leading = (*sample_dims, *feature_dims), len(sample_dims)
    data = (variable if variable.dims == dims else variable.transpose(*dims)).data
    if feature_dims and is_dask_array(data):
        data = data.rechunk(dict.fromkeys(range(n_leading, data.ndim), -1))
    shape = math.prod(data.shape[:n_leading]), math.prod(data.shape[n_leading:])
    return decode(data.reshape(shape), variable.attrs)


def decode(data: Array, attrs: Mapping[str, Any]) -> Array:
    """Apply the CF conventions' attributes for fill values and packing."""
    if not attrs or data.dtype.kind not in "biuf":
        return data
    given = [np.ravel(attrs[key]) for key in _FILL_ATTRIBUTES if attrs.get(key) is not None]
    fills = np.array([fill for values in given for fill in values if not isinstance(fill, str)])
    packing = attrs.get("scale_factor", 1), attrs.get("add_offset", 0)
    if np.isnan(fills).all() and packing == (1, 0):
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
    for some in (slice(_FIRST_ROWS), slice(0, None, matrix.shape[0] // _FIRST_ROWS + 1), _AS_IT_IS):
        rows = matrix[some]
        if is_dask_array(rows):
            by_chunk = rows.map_blocks(_any_value, chunks=(1, rows.chunks[1]), meta=seen[None, :0])
            seen |= by_chunk.any(axis=0).compute()
        else:
            seen |= _any_value(rows)[0]
        if seen.all():
            return np.arange(len(seen))
    if matrix.shape[0] and not seen.any():
        raise ValueError("every value of X is missing")
    return np.flatnonzero(seen) if seen.any() else np.arange(len(seen))


def _any_value(rows: Array) -> Host:
    valid = rows == rows  # False for NaN.
    valid = valid.filled(False) if isinstance(valid, np.ma.MaskedArray) else valid
    return to_host(valid.any(axis=0))[None]


def _coordinate(X: Any, dim: Hashable) -> Host:
    if (coord := X.coords.variables.get(dim)) is None:
        return np.arange(X.sizes[dim])
    values = coord.values
    return values.astype(str) if values.dtype.kind in "OST" else values


def _ticks(values: Host) -> Iterable[Any]:
    """A coordinate's values as names show them."""
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, unit="auto")
    if values.dtype.kind == "f":
        return map("{:.7g}".format, values.tolist())
    return values if values.dtype.kind == "m" else values.tolist()
