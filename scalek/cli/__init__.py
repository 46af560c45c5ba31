"""The ``scalek`` command."""

import gc
import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from scalek.cli.arguments import parse

_USERS_ERRORS = (ValueError, TypeError, OSError, ImportError, RuntimeError, MemoryError)
# Imports take most of a small job's time, so each command loads only its own module.
_HOMES = {
    "choose-k": "clustering",
    "fit": "clustering",
    "predict": "clustering",
    "score": "scoring",
    "info": "info",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns its exit status."""
    arguments = parse(argv)
    try:
        with warnings.catch_warnings():
            for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
                warnings.simplefilter("ignore", category)  # These are for programmers.
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            _run(arguments, owns_process=argv is None)
    except KeyboardInterrupt:
        print("scalek: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader has left, as `head` does. Python would complain at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except _USERS_ERRORS as error:
        _complain("error", error)
        return 1
    return 0


def _run(arguments: Namespace, owns_process: bool) -> None:
    with _kept_for_good() if owns_process else nullcontext():
        module = import_module(f"scalek.cli.{_HOMES[arguments.command]}")
    result = getattr(module, arguments.command.replace("-", "_"))(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may be outside the locale.
    print(result.as_json() if arguments.json else "\n".join(result.lines), flush=True)
    if owns_process:
        gc.freeze()  # Python would search every object for cycles as it exits.


@contextmanager
def _kept_for_good() -> Iterator[None]:
    """Spare the garbage collector the objects of imports."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def printable(text: object) -> str:
    """One line in which a file's text cannot act on the terminal."""
    line = " ".join(str(text).split())
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def _complain(kind: str, message: object) -> None:
    print(f"scalek: {kind}: {printable(message) or type(message).__name__}", file=sys.stderr)
