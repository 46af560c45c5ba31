"""Data larger than the memory budget, and a Dask cluster on loopback."""

import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import sklearn.cluster

import scalek
from benchmarks.datasets import mixture
from benchmarks.harness import RACE_COLUMNS, alone, duration, heading, race, require, row
from benchmarks.kmeans import fit, random_rows
from benchmarks.reference_sse import sse
from scalek.files.writing import write_labels

N, D, K, BUDGET = 16_000_000, 32, 32, "256MB"
CHUNK_ROWS = 250_000


def _orders():
    X = mixture(N, D, 40)
    yield "shuffled", X
    yield "sorted by cluster", X[np.argsort(fit(X, K).labels_, kind="stable")]


def _private_bytes():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def peak_memory(call):
    """The most private memory that a call adds to the process, in MB, and its result."""
    idle = peak = _private_bytes()
    done = threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, _private_bytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = call()
    finally:
        done.set()
        watcher.join()
    return f"{(peak - idle) / 1e6:.0f} MB", result


def _in_budget(call, *arguments):
    with scalek.config(memory=BUDGET):
        return call(*arguments)


def _fit_file(path, opener=scalek.open_data):
    """In a fresh process, whose memory no earlier work has touched."""
    fit(mixture(100_000, D, 40), K)
    X = opener(path)
    return peak_memory(partial(_in_budget, fit, X, K))[0]


def _decoding(stored):
    return stored.map_blocks(
        lambda chunk: chunk[:1, :1].copy(), chunks=(1, 1), meta=np.empty((0, 0))
    ).compute


def _decode_file(path):
    return peak_memory(_decoding(da.from_zarr(path)))[0]


def _fresh(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def memmap():
    """A default fit of 2 GB in a budget of 256 MB."""
    heading(
        "Default fit from a memmap",
        "Rows",
        *RACE_COLUMNS,
        "SSE against the peer's",
        "Private memory, with 64 MB of labels",
    )
    for order, X in _orders():
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, "X.npy"), X)
            mapped = np.load(path, mmap_mode="r")
            peer = sklearn.cluster.KMeans(K, random_state=0)
            result = race(
                partial(_in_budget, fit, mapped, K), {"scikit-learn": partial(peer.fit, mapped)}
            )
            excess = result.ours.result.inertia_ / sse(X, peer.cluster_centers_) - 1
            row(order, *result.cells, f"{excess:+.2%}", _fresh(_fit_file, path))


def zarr():
    """The same from a compressed store, counting the chunks that are read."""
    heading(
        "Default fit from Zarr",
        "Rows",
        "Opened by",
        "Time",
        "Passes",
        "A pass",
        "Just decoding",
        "Ratio",
        "Private memory",
        "That of just decoding",
    )
    for order, X in _orders():
        with tempfile.TemporaryDirectory() as folder:
            da.from_array(X, (CHUNK_ROWS, D), name=False).to_zarr(path := f"{folder}/X.zarr")
            stored, reads = da.from_zarr(path), []
            counted = stored.map_blocks(
                lambda chunk, reads=reads.append: reads(1) or chunk, meta=X[:0]
            )
            n_iter = _in_budget(fit, counted, K).n_iter_
            passes, least = len(reads) / stored.numblocks[0], _fresh(_decode_file, path)
            for opener in (scalek.open_data, da.from_zarr):
                ours = partial(_in_budget, fit, opener(path), K)
                result = race(ours, {"decoding": _decoding(stored)})
                require(result.ours.result.n_iter_ == n_iter, "the number of passes")
                a_pass, decoding = result.ours.seconds / passes, result.peers["decoding"].seconds
                row(
                    order,
                    f"`{opener.__name__}`",
                    duration(result.ours.seconds),
                    f"{passes:g}",
                    duration(a_pass),
                    duration(decoding),
                    f"{a_pass / decoding:.2f}",
                    _fresh(_fit_file, path, opener),
                    least,
                )


def generated(n_rows, chunk_rows=CHUNK_ROWS):
    """The same kind of mixture, made where it is used."""
    means = np.random.default_rng(0).standard_normal((40, D), dtype=np.float32)

    def chunk(block_id):
        rng = np.random.default_rng(block_id[0] + 1)
        rows = rng.standard_normal((chunk_rows, D), dtype=np.float32)
        rows += means[rng.integers(40, size=chunk_rows)]
        return rows

    chunks = ((chunk_rows,) * (n_rows // chunk_rows), (D,))
    return da.map_blocks(chunk, chunks=chunks, meta=means[:0])


@contextmanager
def _workers(count):
    from distributed import Client, LocalCluster

    settings = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with LocalCluster(n_workers=count, **settings) as local, Client(local) as client:
        yield client


def _iteration(fit_for, more, rounds=3):
    """The time that one further iteration adds to a fit."""
    short, long = (alone(partial(fit_for, n), rounds).seconds for n in (1, 1 + more))
    return (long - short) / more


def cluster():
    """Persisted on workers of one thread each."""
    import dask_ml.cluster
    from distributed import wait

    heading("On a cluster", "Case", "scalek", "Against", "Ratio")
    centers, seconds = random_rows(generated(CHUNK_ROWS).compute(), K), {}
    for count in (1, 2):
        with _workers(count):
            wait(X := generated(N, 1_000_000).persist())
            seconds[count] = _iteration(
                lambda n, X=X: fit(X, K, init=centers, max_iter=n, tol=0), 8
            )
            if count == 2:
                theirs = _iteration(
                    lambda n, X=X: dask_ml.cluster.KMeans(K, init=centers, max_iter=n, tol=0).fit(
                        X
                    ),
                    2,
                    1,
                )
    row(
        "An iteration on two workers",
        duration(seconds[2]),
        f"{duration(theirs)} (dask-ml)",
        f"{theirs / seconds[2]:.1f}x",
    )
    row(
        "The same",
        duration(seconds[2]),
        f"{duration(seconds[1])} (one worker)",
        f"{seconds[1] / seconds[2]:.2f}x",
    )

    X = generated(200_000, 25_000).compute()
    labels = fit(X, K).labels_
    local = alone(partial(scalek.silhouette_score, X, labels))
    with _workers(2):
        wait(arrays := dask.persist(generated(200_000, 25_000), da.from_array(labels, 25_000)))
        spread = alone(partial(scalek.silhouette_score, *arrays))
    require(abs(spread.result - local.result) < 1e-6, "the distributed silhouette")
    cells = duration(spread.seconds), f"{duration(local.seconds)} (in memory)"
    row(
        "Exact silhouette of 200,000 rows",
        *cells,
        f"{spread.seconds / local.seconds:.2f} of the time",
    )


def scheduler():
    """Blocks so small that only scheduling is left."""
    heading("The scheduler's cost", "Blocks", "A pass", "A block")
    with _workers(2):
        for count in (1000, 10_000):
            X = generated(16 * count, 16).persist()
            model = fit(X[:160].compute(), K)
            seconds = alone(partial(model.score, X)).seconds
            row(f"{count:,}", duration(seconds), duration(seconds / count))


def _whole_job(n_rows):
    fit(generated(CHUNK_ROWS), K).silhouette(generated(CHUNK_ROWS))
    X, times = generated(n_rows), []

    def timed(call):
        start = time.perf_counter()
        result = call()
        times.append(duration(time.perf_counter() - start))
        return result

    def job():
        model = timed(partial(fit, X, K))
        timed(partial(model.silhouette, X))
        with tempfile.TemporaryDirectory() as folder:
            timed(partial(write_labels, model.labels_, f"{folder}/labels.npy"))
        return model.n_iter_ + 3

    memory, passes = peak_memory(partial(_in_budget, job))
    return f"{n_rows:,} ({X.nbytes / 1e9:.0f} GB)", passes, *times, memory


def huge():
    """Once each, on generated data: a tenth of 30 GB, and all of it."""
    heading(
        "Larger than the machine's memory",
        "Rows",
        "Passes of the fit",
        "Fit",
        "Silhouette",
        "Writing labels",
        "Private memory",
    )
    for n_rows in (24_000_000, 240_000_000):
        row(*_fresh(_whole_job, n_rows))
