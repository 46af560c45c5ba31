"""Compile Triton kernels and start them through CuPy. Triton's own launcher needs PyTorch.

A kernel is compiled once for each combination of its arguments' *kinds*:

- an array is a pointer, and it matters whether that is aligned;
- a Python integer is any int32;
- a NumPy integer is a size or stride, and it matters whether it is 1 or a multiple of 4 or 16;
- a float is a float64, and a NumPy float32 stays one;
- a named tuple is its fields;
- anything else, None included, is a constant. So are all keyword arguments.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from scalek.kernels.gpu.replay import issue

Tensor: TypeAlias = tl.tensor  # Inside a kernel: a scalar, a pointer, or a tile of either.

PROGRAMS = 2048  # Enough to fill any card, for sums whose order must not depend on which it is.


class Tiling(NamedTuple):
    """The shape of one program's work, and what it is compiled with."""

    rows: int
    targets: int = 0
    features: int = 0
    warps: int = 4
    stages: int = 1


class _Kind(NamedTuple):
    type: str
    divisor: int = 1
    constant: Any = None


_NONE, _INT = _Kind("constexpr"), _Kind("i32")


def launch(kernel: Any, n_programs: int, tiling: Tiling, *arguments: Any, **constants: Any) -> None:
    """Queue `kernel` on the current stream. It receives `tiling` as its constant ``TILE``."""
    values: list[Any] = []
    kinds = tuple([_kind(argument, values) for argument in arguments])
    if n_programs:
        start = _loaded(kernel, tiling, kinds, tuple(constants.items()), _device())
        issue(partial(start, n_programs, values))


def tiles(length: int, size: int) -> int:
    return -(-int(length) // size)


def in_turns(length: int, tiling: Tiling) -> int:
    """How many programs take tiles in turn: whole waves, however many a processor holds at once."""
    return min(tiles(length, tiling.rows), 12 * _processors(_device()))


def power_of_two(wanted: int, least: int, most: int) -> int:
    """The first that is at least `wanted`, within limits."""
    return max(least, min(most, 1 << (int(wanted) - 1).bit_length()))


def _kind(argument: Any, values: list[Any]) -> Any:
    """Also appends whatever is passed at run time to `values`."""
    if isinstance(argument, tuple):
        return type(argument)(*[_kind(field, values) for field in argument])
    if argument is None:
        return _NONE
    if type(argument) is int:
        kind, argument = _INT, np.int32(argument)
    elif isinstance(argument, np.integer):
        if (size := int(argument)) == 1:
            return _Kind("constexpr", constant=1)
        kind = _typed("", argument.dtype, 1 if size % 4 else 4 if size % 16 else 16)
    elif isinstance(argument, float | np.float32):
        kind = _Kind("fp64" if isinstance(argument, float) else "fp32")
    elif hasattr(argument, "strides"):
        kind = _typed("*", argument.dtype, 1 if _address(argument) % 16 else 16)
    else:
        return _Kind("constexpr", constant=argument)
    values.append(argument)
    return kind


@cache
def _typed(prefix: str, dtype: np.dtype, divisor: int) -> _Kind:
    letters = {"f": "fp", "b": "u"}.get(dtype.kind, dtype.kind)
    return _Kind(f"{prefix}{letters}{8 * dtype.itemsize}", divisor)


def _address(array: Any) -> int:
    return array.data.ptr


def _device() -> int:
    from cupy.cuda import runtime

    return runtime.getDevice()


@cache
def _processors(device: int) -> int:
    import cupy

    return cupy.cuda.Device(device).attributes["MultiProcessorCount"]


@cache
def _loaded(
    kernel: Any, tiling: Tiling, kinds: tuple[Any, ...], constants: tuple[Any, ...], device: int
) -> Callable[[int, list[Any]], None]:
    import cupy

    capability = int(cupy.cuda.Device(device).compute_capability)
    room = cupy.cuda.Device(device).attributes["MaxSharedMemoryPerBlockOptin"]
    compiled = compile_for(capability, kernel, tiling, kinds, constants)
    while compiled.metadata.shared > room and tiling.stages > 1:
        tiling = tiling._replace(stages=tiling.stages - 1)
        compiled = compile_for(capability, kernel, tiling, kinds, constants)
    path = next(path for name, path in compiled.metadata_group.items() if name.endswith(".cubin"))
    function = cupy.RawModule(path=path).get_function(compiled.name)
    function.max_dynamic_shared_size_bytes = shared = compiled.metadata.shared
    threads = (32 * compiled.metadata.num_warps,)
    scratch = (np.uint64(0),) * 2  # Triton appends two pointers, which these kernels do not use.
    return lambda n, values: function((n,), threads, (*values, *scratch), shared_mem=shared)


def compile_for(
    capability: int, kernel: Any, tiling: Tiling, kinds: tuple[Any, ...], constants: tuple[Any, ...]
) -> Any:
    """Needs no GPU. Triton keeps the result on disk."""
    named = dict(zip(kernel.arg_names, kinds, strict=False))
    named["TILE"] = Tiling._make(_Kind("constexpr", constant=size) for size in tiling)
    named |= {name: _Kind("constexpr", constant=value) for name, value in constants}
    ordered = tuple(named[name] for name in kernel.arg_names)
    leaves = dict(_leaves(ordered, ()))
    source = ASTSource(
        kernel,
        dict(zip(kernel.arg_names, map(_signature, ordered), strict=True)),
        {path: kind.constant for path, kind in leaves.items() if kind.type == "constexpr"},
        {path: [["tt.divisibility", k.divisor]] for path, k in leaves.items() if k.divisor > 1},
    )
    # Left to fuse operations, the compiler would round a point differently in each kernel.
    options = {"num_warps": tiling.warps, "num_stages": tiling.stages, "enable_fp_fusion": False}
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def _leaves(kind: Any, path: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], _Kind]]:
    if isinstance(kind, _Kind):
        yield path, kind
    else:
        for position, field in enumerate(kind):
            yield from _leaves(field, (*path, position))


def _signature(kind: Any) -> Any:
    return kind.type if isinstance(kind, _Kind) else type(kind)(*map(_signature, kind))
