"""Exact and estimated silhouettes: speed, error and the honesty of intervals."""

from functools import partial
from itertools import islice

import numpy as np
import sklearn.cluster
import sklearn.metrics

import scalek
from benchmarks import datasets, peers
from benchmarks.datasets import mixture
from benchmarks.harness import RACE_COLUMNS, alone, clock, duration, heading, race, require, row
from benchmarks.kmeans import fit, random_rows


def exact():
    """25,000 rows in ten clusters of uneven size, and in thousands of tiny ones."""
    heading("Exact silhouette of 25,000 rows", "Case", *RACE_COLUMNS, "With shuffled labels")
    for dtype in ("float32", "float64"):
        for d in (2, 4, 16, 128, 784):
            X = mixture(25_000, d, 15, dtype)
            _race_exact(f"d={d}, {dtype}, 10 clusters", X, fit(X, 10).labels_)
    X = mixture(25_000, 16, 15)
    _race_exact("d=16, float32, 5,000 clusters", X, fit(X, 5000, init="random", n_init=1).labels_)


def _race_exact(name, X, labels):
    result = race(partial(scalek.silhouette_score, X, labels), peers.silhouette(X, labels))
    for peer, timing in result.peers.items():
        if peer == "silhouette-scalable" and (np.bincount(labels) == 1).any():
            continue  # It does not give a row that is alone in its cluster the usual 0.
        require(abs(timing.result - result.ours.result) < 2e-6, f"{peer} on {name}")
    # Shuffled labels leave nothing to prune, and cost the peers the same.
    shuffled = alone(
        partial(scalek.silhouette_score, X, np.random.default_rng(0).permutation(labels))
    )
    row(name, *result.cells, f"{result.ratio * result.ours.seconds / shuffled.seconds:.0f}x")


def pruned():
    """Large data with K-Means labels. The peers' times come from a slice, by the square law."""
    heading(
        "Exact silhouette of large data",
        "Case",
        "scalek",
        "Fastest peer on a slice",
        "Extrapolated ratio",
    )
    cases = [
        ("skin, 245,057 x 3, k=25", datasets.skin, 25, 25_000),
        ("Fashion-MNIST, 70,000 x 784, k=100", datasets.fashion, 100, 25_000),
        ("mixture 1,000,000 x 16, k=100", partial(mixture, 1_000_000, 16, 200), 100, 50_000),
    ]
    for name, load, k, size in cases:
        X = load()
        labels = fit(X, k).labels_
        part = np.random.default_rng(0).choice(len(X), size, replace=False)
        result = race(
            partial(scalek.silhouette_score, X, labels), peers.silhouette(X[part], labels[part])
        )
        theirs = result.peers[result.fastest].result
        require(abs(scalek.silhouette_score(X[part], labels[part]) - theirs) < 1e-5, name)
        row(
            name,
            result.cells[0],
            f"{result.cells[1]} for {size:,} rows",
            f"{result.ratio * (len(X) / size) ** 2:,.0f}x",
        )


def estimated():
    """The estimator against scikit-learn's iterations and its sampling, and the linear metrics."""
    heading(
        "Silhouette of 10,000,000 x 32, k=32", "Case", "Time", "In scikit-learn's Lloyd iterations"
    )
    X = mixture(10_000_000, 32, 64)
    labels, centers = fit(X, 32).labels_, random_rows(X, 32)
    short, long = (
        alone(partial(sklearn.cluster.KMeans(32, init=centers, max_iter=n, tol=0).fit, X), 2)
        for n in (1, 11)
    )
    iteration = (long.seconds - short.seconds) / 10
    for metric in ("euclidean", "sqeuclidean", "cosine", "correlation"):
        timing = alone(
            partial(scalek.estimate_silhouette, X, labels, metric=metric, random_state=0)
        )
        found = timing.result
        how = (
            "exact"
            if found.exact
            else f"+-{(found.high - found.low) / 2:.4f} from {found.n_sampled} rows"
        )
        row(f"{metric}, {how}", duration(timing.seconds), f"{timing.seconds / iteration:.1f}")

    heading(
        "Sampled silhouette of 300,000 rows, 20 seeds",
        "Case",
        "scalek",
        "scikit-learn, sample_size=10000",
        "Time",
        "Error",
    )
    for name, X, k, ours in [
        ("mixture, d=6", mixture(300_000, 6, 16), 8, 2000),
        ("mixture, d=32", mixture(300_000, 32, 64), 32, 1000),
        ("Landsat", datasets.landsat()[:300_000], 8, 10_000),
    ]:
        labels = fit(X, k).labels_
        truth, cells, measured = scalek.silhouette_score(X, labels), [], []
        for score, size in [
            (scalek.silhouette_score, ours),
            (sklearn.metrics.silhouette_score, 10_000),
        ]:
            seconds, scores = np.transpose(
                [
                    clock(partial(score, X, labels, sample_size=size, random_state=seed))
                    for seed in range(20)
                ]
            )
            measured.append([np.median(seconds), np.sqrt(np.mean((scores - truth) ** 2))])
            cells.append(f"{duration(measured[-1][0])}, RMS error {measured[-1][1]:.5f}")
        row(
            f"{name}, k={k}, sample_size={ours}",
            *cells,
            *(f"1/{ratio:.0f}" for ratio in np.divide(measured[1], measured[0])),
        )


def hard_labellings(n):
    """Data and labels that strain an interval, by name."""
    rng = np.random.default_rng(0)
    y, noise = np.arange(n) % 4, rng.standard_normal((n, 4))
    means = 3 * rng.standard_normal((200, 4))
    rare, many = rng.choice(4, n, p=[0.97, 0.025, 0.004, 0.001]), rng.integers(200, size=n)
    wild = np.where(rng.random((n, 1)) < 0.005, 60, 1)
    return {
        "balanced": (means[y] + noise, y),
        "very imbalanced": (means[rare] + noise, rare),
        "heavy-tailed": (means[y] + rng.standard_t(2, (n, 4)), y),
        "outlier-ridden": (means[y] + noise * wild, y),
        "many clusters": (means[many] + noise / 2, many),
        "random labels": (means[y] + noise, rng.permutation(y)),
    }


def coverage():
    """How often the 95% interval holds the exact value, in 2,000 runs that really sample."""
    heading(
        "Coverage of the 95% interval",
        "Labelling of 20,000 rows",
        "Tolerance",
        "Median sample",
        "Coverage",
    )
    for name, (X, labels) in hard_labellings(20_000).items():
        X = X.astype(np.float32)
        truth, tolerance = scalek.silhouette_score(X, labels), 0.001
        while scalek.estimate_silhouette(
            X, labels, tolerance=0.75 * tolerance, random_state=0
        ).exact:
            tolerance *= 2  # Until the rows are too many to be worth an exact value.
        runs = (
            scalek.estimate_silhouette(X, labels, tolerance=tolerance, random_state=seed)
            for seed in range(10**6)
        )
        sampled = list(islice((run for run in runs if not run.exact), 2000))
        held = np.mean([run.low <= truth <= run.high for run in sampled])
        row(name, tolerance, int(np.median([run.n_sampled for run in sampled])), f"{held:.1%}")
