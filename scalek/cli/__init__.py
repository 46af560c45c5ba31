"""The ``scalek`` command."""

import gc
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from scalek.cli.arguments import parse

_USERS_ERRORS = (ValueError, TypeError, OSError, ImportError, RuntimeError, MemoryError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns its exit status."""
    arguments = parse(argv)
    try:
        with warnings.catch_warnings():
            for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
                warnings.simplefilter("ignore", category)  # These are for programmers.
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            with _kept_for_good() if argv is None else nullcontext():
                from scalek.cli import commands  # Slow, so `--help` does without.

            commands.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("scalek: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader has left, as `head` does. Python would complain at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except _USERS_ERRORS as error:
        _complain("error", error)
        return 1
    if argv is None:
        gc.freeze()
    return 0


@contextmanager
def _kept_for_good() -> Iterator[None]:
    """Spare the garbage collector the objects of imports, if the process is ours."""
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
