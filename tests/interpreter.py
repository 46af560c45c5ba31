"""Run the fused kernels on NumPy arrays in Triton's interpreter, and check every address."""

import threading
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

import numpy as np
import triton
import triton.language as tl
from numpy.lib.array_utils import byte_bounds
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from scalek.kernels.gpu import launch, replay

_one_at_a_time = threading.Lock()  # The interpreter patches the language while it runs.


@contextmanager
def interpreted():
    """Yields the set of launches so far, as arguments for `launch.compile_for`."""
    seen = set()

    def loaded(kernel, tiling, kinds, constants, device):
        seen.add((kernel, tiling, kinds, constants))
        return lambda n, values: _run(kernel, n, kinds, values, dict(constants, TILE=tiling))

    with (
        patch.multiple(launch, _loaded=loaded, _device=lambda: 0, _processors=lambda _: 1),
        patch.object(launch, "_address", lambda array: array.ctypes.data),
        patch.object(replay, "_as_one", lambda commands: lambda: [run() for run in commands]),
    ):
        yield seen


def _run(kernel, n_programs, kinds, values, constants):
    with _one_at_a_time, ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(triton.knobs.runtime.scope())
        triton.knobs.runtime.interpret = True
        for function in (kernel, tl.zeros):  # The language has two namespaces, and each uses one.
            stack.callback(interpreter._patch_lang(function.fn).restore)
        for owner, name, replacement in [
            (JITFunction, "__call__", lambda self, *a, **k: _body(self.fn)(*a, **k)),
            (tl.tensor, "__index__", lambda self: self.handle.data.item()),
            *_address_checks([value for value in values if isinstance(value, np.ndarray)]),
        ]:
            stack.enter_context(patch.object(owner, name, replacement))
        remaining = iter(values)
        arguments = [_argument(kind, remaining) for kind in kinds]
        interpreter.interpreter_builder.set_grid_dim(n_programs, 1, 1)
        for program in np.random.default_rng().permutation(n_programs):  # As on a GPU.
            interpreter.interpreter_builder.set_grid_idx(int(program), 0, 0)
            kernel(*arguments, **constants)


@cache
def _body(function):
    return interpreter.InterpretedFunction(function).rewrite()


def _argument(kind, values):
    if not isinstance(kind, launch._Kind):
        return type(kind)(*(_argument(field, values) for field in kind))
    if kind.type == "constexpr":
        return kind.constant
    value, dtype = next(values), tl.str_to_ty(kind.type, None)
    data = np.uint64(value.ctypes.data) if isinstance(value, np.ndarray) else value
    return tl.tensor(interpreter.TensorHandle(np.array([data]), dtype), dtype)


def _address_checks(arrays):
    low, high = np.array([byte_bounds(array) for array in arrays], np.uint64).T

    def checked(name, pointers_at, mask_at):
        original = getattr(interpreter.InterpreterBuilder, name)

        def access(*arguments):
            places = arguments[pointers_at].data[arguments[mask_at].data != 0][..., None]
            assert ((low <= places) & (places < high)).any(axis=-1).all(), "out of bounds"
            return original(*arguments)

        return interpreter.InterpreterBuilder, name, access

    return [
        checked("create_masked_load", 1, 2),
        checked("create_masked_store", 1, 3),
        checked("create_atomic_rmw", 2, 4),
    ]
