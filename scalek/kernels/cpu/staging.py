"""The one place that reads the user's rows.

Kernels work on a few *staged* rows at a time: converted to floats, scaled, and padded with
zeros to whole vectors, in a buffer that stays in cache. So any dtype and any strides are read
in place, and no other loop has a ragged edge.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.jit import allocator, helper, inlined, kernel
from scalek.kernels.cpu.simd import (
    VECTOR_BYTES,
    Emitter,
    Value,
    fma,
    lane_numbers,
    lanes_of,
    load,
    operation,
    scratch,
    splat,
    store,
    total,
    vector_of,
    where,
)
from scalek.kernels.cpu.tiles import WIDE_PANELS, transpose, transposed

NO_WEIGHTS = np.empty(0)
_HALF = np.dtype([("bits", np.uint16)])  # Numba has no float16, so it travels as a record.
_STAGED_BYTES = 4 * 1024
_LEAST_SQUARES = 1e-25  # Below this, float32 may have lost some of the terms.
_ROWS_AHEAD, _COLUMN_AHEAD = 4096, 256  # Bytes that memory is asked for before they are read.


class Source(NamedTuple):
    """A block as kernels see it. Given an address, Numba compiles once for all layouts."""

    element: Host  # Empty; carries the dtype of the data.
    address: int
    n_rows: int
    n_features: int
    row_stride: int
    feature_stride: int
    shift: Host  # Padded to whole vectors, in the dtype of the arithmetic.
    factor: Host
    centred: bool
    unit: bool
    weights: Host


class Buffers(NamedTuple):
    """Room for the rows of some wide tiles."""

    picks: Host
    rows: Host
    panels: Host


def source_of(block: Block) -> Source:
    """Describe a block, which must outlive the description."""
    rows, space = block.rows, block.space
    return Source(
        _element(rows.dtype),
        rows.ctypes.data,
        rows.shape[0],
        rows.shape[1],
        rows.strides[0],
        rows.strides[1],
        *space.padded,
        space.projection == "correlation",
        space.projection is not None,
        NO_WEIGHTS if block.weights is None else block.weights,
    )


@cache
def _element(dtype: np.dtype) -> Host:
    return np.empty(0, {"e": _HALF, "?": np.uint8}.get(dtype.char, dtype))


def padded(rows: Host, dtype: np.dtype, length: int = 0) -> Host:
    """A copy of `rows` with zeros added to make whole vectors, and at least `length` rows."""
    lanes = VECTOR_BYTES // dtype.itemsize
    result = np.zeros((max(len(rows), length), -(-rows.shape[1] // lanes) * lanes), dtype)
    result[: len(rows), : rows.shape[1]] = rows
    return result


def panels_of(rows: Host, dtype: np.dtype) -> Host:
    """Transpose `rows` into aligned panels. Spare lanes are infinitely far from everything."""
    lanes = VECTOR_BYTES // dtype.itemsize
    (n_rows, n_features), n_panels = rows.shape, -(-len(rows) // lanes)
    memory = np.full((n_panels * n_features + 1) * lanes, np.inf, dtype)
    start = -memory.ctypes.data % VECTOR_BYTES // dtype.itemsize
    panels = memory[start : start - lanes].reshape(n_panels, n_features, lanes)
    panel, lane = np.divmod(np.arange(n_rows), lanes)
    panels[panel, :, lane] = rows
    return panels


def _read(e: Emitter, address: Value, lanes: int) -> Value:
    dtype, target = e.types[0].dtype, e.types[1].dtype
    pointer = e.builder.inttoptr(address, cgutils.voidptr_t)
    if isinstance(dtype, types.Record):
        return e.convert(_from_half(e, e.read(pointer, ir.IntType(16), lanes)), types.f4, target)
    return e.convert(e.read(pointer, e.context.get_value_type(dtype), lanes), dtype, target)


def _from_half(e: Emitter, bits: Value) -> Value:
    """Widen float16 with integer steps, which need no runtime library on any target."""
    builder, lanes = e.builder, bits.type.count
    words, floats = ir.VectorType(ir.IntType(32), lanes), ir.VectorType(ir.FloatType(), lanes)
    bits = builder.zext(bits, words)
    magnitude = builder.shl(builder.and_(bits, words([0x7FFF] * lanes)), words([13] * lanes))
    value = builder.fmul(builder.bitcast(magnitude, floats), floats([2.0**112] * lanes))
    special = builder.icmp_unsigned(">=", magnitude, words([0x7C00 << 13] * lanes))
    value = builder.select(special, floats([np.inf] * lanes), value)
    sign = builder.shl(builder.and_(bits, words([0x8000] * lanes)), words([16] * lanes))
    return builder.bitcast(builder.or_(builder.bitcast(value, words), sign), floats)


@operation(lambda element, like, address: vector_of(like.dtype))
def _read_vector(e: Emitter, element: Value, like: Value, address: Value) -> Value:
    return _read(e, address, e.result.lanes)


@operation(lambda element, like, address: like.dtype)
def _read_number(e: Emitter, element: Value, like: Value, address: Value) -> Value:
    return e.builder.extract_element(_read(e, address, 1), cgutils.int32_t(0))


@operation(lambda element, rows, index, address, step, n_left: types.void)
def _read_square(
    e: Emitter,
    element: Value,
    rows: Value,
    index: Value,
    address: Value,
    step: Value,
    n_left: Value,
) -> None:
    """Fill the square of `rows` at `index` from `n_left` columns `step` apart, then zeros."""
    builder, lanes = e.builder, vector_of(e.types[1].dtype).lanes
    columns = []
    for j in map(cgutils.intp_t, range(lanes)):
        real = builder.icmp_signed("<", j, n_left)
        start = builder.select(real, builder.add(address, builder.mul(j, step)), address)
        _fetch(e, builder.add(start, cgutils.intp_t(_COLUMN_AHEAD)))
        values = _read(e, start, lanes)
        columns.append(builder.select(real, values, ir.Constant(values.type, None)))
    row, column = e.integers(2, index)
    for r, vector in enumerate(transposed(e, columns)):
        e.write(e.address(1, rows, [builder.add(row, cgutils.intp_t(r)), column]), vector)


def _fetch(e: Emitter, address: Value) -> None:
    """Any address is safe to ask for."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(e.builder.module, kind, "llvm.prefetch.p0")
    to_read, into_every_cache, as_data = map(cgutils.int32_t, (0, 3, 1))
    pointer = e.builder.inttoptr(address, cgutils.voidptr_t)
    e.builder.call(function, [pointer, to_read, into_every_cache, as_data])


_prefetch = operation(lambda address: types.void)(_fetch)


@helper
def staged_length(source: Source, multiple: int) -> int:
    """How many rows to stage at once: within L1, unless one `multiple` of them is more."""
    times = _STAGED_BYTES // (multiple * source.shift.nbytes)
    return multiple * times if times else multiple


@allocator
def buffers_for(source: Source) -> Buffers:
    like, lanes = source.shift, lanes_of(source.shift)
    length = staged_length(source, WIDE_PANELS * lanes)
    panels = scratch(like, (length // lanes, source.n_features, lanes))
    return Buffers(scratch(np.intp, length), scratch(like, (length, len(like))), panels)


@inlined
def weight_of(source: Source, row: int) -> float:
    return source.weights[np.uintp(row)] if len(source.weights) else 1.0


@helper
def stage(source: Source, picks: Host, count: int, rows: Host) -> None:
    """Fill `rows` with the first `count` rows that `picks` names."""
    element, shift, factor = source.element, source.shift, source.factor
    step, vectorised = source.feature_stride, 0
    if step == element.itemsize:
        vectorised = _stage_vectors(source, picks, count, rows)
    elif source.row_stride == element.itemsize:
        vectorised = _stage_squares(source, picks, count, rows)
    for j in range(source.n_features if vectorised < count else 0):
        for r in range(vectorised, count):
            address = source.address + picks[r] * source.row_stride + j * step
            value = _read_number(element, rows, address)
            rows[np.uintp(r), np.uintp(j)] = (value - shift[np.uintp(j)]) * factor[np.uintp(j)]
    if source.unit:
        _project(rows, count, source.n_features, source.centred)


@helper
def _stage_vectors(source: Source, picks: Host, count: int, rows: Host) -> int:
    """Stage rows until one would read past the end of the data. Returns how many."""
    element, shift, factor = source.element, source.shift, source.factor
    lanes, size = lanes_of(rows), element.itemsize
    last, address, stride = len(shift) - lanes, source.address, source.row_stride
    # A row's last vector runs on into whatever follows it, so its spare lanes are cleared.
    wanted = lane_numbers(rows) < source.n_features - last
    last_shift, last_factor = load(shift, last), load(factor, last)
    highest_row = (source.n_rows - 1) * stride if stride > 0 else 0
    limit = highest_row - (len(shift) - source.n_features) * size
    ahead = _ROWS_AHEAD if count and picks[count - 1] - picks[0] < 2 * count else 0
    for r in range(count):
        offset = picks[np.uintp(r)] * stride
        if offset > limit:
            return r
        if last:
            for j in range(0, last, lanes):
                _prefetch(address + offset + j * size + ahead)
                values = _read_vector(element, rows, address + offset + j * size)
                store(rows, (r, j), (values - load(shift, j)) * load(factor, j))
        _prefetch(address + offset + last * size + ahead)
        values = _read_vector(element, rows, address + offset + last * size)
        store(rows, (r, last), where(wanted, (values - last_shift) * last_factor, 0))
    return count


@helper
def _stage_squares(source: Source, picks: Host, count: int, rows: Host) -> int:
    """For data stored by column, like rasters and DataFrames: stage while rows are adjacent."""
    lanes, adjacent = lanes_of(rows), 0
    while adjacent < count and picks[np.uintp(adjacent)] == picks[0] + adjacent:
        adjacent += 1
    done, step = adjacent - adjacent % lanes, source.feature_stride
    for j in range(0, source.n_features, lanes):
        shift, factor = load(source.shift, j), load(source.factor, j)
        for first in range(0, done, lanes):
            address = source.address + (picks[0] + first) * source.row_stride + j * step
            _read_square(source.element, rows, (first, j), address, step, source.n_features - j)
            for r in range(first, first + lanes):
                store(rows, (r, j), (load(rows, (r, j)) - shift) * factor)
    return done


@helper
def _project(rows: Host, count: int, n_features: int, centred: bool) -> None:
    """Give rows unit length, and first zero mean if `centred`. With no direction, NaN."""
    lanes = lanes_of(rows)
    for r in range(count):
        # Measured from the first feature, a constant row is exactly zero.
        pivot = rows[r, 0] if centred else 0.0
        sums, squares = splat(rows, 0), splat(rows, 0)
        for j in range(0, n_features if centred else 0, lanes):
            sums = sums + where(lane_numbers(rows) < n_features - j, load(rows, (r, j)) - pivot, 0)
        mean = total(sums) / n_features
        for j in range(0, n_features, lanes):
            wanted = lane_numbers(rows) < n_features - j
            values = where(wanted, load(rows, (r, j)) - pivot - mean, 0)
            squares = fma(values, values, squares)
            store(rows, (r, j), values)
        if not _LEAST_SQUARES < total(squares) < np.inf:
            _normalize_precisely(rows, r, n_features)
            continue
        scale = 1 / np.sqrt(total(squares))
        for j in range(0, n_features, lanes):
            store(rows, (r, j), load(rows, (r, j)) * scale)


@helper
def _normalize_precisely(rows: Host, r: int, n_features: int) -> None:
    """For a row whose squares overflow or vanish in float32."""
    squares = 0.0
    for j in range(n_features):
        squares += np.float64(rows[r, j]) * rows[r, j]
    for j in range(n_features):
        rows[r, j] *= np.sqrt(squares) / squares  # NaN, and not 0, if it overflows here too.


@helper
def stage_from(source: Source, start: int, picks: Host, rows: Host) -> int:
    """Stage as many rows from `start` on as fit. Returns how many."""
    count = len(picks) if start + len(picks) < source.n_rows else source.n_rows - start
    for r in range(count):
        picks[np.uintp(r)] = start + r
    stage(source, picks, count, rows)
    return count


@helper
def fetch_ahead(source: Source, picks: Host, first: int, stop: int) -> None:
    """Ask memory for scattered rows now, so that they arrive while others are worked on."""
    n_bytes = source.n_features * source.feature_stride
    if source.feature_stride == source.element.itemsize and 32 <= n_bytes <= 512:
        for r in range(np.uintp(first), np.uintp(stop)):
            address = source.address + picks[r] * source.row_stride
            for line in range(address // 64, (address + n_bytes + 63) // 64):
                _prefetch(64 * line)


@helper
def pack(rows: Host, count: int, panels: Host) -> None:
    """Transpose staged rows into panels. Spare lanes get the rows that follow in the buffer."""
    lanes = lanes_of(rows)
    for panel in range((count + lanes - 1) // lanes):
        for j in range(0, panels.shape[1], lanes):
            transpose(rows, (panel * lanes, j), panels, (panel, j))


@inlined
def pack_from(source: Source, start: int, buffers: Buffers) -> int:
    """`stage_from`, then `pack`."""
    count = stage_from(source, start, buffers.picks, buffers.rows)
    pack(buffers.rows, count, buffers.panels)
    return count


@inlined
def squared_distance(rows: Host, row: int, centers: Host, center: int) -> float:
    """Between two padded rows."""
    running = splat(rows, 0)
    for j in range(0, centers.shape[1], lanes_of(rows)):
        difference = load(rows, (row, j)) - load(centers, (center, j))
        running = fma(difference, difference, running)
    return total(running)


@helper
def copy_row(rows: Host, row: int, target: Host, place: int) -> None:
    """Between two padded arrays."""
    for j in range(0, rows.shape[1], lanes_of(rows)):
        store(target, (place, j), load(rows, (row, j)))


def take(block: Block, indices: Host) -> Host:
    return np.ascontiguousarray(padded_points(block, indices)[:, : block.rows.shape[1]])


def padded_points(block: Block, indices: Host, n_spare: int = 0) -> Host:
    """Some rows as kernels stage them, then `n_spare` rows of zeros."""
    rows = np.zeros((len(indices) + n_spare, len(block.space.padded[0])), block.space.dtype)
    _take(source_of(block), np.array(indices, np.intp), rows)
    return rows


@kernel
def _take(source: Source, indices: Host, rows: Host) -> None:
    stage(source, indices, len(indices), rows)
