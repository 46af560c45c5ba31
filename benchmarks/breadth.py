"""Every call through every interface and size, and shapes that the other suites leave out."""

import tempfile
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import sklearn.cluster
import sklearn.metrics
import xarray as xr
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import scalek
from benchmarks import peers
from benchmarks.datasets import mixture
from benchmarks.harness import alone, duration, heading, race, require, row, selected, times
from benchmarks.kmeans import fit, random_rows
from benchmarks.reference_sse import sse

SIZES = (150, 100_000, 10_000_000)
K, KS, SAMPLE = 3, range(2, 7), 10_000
ONLY_X = {"fit", "predict", "transform", "score", "choose_k"}
ONLY_LABELS = {"adjusted_rand_score"}


def _on_disk(values, folder):
    path = Path(folder, f"{values.ndim}.npy")
    np.save(path, values)
    return np.load(path, mmap_mode="r")


def _chunked(values):
    return da.from_array(values, (1_000_000, *values.shape[1:]), name=False)


@contextmanager
def _held(interface, *arrays):
    """The arrays as a user of that interface holds them."""
    if interface == "A Dask cluster":
        from distributed import Client, wait

        with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
            wait(held := [_chunked(values).persist() for values in arrays])
            yield held
        return
    with tempfile.TemporaryDirectory() as folder:
        yield [
            {
                "NumPy": np.asarray,
                "pandas": pd.DataFrame if values.ndim == 2 else pd.Series,
                "memmap": partial(_on_disk, folder=folder),
                "xarray": partial(xr.DataArray, dims=["row", "feature"][: values.ndim]),
                "Dask threads": _chunked,
            }[interface](values)
            for values in arrays
        ]


INTERFACES = ("NumPy", "pandas", "memmap", "xarray", "Dask threads", "A Dask cluster")


def _sampled_silhouette(X, labels):
    return sklearn.metrics.silhouette_score(X, labels, sample_size=SAMPLE, random_state=0)


def _sweep(X):
    models = (sklearn.cluster.KMeans(k, random_state=0).fit(X) for k in KS)
    return [_sampled_silhouette(X, model.labels_) for model in models]


def _accuracy(X, labels):
    some = np.random.default_rng(0).choice(len(X), min(len(X), SAMPLE), replace=False)
    train, test, known, unknown = train_test_split(X[some], labels[some], random_state=0)
    return KNeighborsClassifier().fit(train, known).score(test, unknown)


def _calls(X, labels):
    """By name: scalek's call on any kind of `X` and `labels`, and the peers' on these arrays."""
    model, metrics, truth = fit(X, K), scalek.metrics, np.roll(labels, 1)
    others = partial(peers.applying, X, model.cluster_centers_)

    def scikit_learn(function, *arguments):
        return {"scikit-learn": partial(function, *(arguments or (X, labels)))}

    calls = {
        "fit": (lambda X, _: fit(X, K), peers.default_fit(X, K)),
        "predict": (lambda X, _: np.asarray(model.predict(X)), others("predict")),
        "transform": (lambda X, _: np.asarray(model.transform(X)), others("transform")),
        "score": (lambda X, _: model.score(X), others("score")),
        "choose_k": (lambda X, _: scalek.choose_k(X, KS), scikit_learn(_sweep, X)),
        "silhouette_score": (scalek.silhouette_score, peers.silhouette(X, labels)),
        "estimate_silhouette": (
            partial(scalek.estimate_silhouette, random_state=0),
            scikit_learn(_sampled_silhouette),
        ),
        "describe_clusters": (
            scalek.describe_clusters,
            {"pandas": lambda: pd.DataFrame(X, copy=False).groupby(labels).agg(["mean", "std"])},
        ),
        "classifier_accuracy": (metrics.classifier_accuracy, scikit_learn(_accuracy)),
        "adjusted_rand_score": (
            lambda _, labels: metrics.adjusted_rand_score(truth, labels),
            scikit_learn(sklearn.metrics.adjusted_rand_score, truth, labels),
        ),
    }
    for name in ("calinski_harabasz_score", "davies_bouldin_score"):
        calls[name] = getattr(metrics, name), scikit_learn(getattr(sklearn.metrics, name))
    if len(X) > 100_000:
        del calls["silhouette_score"]  # The peers would take days.
    return calls


def calls():
    """Ratios to the fastest peer. A peer's time is on NumPy, plus that of converting to it."""
    heading("Each call, at 7 features and k=3", "Call", "Fastest peer", *INTERFACES)
    for n in SIZES:
        X = mixture(n, 7, 2 * K, seed=3)
        labels = fit(X, K).labels_
        cases = {f"{name}, {n:,} rows": case for name, case in _calls(X, labels).items()}
        races = {name: race(None, theirs) for name, (_, theirs) in selected(cases).items()}
        ratios = {name: [] for name in races}
        for interface in INTERFACES if races else ():
            with _held(interface, X, labels) as held:
                of_X, of_labels = (alone(partial(np.asarray, values)).seconds for values in held)
                for name, result in races.items():
                    call = name.split(",")[0]
                    converting = of_X * (call not in ONLY_LABELS) + of_labels * (call not in ONLY_X)
                    theirs = result.peers[result.fastest].seconds + converting
                    ours = alone(partial(cases[name][0], *held)).seconds
                    ratios[name].append(times(theirs / ours))
        for name, result in races.items():
            row(name, result.peer_cell, *ratios[name])


def _bytes(X):
    return np.clip(128 + 24 * X, 0, 255).astype(np.uint8)


def _repeated(X):
    return X[np.random.default_rng(0).integers(len(X) // 100, size=len(X))]


def _uniform(X):
    return np.random.default_rng(0).random(X.shape, np.float32)


VARIANTS = {
    "float32": np.asarray,
    "float64": partial(np.asarray, dtype=np.float64),
    "uint8": _bytes,
    "Fortran order": np.asfortranarray,
    "weights": np.asarray,
    "duplicates": _repeated,
    "uniform noise": _uniform,
}
SHAPES = [
    (1_000_000, 1, 2, "float32"),
    (100_000, 1, 500, "float32"),
    (1_000_000, 7, 3, "float32"),
    (100_000, 7, 500, "float32"),
    (100_000, 7, 4096, "float32"),
    (100_000, 50, 2, "float32"),
    (100_000, 50, 500, "float32"),
    (100_000, 50, 4096, "float32"),
    (100_000, 300, 3, "float32"),
    (100_000, 300, 500, "float32"),
    (30_000, 300, 4096, "float32"),
    (30_000, 1536, 2, "float32"),
    (30_000, 1536, 500, "float32"),
    *((200_000, 50, 50, variant) for variant in VARIANTS),
    (1_000_000, 7, 50, "uniform noise"),
    (50_000, 300, 500, "uniform noise"),
    (50_000, 300, 500, "float64"),
]


def shapes():
    """Ratios to the fastest peer. The silhouette is of the first 10,000 rows."""
    columns = ["Fit", "SSE against that peer's", "predict", "transform", "Silhouette"]
    heading("Other shapes", "Case", *columns)
    cases = {"{:,} x {:,}, k={:,}, {}".format(*shape): shape for shape in SHAPES}
    for name, (n, d, k, variant) in selected(cases).items():
        X = VARIANTS[variant](mixture(n, d, 2 * k, seed=4))
        weights = np.random.default_rng(0).lognormal(size=n) if variant == "weights" else None
        ours = partial(scalek.KMeans(k, random_state=0).fit, X, sample_weight=weights)
        fits = race(ours, peers.default_fit(X, k, weights))
        model = fits.ours.result
        theirs = sse(X, fits.peers[fits.fastest].result.cluster_centers_, weights)
        cells = [fits.brief, f"{model.inertia_ / theirs - 1:+.2%}"]
        for method in ("predict", "transform"):
            others = peers.applying(X, model.cluster_centers_, method)
            cells.append(race(partial(getattr(model, method), X), others).brief)
        some = X[:SAMPLE], model.labels_[:SAMPLE]
        scores = race(partial(scalek.silhouette_score, *some), peers.silhouette(*some))
        require(abs(scores.peers["scikit-learn"].result - scores.ours.result) < 1e-3, name)
        row(name, *cells, scores.brief)


def _least_effort(X, k, goal):
    """The quickest of some settings whose SSE is no more than `goal`."""
    for n_iter in (1, 2, 3, 5, 8, 12, 18, 25, 35, 50):
        settings = {"init": random_rows(X, k), "max_iter": n_iter}
        if fit(X, k, **settings).inertia_ <= goal:
            return f"random rows, {n_iter} iterations", settings
    return "the default", {}


def equal_sse():
    """faiss, which stops early. For wide rows its SuperKmeans, which prunes by dimension."""
    columns = ["faiss", "scalek to that SSE", "By", "A default fit", "Its SSE"]
    heading("At faiss's SSE", "Case", *columns)
    shapes = [
        (100_000, 7, 500, "float32", "Kmeans"),
        (100_000, 7, 4096, "float32", "Kmeans"),
        (200_000, 50, 50, "uniform noise", "Kmeans"),
        (100_000, 300, 500, "float32", "SuperKmeans"),
        (30_000, 300, 4096, "float32", "SuperKmeans"),
        (30_000, 1536, 500, "float32", "SuperKmeans"),
    ]
    cases = {"{:,} x {:,}, k={:,}, {}, {}".format(*shape): shape for shape in shapes}
    for name, (n, d, k, variant, kind) in selected(cases).items() if find_spec("faiss") else ():
        X = VARIANTS[variant](mixture(n, d, 2 * k, seed=4))
        theirs = race(None, {kind: peers.faiss_fit(X, k, kind=kind)}).peers[kind]
        goal = sse(X, theirs.result.cluster_centers_)
        how, settings = _least_effort(X, k, goal)
        equal, default = alone(partial(fit, X, k, **settings)), alone(partial(fit, X, k))
        cells = [
            f"{duration(ours.seconds)}, {theirs.seconds / ours.seconds:.1f}x"
            for ours in (equal, default)
        ]
        excess = f"{default.result.inertia_ / goal - 1:+.2%}"
        row(name, duration(theirs.seconds), cells[0], how, cells[1], excess)
