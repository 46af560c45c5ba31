"""Every kernel set against naive float64, over odd shapes, strides and dtypes."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx
from scipy.spatial.distance import cdist

import scalek
from tests import naive
from tests.conftest import PLACES, host, placed, places

LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "reversed": lambda X: X[::-1].copy()[::-1],
    "columns reversed": lambda X: X[:, ::-1].copy()[:, ::-1],
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "window": lambda X: np.pad(X, 2, constant_values=np.nan if X.dtype.kind == "f" else 1)[
        2:-2, 2:-2
    ],
    "swapped": lambda X: X.astype(X.dtype.newbyteorder()),
}
pytestmark = [
    pytest.mark.parametrize("place", places(*(n for n in PLACES if n not in ("strict", "dask")))),
    pytest.mark.filterwarnings("ignore:only .* distinct clusters"),
]


@st.composite
def problems(draw, dtypes=("f4", "f8", "u1", "f2")):
    n, d = draw(st.integers(3, 400)), draw(st.sampled_from([1, 2, 3, 7, 8, 9, 15, 16, 17, 33, 70]))
    k, rng = draw(st.integers(2, min(n - 1, 37))), np.random.default_rng(draw(st.integers(0, 99)))
    labels = rng.permutation(np.append(np.arange(k), rng.integers(k, size=n - k)))
    X = np.clip(
        128 + 25 * rng.standard_normal((k, d))[labels] + 15 * rng.standard_normal((n, d)), 0, 255
    )
    X = LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](X.astype(draw(st.sampled_from(dtypes))))
    weights = rng.random(n) * (rng.random(n) < 0.9) if draw(st.booleans()) else None
    assume(weights is None or len(set(labels[weights > 0])) > 1)
    return X, labels, weights


def tolerance(X):
    return 1e-9 if X.itemsize == 8 else 2e-5


@given(
    problems(), st.sampled_from(["euclidean", "manhattan", "sqeuclidean", "cosine", "correlation"])
)
def test_silhouette(place, problem, metric):
    X, labels, weights = problem
    assume(X.shape[1] > 3 or metric not in ("cosine", "correlation"))
    with placed(place) as put:
        found = scalek.silhouette_details(put(X), labels, metric=metric, sample_weight=weights)
        found = found._make(map(host, found))
    a, b, _, s = naive.silhouette(X, labels, metric, weights)
    assert found.s == approx(s, abs=tolerance(X))
    assert found.a == approx(a, rel=tolerance(X), abs=1e-10)
    assert found.b == approx(b, rel=tolerance(X), abs=1e-10)


@given(problems(), st.sampled_from(["auto", "k-means++", "random"]))
def test_a_fit_is_a_fixed_point_of_lloyd(place, problem, init):
    X, labels, weights = problem
    before, points = X.copy(), X.astype(float)
    with placed(place) as put:
        model = scalek.KMeans(labels.max() + 1, init=init, n_init=1, tol=0, random_state=0).fit(
            data := put(X), sample_weight=weights
        )
        predicted, transformed = host(model.predict(data)), host(model.transform(data))
    distances, weights = (
        cdist(points, model.cluster_centers_),
        np.ones(len(X)) if weights is None else weights,
    )
    assert np.array_equal(host(data), before)
    assert np.array_equal(predicted, host(model.labels_))
    np.testing.assert_allclose(transformed, distances, tolerance(X))
    assert distances[np.arange(len(X)), predicted] == approx(
        distances.min(axis=1), rel=tolerance(X)
    )
    assert model.inertia_ == approx(
        naive.sse(points, model.cluster_centers_, weights), rel=tolerance(X)
    )
    for label in np.unique(predicted[weights > 0]):
        mean = np.average(points, axis=0, weights=weights * (predicted == label))
        assert model.cluster_centers_[label] == approx(mean, abs=255 * tolerance(X))


@given(problems(dtypes=("f4", "f8", "f2", "u1", "i2", "i8", "?")))
def test_moments(place, problem):
    X, labels, weights = problem
    with placed(place) as put:
        table = scalek.describe_clusters(put(X), labels, sample_weight=weights)
    for label, row in table.iterrows():
        shares = (labels == label) * (1 if weights is None else weights)
        mean = np.average(X.astype(float), axis=0, weights=shares)
        assert row.to_numpy()[2::2] == approx(mean)
        assert row.to_numpy()[3::2] == approx(
            np.average((X - mean) ** 2, axis=0, weights=shares) ** 0.5, abs=1e-6
        )


def test_every_float16_is_read_exactly(place):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = values[np.isfinite(values)]
    with placed(place) as put:
        model = scalek.KMeans(1).fit(np.zeros((1, 1), "f4"))
        assert host(model.transform(put(finite[:, None])))[:, 0] == approx(
            np.abs(finite.astype("f4")), rel=1e-6, abs=0
        )
        for special, name in [(np.nan, "NaN"), (-np.inf, "infinity")]:
            with pytest.raises(ValueError, match=name):
                host(model.predict(put(np.array([[special]], "f2"))))
