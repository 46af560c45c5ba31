"""K-Means in memory: speed and quality."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import sklearn.cluster
from sklearn.datasets import load_iris

import scalek
from benchmarks import peers
from benchmarks.datasets import KMEANS_CASES, Case, fashion, landsat, mixture, reference, skin
from benchmarks.harness import RACE_COLUMNS, duration, heading, race, require, row, selected
from benchmarks.reference_sse import sse, stored


def fit(X, k, **settings):
    return scalek.KMeans(k, **{"random_state": 0} | settings).fit(X)


def random_rows(X, k):
    return X[np.random.default_rng(0).choice(len(X), k, replace=False)]


def _cases():
    return selected({case.name: case for case in KMEANS_CASES}).values()


def lloyd():
    """From the same centres, to convergence or for 50 iterations."""
    heading("Lloyd from the same centres", "Case", "Iterations", *RACE_COLUMNS)
    ratios = [_race_lloyd(case.name, case.load(), case.k, 50) for case in _cases()]
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}x")


def dense():
    """Ten iterations with bounds turned off, so that no row is skipped."""
    heading("Dense Lloyd, without bounds", "Case", "Iterations", *RACE_COLUMNS)
    for n, d, k in [
        (4_000_000, 3, 8),
        (1_000_000, 16, 16),
        (500_000, 32, 100),
        (100_000, 128, 256),
        (30_000, 768, 256),
    ]:
        with mock.patch("scalek.kmeans.bounds.start_travel", return_value=None):
            _race_lloyd(f"mixture {n:,} x {d}, k={k}", mixture(n, d, 2 * k, seed=1), k, 10)


def _race_lloyd(name, X, k, max_iter):
    centers = random_rows(X, k)
    ours = partial(fit, X, k, init=centers, max_iter=max_iter, tol=0)
    n_iter = ours().n_iter_
    result = race(ours, peers.lloyd(X, centers, n_iter))
    theirs = sse(X, result.peers["scikit-learn"].result.cluster_centers_)
    require(abs(result.ours.result.inertia_ / theirs - 1) < 2e-3, f"SSE on {name}")
    row(name, n_iter, *result.cells)
    return result.ratio


def default():
    """A default fit against each peer's, and its SSE against scikit-learn's best of ten."""
    heading("Default fit", "Case", *RACE_COLUMNS, "SSE against n_init=10", "The peer's SSE")
    for case in _cases():
        X, best_of_ten = case.load(), stored()[case.name]
        result = race(partial(fit, X, case.k), peers.default_fit(X, case.k))
        ours, theirs = (
            sse(X, timing.result.cluster_centers_)
            for timing in (result.ours, result.peers[result.fastest])
        )
        require(abs(result.ours.result.inertia_ / ours - 1) < 1e-5, f"inertia_ on {case.name}")
        row(
            case.name,
            *result.cells,
            f"{ours / best_of_ten - 1:+.2%}",
            f"{theirs / best_of_ten - 1:+.2%}",
        )


def few():
    """Default fits with few clusters, whose optima differ in which groups they join."""
    columns = ["Median SSE against n_init=10", "Worst", "Seeds above +0.1%"]
    heading("Few clusters, in 20 seeds", "Case", *RACE_COLUMNS, *columns)
    real = [("skin", skin, 3), ("Landsat", landsat, 4), ("Fashion-MNIST", fashion, 5)]
    cases = [Case(f"{name}, k={k}", load, k) for name, load, k in real]
    for n, d, k, components in [
        (20_000, 9, 4, 10),
        (200_000, 5, 2, 15),
        (200_000, 14, 7, 25),
        (80_000, 60, 4, 16),
        (60_000, 400, 3, 7),
    ]:
        name = f"{n:,} x {d}, {components} components, k={k}"
        cases.append(Case(name, partial(mixture, n, d, components, seed=9), k))
    for case in selected({case.name: case for case in cases}).values():
        X, k = case.load(), case.k
        result = race(partial(fit, X, k), peers.default_fit(X, k))
        best_of_ten = sklearn.cluster.KMeans(k, n_init=10, random_state=0).fit(X).cluster_centers_
        found = np.array([fit(X, k, random_state=seed).inertia_ for seed in range(20)])
        excess = found / sse(X, best_of_ten) - 1
        cells = f"{np.median(excess):+.2%}", f"{excess.max():+.2%}", (excess > 1e-3).sum()
        row(case.name, *result.cells, *cells)


def quality():
    """True clusters found on the SIPU sets, and distance from published optima."""
    heading("Every true cluster found, in 100 seeds", "Set", "k", "Seeds")
    for name in pd.read_csv(reference("sipu/computed_reference_sse.csv"))["dataset"]:
        data = np.load(reference(f"sipu/{name}.npz"))
        X, y = data["X"].astype(float), data["y"]
        truth = np.array([X[y == label].mean(axis=0) for label in np.unique(y)])
        fits = (fit(X, len(truth), random_state=seed) for seed in range(100))
        row(name, len(truth), sum(_match(model.cluster_centers_, truth) for model in fits))

    published = pd.read_csv(reference("optima/published_sse.csv"))
    excess = np.array(
        [
            [
                fit(_optimum_data(case.dataset), case.k, random_state=seed).inertia_ / case.sse - 1
                for seed in range(20)
            ]
            for case in published.itertuples()
        ]
    )
    require(
        excess[published["status"] != "best_known"].min() > -1e-5,
        "an SSE is below a proven optimum",
    )
    close = (excess <= 1e-3).mean(axis=0)
    heading(f"{len(published)} published optima, in 20 seeds", "", "Median seed", "Worst seed")
    row("Share within 0.1%", f"{np.median(close):.0%}", f"{close.min():.0%}")
    row("Largest excess", f"{np.median(excess.max(axis=0)):.2%}", f"{excess.max():.2%}")


def _match(centers, truth):
    """Whether each is some other's nearest: a centroid index of zero (Fränti et al. 2014)."""
    between = ((centers[:, None] - truth) ** 2).sum(axis=2)
    return all(len(set(between.argmin(axis=axis))) == len(truth) for axis in (0, 1))


def _optimum_data(name):
    if name == "skin_segmentation":
        return np.load(reference("optima/skin_segmentation.npz"))["X"]
    return np.loadtxt(reference(f"optima/{name}.csv"), delimiter=",")


def _fresh_memory_time(shape):
    """The slowest of three fills of a new array. All are kept, so the last cannot reuse pages."""
    arrays, seconds = [np.empty(shape, np.float32) for _ in range(3)], []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for array in arrays:
            start = time.perf_counter()
            list(pool.map(lambda part: part.fill(1), np.array_split(array, 16)))
            seconds.append(time.perf_counter() - start)
    return max(seconds)


def predict():
    """`predict` and `transform` on large input, and everything on iris."""
    heading(
        "predict, transform, and tiny input", "Case", *RACE_COLUMNS, "Just filling fresh memory"
    )
    for n, d, k in [
        (10_000_000, 3, 8),
        (2_000_000, 16, 16),
        (1_000_000, 32, 100),
        (200_000, 768, 256),
    ]:
        X = mixture(n, d, 2 * k, seed=2)
        settings = {"init": random_rows(X, k), "max_iter": 1}
        ours, theirs = (
            fit(X[:5000], k, **settings),
            sklearn.cluster.KMeans(k, **settings).fit(X[:5000]),
        )
        ours.cluster_centers_ = theirs.cluster_centers_
        for method in ("predict", "transform"):
            result = race(
                partial(getattr(ours, method), X),
                {"scikit-learn": partial(getattr(theirs, method), X)},
                rounds=7,  # The time to get fresh memory for the result varies a lot.
            )
            same = np.isclose(
                result.ours.result[::97], result.peers["scikit-learn"].result[::97], atol=0.02
            )
            require(same.mean() > 0.9999, method)
            filling = _fresh_memory_time(result.ours.result.shape)
            rate = f"{n * d * k / result.ours.seconds / 1e9:.0f} G terms/s"
            row(f"{method}, {n:,} x {d}, k={k} ({rate})", *result.cells, duration(filling))
    X = load_iris().data
    for name, init in {"an array": X[::50], "k-means++": "k-means++", "random": "random"}.items():
        theirs = sklearn.cluster.KMeans(3, init=init, random_state=0)
        row(
            f"iris fit, init {name}",
            *race(partial(fit, X, 3, init=init), {"scikit-learn": partial(theirs.fit, X)}).cells,
        )
    row(
        "iris predict",
        *race(partial(fit(X, 3).predict, X), {"scikit-learn": partial(theirs.predict, X)}).cells,
    )
    row(
        "iris fit, each one's default init",
        *race(partial(fit, X, 3), {"scikit-learn": peers.default_fit(X, 3)["scikit-learn"]}).cells,
    )
