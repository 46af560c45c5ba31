from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier

import scalek
from scalek import metrics
from tests.conftest import uneven_chunks
from tests.naive import BLOBS, GROUPS, mixture


def labellings(n, classes, clusters, seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=n)
    return truth, np.where(
        rng.random(n) < 0.5, truth % clusters, rng.integers(clusters, size=n)
    ) * 3 - 4


@given(st.integers(25, 300), st.integers(1, 12), st.integers(1, 12), st.integers(0, 99))
def test_agreement_equals_scikit_learns(n, classes, clusters, seed):
    pair = labellings(n, classes, clusters, seed)
    for name, value in metrics.agreement_scores(*pair).items():
        assert value == getattr(metrics, f"{name}_score")(*pair)
        assert value == approx(getattr(sklearn.metrics, f"{name}_score")(*pair), abs=1e-10), name


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(
            (name, {"average_method": method})
            for method in ("min", "geometric", "max")
            for name in ("normalized_mutual_info_score", "adjusted_mutual_info_score")
        ),
        ("v_measure_score", {"beta": 2.0}),
        ("homogeneity_completeness_v_measure", {"beta": 0.5}),
        ("contingency_matrix", {}),
        ("contingency_matrix", {"eps": 0.5}),
    ],
)
def test_options_equal_scikit_learns(put, name, options):
    pair = labellings(5000, 150, 90, 0)
    assert getattr(metrics, name)(*map(put, pair), **options) == approx(
        getattr(sklearn.metrics.cluster, name)(*pair, **options)
    )


def test_a_given_contingency_table():
    pair = labellings(500, 5, 4, 0)
    table = metrics.contingency_matrix(*pair, sparse=True)
    for given_table in (table, table.toarray()):
        assert metrics.mutual_info_score(None, None, contingency=given_table) == approx(
            sklearn.metrics.mutual_info_score(*pair)
        )


@pytest.mark.parametrize("wrap", [np.asarray, uneven_chunks, pd.Series, list])
def test_text_labels_and_ignored_ones(wrap):
    truth, found = np.array(["b", "b", "noise", "a", "a", "c"]), np.array([5, 5, 9, 2, 5, 2])
    table = metrics.contingency_matrix(wrap(truth), wrap(found), ignore_label="noise")
    assert table.tolist() == [[1, 1], [0, 2], [1, 0]]


def test_chunks_with_different_labels_merge():
    rows = np.arange(2_500_000)
    assert metrics.contingency_matrix(rows // 1_000_000, rows % 2).tolist() == [
        [500_000] * 2
    ] * 2 + [[250_000] * 2]


@pytest.mark.parametrize("name", ["calinski_harabasz_score", "davies_bouldin_score"])
def test_dispersion_equals_scikit_learns(put, name):
    X, labels = mixture(900, 7, 12, spread=1)
    assert getattr(metrics, name)(put(X), put(labels)) == approx(
        getattr(sklearn.metrics, name)(X, labels)
    )
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    assert getattr(metrics, name)(put(X), labels, scale="standard") == approx(
        getattr(sklearn.metrics, name)(scaled, labels)
    )


def test_davies_bouldin_of_many_clusters():
    X, labels = mixture(900, 7, 300, spread=1)
    expected = sklearn.metrics.davies_bouldin_score(X, labels)
    assert metrics.davies_bouldin_score(X, labels) == approx(expected)


def test_mutual_information_of_a_table_with_eps():
    true, pred = [0, 0, 1, 1, 2], [0, 0, 1, 2, 2]
    table = metrics.contingency_matrix(true, pred, eps=1e-10)
    expected = sklearn.metrics.mutual_info_score(true, pred)
    assert metrics.mutual_info_score(None, None, contingency=table) == approx(expected)


@pytest.mark.parametrize("cell", [0.5, 2.9, -1, np.nan, np.inf])
def test_a_contingency_table_holds_counts(cell):
    with pytest.raises(ValueError, match="whole numbers"):
        metrics.mutual_info_score(None, None, contingency=[[cell, 0], [0, 2]])


def test_weighted_dispersion(put):
    (X, labels), weights = mixture(300, 3, 4), np.arange(300) % 3
    copies = X.repeat(weights, axis=0), labels.repeat(weights)
    options = {"sample_weight": put(weights)}
    assert metrics.davies_bouldin_score(put(X), labels, **options) == approx(
        sklearn.metrics.davies_bouldin_score(*copies)
    )
    assert metrics.sse(put(X), labels, **options) == approx(metrics.sse(*copies))
    # Weights are relative, so the degrees of freedom are those of the 200 rows that have any.
    expected = sklearn.metrics.calinski_harabasz_score(*copies) * (200 - 4) / (300 - 4)
    assert metrics.calinski_harabasz_score(put(X), labels, **options) == approx(expected)


def test_classifier_accuracy(put):
    assert (
        metrics.classifier_accuracy(put(BLOBS), put(GROUPS), sample_size=200, random_state=0) == 1
    )
    # A classifier that learns rows by heart gains nothing, so no row is on both sides.
    options = {"classifier": RandomForestClassifier(10), "sample_size": 590, "random_state": 0}
    chance = [
        metrics.classifier_accuracy(
            put(BLOBS), np.random.default_rng(0).permutation(GROUPS), **options
        )
        for _ in range(2)
    ]
    assert chance[0] == chance[1] == approx(1 / 3, abs=0.12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("n", "d", "k"), [(8, 1, 3), (263, 3, 2), (1001, 70, 40), (9000, 7, 5)])
def test_the_default_classifier_is_five_nearest_neighbours(n, d, k, dtype):
    rng = np.random.default_rng(n)
    X, labels = rng.normal(size=(n, d)).astype(dtype), rng.integers(k, size=n)
    X[:, 0] += labels
    accuracy = partial(metrics.classifier_accuracy, X, labels, random_state=0)
    assert accuracy() == accuracy(classifier=KNeighborsClassifier(5, algorithm="kd_tree"))


def test_describe_clusters():
    frame, names = pd.DataFrame(BLOBS, columns=["size", "y"]), np.array(["c", "a", "b"])[GROUPS]
    table, grouped = scalek.describe_clusters(frame, names, scale="standard"), frame.groupby(names)
    assert list(table.index) == ["a", "b", "c"]
    assert (table["size"].tolist(), table["share"].sum()) == ([200] * 3, approx(1))
    assert table[["size_mean", "y_mean"]].to_numpy() == approx(grouped.mean().to_numpy())
    assert table[["size_std", "y_std"]].to_numpy() == approx(grouped.std(ddof=0).to_numpy())


@pytest.mark.parametrize("rare", [1, 2, 3])
def test_a_label_of_one_row_among_many_counts(rare):
    labels = np.arange(100_000) % 2 * 4
    labels[50_001] = rare
    table = scalek.metrics.contingency_matrix(labels, labels)
    assert table.diagonal().tolist() == [50_000, 1, 49_999]
