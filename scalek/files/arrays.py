"""Files that hold arrays or grids: .npy, Zarr, HDF5, NetCDF and GeoTIFF."""

import os
import warnings
from typing import Any

import numpy as np

from scalek.data.containers import lazy_store
from scalek.files.columns import as_table
from scalek.files.request import Contents, Request, find_column, format_library

# Times only label the grid, so they are passed through as stored: some calendars do not decode.
_DECODING: dict[str, Any] = {
    "decode_coords": "all",
    "decode_times": False,
    "decode_timedelta": False,
}


def read_npy(path: str, request: Request) -> Contents:
    return _from_matrix(np.load(path, mmap_mode="r", allow_pickle=False), request)


def read_zarr(path: str, request: Request) -> Contents:
    import xarray as xr

    zarr = format_library("zarr")
    from scalek.data.zarr_store import FolderStore

    location: Any = path if "://" in path else FolderStore.at(path)
    store = zarr.open(location, mode="r")
    if isinstance(store, zarr.Array):
        return _from_matrix(lazy_store(store), request)
    arrays = dict(store.arrays())
    if not all(map(_names_dimensions, arrays.values())):
        return _from_arrays(arrays, request)
    return _from_dataset(xr.open_zarr(location, consolidated=False, **_DECODING), request)


def read_hdf5(path: str, request: Request) -> Contents:
    h5py, arrays = format_library("h5py"), {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            arrays[name] = _Hdf5Array(path, item)

    with h5py.File(path, "r") as file:
        file.visititems(note)
    return _from_arrays(arrays, request)


def read_netcdf(path: str, request: Request) -> Contents:
    import xarray as xr

    format_library("netCDF4")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)  # About metadata that it mends.
        dataset = xr.open_dataset(path, engine="netcdf4", chunks="auto", **_DECODING)
        return _from_dataset(dataset, request)


def read_geotiff(path: str, request: Request) -> Contents:
    path = path if "://" in path else os.path.abspath(path)  # Workers run in other folders.
    chunks = {"band": -1, "y": "auto", "x": -1}
    image = format_library("rioxarray").open_rasterio(path, chunks=chunks, lock=False)
    names = [str(band) for band in image["band"].values]
    extras = {name: find_column(name, names) for name in request.extras}
    bands = _chosen(names, request, extras)
    return Contents(
        image.isel(band=bands),
        {name: image.isel(band=band, drop=True) for name, band in extras.items()},
    )


class _Hdf5Array:
    """Opens its file for each read, so that it can be sent to a worker."""

    def __init__(self, path: str, array: Any) -> None:
        self._path, self._name = os.path.abspath(path), array.name
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, array.dtype
        self.chunks, self.attrs = array.chunks, dict(array.attrs)

    def __getitem__(self, index: Any) -> Any:
        with format_library("h5py").File(self._path, "r") as file:
            return file[self._name][index]


def _names_dimensions(array: Any) -> bool:
    named = "_ARRAY_DIMENSIONS" in array.attrs or getattr(array.metadata, "dimension_names", None)
    return bool(named) or array.ndim == 0


def _chosen(names: list[str], request: Request, extras: dict[str, int]) -> list[int]:
    if request.columns is not None:
        return [find_column(name, names) for name in request.columns]
    return [position for position in range(len(names)) if position not in extras.values()]


def _from_matrix(matrix: Any, request: Request) -> Contents:
    """Columns are named by position."""
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or (request.columns is None and not request.extras):
        return Contents(matrix)
    names = [str(column) for column in range(matrix.shape[1])]
    extras = {name: find_column(name, names) for name in request.extras}
    columns = _chosen(names, request, extras)
    # A slice leaves a mapped file on disk, where a list would copy it.
    if columns and (np.diff(columns) == 1).all():
        features = matrix[:, columns[0] : columns[-1] + 1]
    else:
        features = (lazy_store(matrix) if isinstance(matrix, np.ndarray) else matrix)[:, columns]
    return Contents(
        as_table(features, [names[column] for column in columns]),
        {name: matrix[:, column] for name, column in extras.items()},
    )


def _from_arrays(arrays: dict[str, Any], request: Request) -> Contents:
    """One of several arrays that have no named dimensions."""
    names = list(arrays)
    extras = {name: find_column(name, names) for name in request.extras}
    chosen = [names[position] for position in _chosen(names, request, extras)]
    matrices = [name for name in chosen if arrays[name].ndim == 2] or chosen
    if len(matrices) != 1:
        listed = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "none"
        raise ValueError(f"name one array with --columns; the file has {listed}")
    return Contents(
        _from_matrix(lazy_store(arrays[matrices[0]]), Request()).X,
        {name: arrays[names[position]][:] for name, position in extras.items()},
        {name: "not a matrix" for name in chosen if name not in matrices},
    )


def _from_dataset(dataset: Any, request: Request) -> Contents:
    names = [str(name) for name in dataset.variables]
    extras = {name: dataset[names[find_column(name, names)]] for name in request.extras}
    if request.columns is not None:
        chosen = [names[find_column(name, names)] for name in request.columns]
        return Contents(dataset[chosen], extras)
    taken = {extra.name for extra in extras.values()}
    variables = {name: array for name, array in dataset.data_vars.items() if name not in taken}
    skipped = {name: "text" for name, array in variables.items() if array.dtype.kind not in "biuf"}
    least = 2 if any(array.ndim >= 2 for array in variables.values()) else 1
    skipped |= {name: "not on the grid" for name, array in variables.items() if array.ndim < least}
    return Contents(dataset[[name for name in variables if name not in skipped]], extras, skipped)
