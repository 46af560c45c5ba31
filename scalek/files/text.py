"""CSV and its kin: parsed once by Arrow, into a temporary file that is then mapped."""

import codecs
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from scalek.files.columns import Selection, as_table, confirm_sparse, select
from scalek.files.layout import GAPS, Layout, find_layout
from scalek.files.request import Contents, Request
from scalek.kernels.block import Host
from scalek.settings import current

_SAMPLE_CHARACTERS = 2**19
_SAMPLE_LINES = 60  # At least, however wide they are.
_LONGEST_LINE = 2**25
_GAPS = [spaced for gap in GAPS for spaced in (gap, f" {gap}", f"{gap} ", f" {gap} ")]
_BAD_VALUE = re.compile(r"(?s)column #(\d+): Row #(\d+): .*?(invalid value '(.*)'|invalid UTF8)")
_LEAST_TOTALLED = 8
_PADDING_ROWS = 1000  # Rows of bare separators that a spreadsheet may leave below a total.


def read_text(path: str, request: Request) -> Contents:
    layout, line_length = _probe(path, request)
    selection, names = select(layout.names, layout.samples, request), layout.names
    features = list(map(str, selection.features))  # Batches name their columns by position.
    gaps = dict.fromkeys(selection.sparse, 0)
    extras: dict[str, list[Any]] = {name: [] for name in selection.extras}
    n_rows, sums = 0, np.zeros(len(features))
    batches = _batches(path, request.encoding, layout, selection, line_length)
    with tempfile.TemporaryFile() as spill:
        for batch in _ahead(batches) if current().n_threads > 1 else batches:
            rows = batch.select(features).to_tensor(null_to_nan=True).to_numpy()
            spill.write(rows.data)
            n_rows += len(rows)
            sums += np.einsum("ij->j", np.where(np.isfinite(rows), rows, 0))  # `sum` is slower.
            for column in gaps:
                gaps[column] += batch[str(column)].null_count
            for name, column in selection.extras.items():
                extras[name].append(batch[str(column)])
        spill.flush()
        matrix = np.memmap(spill, np.float64, "r", shape=(n_rows, len(sums)))
    confirm_sparse(selection, names, lambda column: 1 - gaps[column] / n_rows)
    _refuse_total_row(matrix, sums)
    return Contents(
        as_table(matrix, [names[column] for column in selection.features]),
        {name: _values(pa.chunked_array(parts), layout.decimal) for name, parts in extras.items()},
        {names[column]: reason for column, reason in selection.skipped.items()},
    )


def read_text_labels(path: str, request: Request) -> Any:
    """The last column, whatever it holds."""
    layout, line_length = _probe(path, request)
    last = len(layout.names) - 1
    batches = _batches(path, request.encoding, layout, Selection([], {"": last}, {}), line_length)
    return _values(pa.chunked_array([batch[str(last)] for batch in batches]), layout.decimal)


def _open(path: str, mode: str, **options: Any) -> Any:
    filesystem, location = fsspec.url_to_fs(path)
    compression = fsspec.utils.infer_compression(path)
    return filesystem.open(location, mode, compression=compression, **options)


def _open_for_arrow(path: str) -> Any:
    """Arrow's threads can abort a process that exits while they still hold a Python file."""
    plain = os.path.isfile(path) and fsspec.utils.infer_compression(path) is None
    return pa.OSFile(path) if plain else _open(path, "rb")


def _probe(path: str, request: Request) -> tuple[Layout, int]:
    lines: list[str] = []
    size = 0
    # A stray byte in a column of notes need not stop anything: that column is never decoded.
    with _open(path, "rt", encoding=request.encoding, errors="replace") as file:
        while size < _SAMPLE_CHARACTERS or len(lines) < _SAMPLE_LINES:
            if not (line := file.readline(_LONGEST_LINE)):
                break
            if len(line) == _LONGEST_LINE:
                limit = f"the limit of {_LONGEST_LINE:,} characters"
                raise ValueError(f"line {len(lines) + 1} is over {limit}")
            lines.append(line.removeprefix("\ufeff"))
            size += len(line)
    layout = None if "\0" in "".join(lines[:1]) else find_layout(lines, request)
    if layout is None or "\ufffd" in "".join(layout.names):
        raise _wrong_encoding("its first lines are", request.encoding)
    return layout, max(map(len, lines))


def _wrong_encoding(what: str, encoding: str) -> ValueError:
    return ValueError(
        f"{what} not {encoding} text: name the encoding, "
        "as in --encoding cp1252 or --encoding utf-16"
    )


def _batches(
    path: str, encoding: str, layout: Layout, selection: Selection, line_length: int
) -> Iterator[Any]:
    sparse = selection.sparse
    others = [*selection.extras.values(), *(c for c in selection.skipped if c not in sparse)]
    # A column that is not a feature tells a row of bare separators from one with only gaps.
    tells_blanks = bool(others and selection.features)
    types = {str(column): pa.binary() for column in [*others[:1], *sparse]}
    types |= {str(column): pa.string() for column in selection.extras.values()}
    types |= {str(column): pa.float64() for column in selection.features}
    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f" \t{layout.separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    options = (
        pyarrow.csv.ReadOptions(
            use_threads=False,  # With threads, errors do not know their row.
            block_size=max(2**22, 16 * line_length),
            skip_rows=layout.skip,
            column_names=[str(column) for column in range(len(layout.names))],
            encoding=codecs.lookup(encoding).name.removesuffix("-sig").replace("utf-8", "utf8"),
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=on_ragged
        ),
        pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=_GAPS,
            strings_can_be_null=True,
            decimal_point=layout.decimal,
        ),
    )
    try:
        with _open_for_arrow(path) as file, pyarrow.csv.open_csv(file, *options) as reader:
            batches = map(_without_blanks, reader) if tells_blanks else reader
            yield from (batch for batch in batches if len(batch))
    except pa.ArrowInvalid as error:
        if ragged:
            raise _ragged_row(ragged[0]) from None
        if found := _BAD_VALUE.search(str(error)):
            raise _bad_value(found, layout.names, encoding) from None
        raise


def _ragged_row(row: Any) -> ValueError:
    return ValueError(
        f"row {row.number} has {row.actual_columns} fields, "
        f"and the table has {row.expected_columns}: {row.text[:60]!r}"
    )


def _bad_value(found: re.Match[str], names: list[str], encoding: str) -> ValueError:
    column, row, _, value = found.groups()
    place = f"row {row}, column {names[int(column)]!r}"
    if value is None:
        return _wrong_encoding(f"{place} is", encoding)
    return ValueError(f"{place} holds {value[:60]!r}, which is not a number")


def _ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """Parse each batch on another thread, while the one before it is stored."""
    with ThreadPoolExecutor(1) as parser:
        coming = parser.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = parser.submit(next, batches, None)
            yield batch


def _without_blanks(batch: Any) -> Any:
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(pc.or_, map(pc.is_valid, batch.columns)))


def _values(column: Any, decimal: str) -> Any:
    """Labels or weights: numbers if they all are."""
    if not pa.types.is_string(column.type):
        return column.to_numpy()
    column = pc.utf8_normalize(pc.utf8_trim_whitespace(column), "NFC")
    for kind in (pa.int64(), pa.float64()):
        try:
            return pc.replace_substring(column, decimal, ".").cast(kind).to_numpy()
        except pa.ArrowInvalid:
            continue
    return pd.arrays.ArrowExtensionArray(column)


def _refuse_total_row(matrix: Host, sums: Host) -> None:
    ending = matrix[-_PADDING_ROWS:]
    ending = ending[np.isfinite(ending).any(axis=1)]
    if len(matrix) <= _LEAST_TOTALLED or len(ending) == 0:
        return
    given = np.isfinite(last := ending[-1])
    if last[given].any() and np.allclose(2 * last[given], sums[given], rtol=1e-6, atol=0):
        raise ValueError("the last row is the total of the rows above it: delete it")
