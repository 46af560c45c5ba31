"""The same job through each container and file, and the time that a command takes to start."""

import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import xarray as xr

from benchmarks.datasets import mixture
from benchmarks.harness import alone, clock, duration, heading, race, require, row
from benchmarks.kmeans import fit
from scalek.cli import main

K = 16
SCRIPT = """
from sklearn import cluster, datasets, metrics
X = datasets.load_iris().data
print([metrics.silhouette_score(X, cluster.KMeans(k).fit_predict(X)) for k in range(2, 11)])
"""


def _command(*words):
    with redirect_stdout(StringIO()):
        require(main([*map(str, words)]) == 0, "the command failed")


def _arrow(X):
    return pa.table({f"x{j}": np.ascontiguousarray(X[:, j]) for j in range(X.shape[1])})


def containers():
    """A default fit of 4,000,000 x 16 float32."""
    heading(
        "A fit through each container",
        "Input",
        "Time",
        "One read",
        "Against the bare array plus the read",
    )
    X = mixture(4_000_000, 16, 2 * K)
    bare = alone(partial(fit, X, K)).seconds
    row("NumPy", duration(bare), "", "1.00")
    raster = np.ascontiguousarray(X.T).reshape(16, 2000, 2000)
    inputs = {
        "pandas": pd.DataFrame(X),
        "xarray (y, x, band)": xr.DataArray(X.reshape(2000, 2000, 16), dims=("y", "x", "band")),
        "xarray (band, y, x)": xr.DataArray(raster, dims=("band", "y", "x")),
        "Dask on threads": da.from_array(X, (500_000, 16), name=False),
    }
    for name, data in inputs.items():
        seconds = alone(partial(fit, data, K)).seconds
        row(name, duration(seconds), "", f"{seconds / bare:.2f}")
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.parquet.write_table(_arrow(X), path := Path(folder, "X.parquet"))
        read = alone(partial(pyarrow.parquet.read_table, path)).seconds
        seconds = alone(partial(_command, "fit", path, "-k", K)).seconds
        row(
            "Parquet, by the command",
            duration(seconds),
            duration(read),
            f"{seconds / (bare + read):.2f}",
        )


def csv():
    """`scalek fit` on a CSV of 1 GB."""
    heading(
        "A large CSV",
        "Size",
        "scalek fit",
        "Arrow's reader alone",
        "The fit alone",
        "Against their sum",
    )
    X = mixture(6_000_000, 16, 2 * K)
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.csv.write_csv(_arrow(X), path := Path(folder, "X.csv"))
        read = alone(partial(pyarrow.csv.read_csv, path)).seconds
        job = alone(partial(fit, X.astype(float), K)).seconds
        whole = alone(partial(_command, "fit", path, "-k", K)).seconds
        row(
            f"{path.stat().st_size / 1e9:.2f} GB",
            *map(duration, (whole, read, job)),
            f"{whole / (read + job):.2f}",
        )


def startup():
    """Whole processes."""
    heading("Start-up", "Command", "Time")
    usual = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def process(*words, **variables):
        command, environment = [sys.executable, *words], usual | variables
        return partial(subprocess.run, command, check=True, capture_output=True, env=environment)

    row("`scalek --help`", duration(alone(process("-m", "scalek", "--help"), 5).seconds))
    iris = process("-m", "scalek", "choose-k", "sample:iris")
    result = race(iris, {"script": process("-c", SCRIPT)}, rounds=7)
    row("`scalek choose-k sample:iris`", duration(result.ours.seconds))
    row("A script that does the same with scikit-learn", duration(result.peers["script"].seconds))
    for sample in ("iris", "digits"):
        with tempfile.TemporaryDirectory() as empty:
            seconds, _ = clock(
                process("-m", "scalek", "choose-k", f"sample:{sample}", NUMBA_CACHE_DIR=empty)
            )
        row(f"`scalek choose-k sample:{sample}`, the first time ever", duration(seconds))
