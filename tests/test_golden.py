"""Published results, on every backend. None of these values comes from scalek."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.datasets import load_iris, make_blobs

import scalek
from tests.conftest import host

IRIS, SPECIES = load_iris(return_X_y=True)
TOY = np.array(
    [[1, 2, 3, 1, 5, 6, 5, 5, 6, 7, 8, 9, 7, 9], [1, 3, 2, 2, 8, 6, 7, 6, 7, 1, 2, 1, 1, 3]], float
).T


def test_four_blobs(put):
    X, _ = make_blobs(300, centers=4, cluster_std=0.7, random_state=42)
    sweep = scalek.choose_k(put(X))
    assert (sweep.best_k, sweep.tied_k, sweep.elbow_k) == (4, [4], 4)
    assert sweep.table["silhouette"][:3].tolist() == approx(
        [0.609264, 0.788808, 0.854624], abs=1e-6
    )


def test_three_blobs(put):
    X, _ = make_blobs(150, centers=3, cluster_std=0.5, random_state=0)
    model = scalek.KMeans(3, init="random", n_init=10, random_state=0).fit(put(X))
    assert model.inertia_ == approx(72.476017, abs=1e-6)
    assert scalek.choose_k(put(X), range(1, 11), criterion="elbow").best_k == 3


def test_fourteen_points(put):
    sweep = scalek.choose_k(put(TOY), [2, 3, 4, 5, 8])
    assert sweep.table["inertia"].tolist() == approx(
        [96.755556, 15.95, 11.416667, 8.166667, 3.333333], abs=1e-6
    )
    assert sweep.table["silhouette"][:2].tolist() == approx([0.471148, 0.721530], abs=1e-6)
    assert sweep.best_k == 3


def test_iris(put):
    table = scalek.choose_k(put(IRIS), range(2, 7), truth=put(SPECIES)).table
    assert table["fowlkes_mallows"].tolist() == approx(
        [0.750473, 0.820808, 0.756593, 0.725483, 0.602441], abs=1e-6
    )
    assert table["silhouette"].tolist() == approx(
        [0.681046, 0.552819, 0.498051, 0.488749, 0.364834], abs=1e-6
    )
    assert table["calinski_harabasz"][:2].tolist() == approx([513.9245, 561.6278], abs=1e-4)


def test_iris_by_correlation_as_in_r(put):
    assert scalek.silhouette_score(put(IRIS), put(SPECIES == 0), metric="correlation") == approx(
        0.9518406, abs=1e-7
    )


def test_optdigits(put, reference):
    train, test = (
        np.loadtxt(reference / f"optdigits/optdigits.{part}", delimiter=",")
        for part in ("tra", "tes")
    )
    model = scalek.KMeans(10, random_state=0).fit(put(train[:, :64]))
    assert model.inertia_ <= 2_479_000
    assert (
        0.65
        <= scalek.metrics.adjusted_rand_score(test[:, 64], model.predict(put(test[:, :64])))
        <= 0.68
    )


def test_ruspini_widths_as_in_r(put, reference):
    table = pd.read_csv(reference / "silhouette/ruspini_pam4_R.csv")
    X, labels = put(table[["x", "y"]]), put(table["cluster"])
    assert host(scalek.silhouette_samples(X, labels)) == approx(
        table["sil_width"].to_numpy(), abs=1e-6
    )
    assert scalek.silhouette_score(X, labels) == approx(0.737657, abs=1e-6)


@pytest.mark.parametrize(
    ("metric", "expected"), [("sqeuclidean", 0.6564679231), ("cosine", 0.7222369298)]
)
def test_uci_iris_as_in_spark(put, reference, metric, expected):
    table = pd.read_csv(reference / "silhouette/iris_uci.csv")
    assert scalek.silhouette_score(
        put(table.iloc[:, :4]), table.iloc[:, 4], metric=metric
    ) == approx(expected, abs=1e-9)


def test_published_optima(put, reference):
    published = pd.read_csv(reference / "optima/published_sse.csv")

    def excess(case):
        path = reference / "optima" / case.dataset
        X = (
            np.load(f"{path}.npz")["X"]
            if "skin" in case.dataset
            else np.loadtxt(f"{path}.csv", delimiter=",")
        )
        return scalek.KMeans(case.k, random_state=0).fit(put(X)).inertia_ / case.sse - 1

    found = np.array([excess(case) for case in published.itertuples()])
    assert found[published["status"] != "best_known"].min() > -1e-5
    assert (found <= 0.001).mean() >= 0.9
    assert found.max() <= 0.015


@pytest.mark.parametrize("name", ["a3", "birch1", "birch2", "d31", "s4", "unbalance"])
def test_every_true_cluster_gets_a_center(reference, name):
    data = np.load(reference / f"sipu/{name}.npz")
    truth = np.array([data["X"][data["y"] == label].mean(axis=0) for label in np.unique(data["y"])])
    for seed in range(3):
        model = scalek.KMeans(len(truth), random_state=seed).fit(data["X"])
        assert len(set(model.predict(truth))) == len(truth)
