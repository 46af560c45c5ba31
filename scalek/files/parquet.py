"""Parquet: a file, a folder or a glob, read by row group."""

import re
from functools import partial
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.dataset

from scalek.backends.threads import Threads
from scalek.files.columns import as_table, confirm_sparse, select
from scalek.files.request import Contents, Request
from scalek.kernels.block import Host
from scalek.settings import current

_SAMPLE_ROWS = 10_000


def read_parquet(path: str, request: Request) -> Contents:
    dataset = _dataset(path)
    names = dataset.schema.names
    head = dataset.head(_SAMPLE_ROWS, batch_readahead=0, fragment_readahead=0)
    if head.num_rows == 0:
        raise ValueError("the file has no rows of data")
    samples = list(map(_sample, head.columns))
    selection = select(names, samples, request)
    confirm_sparse(selection, names, lambda column: _filled_share(dataset, names[column]))
    features = [names[column] for column in selection.features]
    extras = {name: _column(dataset, names[column]) for name, column in selection.extras.items()}
    skipped = {names[column]: why for column, why in selection.skipped.items()}
    matrix = _matrix(dataset, features, request.room)
    return Contents(as_table(matrix, features), extras, skipped)


def read_parquet_labels(path: str, request: Request) -> Any:
    """The last column, whatever it holds, but never the index that pandas stores."""
    dataset = _dataset(path)
    schema = next(iter(dataset.get_fragments())).physical_schema
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return _column(dataset, [name for name in schema.names if name not in index][-1])


def _dataset(path: str) -> Any:
    filesystem, location = fsspec.url_to_fs(path)
    is_folder = filesystem.isdir(location)
    if is_folder:
        found = filesystem.find(location)
        files = [file for file in found if not _is_hidden(file.removeprefix(location))]
    else:
        files = [location] if filesystem.exists(location) else filesystem.glob(location)
    if not files:
        raise FileNotFoundError(f"there is no Parquet file at {path}")
    # Reading ahead hides a network's delays. On a disk it would only take memory.
    remote = "://" in path
    scanning = pyarrow.dataset.ParquetFragmentScanOptions(
        pre_buffer=remote, use_buffered_stream=not remote
    )
    return pyarrow.dataset.dataset(
        sorted(files, key=_natural_order),
        filesystem=filesystem,
        format=pyarrow.dataset.ParquetFileFormat(default_fragment_scan_options=scanning),
        partitioning="hive" if is_folder else None,
        partition_base_dir=location,
    )


def _is_hidden(file: str) -> bool:
    """Such as Spark's _temporary folder, but not a partition such as _year=2020."""
    *folders, name = file.split("/")
    parts = [name, *(part for part in folders if part.startswith(".") or "=" not in part)]
    return any(part.startswith(("_", ".")) for part in parts)


def _natural_order(file: str) -> list[Any]:
    """part.2 comes before part.10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", file)]


def _matrix(dataset: Any, features: list[str], room: int) -> Any:
    """In memory if it fits the room, and else lazy."""
    dtypes = (_host_dtype(dataset.schema.field(name).type) for name in features)
    dtype = np.result_type(np.float32, *dtypes)
    groups = [group for file in dataset.get_fragments() for group in file.split_by_row_group()]
    lengths = [group.row_groups[0].num_rows for group in groups]
    read = partial(_read_group, schema=dataset.schema, columns=features, dtype=dtype)
    if sum(lengths) * len(features) * dtype.itemsize > room:
        from scalek.backends.dask import stack

        return stack(read, groups, lengths, np.empty((0, len(features)), dtype))
    matrix = np.empty((sum(lengths), len(features)), dtype)
    parts = np.split(matrix, np.cumsum(lengths[:-1], dtype=int))
    Threads(current().n_threads).collect(lambda i: read(groups[i], parts[i]), range(len(groups)))
    return matrix


def _read_group(
    group: Any, rows: Host | None = None, *, schema: Any, columns: list[str], dtype: np.dtype
) -> Host:
    """Decode a batch at a time, into `rows` if they are given."""
    if rows is None:
        rows = np.empty((group.row_groups[0].num_rows, len(columns)), dtype)
    floats, done = pa.schema(dict.fromkeys(columns, pa.from_numpy_dtype(dtype))), 0
    for batch in filter(len, group.to_batches(schema, columns, use_threads=False)):
        values = batch.cast(floats, safe=False).to_tensor(null_to_nan=True)
        rows[done : done + len(batch)] = values.to_numpy()
        done += len(batch)
    return rows


def _is_numeric(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _host_dtype(kind: Any) -> Any:
    return np.float64 if pa.types.is_decimal(kind) else kind.to_pandas_dtype()


def _sample(column: Any) -> Host | str:
    return column.cast(pa.float64(), safe=False).to_numpy() if _is_numeric(column.type) else "text"


def _filled_share(dataset: Any, name: str) -> float:
    filled = ~pyarrow.dataset.field(name).is_null(nan_is_null=True)
    return dataset.count_rows(filter=filled) / dataset.count_rows()


def _column(dataset: Any, name: str) -> Any:
    return dataset.to_table([name])[0].to_pandas()
