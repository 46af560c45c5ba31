"""Run benchmark suites: ``python -m benchmarks [SUITE ...] [--case TEXT]``."""

import argparse
import os
import sys
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec

SUITES = {
    "kmeans": ["lloyd", "dense", "default", "few", "quality", "predict"],
    "silhouettes": ["exact", "pruned", "estimated", "coverage"],
    "scores": ["metrics", "sweep"],
    "large": ["memmap", "zarr", "cluster", "scheduler", "huge"],
    "interfaces": ["containers", "csv", "startup", "commands"],
    "breadth": ["calls", "shapes", "equal_sse"],
    "limits": ["shares", "growth"],
}
SLOWING = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # Where set, these hold the peers back.


def main():
    homes = {suite: module for module, suites in SUITES.items() for suite in suites}
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Time scalek beside its peers."
    )
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(homes)} (default: all)"
    )
    parser.add_argument(
        "--case", action="append", default=[], help="only the cases whose name holds this text"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(homes):
        parser.error(f"there is no suite {unknown.pop()}")
    if any(name in os.environ for name in SLOWING):
        environment = {name: value for name, value in os.environ.items() if name not in SLOWING}
        os.execve(sys.executable, sys.orig_argv, environment)

    from benchmarks import harness, peers

    absent = [name for name in peers.OPTIONAL if not find_spec(name)]
    print(f"scikit-learn {version('scikit-learn')}, {os.cpu_count()} cores.")
    print(f"Peers that are not installed: {', '.join(absent) or 'none'}.")
    harness.WANTED[:] = arguments.case
    for suite in arguments.suites or homes:
        try:
            getattr(import_module(f"benchmarks.{homes[suite]}"), suite)()
        except FileNotFoundError as error:
            print(f"\nThe rest of {suite} is skipped, for want of data: {error}")


if __name__ == "__main__":
    main()
