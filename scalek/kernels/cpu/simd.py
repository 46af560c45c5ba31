"""Explicit vectors for Numba.

A vector is 64 bytes on every machine: 16 float32 or 8 float64. LLVM maps it to one AVX-512
register, two AVX2 ones or four NEON ones, so a kernel is written once and adds its numbers in
the same order everywhere. Vectors take ``+ - * < <= == >``, and a scalar operand fills all lanes.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
from numba.np.arrayobj import populate_array

VECTOR_BYTES = 64
INT32 = ir.IntType(32)

Value: TypeAlias = Any  # An LLVM value, a Numba type, or a vector inside a kernel.


class Vector(types.Type):
    """The Numba type of `lanes` numbers."""

    def __init__(self, dtype: Value, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Value, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def vector_of(dtype: Value, count: int = 1) -> Vector:
    """The type of `count` vectors side by side."""
    return Vector(dtype, count * VECTOR_BYTES * 8 // dtype.bitwidth)


class Emitter:
    """Writes the LLVM instructions of one operation."""

    def __init__(self, context: Value, builder: ir.IRBuilder, signature: Value) -> None:
        self.context, self.builder = context, builder
        self.types, self.result = signature.args, signature.return_type

    def array(self, position: int, value: Value) -> Value:
        return self.context.make_array(self.types[position])(self.context, self.builder, value)

    def address(self, position: int, array: Value, index: Sequence[Value]) -> Value:
        return cgutils.get_item_pointer(
            self.context, self.builder, self.types[position], self.array(position, array), index
        )

    def integers(self, position: int, value: Value) -> list[Value]:
        """Unpack an integer, or a tuple of them, as indices."""
        kind = self.types[position]
        pairs = [(value, kind)]
        if isinstance(kind, types.BaseTuple):
            pairs = list(zip(cgutils.unpack_tuple(self.builder, value), kind, strict=True))
        return [self.context.cast(self.builder, *pair, types.intp) for pair in pairs]

    def read(self, address: Value, element: Value, lanes: int) -> Value:
        pointer = self.builder.bitcast(address, ir.VectorType(element, lanes).as_pointer())
        return self.builder.load(pointer, align=1)

    def write(self, address: Value, vector: Value) -> None:
        self.builder.store(vector, self.builder.bitcast(address, vector.type.as_pointer()), align=1)

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        picks = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(first, second, picks)

    def broadcast(self, scalar: Value, lanes: int) -> Value:
        empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
        single = self.builder.insert_element(empty, scalar, INT32(0))
        return self.shuffle(single, single, [0] * lanes)

    def operand(self, position: int, value: Value, vector: Vector) -> Value:
        """The argument as a `vector`, broadcast if it is a scalar."""
        if isinstance(self.types[position], Vector):
            return value
        scalar = self.context.cast(self.builder, value, self.types[position], vector.dtype)
        return self.broadcast(scalar, vector.lanes)

    def convert(self, vector: Value, source: Value, target: Value) -> Value:
        """Change the element type, to or from a float."""
        if source == target:
            return vector
        if isinstance(target, types.Integer):
            cast = self.builder.fptosi
        elif isinstance(source, types.Integer):
            cast = self.builder.sitofp if source.signed else self.builder.uitofp
        else:
            cast = self.builder.fpext if source.bitwidth < target.bitwidth else self.builder.fptrunc
        return cast(vector, ir.VectorType(self.context.get_value_type(target), vector.type.count))

    def call(self, name: str, *vectors: Value) -> Value:
        """Apply one of LLVM's element-wise functions."""
        kind = vectors[0].type
        function = cgutils.get_or_insert_function(
            self.builder.module,
            ir.FunctionType(kind, [kind] * len(vectors)),
            f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}",
        )
        return self.builder.call(function, vectors)

    def across(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the lanes by halves."""
        while (half := vector.type.count // 2) > 0:
            low = self.shuffle(vector, vector, range(half))
            vector = combine(low, self.shuffle(vector, vector, range(half, 2 * half)))
        return self.builder.extract_element(vector, INT32(0))

    def lesser(self, first: Value, second: Value) -> Value:
        return self.builder.select(self.builder.fcmp_ordered("<", first, second), first, second)


def _lowering(emit: Callable[..., Value]) -> Callable[..., Value]:
    return lambda context, builder, signature, values: emit(
        Emitter(context, builder, signature), *values
    )


def operation(result: Callable[..., Value]) -> Callable[[Callable[..., Value]], Value]:
    """Define a function for kernels: `result` gives its type, the decorated one its code."""

    def define(emit: Callable[..., Value]) -> Value:
        def typer(_: Value, *arguments: Value) -> Value:
            packed = types.StarArgTuple.from_types([types.unliteral(kind) for kind in arguments])
            returned = result(*packed)

            def lower(context: Value, builder: Value, _: Value, values: Value) -> Value:
                unpacked = cgutils.unpack_tuple(builder, values[0])
                return _lowering(emit)(context, builder, returned(*packed), unpacked)

            return returned(packed), lower

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return define


def _first_vector(*kinds: Value) -> Value:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    compares = not instruction.isalpha()

    class Template(AbstractTemplate):
        def generic(self, arguments: Value, _: Value) -> Value:
            if (vector := _first_vector(*arguments)) is None:
                return None
            return (Vector(types.boolean, vector.lanes) if compares else vector)(*arguments)

    def emit(e: Emitter, *values: Value) -> Value:
        operands = [e.operand(i, value, _first_vector(*e.types)) for i, value in enumerate(values)]
        if compares:
            return e.builder.fcmp_ordered(instruction, *operands)
        return getattr(e.builder, instruction)(*operands)

    infer_global(symbol)(Template)
    for operands in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(symbol, *operands)(_lowering(emit))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.lt, "<")
_define_operator(operator.le, "<=")
_define_operator(operator.eq, "==")
_define_operator(operator.gt, ">")


@operation(lambda array: types.intp)
def lanes_of(e: Emitter, array: Value) -> Value:
    """How many of the array's elements make a vector."""
    return cgutils.intp_t(vector_of(e.types[0].dtype).lanes)


@operation(lambda array, index: vector_of(array.dtype))
def load(e: Emitter, array: Value, index: Value) -> Value:
    """The vector that starts at `index`."""
    address = e.address(0, array, e.integers(1, index))
    return e.read(address, e.context.get_value_type(e.result.dtype), e.result.lanes)


@operation(lambda like, array, index: like)
def load_like(e: Emitter, like: Value, array: Value, index: Value) -> Value:
    """The elements that start at `index`, as a vector of the type of `like`."""
    dtype = e.types[1].dtype
    address = e.address(1, array, e.integers(2, index))
    stored = e.read(address, e.context.get_value_type(dtype), e.result.lanes)
    return e.convert(stored, dtype, e.result.dtype)


@operation(lambda array, index, vector: types.void)
def store(e: Emitter, array: Value, index: Value, vector: Value) -> None:
    """Write a vector at `index`, in the array's dtype."""
    address = e.address(0, array, e.integers(1, index))
    e.write(address, e.convert(vector, e.types[2].dtype, e.types[0].dtype))


@operation(lambda array, vector: Vector(array.dtype, vector.lanes))
def to_dtype_of(e: Emitter, array: Value, vector: Value) -> Value:
    return e.convert(vector, e.types[1].dtype, e.result.dtype)


@operation(lambda array, index, vector: types.void)
def store_bytes(e: Emitter, array: Value, index: Value, vector: Value) -> None:
    """Write whole numbers from -128 to 127 as a byte each, whatever the array's dtype."""
    words = e.convert(vector, e.types[2].dtype, types.int32)
    narrow = e.builder.trunc(words, ir.VectorType(ir.IntType(8), words.type.count))
    e.write(e.address(0, array, e.integers(1, index)), narrow)


@operation(lambda array, scalar: vector_of(array.dtype))
def splat(e: Emitter, array: Value, scalar: Value) -> Value:
    """A vector of the array's dtype with `scalar` in every lane."""
    return e.operand(1, scalar, e.result)


@operation(lambda array: vector_of(array.dtype))
def lane_numbers(e: Emitter, array: Value) -> Value:
    """0, 1, 2, ... in the array's dtype."""
    return ir.Constant(e.context.get_value_type(e.result), list(range(e.result.lanes)))


@operation(lambda mask, chosen, other: _first_vector(chosen, other))
def where(e: Emitter, mask: Value, chosen: Value, other: Value) -> Value:
    return e.builder.select(mask, e.operand(1, chosen, e.result), e.operand(2, other, e.result))


@operation(lambda first, second: first)
def minimum(e: Emitter, first: Value, second: Value) -> Value:
    """Lane by lane; `second` where either is NaN."""
    return e.lesser(first, second)


@operation(lambda first, second: first)
def maximum(e: Emitter, first: Value, second: Value) -> Value:
    """Lane by lane; `second` where either is NaN."""
    return e.builder.select(e.builder.fcmp_ordered(">", first, second), first, second)


@operation(_first_vector)
def fma(e: Emitter, *values: Value) -> Value:
    """``a * b + c``, rounded once where the machine can."""
    return e.call("fmuladd", *(e.operand(i, value, e.result) for i, value in enumerate(values)))


@operation(lambda vector: vector)
def sqrt(e: Emitter, vector: Value) -> Value:
    return e.call("sqrt", vector)


@operation(lambda vector: vector)
def rounded(e: Emitter, vector: Value) -> Value:
    return e.call("rint", vector)


@operation(lambda vector: vector.dtype)
def total(e: Emitter, vector: Value) -> Value:
    return e.across(vector, e.builder.fadd)


@operation(lambda vector: vector.dtype)
def smallest(e: Emitter, vector: Value) -> Value:
    return e.across(vector, e.lesser)


@operation(lambda mask: types.intp)
def first_true(e: Emitter, mask: Value) -> Value:
    """The first lane that is set, or the number of lanes."""
    bits = e.builder.bitcast(mask, ir.IntType(mask.type.count))
    return e.builder.zext(e.builder.cttz(bits, cgutils.false_bit), cgutils.intp_t)


def _scratch_type(like: Value, shape: Value) -> Value:
    dtype = like.instance_type if isinstance(like, types.NumberClass) else like.dtype
    return types.Array(dtype, len(shape) if isinstance(shape, types.BaseTuple) else 1, "C")


@operation(_scratch_type)
def scratch(e: Emitter, like: Value, shape: Value) -> Value:
    """Zeros aligned for vectors, with the dtype of an array or of a scalar type.

    `numpy.zeros` aligns to half a vector, and is slow to compile.
    """
    builder, lengths = e.builder, e.integers(1, shape)
    element = e.context.get_data_type(e.result.dtype)
    strides = [cgutils.intp_t(e.context.get_abi_sizeof(element))]
    for length in reversed(lengths):
        strides.insert(0, builder.mul(strides[0], length))
    size = strides.pop(0)
    memory = e.context.nrt.meminfo_alloc_aligned(builder, size, VECTOR_BYTES)
    data = e.context.nrt.meminfo_data(builder, memory)
    cgutils.memset(builder, data, size, 0)
    array = e.context.make_array(e.result)(e.context, builder)
    data = builder.bitcast(data, element.as_pointer())
    populate_array(array, data, lengths, strides, strides[-1], memory)
    return array._getvalue()
