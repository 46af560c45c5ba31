"""Inputs that give wrong answers in other libraries, on every backend."""

import math

import dask.array as da
import numpy as np
import pytest
from pytest import approx
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import scalek
from scalek import KMeans, metrics, silhouette_samples, silhouette_score
from tests import naive
from tests.conftest import host, placed, uneven_chunks
from tests.naive import BLOBS, GROUPS, same_partition

SILHOUETTE = approx(0.875, abs=5e-4)


def fit(X, k=3, weights=None, **settings):
    return KMeans(k, **{"random_state": 0} | settings).fit(X, sample_weight=weights)


@pytest.mark.parametrize(
    "X",
    [
        (BLOBS + 1e5).astype("f4"),
        BLOBS + 1.7e9,
        BLOBS * 1e-4,
        BLOBS * 1e-9,
        (BLOBS * 1e-25).astype("f4"),
        (BLOBS * 1e25).astype("f4"),
    ],
    ids=["far32", "far64", "small", "tiny", "underflow32", "overflow32"],
)
@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_place_and_units_change_nothing(put, X, init):
    model = fit(put(X), init=init)
    assert same_partition(host(model.labels_), GROUPS)
    assert np.array_equal(host(model.predict(put(X))), host(model.labels_))
    assert np.array_equal(host(model.transform(put(X))).argmin(axis=1), host(model.labels_))
    assert model.inertia_ == approx(naive.sse(X, model.cluster_centers_), rel=1e-5, abs=0)
    assert silhouette_score(put(X), model.labels_) == SILHOUETTE
    assert model.silhouette(put(X)).score == SILHOUETTE
    assert metrics.davies_bouldin_score(put(X), model.labels_) == approx(0.175, abs=1e-3)
    expected = naive.silhouette(X, GROUPS, "sqeuclidean")[3].mean()
    assert silhouette_score(put(X), GROUPS, metric="sqeuclidean") == approx(expected, abs=1e-7)


def test_the_length_of_a_row_does_not_change_its_direction(put):
    X = np.random.default_rng(0).normal(size=(90, 5)).astype("f4")
    lengths = np.resize(np.float32([1, 1e-22, 1e-30, 1e20, 1e36]), (90, 1))
    model = KMeans(3, metric="cosine", init=X[:3]).fit(X)
    assert host(model.transform(put(X * lengths))) == approx(model.transform(X), abs=1e-6)
    lengths[lengths > 1] = 1
    assert model.inertia_ == approx(clone(model).fit(put(X * lengths)).inertia_, rel=1e-5)
    expected = silhouette_score(X, model.labels_, metric="cosine")
    assert silhouette_score(put(X * lengths), model.labels_, metric="cosine") == approx(expected)


def test_fetched_chunks_may_differ_in_dtype():
    X = np.array([[0], [1], [10], [11], [20.5], [21.5], [30.5], [31.5]])
    names = ["c1", "c1", "c2", "c2", "c10", "c10", "c20", "c20"]
    numbers = da.arange(8, chunks=4)
    labels = numbers.map_blocks(lambda rows: np.array([names[row] for row in rows]), dtype=str)
    lazy = da.from_array(X, 4).map_blocks(
        lambda rows: rows if (rows % 1).any() else rows.astype(int), dtype=float
    )
    with placed("dask-small"):
        assert silhouette_score(lazy, labels) == approx(silhouette_score(X, names))


def test_long_sums(put):
    X = np.random.default_rng(0).standard_normal((4_000_000, 1), np.float32)
    X[::2] += 100
    assert np.sort(fit(put(X), 2).cluster_centers_[:, 0]) == approx([0, 100], abs=0.005)


def test_mixed_types(put):
    model = fit(put(BLOBS.astype("f4")))
    assert model.cluster_centers_.dtype == np.float32
    assert np.array_equal(host(model.predict(put(BLOBS))), host(model.labels_))
    pixels = (BLOBS * 5 + 30).astype(np.uint8)
    model = fit(put(pixels))
    means = [pixels[host(model.labels_) == label].mean(axis=0) for label in range(3)]
    assert model.cluster_centers_ == approx(np.array(means))


def test_empty_cluster_is_reseeded(put):
    X = put(BLOBS + 100)
    model = fit(X, init=[[100, 100], [110, 110], [900, 900]])
    assert same_partition(host(model.labels_), GROUPS)
    assert np.array_equal(host(model.predict(X)), host(model.labels_))


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_too_few_distinct_points(put, init):
    X = put(np.tile([[0.1], [0.7], [1.3]], (20, 1)))
    with pytest.warns(ConvergenceWarning, match="only 3 distinct clusters"):
        model = fit(X, 5, init=init, tol=0, n_init=1)
    assert model.converged_
    assert model.inertia_ == approx(0, abs=1e-20)
    with pytest.raises(ValueError, match=r"n_clusters=8 is more than.*n_samples=2"):
        fit(put([[0.0], [1.0]]), 8, init=init)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_rows_without_weight_attract_no_center(put, init):
    X, weights = np.array([[0.0], [0], [4], [4], [90], [90]]), np.array([2.0, 2, 2, 2, 0, 0])
    model = fit(put(X), 2, put(weights), init=init)
    assert sorted(model.cluster_centers_[:, 0]) == [0, 4]
    assert (X[:, 0].tolist(), weights.tolist()) == ([0, 0, 4, 4, 90, 90], [2, 2, 2, 2, 0, 0])


@pytest.mark.parametrize("scale", [None, "standard", "minmax"])
def test_weight_counts_as_copies(put, scale):
    weights = np.arange(600) % 4
    settings = {"init": BLOBS[:5], "scale": scale}
    weighted, copied = (
        fit(put(BLOBS), 5, put(weights), **settings),
        fit(BLOBS.repeat(weights, axis=0), 5, **settings),
    )
    assert weighted.cluster_centers_ == approx(copied.cluster_centers_)
    assert (weighted.inertia_, weighted.n_iter_) == (approx(copied.inertia_), copied.n_iter_)


@pytest.mark.parametrize("weight", [1, 0.01, 1 / 600, 1e-60, 1e60])
def test_equal_weights_give_the_unweighted_scores(put, weight):
    X = put(BLOBS.astype("f4"))
    for score in (silhouette_score, metrics.calinski_harabasz_score, metrics.davies_bouldin_score):
        assert score(X, GROUPS, sample_weight=put(np.full(600, float(weight)))) == approx(
            score(X, GROUPS)
        )


def test_reported_sse_is_that_of_all_rows(put):
    X = np.random.default_rng(0).random((2000, 2))
    for max_iter in (1, 300):
        model = fit(put(X), 5, max_iter=max_iter, init="k-means++")
        assert model.inertia_ == approx(naive.sse(X, model.cluster_centers_), rel=1e-12)
        assert model.score(put(X)) == approx(-model.inertia_, rel=1e-12)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_chunks_change_nothing(init):
    padded = da.from_array(np.vstack([BLOBS, np.full((50, 2), 999)]), (125, 2))
    unknown = padded[padded[:, 0] < 999]
    expected = fit(BLOBS, 7, init=init, n_init=2)
    for X in (
        unknown,
        da.from_array(BLOBS, ((0, 250, 0, 350, 0), 2)),
        da.from_array(BLOBS, (77, 1)),
    ):
        model = fit(X, 7, init=init, n_init=2)
        assert model.cluster_centers_ == approx(expected.cluster_centers_, abs=1e-12)
        assert np.array_equal(model.labels_.compute(), expected.labels_)
        assert silhouette_score(X, GROUPS) == SILHOUETTE
    assert math.isnan(unknown.shape[0]), "the caller's array was changed"


@pytest.mark.parametrize("lazy", [False, True])
def test_masked_rows_enter_nothing(lazy):
    values, gaps = BLOBS.copy(), np.arange(600) % 20 == 0
    values[gaps, 1] = -9999
    X = np.ma.masked_equal(values, -9999)
    X = uneven_chunks(X) if lazy else X
    model = fit(X)
    labels = host(model.labels_)
    assert model.n_omitted_ == 30
    assert model.cluster_centers_.min() > -1
    assert np.array_equal(labels.mask, gaps)
    assert np.array_equal(labels.data == -1, gaps)
    expected = naive.silhouette(BLOBS[~gaps], GROUPS[~gaps])[3]
    assert np.array_equal(np.isnan(host(silhouette_samples(X, model.labels_))), gaps)
    assert np.array_equal(np.isnan(host(model.transform(X))[:, 0]), gaps)
    # The labels alone say which rows were left out.
    assert silhouette_score(values, model.labels_) == approx(expected.mean())
    assert metrics.adjusted_rand_score(GROUPS, model.labels_) == 1


def test_nan_rows_can_be_omitted(put):
    X = BLOBS.copy()
    X[:60, 0] = np.nan  # On Dask this is a whole chunk.
    model = fit(put(X), missing="omit")
    labels = np.asarray(host(model.labels_))
    assert (labels[:60] == -1).all()
    assert same_partition(labels[60:], GROUPS[60:])
    assert np.array_equal(np.asarray(host(model.predict(put(X)))), labels)
    widths = host(silhouette_samples(put(X), GROUPS, missing="omit"))
    assert widths[60:] == approx(naive.silhouette(BLOBS[60:], GROUPS[60:])[3])


def test_sampling_with_a_rare_cluster(put):
    X, labels = np.random.default_rng(0).standard_normal((20_000, 2)), np.arange(20_000) < 10
    X[labels] += 8
    exact = silhouette_score(X, labels)
    for seed in range(20):
        assert silhouette_score(put(X), labels, sample_size=300, random_state=seed) == approx(
            exact, abs=0.01
        )


def test_sampling_with_many_clusters(put):
    rng, labels = np.random.default_rng(0), np.arange(2000) // 20
    X = rng.uniform(0, 200, (100, 2))[labels] + rng.standard_normal((2000, 2))
    exact = naive.silhouette(X, labels)[3].mean()
    for seed in range(3):
        assert silhouette_score(put(X), labels, sample_size=100, random_state=seed) == approx(
            exact, abs=0.02
        )


@pytest.mark.parametrize("labels", [[4, 4, 9], ["b", "b", "a"], [-1, -1, 2**62], [0.5, 0.5, 0.25]])
def test_singletons_and_odd_labels(put, labels):
    assert host(silhouette_samples(put([[0.0], [1], [10]]), labels)) == approx([0.9, 8 / 9, 0])


def test_noise_label(put):
    labels = np.where(np.arange(600) < 30, -1, GROUPS)
    assert silhouette_score(put(BLOBS), put(labels)) == approx(0.773, abs=1e-3)
    assert silhouette_score(put(BLOBS), put(labels), ignore_label=-1) == approx(0.875, abs=1e-3)


def test_pair_counts_do_not_overflow(put):
    rows = np.arange(200_000)
    # Halves against quarters, in Python integers.
    both, true, every = 4 * math.comb(50_000, 2), 2 * math.comb(100_000, 2), math.comb(200_000, 2)
    expected = 2 * (both * every - true * both) / ((true + both) * every - 2 * true * both)
    assert metrics.adjusted_rand_score(put(rows % 2), put(rows % 4)) == expected


def test_offsets_beyond_32_bits(tmp_path):
    X = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(600, 2**23))[
        :, :2
    ]  # 5 GB, all but unwritten
    X[:] = BLOBS * 5 + 30
    assert same_partition(fit(X).labels_, GROUPS)
    assert silhouette_score(X, GROUPS) == approx(naive.silhouette(X, GROUPS)[3].mean())


def test_limit_cases(put):
    assert metrics.fowlkes_mallows_score(put([0, 1, 2]), put([0, 1, 2])) == 1
    assert metrics.calinski_harabasz_score(put([[0.0], [0], [5], [5]]), [0, 0, 1, 1]) == math.inf
    assert (
        metrics.adjusted_mutual_info_score(
            put(np.arange(10)), put(np.arange(10) % 3), average_method="min"
        )
        == 0
    )


def test_no_elbow(put):
    sweep = scalek.choose_k(put(np.random.default_rng(0).random((2000, 20))), range(1, 11))
    assert sweep.elbow_k is None
    assert sweep.table.loc[1, ["silhouette", "calinski_harabasz", "davies_bouldin"]].isna().all()
    assert "The SSE has no clear elbow." in sweep.notes
