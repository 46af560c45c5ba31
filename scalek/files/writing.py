"""Write one label a row, chunk by chunk, in the format that the file's name asks for."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj, is_dask_array

from scalek.atomic import replacing
from scalek.data.containers import with_known_chunks
from scalek.data.labels import MAX_LABELS
from scalek.files.request import extension, format_library
from scalek.kernels.block import Host
from scalek.kernels.devices import to_host
from scalek.settings import current

_NAME = "cluster"
_CHUNK_ROWS = 2**20


def check_label_path(path: str) -> None:
    """Raise now if labels could not be written there later."""
    kind = extension(path)
    if kind not in _WRITERS:
        listed = ", ".join(_WRITERS)
        raise ValueError(f"cannot write labels to {path}: end its name with one of {listed}")
    if kind not in (".csv", ".tsv") and not path.lower().endswith(kind):
        raise ValueError(f"cannot write labels to {path}: only CSV and TSV can be compressed")
    if kind in _LIBRARIES:
        format_library(_LIBRARIES[kind])
    if Path(path).is_dir() and not (kind == ".zarr" and _holds_labels(path)):
        raise ValueError(f"cannot write labels to {path}: it is a folder that holds something else")


def write_labels(labels: Any, path: str | os.PathLike[str]) -> None:
    """Write cluster numbers to a file, atomically, and without holding lazy ones in memory.

    Parameters
    ----------
    labels : array or xarray.DataArray
        As `KMeans` gives them. Omitted rows become null in a table, and else -1.
    path : str or path
        A local .csv, .tsv, .parquet, .npy, .h5, .nc, .zarr or .tif. On a cluster, workers write
        NetCDF and Zarr themselves, so they must share its folder.
    """
    check_label_path(path := os.fspath(path))
    labels = _on_host(labels)
    if labels.dtype.kind != "i":
        raise TypeError(f"labels must be signed integers, not {labels.dtype} values")
    with replacing(path) as draft:
        _WRITERS[extension(path)](labels, draft)


def _on_host(labels: Any) -> Any:
    if hasattr(labels, "dims"):
        data = _on_host(labels.data)  # xarray imports Dask to replace it, which takes time.
        return labels if data is labels.data else labels.copy(deep=False, data=data)
    if is_dask_array(labels):
        if not isinstance(labels._meta, np.ndarray):
            labels = labels.map_blocks(to_host, meta=np.empty(0, labels.dtype))
        return with_known_chunks(labels)
    return to_host(labels) if is_array_api_obj(labels) else np.asarray(labels)


def _holds_labels(path: str) -> bool:
    """Whether a folder is empty, or a Zarr store of labels alone, so that nothing else is lost."""
    import xarray as xr

    entries = {entry.name for entry in Path(path).iterdir()}
    if not entries >= {_NAME, "zarr.json"}:
        return not entries
    stored = xr.open_zarr(path, consolidated=False, decode_coords="all", decode_times=False)
    return entries <= {_NAME, "zarr.json", *stored.coords}


def label_chunks(labels: Any) -> Iterator[Host]:
    """In order and flat, with -1 for omitted rows."""
    flat = (labels.data if hasattr(labels, "dims") else labels).reshape(-1)
    if not is_dask_array(flat):
        for start in range(0, len(flat), _CHUNK_ROWS):
            yield _cluster_numbers(flat[start : start + _CHUNK_ROWS])
        return
    n_rows = min(8 * _CHUNK_ROWS, current().planning_memory // 128)  # Each is copied a few times.
    step = max(2 * current().n_threads, n_rows // max(flat.chunks[0]))
    for first in range(0, flat.numblocks[0], step):
        yield _cluster_numbers(flat.blocks[first : first + step].compute())


def _cluster_numbers(labels: Host) -> Host:
    filled = np.ma.filled(labels, -1)
    if len(filled) and not -1 <= filled.min() <= filled.max() < MAX_LABELS:
        raise ValueError(f"labels must be cluster numbers below {MAX_LABELS:,}, or -1")
    return filled


def _write_text(labels: Any, path: Path) -> None:
    import fsspec

    with fsspec.filesystem("file").open(str(path), "wb", compression="infer") as file:
        file.write(f"{_NAME}\n".encode())
        for chunk in label_chunks(labels):
            # A blank line would be skipped by most readers, so a null is an empty quoted field.
            lines = [*(b"%d\n" % label for label in range(chunk.max(initial=0) + 1)), b'""\n']
            file.write(np.array(lines)[chunk].tobytes().replace(b"\0", b""))


def _write_parquet(labels: Any, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(path, pa.schema({_NAME: pa.int32()})) as writer:
        for chunk in label_chunks(labels):
            writer.write_table(pa.table({_NAME: pa.array(chunk, pa.int32(), mask=chunk == -1)}))


def _write_npy(labels: Any, path: Path) -> None:
    with path.open("wb") as file:
        header = {"descr": "<i4", "fortran_order": False, "shape": tuple(labels.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in label_chunks(labels):
            file.write(np.ascontiguousarray(chunk, "<i4").data)


def _write_hdf5(labels: Any, path: Path) -> None:
    with format_library("h5py").File(path, "w") as file:
        stored, done = file.create_dataset(_NAME, (labels.size,), np.int32, fillvalue=-1), 0
        for chunk in label_chunks(labels):
            stored[done : done + len(chunk)] = chunk
            done += len(chunk)


def _on_grid(labels: Any) -> Any:
    import xarray as xr

    if not hasattr(labels, "dims"):
        if is_dask_array(labels):
            filled = labels.map_blocks(np.ma.filled, -1, meta=np.empty(0, np.int32))
        else:
            filled = np.ma.filled(labels, -1)
        labels = xr.DataArray(filled, dims="row", attrs={"_FillValue": np.int32(-1)})
    even = {dim: max(sizes) for dim, sizes in labels.chunksizes.items()}  # As stores need them.
    return (labels.chunk(even) if labels.chunks else labels).rename(_NAME)


def _write_netcdf(labels: Any, path: Path) -> None:
    _on_grid(labels).to_netcdf(path, engine="netcdf4")


def _write_zarr(labels: Any, path: Path) -> None:
    _on_grid(labels).to_dataset().to_zarr(path, consolidated=False, write_empty_chunks=True)
    stored = format_library("zarr").open_array(path / _NAME, mode="r")
    if stored.nchunks_initialized < stored.nchunks:  # They are on some worker's own disk.
        raise OSError(
            f"the workers do not share the folder of {path.name}: "
            "write to one that they do, or to Parquet, which this process writes"
        )


def _write_geotiff(labels: Any, path: Path) -> None:
    dims = list(getattr(labels, "dims", ["row"]))
    if len(dims) not in (2, 3):
        raise ValueError(f"a GeoTIFF needs labels on a map, and these lie along {dims}")
    image = labels.rio.set_spatial_dims(x_dim=dims[-1], y_dim=dims[-2])
    lazy = labels.chunks is not None
    image.rio.to_raster(path, driver="GTiff", compress="deflate", tiled=True, windowed=lazy)


_WRITERS = {
    ".csv": _write_text,
    ".tsv": _write_text,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
    ".h5": _write_hdf5,
    ".nc": _write_netcdf,
    ".zarr": _write_zarr,
    ".tif": _write_geotiff,
    ".tiff": _write_geotiff,
}
_LIBRARIES = {
    ".h5": "h5py",
    ".nc": "netCDF4",
    ".zarr": "zarr",
    ".tif": "rioxarray",
    ".tiff": "rioxarray",
}
