"""Pick the reader for a path."""

import csv
import glob
import lzma
import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from scalek.data.containers import unwrapped
from scalek.files.request import Contents, Request, extension, find_column
from scalek.settings import current

# Any other extension is read as delimited text. Readers are imported on use, which takes time.
_READERS = {
    ".npy": "arrays.read_npy",
    ".zarr": "arrays.read_zarr",
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], "arrays.read_hdf5"),
    **dict.fromkeys([".nc", ".nc4", ".cdf"], "arrays.read_netcdf"),
    **dict.fromkeys([".tif", ".tiff"], "arrays.read_geotiff"),
    **dict.fromkeys([".parquet", ".pq"], "parquet.read_parquet"),
}
_UNREADABLE = (".xlsx", ".xls", ".ods", ".npz", ".json", ".pkl", ".feather")
_BAD_ARCHIVES = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_SAMPLES = ("iris", "digits", "wine")


def open_data(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
) -> Any:
    """Open a file as something that scalek takes for `X`, without loading it into memory.

    Parameters
    ----------
    path : str or path
        CSV or TSV (also compressed), Parquet (a file, folder or glob), .npy, Zarr, HDF5, NetCDF or
        GeoTIFF. Text, Parquet and Zarr may be fsspec URLs. "sample:iris", "sample:digits" and
        "sample:wine" name data that comes with scikit-learn.
    columns : list of str, optional
        The columns, variables or bands to use, or the array in an HDF5 file. The default is every
        numeric column that is not a row counter, an ID or mostly empty. Columns without a header
        are named by position, from "0".
    encoding : str, default "utf-8"
        Of a text file.
    separator, decimal : str, optional
        Of a text file, where its numbers do not show them.
    header : bool, optional
        Whether a text file's first row holds names, where its numbers do not show that.

    Returns
    -------
    array or xarray object
        A table is a DataArray over "row" and "column", whose ``attrs["skipped"]`` says why the
        other columns were left out. A grid is a DataArray or Dataset. A bare array is a
        `numpy.memmap` or a Dask array.

    Examples
    --------
    >>> import scalek
    >>> scalek.open_data("sample:iris").shape
    (150, 4)
    """
    columns = [columns] if isinstance(columns, str) else columns
    names = None if columns is None else list(map(str, columns))
    contents = read(os.fspath(path), Request(names, (), encoding, separator, decimal, header))
    if hasattr(contents.X, "assign_attrs") and (contents.skipped or "column" in contents.X.dims):
        return contents.X.assign_attrs(skipped=contents.skipped)
    return contents.X


def read(path: str, request: Request) -> Contents:
    if path.startswith("sample:"):
        return _read_sample(path.removeprefix("sample:"), request)
    contents = _call(_reader_name(path), path, request)
    if not _is_lazy(contents.X) or contents.X.nbytes > request.room:
        return contents
    loaded = contents.X.compute(scheduler="threads", num_workers=current().n_threads)
    return replace(contents, X=loaded)


def _is_lazy(X: Any) -> bool:
    return hasattr(X, "compute") and not isinstance(getattr(X, "data", None), np.ndarray)


def read_labels(path: str, request: Request) -> Any:
    """One value a row, from a file that holds only that, or in its last column."""
    request, reader = replace(request, columns=None, extras=(), header=None), _reader_name(path)
    if is_table(path):
        return _call(f"{reader}_labels", path, request)
    found = unwrapped(path, _call(reader, path, request).X)
    return found.isel(band=-1, drop=True) if "band" in getattr(found, "dims", ()) else found


def is_table(path: str) -> bool:
    """Whether it holds named columns, and not arrays."""
    return path.startswith("sample:") or not _reader_name(path).startswith("arrays.")


def _reader_name(path: str) -> str:
    kind, folder = extension(path), Path(path)
    found = "://" in path or folder.exists() or (kind in (".parquet", ".pq") and glob.glob(path))
    if not found:
        raise FileNotFoundError(f"there is no file {path}")
    if kind in _UNREADABLE:
        advice = "save the data as CSV or Parquet"
        raise ValueError(f"{path}: scalek does not read {kind} files; {advice}")
    if kind not in _READERS and folder.is_dir():
        is_zarr = any((folder / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
        kind = ".zarr" if is_zarr else ".parquet"
    return _READERS.get(kind, "text.read_text")


def _call(reader: str, path: str, request: Request) -> Any:
    module, function = reader.split(".")
    try:
        return getattr(import_module(f"scalek.files.{module}"), function)(path, request)
    except (ValueError, LookupError, csv.Error, *_BAD_ARCHIVES) as error:
        raise ValueError(f"{path}: {error}") from error
    except OSError as error:
        if path in str(error):
            raise
        raise OSError(f"{path}: {error}") from error


def _read_sample(name: str, request: Request) -> Contents:
    if name not in _SAMPLES:
        listed = ", ".join(f"sample:{sample}" for sample in _SAMPLES)
        raise ValueError(f"there is no sample {name!r}: try {listed}")
    frame = getattr(import_module("sklearn.datasets"), f"load_{name}")(as_frame=True).frame
    names = list(frame.columns)
    extras = {extra: frame.iloc[:, find_column(extra, names)] for extra in request.extras}
    if request.columns is not None:
        chosen = [find_column(column, names) for column in request.columns]
        return Contents(frame.iloc[:, chosen], extras)
    taken = {extra.name for extra in extras.values()}
    skipped = {} if "target" in taken else {"target": "the known classes, for --truth"}
    return Contents(frame.drop(columns=[*taken, *skipped]), extras, skipped)
