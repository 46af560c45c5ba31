"""How near each kernel comes to the machine's limits, and how cost grows with size."""

import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np

import scalek
from benchmarks.datasets import mixture
from benchmarks.harness import alone, duration, heading, row, selected
from benchmarks.kmeans import fit, random_rows
from scalek.kernels.block import Block
from scalek.kernels.cpu.simd import load, sqrt, total
from scalek.kernels.cpu.staging import panels_of
from scalek.kernels.cpu.tiles import TALL_ROWS, tall_products, tall_range
from scalek.kernels.records import Assignment, Pairing, Step

CORES = os.cpu_count()
REPEATS = 100_000


@numba.njit(nogil=True)
def _multiply(rows, panels):
    found = 0.0
    for repeat in range(REPEATS):
        tile = tall_products(rows, tall_range(repeat & 1, len(rows)), panels, 0)
        sums = tile[0]
        for t in range(1, TALL_ROWS):
            sums = sums + tile[t]
        found += total(sums)
    return found


@numba.njit(nogil=True)
def _roots(values):
    sums = load(values, 0)
    for _ in range(REPEATS // 100):
        for j in range(0, len(values), 16):
            sums = sums + sqrt(load(values, j))
    return total(sums)


@numba.njit(nogil=True)
def _read(values):
    sums = load(values, 0)
    for j in range(0, len(values), 16):
        sums = sums + load(values, j)
    return total(sums)


def _on_all_cores(task, items):
    with ThreadPoolExecutor(CORES) as pool:
        return alone(lambda: list(pool.map(task, items)), 5).seconds


def _limits():
    """Per second, over all cores."""
    rows, values = np.ones((16, 256), np.float32), np.ones(2**28, np.float32)
    panels, each = panels_of(rows, rows.dtype), range(CORES)
    terms = CORES * REPEATS * TALL_ROWS * rows.size
    roots = CORES * REPEATS // 100 * 4096
    return {
        "multiply-adds": terms / _on_all_cores(lambda _: _multiply(rows, panels), each),
        "square roots": roots / _on_all_cores(lambda _: _roots(values[:4096]), each),
        "bytes read": values.nbytes / _on_all_cores(_read, np.split(values, 16)),
    }


def _kernel_calls(block, centers):

    kernels, k = block.kernels, len(centers)
    labels, closest = kernels.nearest(block, centers)
    labelled, step = block._replace(codes=labels), Step(centers, np.zeros(centers.shape[1]))
    ends = np.array([0]), np.array([block.n_rows])
    pairing = Pairing(
        centers, np.ones(k), np.ones((k, 1), bool), None, *ends, np.ones(1, bool), False
    )
    return {
        "nearest": partial(kernels.nearest, block, centers),
        "lloyd_step": partial(kernels.lloyd_step, block, step, Assignment(labels, closest[:0])),
        "potentials": partial(kernels.potentials, block, centers, closest),
        "neighbours": partial(kernels.neighbours, labelled, centers, np.zeros(k), False),
        "distances": partial(kernels.distances, block, centers, "euclidean"),
        "distance_sums": partial(kernels.distance_sums, block, pairing),
        "moments": partial(kernels.moments, block, 1),
        "errors": partial(kernels.errors, block, centers, labels),
    }


def shares():
    """The least time that any one limit allows, as a share of the time taken. All in float32."""
    limits = _limits()
    print("\nA second: " + ", ".join(f"{rate / 1e9:.0f} G {name}" for name, rate in limits.items()))
    shapes, cells = [(3, 8), (16, 16), (32, 100), (128, 128), (768, 4), (768, 256)], {}
    heading("Each kernel's share of the limit", "Kernel", *(f"d={d}, k={k}" for d, k in shapes))
    for d, k in shapes:
        X = mixture(2**26 // d, d, 2 * k)
        centers = fit(X[:20_000], k).cluster_centers_
        calls = [_kernel_calls(Block.of_points(part), centers) for part in np.array_split(X, 32)]
        for name in calls[0]:
            pairs = 0 if name in ("moments", "errors") else len(X) * k
            work = {"multiply-adds": pairs * d, "bytes read": X.nbytes}
            work["square roots"] = pairs * name.startswith("distance")
            least, limit = max((count / limits[limit], limit) for limit, count in work.items())
            seconds = _on_all_cores(lambda call: call() is None, [each[name] for each in calls])
            cells.setdefault(name, []).append(f"{least / seconds:.0%} {limit[0].upper()}")
    for name, found in cells.items():
        row(f"`{name}`", *found)


def _peak(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _job(name, n, d, k):
    X = mixture(n, d, min(2 * k, 64))
    model = fit(X[: max(20_000, 2 * k)], k, init=random_rows(X, k), max_iter=2)
    labels = model.predict(X)
    return {
        "fit": partial(fit, X, k),
        "predict": partial(model.predict, X),
        "choose_k": partial(scalek.choose_k, X, range(2, 7)),
        "silhouette_score": partial(scalek.silhouette_score, X, labels),
        "estimate_silhouette": partial(scalek.estimate_silhouette, X, labels, random_state=0),
        "davies_bouldin_score": partial(scalek.metrics.davies_bouldin_score, X, labels),
        "agreement_scores": partial(scalek.metrics.agreement_scores, labels, labels[::-1]),
    }[name]


GROWTH = [
    *((name, "rows", 10_000_000, 7, 8) for name in ("fit", "predict", "estimate_silhouette")),
    ("agreement_scores", "rows", 10_000_000, 1, 8),
    ("choose_k", "rows", 1_000_000, 7, 6),
    ("silhouette_score", "rows", 25_000, 16, 10),
    *((name, "features", 5000, 1536, 10) for name in ("fit", "predict", "silhouette_score")),
    *(
        (name, "clusters", 200_000, 7, 4096)
        for name in ("fit", "predict", "davies_bouldin_score", "agreement_scores")
    ),
]


def growth():
    """Time, and the most memory that NumPy allocates beside the input, at ten times a size."""
    heading("At ten times the size", "Call", "Ten times the", "Time", "Memory, MB")
    cases = {"`{0}`, {2:,} x {3:,}, k={4:,} | {1}".format(*case): case for case in GROWTH}
    for title, (name, grown, *shape) in selected(cases).items():
        seconds, peaks = [], []
        for factor in (1, 10):
            axes = zip(shape, ("rows", "features", "clusters"), strict=True)
            call = _job(name, *(size * factor if axis == grown else size for size, axis in axes))
            seconds.append(duration(alone(call).seconds))
            peaks.append(f"{_peak(call) / 1e6:,.0f}")
        row(title, " to ".join(seconds), " to ".join(peaks))
