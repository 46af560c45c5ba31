"""The default init, against optima that are known by construction."""

from itertools import product

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import cdist

from scalek import KMeans
from scalek.data import open_table, survey
from scalek.kmeans import assigning
from scalek.kmeans.coreset import coreset
from tests.naive import mixture, same_partition


def best_grouping(X, groups, k):
    """The least SSE of any way to put whole groups into k clusters."""
    sizes = np.bincount(groups)
    sums = np.array([X[groups == group].sum(axis=0, dtype=float) for group in range(len(sizes))])
    members = np.eye(k)[list(product(range(k), repeat=len(sizes)))].transpose(0, 2, 1)
    explained = ((members @ sums) ** 2).sum(axis=2) / np.maximum(members @ sizes, 1)
    return (X.astype(float) ** 2).sum() - explained.sum(axis=1).max()


@pytest.mark.parametrize(("d", "n_groups", "k"), [(100, 8, 2), (200, 7, 3), (100, 7, 4)])
def test_few_clusters_take_the_best_grouping(d, n_groups, k):
    X, groups = mixture(30_000, d, n_groups, spread=1, dtype="f4")
    found = [KMeans(k, random_state=seed).fit(X).inertia_ for seed in range(5)]
    assert found == approx([best_grouping(X, groups, k)] * 5, rel=1e-3)


@pytest.mark.parametrize("n", [3000, 60_000])
def test_outliers_of_every_magnitude_leave_the_rest_its_clusters(n):
    X, groups = mixture(n, 2, 3, spread=100)
    X[:9, 0] = 1e3 ** np.arange(2, 11)
    within = sum(
        X[9:][groups[9:] == g].var(axis=0).sum() * (groups[9:] == g).sum() for g in range(3)
    )
    assert KMeans(12, random_state=0).fit(X).inertia_ == approx(within)


@pytest.mark.parametrize(("k", "offset"), [(2, 30), (9, 0), (16, 0), (30, 0)])
def test_five_rows_amid_clusters_that_are_far_apart_get_a_centre(k, offset):
    rng = np.random.default_rng(0)
    means, groups = rng.uniform(-300, 300, (k, 20)), rng.integers(k - 1, size=100_000)
    means[-1], groups[777:782] = means[:-1].mean(axis=0) + offset, k - 1
    X = (means[groups] + rng.standard_normal((len(groups), 20))).astype("f4")
    for seed in range(8):
        assert same_partition(KMeans(k, random_state=seed).fit_predict(X), groups), seed


@pytest.mark.parametrize("k", [8, 30])
def test_heavy_rows_of_every_magnitude_get_a_centre_each(k):
    X, weights = np.random.default_rng(0).normal(size=(100_000, 5)), np.ones(100_000)
    heavy = np.arange(k) * 3001
    weights[heavy] = np.geomspace(1e9, 1e21, k)
    for seed in range(3):
        labels = KMeans(k, random_state=seed).fit_predict(X, sample_weight=weights)
        assert len(set(labels[heavy])) == k


@pytest.mark.parametrize("n_distinct", [3, 7, 40])
def test_few_distinct_rows(n_distinct):
    X = np.arange(50_000)[:, None] % n_distinct * 1.0
    size, longer = divmod(n_distinct, 3)
    runs = np.repeat([size + 1, size], [longer, 3 - longer])
    expected = (runs * (runs**2 - 1) / 12).sum() * len(X) / n_distinct
    assert KMeans(3, random_state=0).fit(X).inertia_ == approx(expected, rel=1e-3, abs=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("far", [0.5, 300])
def test_a_sample_weighs_as_much_as_the_data_and_keeps_far_rows(put, far, weighted):
    rng = np.random.default_rng(0)
    X, weights = rng.random((40_000, 3)), rng.integers(4, size=40_000) if weighted else None
    X[123:133] = far
    points = survey(open_table(put(X), weights=weights), pilot=True)
    sample = coreset(points, 3, rng)
    assert sample.weights.sum() == approx(points.summary.weights[0], rel=0.05)
    assert len(sample.tickets) < 5000
    if far > 1:
        wanted = np.arange(123, 133)[slice(None) if weights is None else weights[123:133] > 0]
        assert np.isin(wanted, sample.rows.ids).all()
    elif not weighted:
        assert np.ptp(sample.weights) == 0, "no row is far, so the draw is uniform"


@pytest.mark.parametrize("d", [3, 40])
def test_rivals_are_judged_on_all_rows(put, d):
    X, weights = mixture(500, d, 4)[0], np.arange(500) % 3
    rivals = X[:12].reshape(4, 3, d)
    table = open_table(put(X), weights=weights)
    expected = [weights @ cdist(X, centers, "sqeuclidean").min(axis=1) for centers in rivals]
    assert table.total(lambda block: assigning.sse_of_each(block, rivals)) == approx(expected)


def test_many_clusters_on_a_line_beat_a_plain_run():
    X = np.random.default_rng(0).standard_normal((100_000, 1), np.float32)
    plain = KMeans(500, init="k-means++", random_state=0).fit(X).inertia_
    assert max(KMeans(500, random_state=seed).fit(X).inertia_ for seed in range(4)) < plain
