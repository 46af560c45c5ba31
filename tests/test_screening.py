"""Screening in bytes finds exactly what the plain tiles find."""

import numba
import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import cdist

from scalek import KMeans
from scalek.kernels.block import Block
from scalek.kernels.cpu import partition, screening, tiles
from scalek.kernels.cpu.staging import padded
from tests.naive import mixture

pytestmark = pytest.mark.skipif(not tiles.MULTIPLIES_BYTES, reason="needs AVX-512 VNNI")

SIFT = numba.njit(lambda sieve, rows: screening.sift(sieve, rows, 0, len(rows)))
N, D, K = 2000, 259, 165
RNG = np.random.default_rng(0)
BASE = mixture(N, D, 2 * K, spread=0.7)[0]
DATA = {
    "mixture": BASE,
    "far from zero": BASE + 1e4,
    "tiny": BASE * 1e-9,
    "ties": RNG.integers(2, size=(N, D)),
    "near ties": RNG.integers(2, size=(N, D)) * 0.1,
    "heavy tails": RNG.standard_t(2, (N, D)),
    "uneven features": BASE * np.geomspace(1e-3, 1, D),
}


@pytest.fixture(params=DATA)
def X(request):
    X = DATA[request.param].astype("f4")
    assert screening.screen_of(X[:K], X.dtype) is not None
    return X


@pytest.fixture
def both(monkeypatch):
    """A call's result with screens, and without."""

    def run(call):
        screened = call()
        with monkeypatch.context() as patch:
            patch.setattr(screening, "MULTIPLIES_BYTES", False)
            return screened, call()

    return run


def test_bounds_are_below_the_distances_and_close(X):
    sieve, rows = screening.sieve_for(screening.screen_of(X[:K], X.dtype)), X[K - 4 : K + 20]
    SIFT(sieve, padded(rows, X.dtype))
    squares = cdist(rows, X[:K], "sqeuclidean")
    assert (sieve.costs[:, :K] <= squares).all()
    assert np.median(squares - sieve.costs[:, :K]) < 0.1 * np.median(squares)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nearest_and_potentials(X, both, dtype):
    X = X.astype(dtype)
    block = Block.of_points(X, RNG.random(N))
    centers = np.concatenate([X[:K], X[:3]])
    ours, theirs = both(lambda: block.kernels.nearest(block, centers))
    assert np.array_equal(ours[0], theirs[0])
    assert ours[1] == approx(theirs[1], rel=1e-5, abs=0)
    ours, theirs = both(lambda: block.kernels.potentials(block, X[-K:], theirs[1]))
    assert ours == approx(theirs, rel=1e-6, abs=0)


@pytest.mark.parametrize("backend", ["numpy", "dask"])
def test_a_fit_keeps_every_bit(X, both, backend):
    ours, theirs = both(lambda: KMeans(K, init=X[:K], tol=0, backend=backend).fit(X))
    assert ours.n_iter_ == theirs.n_iter_ > 2
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert np.array_equal(ours.cluster_centers_, theirs.cluster_centers_)


def test_the_search_settles_alike(both):
    X = BASE.astype("f4")
    sample = partition.Sample.of(Block.of_points(X), np.arange(N))

    def settled():
        found = partition.Partition.around(padded(X[:K], X.dtype), sample)
        partition.settle_by(lambda task: (task(0, 640), task(640, N)), sample, found, 0.0)
        return found.labels[:N], found.cluster[:N]

    assert np.array_equal(*both(settled))


def test_centres_that_bytes_cannot_tell_apart_get_plain_tiles():
    centers = (BASE[:K] + 1000 * (np.arange(K) % 2)[:, None]).astype("f4")
    assert screening.screen_of(centers, centers.dtype) is None


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_bad_values_are_still_reported(value, message):
    X = BASE.astype("f4")
    model = KMeans(K, init=X[:K], max_iter=1).fit(X)
    X[700, 5] = value
    with pytest.raises(ValueError, match=f"{message} in row 700"):
        model.predict(X)
