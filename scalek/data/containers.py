"""Recognise what users pass in, without importing libraries that they have not."""

import math
import os
import sys
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_array_api_obj, is_dask_array

from scalek.data.grids import FeatureDim, Features, Grid, decode, flatten
from scalek.data.zarr_rows import ZarrRows, has_plain_rows
from scalek.kernels.block import Array, Host
from scalek.kernels.devices import to_host
from scalek.settings import current

MAX_FEATURES = 2**20
_STORE_CHUNK_BYTES = 32 * 2**20


def is_instance(value: Any, module: str, *names: str) -> bool:
    """`isinstance` for the classes of a module that may not be loaded."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name) for name in names))


class Source(NamedTuple):
    """The input as a numeric array of rows by features, and what else is known of it."""

    matrix: Array
    names: Sequence[Any] | None = None
    grid: Grid | None = None
    features: Features | None = None
    marks_missing: bool = False  # Whether NaN is the container's own sign for a missing value.
    local: bool = False  # Whether only this process can read it.

    def vector(self, name: str, values: Any) -> Array:
        """One value for each row, such as labels or weights."""
        if self.grid is not None:
            values = self.grid.flatten(name, unwrapped(name, values))
        return as_vector(name, values, self.matrix.shape[0])

    def weights(self, values: Any) -> Array:
        """One number for all rows, or one for each. A null omits its row."""
        if isinstance(values, Real):
            return np.broadcast_to(float(values), self.matrix.shape[0])
        values = self.vector("sample_weight", values)
        if not is_instance(values, "pandas.api.extensions", "ExtensionArray"):
            return values
        try:
            return np.ma.MaskedArray(values.to_numpy(np.float64, na_value=0), values.isna())
        except (TypeError, ValueError) as error:
            raise TypeError(f"sample_weight must hold numbers: {error}") from None


def read_source(X: Any, feature_dim: FeatureDim = None, fitted: Features | None = None) -> Source:
    """Recognise `X`. Arrays are not copied."""
    if is_instance(X, "xarray", "DataArray", "Dataset"):
        matrix, grid, features = flatten(X, feature_dim, fitted)
        return Source(_checked(matrix), features.names, grid, features, marks_missing=True)
    if isinstance(X, str | os.PathLike):
        raise TypeError("X is a path, and must be data: pass scalek.open_data(path)")
    if feature_dim is not None and fitted is None:
        raise ValueError(f"feature_dim applies to xarray objects, and X is a {type(X).__name__}")
    from_scipy = is_instance(X, "scipy.sparse", "sparray", "spmatrix")
    if from_scipy or is_instance(X, "sparse", "SparseArray"):
        raise TypeError("X is sparse, and scalek needs dense data: convert it with .toarray()")
    if is_instance(X, "pandas", "DataFrame"):
        return Source(_checked(_frame_values(X)), list(X.columns))
    if is_instance(X, "dask.dataframe", "DataFrame"):
        meta = _frame_values(X._meta)
        return Source(_checked(X.map_partitions(_frame_values, meta=meta)), list(X.columns))
    if is_instance(X, "zarr", "Array") or is_instance(X, "h5py", "Dataset"):
        local = not is_instance(X, "zarr", "Array")  # An open HDF5 file cannot be sent to a worker.
        return Source(_checked(lazy_store(X)), local=local)
    if isinstance(X, np.matrix) or not is_array_api_obj(X):
        names = getattr(X, "column_names", getattr(X, "columns", None))  # Arrow, and Polars
        return Source(_checked(_host_array("X", X)), None if names is None else list(names))
    return Source(_checked(X))


def lazy_store(store: Any) -> Array:
    """A stored array in chunks of whole rows, masked so as to say that NaN means missing."""
    import dask.array

    row_bytes = max(1, math.prod(store.shape[1:]) * store.dtype.itemsize)
    length = max(1, min(_STORE_CHUNK_BYTES, current().planning_memory // 16) // row_bytes)
    stored = (getattr(store, "chunks", None) or (1,))[0]
    if stored * row_bytes <= 8 * _STORE_CHUNK_BYTES:  # Then each stored chunk is decoded only once.
        length = max(1, length // stored) * stored
    chunks = (length, *store.shape[1:])[: store.ndim]
    meta = np.empty((0,) * store.ndim, store.dtype)
    raw = dask.array.from_array(_reader(store), chunks, name=False, meta=meta)
    array = decode(raw, getattr(store, "attrs", {}))
    return array.map_blocks(np.ma.asarray) if array.dtype.kind == "f" else array


def _reader(store: Any) -> Any:
    if isinstance(store, np.ndarray):  # `from_array` would copy it, even a mapped one.
        return _Slicer(store)
    if not is_instance(store, "zarr", "Array"):
        return store
    from scalek.data.zarr_store import guarded

    array = guarded(store)
    return ZarrRows(array) if has_plain_rows(array) else array


class _Slicer:
    def __init__(self, array: Host) -> None:
        self._array, self.shape, self.ndim, self.dtype = array, array.shape, array.ndim, array.dtype

    def __getitem__(self, index: Any) -> Host:
        return self._array[index]


def _checked(X: Array) -> Array:
    if isinstance(X.dtype, np.dtype) and X.dtype.kind not in "biuf":
        X = _numbers(X)
    if X.ndim != 2:
        raise ValueError(
            f"X must be a 2D array of rows by features, but has shape {tuple(X.shape)}. Reshape "
            "your data: X.reshape(-1, 1) for a single feature, X.reshape(1, -1) for a single row"
        )
    X = with_known_chunks(X)
    if X.shape[0] == 0:
        raise ValueError(f"X has no rows (shape={tuple(X.shape)})")
    if X.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={tuple(X.shape)}) while a minimum of 1 is required."
        )
    if X.shape[1] > MAX_FEATURES:
        raise ValueError(f"X has {X.shape[1]:,} features, and the limit is {MAX_FEATURES:,}")
    return X


def unwrapped(name: str, values: Any) -> Any:
    """The only variable, column or band, as `open_data` gives a file of labels or weights."""
    if is_instance(values, "xarray", "Dataset"):
        if len(values.data_vars) != 1:
            raise ValueError(f"{name} must hold one variable, but has {list(values.data_vars)}")
        (values,) = values.data_vars.values()
    if is_instance(values, "xarray", "DataArray"):
        lone = [dim for dim in ("column", "band") if values.sizes.get(dim) == 1]
        return values.squeeze(lone, drop=True) if lone and values.ndim > 1 else values
    return values[:, 0] if is_array_api_obj(values) and values.shape[1:] == (1,) else values


def as_vector(name: str, values: Any, length: int | None = None) -> Array:
    """One value a row, as a NumPy array or a lazy one."""
    values = unwrapped(name, values)
    if is_instance(values, "xarray", "DataArray") and values.ndim == 1:
        values = Grid.of(values, values.dims).flatten(name, values)
    elif is_instance(values, "dask.dataframe", "Series"):
        values = values.to_dask_array()
    elif is_instance(values, "pandas", "Series", "Index"):
        values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if is_dask_array(values):
        values = with_known_chunks(values)
    elif is_array_api_obj(values):
        values = to_host(values)
    elif not is_instance(values, "pandas.api.extensions", "ExtensionArray"):
        values = _host_array(name, values)
    if values.ndim != 1:
        raise ValueError(f"{name} must have one value a row, but has shape {values.shape}")
    if length is not None and len(values) != length:
        raise ValueError(f"{name} has {len(values):,} values, but there are {length:,} rows")
    return values


def with_known_chunks(array: Array) -> Array:
    if is_dask_array(array) and np.isnan(array.shape).any():
        return array.copy().compute_chunk_sizes()  # The method changes its array in place.
    return array


def _host_array(name: str, values: Any) -> Host:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths") from error


def _frame_values(frame: Any) -> Host:
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy(np.result_type(np.bool_, *dtypes))
    for name, column in frame.items():
        if column.infer_objects().dtype.kind not in "biuf":
            raise TypeError(f"column {name!r} holds {column.dtype} values, not numbers")
    return frame.to_numpy(np.float64, na_value=np.nan)


def _numbers(X: Array) -> Array:
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers")
    if X.dtype.kind != "O":
        held = "text" if X.dtype.kind in "SUT" else f"{X.dtype} values"
        raise ValueError(f"X holds {held}, not numbers")
    try:
        return X.astype(np.float64)
    except ValueError as error:
        raise ValueError(f"X holds text, not numbers: {error}") from None


def host_floats(values: Any) -> Host:
    """A small array of any kind, as float64 on the host."""
    on_device = is_array_api_obj(values) and not is_dask_array(values)
    return np.asarray(to_host(values) if on_device else values, np.float64)
