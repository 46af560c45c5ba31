"""Parquet: a file, a folder or a glob, as a lazy array with a chunk per row group."""

from functools import partial
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.dataset

from scalek.backends.dask import stack
from scalek.files.columns import as_table, confirm_sparse, select
from scalek.files.request import Contents, Request
from scalek.kernels.block import Host

_SAMPLE_ROWS = 10_000


def read_parquet(path: str, request: Request) -> Contents:
    dataset = _dataset(path)
    names = dataset.schema.names
    head = dataset.head(_SAMPLE_ROWS, batch_readahead=0, fragment_readahead=0)
    if head.num_rows == 0:
        raise ValueError("the file has no rows of data")
    samples = [
        _floats(column, np.float64) if _is_numeric(column.type) else "text"
        for column in head.columns
    ]
    selection = select(names, samples, request)
    confirm_sparse(selection, names, lambda column: _filled_share(dataset, names[column]))
    features = [names[column] for column in selection.features]
    extras = {name: _column(dataset, names[column]) for name, column in selection.extras.items()}
    skipped = {names[column]: why for column, why in selection.skipped.items()}
    return Contents(as_table(_matrix(dataset, features), features), extras, skipped)


def read_parquet_labels(path: str, request: Request) -> Any:
    """The last column, whatever it holds, but never the index that pandas stores."""
    dataset = _dataset(path)
    schema = next(iter(dataset.get_fragments())).physical_schema
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return _column(dataset, [name for name in schema.names if name not in index][-1])


def _dataset(path: str) -> Any:
    from dask.utils import natural_sort_key

    filesystem, location = fsspec.url_to_fs(path)
    if filesystem.isdir(location):
        files = [
            file
            for file in filesystem.find(location)
            if not file.rsplit("/", 1)[-1].startswith(("_", "."))
        ]
    else:
        files = [location] if filesystem.exists(location) else filesystem.glob(location)
    if not files:
        raise FileNotFoundError(f"there is no Parquet file at {path}")
    files.sort(key=natural_sort_key)  # part.2 comes before part.10.
    return pyarrow.dataset.dataset(
        files,
        filesystem=filesystem,
        format="parquet",
        partitioning="hive" if filesystem.isdir(location) else None,
        partition_base_dir=location,
    )


def _matrix(dataset: Any, features: list[str]) -> Any:
    dtypes = (_host_dtype(dataset.schema.field(name).type) for name in features)
    dtype = np.result_type(np.float32, *dtypes)
    groups = [group for file in dataset.get_fragments() for group in file.split_by_row_group()]
    read = partial(_read_group, schema=dataset.schema, columns=features, dtype=dtype)
    lengths = [group.row_groups[0].num_rows for group in groups]
    return stack(read, groups, lengths, np.empty((0, len(features)), dtype))


def _read_group(group: Any, schema: Any, columns: list[str], dtype: np.dtype) -> Host:
    table = group.to_table(schema, columns, use_threads=False)
    kind = pa.from_numpy_dtype(dtype)
    table = table.cast(pa.schema([(name, kind) for name in columns]), safe=False)
    batches = filter(len, table.to_batches())
    pieces = [batch.to_tensor(null_to_nan=True).to_numpy() for batch in batches]
    if len(pieces) == 1:
        return pieces[0]
    return np.concatenate([np.empty((0, len(columns)), dtype), *pieces])


def _is_numeric(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _host_dtype(kind: Any) -> Any:
    return np.float64 if pa.types.is_decimal(kind) else kind.to_pandas_dtype()


def _floats(column: Any, dtype: Any) -> Host:
    return column.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy()


def _filled_share(dataset: Any, name: str) -> float:
    filled = ~pyarrow.dataset.field(name).is_null(nan_is_null=True)
    return dataset.count_rows(filter=filled) / dataset.count_rows()


def _column(dataset: Any, name: str) -> Any:
    return dataset.to_table([name])[0].to_pandas()
