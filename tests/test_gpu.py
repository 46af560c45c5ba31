"""What only a real GPU can show. The golden and property tests also run on one."""

import subprocess
import sys
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from pytest import approx

import scalek
from scalek import KMeans, metrics
from scalek.kmeans import bounds
from tests import naive
from tests.conftest import host, on_gpu
from tests.naive import BLOBS, GROUPS, mixture, same_partition
from tests.test_silhouette import hard_data

pytestmark = pytest.mark.gpu
X, LABELS = mixture(400_000, 32, 40, spread=0.7, dtype="f4")
START = {"n_clusters": 32, "init": X[:32], "max_iter": 15, "tol": 0}


@pytest.fixture
def cupy():
    return __import__("cupy")


def test_per_row_results_stay_on_the_device(cupy):
    data, labels = on_gpu(BLOBS), on_gpu(GROUPS)
    model = KMeans(3, random_state=0).fit(data)
    results = [model.labels_, model.predict(data), model.transform(data)]
    results += scalek.silhouette_details(data, labels)
    assert {type(result) for result in results} == {cupy.ndarray}
    assert type(model.cluster_centers_) is np.ndarray
    assert type(KMeans(3, backend="cupy").fit_predict(BLOBS)) is np.ndarray
    assert type(KMeans(3, backend="numpy").fit_predict(data)) is cupy.ndarray


@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_k_means_copies_no_row_vector_to_the_host(kernels):
    data = on_gpu(np.tile(X[:, :8], (12, 1)))
    far = np.vstack([X[:3, :8], np.full(8, 99)])

    def job():
        KMeans(4, init=far, max_iter=2).fit(data)
        model = KMeans(4, init="k-means++", max_iter=2, random_state=0).fit(data)
        return model.predict(data), model.transform(data), model.score(data)

    with scalek.config(kernels=kernels):
        job()
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < len(data)


@pytest.mark.parametrize(("d", "k"), [(3, 8), (32, 64), (100, 300), (300, 70)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_labels_are_those_of_float64_but_for_ties(d, k, dtype):
    data = mixture(60_000, d, 2 * k, spread=0.5, dtype=dtype)[0]
    model = KMeans(k, init=data[:k], max_iter=12, tol=0).fit(on_gpu(data))
    squares = naive.cdist(data, model.cluster_centers_, "sqeuclidean")
    chosen = squares[np.arange(len(data)), host(model.labels_)]
    assert (chosen / squares.min(axis=1).clip(1e-30)).max() <= 1 + 20 * np.finfo(dtype).eps
    on_cpu = KMeans(k, init=data[:k], max_iter=12, tol=0).fit(data)
    assert model.inertia_ == approx(on_cpu.inertia_, rel=1e-4 if dtype == "f4" else 1e-12)


@pytest.mark.parametrize("d", [5, 32, 100, 784])
def test_silhouettes_on_tensor_cores(d):
    data, labels = mixture(6000, d, 5, spread=0.5, dtype="f4")
    data[:300], labels[:300] = data[0], labels[0]
    found = scalek.silhouette_details(on_gpu(data + 50), labels)
    a, b, _, s = naive.silhouette(data + 50, labels)
    np.testing.assert_allclose([host(found.a), host(found.b)], [a, b], 5e-6)
    assert host(found.s).mean() == approx(s.mean(), abs=1e-6)


@pytest.mark.parametrize("kind", ["tight and far apart", "duplicates", "shuffled", "skewed"])
def test_pruning_stays_exact(kind):
    data, labels = hard_data(kind)
    found = scalek.silhouette_samples(on_gpu(data.astype("f4")), labels)
    assert np.abs(host(found) - naive.silhouette(data.astype("f4"), labels)[3]).max() < 1e-5


def everything(data):
    model = KMeans(**START).fit(data, sample_weight=LABELS + 0.1)
    default = KMeans(20, random_state=0).fit(data)
    widths = scalek.silhouette_samples(data[:50_000], LABELS[:50_000])
    estimate = scalek.estimate_silhouette(data, LABELS, random_state=0).score
    results = model.cluster_centers_, model.inertia_, default.cluster_centers_, estimate
    return [np.asarray(r).tobytes() for r in (*results, host(model.labels_), host(widths))]


def test_runs_agree_bit_for_bit(cupy, monkeypatch):
    expected = everything(on_gpu(X))
    with cupy.cuda.Stream(non_blocking=True), scalek.config(threads=3):
        assert everything(on_gpu(X)) == expected
    monkeypatch.setattr(bounds, "start_travel", lambda *_: None)
    assert everything(on_gpu(X)) == expected


@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_more_than_two_billion_elements(cupy, kernels):
    n = 2**31 // 64 + 5000
    data = cupy.zeros((n, 64), "u1")
    data[-3000:] = 200
    data[-1000:] = 203
    with scalek.config(kernels=kernels):
        model = KMeans(2, init=np.repeat([[9.0], [99]], 64, axis=1), max_iter=1).fit(data)
    assert model.cluster_centers_[:, -1].tolist() == [0, 201]
    assert int(model.labels_[-3000:].sum()) == int(model.labels_.sum()) == 3000
    assert model.inertia_ == 64 * (2000 + 4 * 1000)
    if kernels == "auto":  # The same, as one block whose rows are far apart.
        wide = data.reshape(-1)[: 600 * 3_579_200].reshape(600, -1)[:, :2]
        wide[:] = on_gpu((BLOBS * 5 + 30).astype("u1"))
        assert same_partition(host(KMeans(3).fit_predict(wide)), GROUPS)


@pytest.mark.parametrize("source", ["array", "fortran", "file", "lazy"])
def test_host_data_larger_than_the_budget(cupy, tmp_path, monkeypatch, source):
    monkeypatch.setattr("scalek.backends.gpu._PIECE_BYTES", 2**20)  # Several to a block.
    tall = np.tile(X, (8, 1))
    np.save(tmp_path / "X.npy", tall)
    data = {
        "array": lambda: tall,
        "fortran": lambda: np.asfortranarray(tall),
        "file": lambda: scalek.open_data(tmp_path / "X.npy"),
        "lazy": lambda: da.from_array(tall, (100_000, 32), name=False),
    }[source]()
    expected, pool = KMeans(**START).fit(X), cupy.cuda.MemoryPool()
    pool.set_limit(200_000_000)
    cupy.cuda.set_allocator(pool.malloc)
    try:
        with scalek.config(device_memory="200MB"), dask.config.set(num_workers=2):
            model = KMeans(**START, backend="cupy").fit(data)
            labels = host(model.labels_)
    finally:
        cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    assert model.inertia_ == approx(8 * expected.inertia_, rel=1e-5)
    assert (labels == np.tile(expected.labels_, 8)).mean() > 0.999


@pytest.mark.parametrize("lazy", [False, True])
def test_xarray_over_cupy(cupy, lazy):
    values = BLOBS.T.reshape(2, 20, 30).copy()
    values[0, 0, :3] = -999
    chunks = da.from_array(on_gpu(values), (1, 7, 30)) if lazy else on_gpu(values)
    image = xr.DataArray(chunks, {"band": [4, 8]}, ("band", "y", "x"), attrs={"_FillValue": -999})
    weights = xr.DataArray(on_gpu(np.ones(20)), dims="y")
    for data in (image, image.where(image != -999).to_dataset("band").rename({4: "a", 8: "b"})):
        model = KMeans(3, random_state=0).fit(data, sample_weight=weights)
        labels = model.labels_.compute()
        assert (type(labels.data), labels.dims, model.n_omitted_) == (cupy.ndarray, ("y", "x"), 3)
        assert host(labels.data).ravel()[:3].tolist() == [-1] * 3
        assert same_partition(host(labels.data).ravel()[3:], GROUPS[3:])
        assert metrics.adjusted_rand_score(model.predict(data), model.labels_) == 1
        widths = host(scalek.silhouette_samples(data, model.labels_).data).ravel()
        assert widths[3:] == approx(naive.silhouette(BLOBS[3:], GROUPS[3:])[3])
        assert scalek.choose_k(data, [2, 3, 4]).best_k == 3


def test_a_cluster_with_a_worker_for_the_gpu(cupy):
    from tests.test_cluster import cluster

    expected = KMeans(**START).fit(X)
    widths = scalek.silhouette_samples(X[:20_000], LABELS[:20_000])
    with cluster(1):
        chunks = da.from_array(X, (90_000, 32))
        for data, backend in [
            (chunks.map_blocks(cupy.asarray).persist(), "auto"),
            (X, "dask-cupy"),
        ]:
            model = KMeans(**START, backend=backend).fit(data)
            assert model.inertia_ == approx(expected.inertia_, rel=1e-5)
            assert (host(model.labels_) == expected.labels_).mean() > 0.999
            found = scalek.silhouette_samples(data[:20_000], LABELS[:20_000], backend=backend)
            assert host(found) == approx(widths, abs=1e-5)


def test_the_command_line_needs_no_pytorch():
    script = (
        "import sys; from scalek.cli import main\n"
        "main(['info']); main(['fit', 'sample:iris', '-k', '3', '--backend', 'cupy', '--json'])\n"
        "print('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "fused" in done.stdout, done.stderr
    assert done.stdout.endswith("False\n")
    assert '"inertia": 78.851' in done.stdout, done.stderr
