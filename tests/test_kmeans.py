import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from pytest import approx
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler, normalize
from sklearn.utils import estimator_checks

import scalek
from scalek import KMeans
from scalek.data import open_table, survey
from scalek.kernels.block import Block
from scalek.kmeans import bounds
from scalek.kmeans.lloyd import State, lloyd
from tests import naive
from tests.conftest import host, on_other_device, uneven_chunks
from tests.naive import BLOBS, GROUPS, mixture, same_partition


@estimator_checks.parametrize_with_checks(
    [KMeans(3)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "the order of the clusters is random"
    },
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
    ],
)
def test_feature_name_contract(check):
    getattr(estimator_checks, check)("KMeans", KMeans(3))


@pytest.mark.parametrize(("d", "k", "tol"), [(2, 7, 1e-4), (5, 30, 0), (60, 40, 1e-2)])
def test_follows_scikit_learns_lloyd(put, d, k, tol):
    X, _ = mixture(3000, d, 2 * k, spread=1)
    ours, theirs = (
        cls(k, init=X[:k], n_init=1, tol=tol) for cls in (KMeans, sklearn.cluster.KMeans)
    )
    ours.fit(put(X)), theirs.fit(X)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, True)
    assert np.array_equal(host(ours.labels_), theirs.labels_)
    assert ours.cluster_centers_ == approx(theirs.cluster_centers_, abs=1e-10)
    assert ours.inertia_ == approx(theirs.inertia_)


def test_says_when_it_has_not_converged():
    model = KMeans(9, init=BLOBS[:9], max_iter=2).fit(BLOBS)
    assert (model.n_iter_, model.converged_) == (2, False)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
@pytest.mark.parametrize(("d", "k", "n_groups"), [(3, 20, 1), (200, 70, 5), (48, 500, 16)])
def test_bounds_change_no_bit(monkeypatch, dtype, d, k, n_groups):
    X, _ = mixture(6000, d, k, spread=0.7)
    X = (
        (X.round() + 9).clip(0).astype(dtype) if dtype == "u1" else X.astype(dtype)
    )  # Integers make ties.
    weights, plans, start_travel = np.arange(6000) % 5 / 3, [], bounds.start_travel
    monkeypatch.setattr(
        bounds, "start_travel", lambda *args: plans.append(start_travel(*args)) or plans[-1]
    )
    skipping = KMeans(k, init=X[:k], tol=0).fit(X, sample_weight=weights)
    monkeypatch.setattr(bounds, "start_travel", lambda *_: None)
    dense = KMeans(k, init=X[:k], tol=0).fit(X, sample_weight=weights)
    assert len(plans[0].groups) >= n_groups
    assert skipping.n_iter_ == dense.n_iter_ > 4
    assert np.array_equal(skipping.labels_, dense.labels_)
    assert np.array_equal(skipping.cluster_centers_, dense.cluster_centers_)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n", [100_000, 5_000_000])
def test_ten_far_rows_get_their_center(n, seed):
    X, _ = mixture(n, 2, 4, spread=10, dtype="f4")
    X[np.random.default_rng(seed).choice(n, 10, replace=False)] = np.sqrt(n / 10)
    model = KMeans(5, random_state=seed).fit(X)
    assert np.bincount(model.labels_).min() == 10


def test_plus_plus_draws_by_squared_distance():
    from scalek.data import open_table, survey
    from scalek.kmeans.seeding import plus_plus, random_rows

    X, weights = np.array([[0.0], [1], [3]]), np.array([1e9, 9, 1])
    points = survey(open_table(X, weights=weights))
    seconds = [plus_plus(points, 2, np.random.default_rng(seed))[1, 0] for seed in range(400)]
    # Both are drawn equally often, and the better of two trials is 1 (SSE 4), not 3 (SSE 9).
    assert np.mean(np.equal(seconds, 1)) == approx(0.75, abs=0.07)
    assert sorted(random_rows(points, 3, np.random.default_rng(0))[:, 0]) == [0, 1, 3]


def test_callable_init_gets_rows_in_their_own_units():
    seen = []

    def first_rows(X, n_clusters, random_state):
        seen.append((X.copy(), random_state))
        return X[:n_clusters]

    assert same_partition(
        KMeans(3, init=first_rows, n_init=2, scale="standard").fit_predict(BLOBS), GROUPS
    )
    assert len(seen) == 2
    assert np.array_equal(seen[0][0], BLOBS)
    assert isinstance(seen[0][1], np.random.RandomState)


@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler), ("minmax", MinMaxScaler)]
)
def test_scale(put, scale, scaler):
    X = np.column_stack([BLOBS * [1, 1000], np.full(600, 0.1)])
    scaler = scaler().fit(X)
    ours = KMeans(4, init=X[:4], scale=scale).fit(put(X))
    theirs = sklearn.cluster.KMeans(4, init=scaler.transform(X[:4]), n_init=1).fit(
        scaler.transform(X)
    )
    assert ours.cluster_centers_ == approx(scaler.inverse_transform(theirs.cluster_centers_))
    assert ours.inertia_ == approx(theirs.inertia_)
    assert host(ours.transform(put(X[:50]))) == approx(theirs.transform(scaler.transform(X[:50])))
    expected = naive.silhouette(scaler.transform(X[:90]), theirs.labels_[:90])[3].mean()
    assert ours.silhouette(put(X[:90])).score == approx(expected), (
        "the model's scaling, not that of these rows"
    )


@pytest.mark.parametrize("n", [900, 40_000])
def test_cosine_clusters_directions(put, n):
    rng, groups = np.random.default_rng(0), np.arange(n) % 3
    X = (np.eye(3, 5)[groups] + 0.1 * rng.standard_normal((n, 5))) * rng.lognormal(0, 3, (n, 1))
    model = KMeans(3, metric="cosine", random_state=0).fit(put(X))
    labels = host(model.labels_)
    assert same_partition(labels, groups)
    assert model.cluster_centers_ == approx(
        normalize([normalize(X[labels == c]).sum(axis=0) for c in range(3)])
    )
    distances = 1 - normalize(X) @ model.cluster_centers_.T
    np.testing.assert_allclose(host(model.transform(put(X))), distances, atol=1e-12)
    assert model.inertia_ == approx(distances.min(axis=1).sum())
    assert model.silhouette(put(X[:900])).score == approx(
        naive.silhouette(X[:900], groups[:900], "cosine")[3].mean()
    )


def test_results_come_back_in_the_inputs_kind(put):
    X = put(BLOBS)
    model = KMeans(3, random_state=0).fit(X)
    for result in (
        model.labels_,
        model.predict(X),
        model.transform(X),
        scalek.silhouette_samples(X, GROUPS),
    ):
        assert type(result) is type(X)
        assert getattr(result, "device", None) == getattr(X, "device", None)
    assert (type(model.cluster_centers_), type(model.inertia_)) == (np.ndarray, float)


def test_a_named_backend_keeps_the_inputs_kind():
    assert isinstance(KMeans(3, backend="dask").fit_predict(BLOBS), np.ndarray)
    assert same_partition(
        KMeans(3, backend="numpy").fit_predict(uneven_chunks(BLOBS)).compute(), GROUPS
    )


def test_pipeline_and_pickle():
    frame = pd.DataFrame(BLOBS, columns=["x", "y"])
    pipeline = (
        make_pipeline(StandardScaler(), KMeans(3, random_state=0))
        .set_output(transform="pandas")
        .fit(frame)
    )
    assert list(pipeline[-1].feature_names_in_) == ["x", "y"]
    assert list(pipeline.transform(frame).columns) == ["kmeans0", "kmeans1", "kmeans2"]
    assert same_partition(pickle.loads(pickle.dumps(pipeline)).predict(frame), GROUPS)
    lazy = pickle.loads(pickle.dumps(KMeans(3).fit(uneven_chunks(BLOBS))))
    assert same_partition(lazy.labels_.compute(), GROUPS)


def test_a_refit_forgets_the_last_one():
    model = KMeans(3).fit(pd.DataFrame(BLOBS, columns=["x", "y"])).fit(BLOBS[:, :1])
    assert (hasattr(model, "feature_names_in_"), model.n_features_in_) == (False, 1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_sample_with_a_minute_feature(metric):
    X = np.column_stack([mixture(40_000, 2, 3, spread=300)[0], np.arange(40_000) % 7 * 1e-20])
    X[-1, 2] = 1e-6
    narrow, wide = (
        KMeans(3, metric=metric, random_state=0).fit(X.astype(dtype)) for dtype in ("f4", "f8")
    )
    assert narrow.cluster_centers_.dtype == np.float32
    assert same_partition(narrow.labels_, wide.labels_)


def test_a_null_weight_omits_its_row():
    model = KMeans(1).fit(
        [[1.0], [2], [50]], sample_weight=pd.Series([1, 3, None], dtype="Float64")
    )
    assert (model.cluster_centers_[0, 0], model.labels_.mask.tolist()) == (
        1.75,
        [False, False, True],
    )


def test_boundary_rows_on_a_device_take_the_hosts_route(monkeypatch):
    monkeypatch.setattr("scalek.kmeans.run.AHEAD_WORK", 0)
    X = naive.mixture(3000, 4, 9, spread=1)[0]
    start = State(X[:9], margin=0.5, room=3000)
    on_host, on_device = (
        lloyd(survey(open_table(data)), start, 3, 0) for data in (X, on_other_device(X))
    )
    assert on_device.centers == approx(on_host.centers)


@pytest.mark.parametrize("k", [1, 3, 17])
@pytest.mark.parametrize("omitted", [[], [25_000]])
def test_blocks_of_a_transform_keep_to_their_own_rows(k, omitted):
    X = mixture(60_000, 5, 4, dtype="f4")[0]
    model = KMeans(k, init=X[:k], max_iter=1, missing="omit").fit(X)
    X[omitted] = np.nan
    with scalek.config(memory="8MB"):
        found = model.transform(X)
    np.testing.assert_allclose(found, cdist(X, model.cluster_centers_), rtol=1e-5)


def test_distances_write_nothing_past_their_room():
    memory, block = np.full((40, 3), -1.0), Block.of_points(BLOBS[:20])
    block.kernels.distances(block, BLOBS[:3], "euclidean", memory[:20])
    assert memory[:20] == approx(cdist(BLOBS[:20], BLOBS[:3]))
    assert (memory[20:] == -1).all()
