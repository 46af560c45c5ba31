"""The same job through each container and file, and whole commands beside scripts."""

import os
import pickle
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
import sklearn.cluster
import xarray as xr

from benchmarks.datasets import mixture
from benchmarks.harness import alone, clock, duration, heading, race, require, row, selected, times
from benchmarks.kmeans import fit
from scalek import load_model, metrics
from scalek.cli import main

K = 16
SCRIPT = """
from sklearn import cluster, datasets, metrics
X = datasets.load_iris().data
print([metrics.silhouette_score(X, cluster.KMeans(k).fit_predict(X)) for k in range(2, 11)])
"""

# Parts of the scripts that `commands` races.
_READ = """
import numpy as np, pyarrow as pa, pyarrow.parquet as pq
from {module} import {reader} as read
X = np.column_stack(read("{path}").columns)
"""
_WRITE = """
pq.write_table(pa.table({"cluster": labels}), "theirs.parquet")
"""
_FIT = """
from sklearn.cluster import KMeans
labels = KMeans(3, random_state=0, copy_x=False).fit(X).labels_
"""
_PREDICT = """
import pickle
labels = pickle.load(open("model.pickle", "rb")).predict(X)
"""
_SCORE = """
from sklearn import metrics
labels = pq.read_table("labels.parquet")[0].to_numpy()
print(metrics.silhouette_score(X, labels, sample_size=10000, random_state=0))
print(metrics.calinski_harabasz_score(X, labels), metrics.davies_bouldin_score(X, labels))
"""
_CHOOSE_K = """
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
fits = (KMeans(k, random_state=0, copy_x=False).fit(X).labels_ for k in range(2, 7))
labels = max(fits, key=lambda y: silhouette_score(X, y, sample_size=10000, random_state=0))
"""
_PARQUET = _READ.format(module="pyarrow.parquet", reader="read_table", path="X.parquet")
_CSV = _READ.format(module="pyarrow.csv", reader="read_csv", path="X.csv")
COMMANDS = {
    "fit, Parquet": ("fit X.parquet -k 3 --labels ours.parquet", _PARQUET + _FIT + _WRITE),
    "fit, CSV": ("fit X.csv -k 3 --labels ours.parquet", _CSV + _FIT + _WRITE),
    "predict": ("predict model X.parquet --labels ours.parquet", _PARQUET + _PREDICT + _WRITE),
    "score": ("score X.parquet --by labels.parquet", _PARQUET + _SCORE),
    "choose-k": ("choose-k X.parquet -k 2:6 --labels ours.parquet", _PARQUET + _CHOOSE_K + _WRITE),
}
SIZES = (150, 100_000, 10_000_000)


def _process(*words, folder=None, **variables):
    """Python with these arguments, keeping its bytecode as an installed package does."""
    usual = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    options = {"check": True, "capture_output": True, "cwd": folder, "env": usual | variables}
    return partial(subprocess.run, [sys.executable, *words], **options)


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
    row("`scalek --help`", duration(alone(_process("-m", "scalek", "--help"), 5).seconds))
    iris = _process("-m", "scalek", "choose-k", "sample:iris")
    result = race(iris, {"script": _process("-c", SCRIPT)}, rounds=7)
    row("`scalek choose-k sample:iris`", duration(result.ours.seconds))
    row("A script that does the same with scikit-learn", duration(result.peers["script"].seconds))
    for sample in ("iris", "digits"):
        with tempfile.TemporaryDirectory() as empty:
            seconds, _ = clock(
                _process("-m", "scalek", "choose-k", f"sample:{sample}", NUMBA_CACHE_DIR=empty)
            )
        row(f"`scalek choose-k sample:{sample}`, the first time ever", duration(seconds))


def _lay_out(X, folder, with_csv):
    """The files that `COMMANDS` read. Both models hold the same centres."""
    pyarrow.parquet.write_table(_arrow(X), folder / "X.parquet")
    if with_csv:
        pyarrow.csv.write_csv(_arrow(X), folder / "X.csv")
    outputs = "--model", folder / "model", "--labels", folder / "labels.parquet"
    _command("fit", folder / "X.parquet", "-k", 3, *outputs)
    centers = load_model(folder / "model").cluster_centers_
    model = sklearn.cluster.KMeans(3, init=centers).fit(centers)
    (folder / "model.pickle").write_bytes(pickle.dumps(model))


def _written_sse(X, path):
    labels = pyarrow.parquet.read_table(path)["cluster"].to_numpy()
    return metrics.sse(X, labels)


def _race_command(X, folder, command, script):
    ours = _process("-m", "scalek", *command.split(), folder=folder)
    rounds = 3 if len(X) == min(SIZES) else 2  # The scripts take minutes in all.
    result = race(ours, {"script": _process("-c", script, folder=folder)}, rounds)
    if command.startswith(("fit", "predict")):
        sse, theirs = (_written_sse(X, folder / f"{side}.parquet") for side in ("ours", "theirs"))
        require(sse <= 1.001 * theirs, f"the SSE is {sse}, and the script's {theirs}")
    return f"{duration(result.ours.seconds)}, {times(result.ratio)}x"


def commands():
    """Whole processes at 7 features and k=3, as ratios to scripts on Arrow and scikit-learn.

    The scripts sample 10,000 rows for a silhouette, and choose k by that score alone.
    """
    heading("Each command, beside a script", "Rows", *COMMANDS)
    for n in SIZES:
        cases = {f"{name}, {n:,} rows": case for name, case in COMMANDS.items()}
        if not (wanted := selected(cases)):
            continue
        X = mixture(n, 7, 6, seed=3)
        with tempfile.TemporaryDirectory() as folder:
            _lay_out(X, Path(folder), with_csv=any("CSV" in name for name in wanted))
            cells = {name: _race_command(X, Path(folder), *case) for name, case in wanted.items()}
        row(f"{n:,}", *(cells.get(name, "") for name in cases))
