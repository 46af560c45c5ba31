"""The register tile under every distance.

A *panel* holds one vector's worth of rows, transposed: ``panels[p, feature, lane]``. A tile
broadcasts a few ordinary rows against panels and keeps every running sum in a register.

Tiles subtract before they square. Unlike ``|x|² - 2x·y + |y|²`` this cannot cancel, so it needs
no centring and no recheck, and every tile gives the same bits for the same pair. Where adders
and multipliers are separate units, as on AMD's Zen, the subtraction is also free.
"""

from collections.abc import Callable

import llvmlite.binding
from llvmlite import ir
from numba import config, types
from numba.core import cgutils

from scalek.kernels.cpu.simd import Emitter, Value, operation, vector_of

_FEATURES = (
    llvmlite.binding.get_host_cpu_features().flatten()
    if config.CPU_FEATURES is None
    else config.CPU_FEATURES
).split(",")
MULTIPLIES_BYTES = "+avx512vnni" in _FEATURES


def instruction_set() -> tuple[str, int]:
    """What Numba compiles for, and the bits in one of its vector registers."""
    known = {"+avx512f": ("AVX-512", 512), "+avx2": ("AVX2", 256), "+neon": ("NEON", 128)}
    return next((known[flag] for flag in known if flag in _FEATURES), ("a generic CPU", 128))


# The registers of AVX-512 hold 32 of our vectors, and those of AVX2 and NEON 8.
_ROOMY = instruction_set()[1] == 512

# A wide tile has the data in its lanes and finds nearest centres without crossing lanes.
WIDE_ROWS, WIDE_PANELS = 4, 4 if _ROOMY else 1
# A tall tile takes any list of rows against a single panel.
TALL_ROWS = 12 if _ROOMY else 4

Term = Callable[[Emitter, Value, Value, Value], Value]


def _squared_difference(e: Emitter, x: Value, y: Value, running: Value) -> Value:
    difference = e.builder.fsub(y, x)
    return e.call("fmuladd", difference, difference, running)


def _absolute_difference(e: Emitter, x: Value, y: Value, running: Value) -> Value:
    return e.builder.fadd(e.call("fabs", e.builder.fsub(y, x)), running)


def _product(e: Emitter, x: Value, y: Value, running: Value) -> Value:
    return e.call("fmuladd", x, y, running)


def _byte_products(e: Emitter, x: Value, y: Value, running: Value) -> Value:
    """Each lane holds four bytes: signed in `x`, and unsigned in `y`."""
    kind = ir.FunctionType(running.type, [running.type] * 3)
    function = cgutils.get_or_insert_function(
        e.builder.module, kind, "llvm.x86.avx512.vpdpbusd.512"
    )
    return e.builder.call(function, [running, y, x])


def _tile(term: Term, width: int) -> Value:
    @operation(lambda rows, picks, *_: types.UniTuple(vector_of(rows.dtype, width), len(picks)))
    def tile(e: Emitter, rows: Value, picks: Value, panels: Value, first_panel: Value) -> Value:
        """For each picked row, `term` summed over features against `width` panels."""
        assert e.types[0].dtype == e.types[2].dtype, "a mix of widths would read out of bounds"
        builder, zero = e.builder, cgutils.intp_t(0)
        vector = e.context.get_value_type(e.result.dtype)
        starts = [e.address(0, rows, [pick, zero]) for pick in e.integers(1, picks)]
        sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in starts]
        n_features = cgutils.unpack_tuple(builder, e.array(2, panels).shape)[1]
        with cgutils.for_range(builder, n_features) as loop:
            indices = [builder.add(first_panel, cgutils.intp_t(p)) for p in range(width)]
            addresses = [e.address(2, panels, [index, loop.index, zero]) for index in indices]
            y = _join(e, [e.read(at, vector.element, vector.count // width) for at in addresses])
            for start, running in zip(starts, sums, strict=True):
                x = e.broadcast(builder.load(builder.gep(start, [loop.index])), vector.count)
                builder.store(term(e, x, y, builder.load(running)), running)
        return e.context.make_tuple(builder, e.result, [builder.load(at) for at in sums])

    return tile


def _join(e: Emitter, vectors: list[Value]) -> Value:
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    low, high = _join(e, vectors[:half]), _join(e, vectors[half:])
    return e.shuffle(low, high, range(2 * low.type.count))


wide_squares = _tile(_squared_difference, WIDE_PANELS)
wide_manhattan = _tile(_absolute_difference, WIDE_PANELS)
tall_squares = _tile(_squared_difference, 1)
tall_manhattan = _tile(_absolute_difference, 1)
tall_products = _tile(_product, 1)
tall_bytes = _tile(_byte_products, 1)  # Only where `MULTIPLIES_BYTES`.


def _clamped_range(e: Emitter, first: Value, stop: Value) -> list[Value]:
    last = e.builder.sub(stop, cgutils.intp_t(1))
    indices = [e.builder.add(first, cgutils.intp_t(i)) for i in range(len(e.result))]
    return [e.builder.select(e.builder.icmp_signed("<", i, last), i, last) for i in indices]


def _consecutive(count: int) -> Value:
    @operation(lambda first, stop: types.UniTuple(types.intp, count))
    def consecutive(e: Emitter, first: Value, stop: Value) -> Value:
        """A tile's rows from `first` on. The last before `stop` repeats to fill the tile."""
        return e.context.make_tuple(e.builder, e.result, _clamped_range(e, first, stop))

    return consecutive


wide_range = _consecutive(WIDE_ROWS)
tall_range = _consecutive(TALL_ROWS)


@operation(lambda indices, first, stop: types.UniTuple(types.intp, TALL_ROWS))
def tall_picks(e: Emitter, indices: Value, first: Value, stop: Value) -> Value:
    """Like `tall_range`, but looks the rows up along the last axis of `indices`."""
    *outer, first = e.integers(1, first)
    positions = _clamped_range(e, first, stop)
    picks = [e.builder.load(e.address(0, indices, [*outer, i])) for i in positions]
    return e.context.make_tuple(e.builder, e.result, picks)


@operation(lambda array, scalar: vector_of(array.dtype, WIDE_PANELS))
def wide_splat(e: Emitter, array: Value, scalar: Value) -> Value:
    """`scalar` in every lane of a wide tile's row."""
    return e.operand(1, scalar, e.result)


def transposed(e: Emitter, square: list[Value]) -> list[Value]:
    """As many vectors as each has lanes, transposed in registers."""
    lanes = len(square)
    for bit in (1 << level for level in range(lanes.bit_length() - 1)):
        # Swap this bit of the row number with the same bit of the lane number.
        low = [lanes + i - bit if i & bit else i for i in range(lanes)]
        high = [lanes + i if i & bit else i + bit for i in range(lanes)]
        square = [
            e.shuffle(square[i & ~bit], square[i | bit], high if i & bit else low)
            for i in range(lanes)
        ]
    return square


@operation(lambda rows, index, panels, target: types.void)
def transpose(e: Emitter, rows: Value, index: Value, panels: Value, target: Value) -> None:
    """Copy the square of `rows` at `index` to the (panel, feature) `target`, transposed.

    Features past the panel's last are dropped.
    """
    builder, dtype = e.builder, e.types[0].dtype
    lanes, element = vector_of(dtype).lanes, e.context.get_value_type(dtype)
    (row, column), (panel, feature) = e.integers(1, index), e.integers(3, target)
    steps = [cgutils.intp_t(i) for i in range(lanes)]
    addresses = [e.address(0, rows, [builder.add(row, step), column]) for step in steps]
    square = transposed(e, [e.read(address, element, lanes) for address in addresses])
    n_features = cgutils.unpack_tuple(builder, e.array(2, panels).shape)[1]
    for step, vector in zip(steps, square, strict=True):
        at = builder.add(feature, step)
        with builder.if_then(builder.icmp_signed("<", at, n_features)):
            e.write(e.address(2, panels, [panel, at, steps[0]]), vector)
