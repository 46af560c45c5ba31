import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.spatial.distance import cdist

import scalek
from benchmarks.silhouettes import hard_labellings
from scalek import estimate_silhouette, silhouette_details, silhouette_samples, silhouette_score
from scalek.kernels import cpu
from scalek.kernels.block import Block
from scalek.kernels.records import Shapes
from scalek.silhouette import grouped, streaming
from scalek.silhouette.api import prepare
from scalek.silhouette.pruning import candidates, shape
from tests import naive
from tests.conftest import host, uneven_chunks
from tests.naive import BLOBS, GROUPS, mixture


def test_four_points_by_hand(put):
    details = silhouette_details(put([[0.0], [2], [6], [10]]), put([7, 7, 3, 3]))
    assert host(details.a).tolist() == [2, 2, 4, 4]
    assert host(details.b).tolist() == [8, 6, 5, 9]
    assert host(details.nearest).tolist() == [3, 3, 7, 7]
    assert host(details.s) == approx([3 / 4, 2 / 3, 1 / 5, 5 / 9])


def hard_data(kind):
    rng, (X, labels) = np.random.default_rng(1), mixture(5000, 24, 9, spread=0.8)
    if kind == "tight and far apart":
        X = X * 1e-3 + 1e3 * (labels[:, None] // 2)
    elif kind == "duplicates":
        X = X[rng.integers(30, size=5000)] + 100
    elif kind == "shuffled":
        labels = rng.permutation(labels)
    elif kind == "ragged":
        labels = np.where(rng.random(5000) < 0.2, rng.integers(400, size=5000), labels)
    elif kind == "skewed":
        X = X * rng.lognormal(0, 0.7, (5000, 1)) * rng.lognormal(0, 1, 24)
    return X, labels


@pytest.mark.parametrize(("dtype", "error"), [("f4", 1e-5), ("f8", 1e-9)])
@pytest.mark.parametrize(
    "kind", ["overlapping", "tight and far apart", "duplicates", "shuffled", "ragged", "skewed"]
)
def test_pruning_and_symmetry_stay_exact(kind, dtype, error):
    X, labels = hard_data(kind)
    X = X.astype(dtype)
    _, b, nearest, s = naive.silhouette(X, labels)
    found = silhouette_details(X, labels)
    assert np.abs(found.s - s).max() < error
    assert abs(found.s.mean() - s.mean()) < error / 10
    assert np.abs(found.b / b - 1).max() < error
    assert (found.nearest == nearest).mean() > 0.999


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("n_clusters", [3, 25, 200])
@pytest.mark.parametrize("n_features", [2, 40])
@pytest.mark.parametrize("path", ["at once", "sorted copy", "streamed"])
def test_small_clusters_on_every_path(monkeypatch, path, n_features, n_clusters, metric):
    monkeypatch.setattr(streaming, "is_small", lambda *_: path == "at once")
    monkeypatch.setattr(grouped, "fits", lambda _: path == "sorted copy")
    rng, (X, labels) = np.random.default_rng(0), mixture(333, n_features, n_clusters, dtype="f4")
    # Neighbouring clusters differ in weight by more than float32 can hold.
    uneven = rng.integers(4, size=333) * 1e-60 ** (labels % 2)
    for weights in (None, uneven):
        found = silhouette_samples(X, labels, metric=metric, sample_weight=weights)
        assert found == approx(naive.silhouette(X, labels, metric, weights)[3], abs=1e-5)


def test_portable_pruning_rules_out_the_same_clusters():
    X, labels = hard_data("overlapping")
    X, codes = X[np.argsort(labels)], np.sort(labels).astype(np.int32)
    clusters, edges = prepare(X, codes).clusters, np.searchsorted(codes, range(10))
    tuned = Block.of_points(X, codes=codes)
    found = [
        candidates(
            block, clusters, Shapes.join([shape(c, block, edges, clusters) for c in (1, 4, 8)])
        )
        for block in (tuned, tuned._replace(portable=True))
    ]
    assert (found[0] != found[1]).sum() <= 2
    assert found[1].sum() < candidates(tuned, clusters).sum() - 100


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("memory", ["1GB", "1MB"], ids=["sorted copy", "streamed"])
def test_weighted_on_every_path(put, memory, metric):
    X, labels = mixture(4000, 12, 6, spread=1)
    weights = np.random.default_rng(0).lognormal(size=4000) * (labels != 2)
    with scalek.config(memory=memory):
        found = host(
            silhouette_samples(put(X), put(labels), metric=metric, sample_weight=put(weights))
        )
    assert np.abs(found - naive.silhouette(X, labels, metric, weights)[3]).max() < 1e-9


@pytest.mark.parametrize(("shuffled", "most"), [(False, 0.15), (True, 0.56)])
def test_most_pairs_are_skipped(monkeypatch, shuffled, most):
    X, labels = mixture(12_000, 16, 30, spread=1.5, dtype="f4")
    pairs, distance_sums = [], cpu.distance_sums

    def counted(block, pairing):
        pairs.append((pairing.needed * (pairing.stops - pairing.starts)).sum())
        return distance_sums(block, pairing)

    monkeypatch.setattr(cpu, "distance_sums", counted)
    silhouette_score(X, np.random.default_rng(0).permutation(labels) if shuffled else labels)
    assert 0 < sum(pairs) < most * len(X) ** 2


def test_precomputed(put):
    labels, weights = np.where(np.arange(600) < 7, -1, GROUPS), np.linspace(1, 2, 600)
    options = {"metric": "precomputed", "ignore_label": -1, "sample_weight": weights}
    matrix, expected = (
        cdist(BLOBS, BLOBS, "chebyshev"),
        naive.silhouette(BLOBS[7:], GROUPS[7:], "chebyshev", weights[7:])[3],
    )
    assert host(silhouette_samples(put(matrix), labels, **options))[7:] == approx(expected)
    assert estimate_silhouette(put(matrix), labels, **options).score == approx(
        np.average(expected, weights=weights[7:])
    )


def test_macro_average_and_cluster_scores(put):
    labels = np.array(["low", "middle", "high"])[np.minimum(GROUPS, np.arange(600) // 100)]
    means = pd.Series(naive.silhouette(BLOBS, labels)[3]).groupby(labels).mean()
    assert silhouette_score(put(BLOBS), labels, average="macro") == approx(means.mean())
    found = estimate_silhouette(put(BLOBS), labels)
    assert found.cluster_scores == approx(means.to_dict())
    assert (found.exact, found.n_sampled, found.low, found.high) == (
        True,
        600,
        found.score,
        found.score,
    )
    assert found.negative_share == approx((naive.silhouette(BLOBS, labels)[3] < 0).mean())


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([None, "a", "a", "b", "b"]),
        pd.Series([None, 1, 1, 2, 2], dtype="Int64"),
        pd.Categorical([None, "a", "a", "b", "b"], ["z", "a", "b"]),
        np.array([np.nan, 1, 1, 2, 2]),
        np.ma.masked_equal([-1, 0, 0, 1, 1], -1),
        uneven_chunks(np.array([None, "a", "a", "b", "b"])),
    ],
)
def test_null_labels_omit_their_rows(labels):
    details = silhouette_details([[np.nan], [0], [2], [6], [10]], labels)
    assert details.s == approx([np.nan, 3 / 4, 2 / 3, 1 / 5, 5 / 9], nan_ok=True)
    assert details.nearest.mask.tolist() == [True, False, False, False, False]


@pytest.mark.parametrize(
    "options",
    [{}, {"average": "macro"}, {"metric": "manhattan"}, {"sample_weight": np.arange(20_000) % 7.0}],
)
def test_estimate_on_every_backend(put, options):
    X, labels = mixture(20_000, 3, 5)
    exact = estimate_silhouette(X, labels, tolerance=0, **options)
    found = estimate_silhouette(
        put(X), put(labels), tolerance=0.004, confidence=0.999, random_state=0, **options
    )
    assert not found.exact
    assert found.n_sampled < 3400
    assert found.low <= exact.score <= found.high <= found.low + 0.008
    assert found.cluster_scores == approx(exact.cluster_scores, abs=0.02)
    same_rows = estimate_silhouette(
        X, labels, tolerance=0.004, confidence=0.999, random_state=0, **options
    )
    assert found.score == approx(same_rows.score, abs=1e-9)


@pytest.mark.parametrize("name", list(hard_labellings(10)))
def test_intervals_are_honest(name):
    X, labels = hard_labellings(12_000)[name]
    exact = silhouette_score(X, labels)
    runs = [
        estimate_silhouette(X, labels, tolerance=0.008, random_state=seed) for seed in range(100)
    ]
    sampled = [run for run in runs if not run.exact]
    assert len(sampled) >= 90
    assert np.mean([run.low <= exact <= run.high for run in sampled]) >= 0.9


def test_a_fixed_sample_is_unbiased():
    X, labels = mixture(3000, 2, 40)
    scores = [silhouette_score(X, labels, sample_size=25, random_state=seed) for seed in range(300)]
    assert np.std(scores) > 0
    assert abs(np.mean(scores) - silhouette_score(X, labels)) < 3.5 * np.std(scores) / 300**0.5
    assert silhouette_score(X, labels, sample_size=3000) == silhouette_score(X, labels)


def test_more_clusters_than_the_first_sample_has_rows():
    labels = np.arange(40_000) % 1000
    X = np.random.default_rng(0).standard_normal((40_000, 2)) + labels[:, None]
    found = estimate_silhouette(X, labels, tolerance=1e-5, random_state=0)
    assert (found.exact, found.score) == (True, silhouette_score(X, labels))


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_many_clusters_share_their_sample(average):
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(12_000) < 0.3, 0, rng.zipf(1.1, 12_000) % 2000)
    X = 3 * rng.standard_normal((2000, 4))[labels] + rng.standard_normal((12_000, 4))
    options = {"average": average, "sample_weight": rng.random(12_000) * (labels % 9 != 4)}
    exact = estimate_silhouette(X, labels, tolerance=0, **options)
    runs = [
        estimate_silhouette(X, labels, tolerance=0.005, random_state=seed, **options)
        for seed in range(100)
    ]
    assert max(run.n_sampled for run in runs) < 2 * len(exact.cluster_scores)
    assert np.mean([run.low <= exact.score <= run.high for run in runs]) >= 0.9
    scores = [run.score for run in runs]
    assert abs(np.mean(scores) - exact.score) < 3.5 * np.std(scores) / 100**0.5
    assert runs[0].cluster_scores.keys() == exact.cluster_scores.keys()


def test_unsigned_labels_leave_room_for_omitted_rows():
    details = silhouette_details(
        [[np.nan], [0], [2], [6]], np.array([0, 0, 0, 1], "u1"), missing="omit"
    )
    assert details.nearest.data.tolist() == [-1, 1, 1, 0]


def test_large_clusters_among_thousands_of_small_ones():
    X, groups = mixture(6000, 8, 6, spread=2)
    labels = np.where(np.arange(6000) < 3000, np.arange(6000) % 1400 * 2 + 1, groups * 500)
    assert scalek.silhouette_samples(X, labels) == approx(naive.silhouette(X, labels)[3], abs=1e-9)
