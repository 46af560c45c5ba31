"""Bad input gets an error that names the cause."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import scalek
from scalek import KMeans, choose_k, metrics, silhouette_score
from tests.conftest import host
from tests.naive import BLOBS, GROUPS

ENTRY_POINTS = {
    "fit": lambda X: KMeans(3).fit(X),
    "predict": lambda X: host(KMeans(3).fit(BLOBS).predict(X)),
    "transform": lambda X: host(KMeans(3).fit(BLOBS).transform(X)),
    "score": lambda X: KMeans(3).fit(BLOBS).score(X),
    "silhouette": lambda X: silhouette_score(X, GROUPS),
    "choose_k": choose_k,
    "describe": lambda X: scalek.describe_clusters(X, GROUPS),
}


@pytest.mark.parametrize("call", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.nan, "NaN in row 412, column 1"),
        (np.inf, "infinity in row 412, column 1"),
        (1e200, "too large"),
    ],
)
def test_bad_values(put, call, value, message):
    X = BLOBS.copy()
    X[412, 1] = value
    with pytest.raises(ValueError, match=message):
        call(put(X))


@pytest.mark.parametrize("call", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.empty((0, 2)), "no rows"),
        (np.empty((600, 0)), "0 feature"),
        (BLOBS[:, 0], "2D array"),
        (BLOBS[None], "2D array"),
        (None, "2D array"),
        ([[1, 2], [3]], "different lengths"),
        (BLOBS.astype(str), "text"),
        (np.array([[1, "a"]], object), "text"),
        (BLOBS * 1j, "Complex"),
        (pd.DataFrame({"x": [1.0], "name": ["a"]}), "column 'name'"),
        (pd.DataFrame({"x": [1.0], "day": [pd.Timestamp(0)]}), "column 'day'"),
        (scipy.sparse.csr_array(BLOBS), "sparse"),
        (np.broadcast_to(0.0, (600, 2**20 + 1)), "limit"),
    ],
)
def test_bad_containers(call, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KMeans(0).fit(BLOBS), "n_clusters must be at least 1"),
        (lambda: KMeans(2.5).fit(BLOBS), "n_clusters must be an integer"),
        (lambda: KMeans(2**21).fit(BLOBS), "limit"),
        (lambda: KMeans(init="best").fit(BLOBS), "init must be one of"),
        (lambda: KMeans(3, init=BLOBS[:2]).fit(BLOBS), "init has shape"),
        (lambda: KMeans(1, init=[[np.nan, 0]]).fit(BLOBS), "init holds NaN"),
        (lambda: KMeans(tol=-1).fit(BLOBS), "tol must be at least 0"),
        (lambda: KMeans(metric="l1").fit(BLOBS), "metric must be one of"),
        (lambda: KMeans(scale=True).fit(BLOBS), "scale must be one of"),
        (lambda: KMeans(backend="gpu").fit(BLOBS), "backend must be one of"),
        (lambda: KMeans(random_state="x").fit(BLOBS), "random_state"),
        (lambda: KMeans(feature_dim="band").fit(BLOBS), "applies to xarray"),
        (lambda: KMeans().fit(BLOBS * 1e-200), "rescale"),
        (lambda: KMeans().fit(BLOBS, sample_weight=-GROUPS), "not negative"),
        (lambda: KMeans().fit(BLOBS, sample_weight=GROUPS * np.nan), "finite"),
        (lambda: KMeans().fit(BLOBS, sample_weight=GROUPS * 0), "zero"),
        (
            lambda: KMeans().fit(BLOBS, sample_weight=GROUPS[1:]),
            "599 values, but there are 600 rows",
        ),
        (lambda: KMeans(missing="omit").fit(BLOBS * np.nan), "all 600 rows are omitted"),
        (
            lambda: KMeans(missing="raise").fit(np.ma.masked_greater(BLOBS, 9)),
            "masked value in row 1",
        ),
        (lambda: KMeans().fit(pd.DataFrame({"x": pd.array([1, None], "Int64")})), "NaN in row 1"),
        (lambda: KMeans(2, metric="cosine").fit([[1, 2], [0, 0]]), "row 1, which is all zeros"),
        (lambda: KMeans().predict(BLOBS), "not fitted"),
        (
            lambda: KMeans().fit(BLOBS).predict(BLOBS[:, :1]),
            "1 features, but KMeans is expecting 2",
        ),
        (lambda: silhouette_score(BLOBS, GROUPS[1:]), "599 values"),
        (lambda: silhouette_score(BLOBS, BLOBS), "one value a row"),
        (lambda: silhouette_score(BLOBS, GROUPS * 0), "there are 1 in 600 rows"),
        (lambda: silhouette_score(BLOBS, np.arange(600)), "there are 600 in 600 rows"),
        (lambda: silhouette_score(BLOBS, GROUPS, metric="hamming"), "metric must be one of"),
        (lambda: silhouette_score(BLOBS, GROUPS, sample_size=0), "sample_size"),
        (lambda: silhouette_score(BLOBS, GROUPS, average="mean"), "average"),
        (
            lambda: silhouette_score([[1, 2], [0.1, 0.1], [3, 1]], [0, 0, 1], metric="correlation"),
            "row 1, which is constant",
        ),
        (lambda: silhouette_score(BLOBS, GROUPS, metric="precomputed"), "square"),
        (lambda: silhouette_score(np.ones((3, 3)), [0, 0, 1], metric="precomputed"), "diagonal"),
        (lambda: silhouette_score(np.eye(3) - 1, [0, 0, 1], metric="precomputed"), "negative"),
        (lambda: scalek.estimate_silhouette(BLOBS, GROUPS, confidence=95), "confidence"),
        (lambda: metrics.rand_score([0, 1], [0]), "1 values, but there are 2 rows"),
        (lambda: metrics.rand_score([], []), "no row"),
        (lambda: choose_k(BLOBS, []), "k must list"),
        (lambda: choose_k(BLOBS, range(2, 10**12)), "k must list"),
        (lambda: choose_k(BLOBS, [2, 601]), "n_samples=600"),
        (lambda: choose_k(BLOBS, criterion="v_measure"), "needs truth"),
        (lambda: choose_k(BLOBS, init=BLOBS[:2]), "one array cannot start every k"),
        (lambda: scalek.config(memory="lots").__enter__(), "such as '256MB'"),
        (lambda: scalek.config(threads=0).__enter__(), "threads"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.skipif(find_spec("cupy") is not None, reason="CuPy is installed")
@pytest.mark.parametrize("backend", ["cupy", "dask-cupy"])
def test_a_missing_backend_says_what_to_install(backend):
    with pytest.raises(ImportError, match="cuda12 or cuda13"):
        KMeans(backend=backend).fit(BLOBS)
