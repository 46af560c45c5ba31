"""Data that does not fit the budget: how often it is read, and resuming a killed fit."""

import weakref

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from dask.sizeof import sizeof
from pytest import approx

import scalek
from scalek import KMeans
from scalek.data.containers import lazy_store
from scalek.silhouette import streaming
from tests import naive
from tests.conftest import host, placed
from tests.naive import BLOBS, GROUPS, mixture, same_partition

X, _ = mixture(400_000, 8, 12, spread=1.2, dtype="f4")
N_BLOCKS = 20


class Counted:
    """A store that counts its passes, and fails in a chosen one."""

    def __init__(self, rows=X, fail_after=np.inf):
        self.rows, self.shape, self.dtype, self.ndim = rows, rows.shape, rows.dtype, 2
        self.reads, self.fail_after = [], fail_after
        self.array = da.from_array(self, (len(rows) // N_BLOCKS, -1), name=False, meta=rows[:0])

    def __getitem__(self, index):
        if self.passes >= self.fail_after:
            raise ConnectionError("the store went away")
        self.reads.append(index)
        return self.rows[index]

    @property
    def passes(self):
        return len(self.reads) / N_BLOCKS


def watching(sizes):
    """A scheduler that notes how large each result is."""

    def get(graph, keys, **options):
        results = dask.threaded.get(graph, keys, **options)
        sizes.append(sizeof(results))
        return results

    return get


@pytest.fixture(autouse=True)
def small_budget():
    with scalek.config(memory="32MB"):
        yield


@pytest.mark.parametrize("ordered", [False, True])
def test_a_default_fit_needs_few_passes(ordered):
    with scalek.config(memory="1GB"):
        in_memory = KMeans(10, random_state=0).fit(X)
    store = Counted(X[np.argsort(in_memory.labels_)] if ordered else X)
    model = KMeans(10, random_state=0).fit(store.array)
    assert store.passes <= model.n_iter_ + 4 <= 9
    assert model.inertia_ == approx(in_memory.inertia_, rel=2e-3)
    assert model.inertia_ == approx(naive.sse(X, model.cluster_centers_))


def test_boundary_rows_save_passes(monkeypatch):
    rows = np.random.default_rng(0).standard_normal((400_000, 8), np.float32)
    saving = KMeans(6, random_state=0, tol=1e-6).fit(Counted(rows).array)
    monkeypatch.setattr("scalek.kmeans.boundary.margin_for", lambda *_: 0)
    plain = KMeans(6, random_state=0, tol=1e-6).fit(Counted(rows).array)
    assert saving.n_iter_ < plain.n_iter_ / 2
    assert saving.inertia_ < plain.inertia_ * (1 + 1e-4)


def test_blocks_are_cached_only_while_they_fit():
    with scalek.config(memory="1GB"):
        KMeans(10, random_state=0).fit((store := Counted()).array)
    assert store.passes == 1


def test_a_small_array_is_read_once_and_gives_the_bits_of_numpy():
    rows = X[:20_000]
    source, expected = Counted(rows), KMeans(5, random_state=0).fit(rows)
    with placed("dask-small"):
        model = KMeans(5, random_state=0).fit(source.array)
        assert model.labels_.chunks == source.array.chunks[:1]
        assert np.array_equal(model.labels_.compute(), expected.labels_)
        assert (source.passes, model.inertia_) == (1, expected.inertia_)
        model.predict(source.array)
        assert source.passes == 1, "a result of one pass still waits to be computed"
        with scalek.config(memory="1MB"):
            KMeans(5, random_state=0).fit(source.array)
        assert source.passes > 3, "it is not small beside this budget"


def test_per_row_results_are_lazy_and_in_order():
    model, store = KMeans(4, init=X[:4], max_iter=1).fit(X), Counted()
    labels, distances = model.predict(store.array), model.transform(store.array)
    assert store.passes == 0
    assert np.array_equal(labels[-5:].compute(), model.labels_[-5:])
    assert len(store.reads) == 1
    assert np.array_equal(distances.argmin(axis=1).compute(), model.labels_)


@pytest.mark.parametrize("init", ["random", "k-means++"])
def test_restarts_share_passes(init):
    settings = {"init": init, "max_iter": 3, "random_state": 0}
    KMeans(4, n_init=1, **settings).fit((one := Counted()).array)
    shared = KMeans(4, n_init=6, **settings).fit((six := Counted()).array)
    assert six.passes <= one.passes + 4  # Only the few blocks that draws hit are extra.
    assert shared.cluster_centers_ == approx(
        KMeans(4, n_init=6, **settings).fit(X).cluster_centers_, abs=1e-5
    )


def test_a_sweep_shares_passes_and_labels_nothing_unasked():
    sweep = scalek.choose_k(
        (store := Counted()).array, range(2, 12), truth=X[:, 0] > 0, tolerance=0.004
    )
    assert store.passes <= max(model.n_iter_ for model in sweep.models.values()) + 18
    before = store.passes
    assert isinstance(sweep.best_model.labels_, da.Array)
    assert store.passes == before


def test_an_error_in_a_shared_pass_reaches_the_caller():
    with pytest.raises(ConnectionError, match="went away"):
        scalek.choose_k(Counted(fail_after=3.5).array)


@pytest.mark.parametrize("settings", [{}, {"init": "random", "n_init": 3, "max_iter": 6}])
def test_a_killed_fit_resumes(tmp_path, settings):
    model, path = KMeans(10, random_state=0, tol=1e-9, **settings), tmp_path / "checkpoint"
    expected = model.fit((whole := Counted()).array).cluster_centers_
    with pytest.raises(ConnectionError):
        model.fit(Counted(fail_after=whole.passes - 1.5).array, checkpoint=path)
    assert np.array_equal(
        model.fit((rest := Counted()).array, checkpoint=path).cluster_centers_, expected
    )
    assert rest.passes == 3  # To check the data, the pass that was cut short, and the last.


def test_a_checkpoint_is_for_one_job(tmp_path):
    path = tmp_path / "checkpoint"
    expected = KMeans(3, random_state=0).fit(BLOBS, checkpoint=path).cluster_centers_
    assert KMeans(3, random_state=0).fit(
        da.from_array(BLOBS, 70), checkpoint=path
    ).cluster_centers_ == approx(expected)
    for settings, name in [
        ({"n_clusters": 4}, "n_clusters"),
        ({"scale": "minmax"}, "scale"),
        ({"random_state": 1}, "random_state"),
    ]:
        with pytest.raises(ValueError, match=rf"other settings \({name}"):
            KMeans(**{"n_clusters": 3, "random_state": 0} | settings).fit(BLOBS, checkpoint=path)
    for data, weights in [
        (BLOBS[::-1], None),
        (BLOBS[1:], None),
        (BLOBS + 1e-6, None),
        (BLOBS, GROUPS),
    ]:
        with pytest.raises(ValueError, match="other data"):
            KMeans(3, random_state=0).fit(data, sample_weight=weights, checkpoint=path)
    path.write_text("precious")
    with pytest.raises(ValueError, match="not a scalek checkpoint"):
        KMeans(3).fit(BLOBS, checkpoint=path)
    assert path.read_text() == "precious"


@pytest.mark.parametrize("kind", ["memmap", "zarr", "hdf5", "dataframe"])
def test_every_source_in_the_least_budget(tmp_path, kind):
    rows, groups = np.tile(BLOBS, (120, 1)), np.tile(GROUPS, 120)
    np.save(tmp_path / "X.npy", rows)
    with h5py.File(tmp_path / "X.h5", "w") as file, scalek.config(memory="1MB"):
        source = {
            "memmap": lambda: np.load(tmp_path / "X.npy", mmap_mode="r"),
            "zarr": lambda: zarr.create_array(tmp_path / "X.zarr", data=rows, chunks=(7000, 1)),
            "hdf5": lambda: file.create_dataset("X", data=rows),
            "dataframe": lambda: dd.from_pandas(
                pd.DataFrame(rows, columns=["x", "y"]), npartitions=5
            ),
        }[kind]()
        model = KMeans(3, random_state=0).fit(source)
        assert same_partition(host(model.labels_), groups)
        assert np.array_equal(
            host(model.transform(source)).argmin(axis=1), host(model.predict(source))
        )
        assert model.silhouette(source, tolerance=0.005).score == approx(0.875, abs=0.005)
        assert scalek.choose_k(source, [2, 3], tolerance=0.01).best_k == 3
    assert np.array_equal(np.load(tmp_path / "X.npy"), rows)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": "i2"},
        {"name": "in/a/group", "chunk_key_encoding": {"name": "v2", "separator": "."}},
        {"serializer": zarr.codecs.BytesCodec(endian="big")},
        {"filters": zarr.codecs.TransposeCodec(order=(1, 0))},
        {"compressors": zarr.codecs.GzipCodec()},
        {"shards": (140, 2)},
        {"zarr_format": 2, "order": "F"},
    ],
)
def test_zarr_rows_are_those_that_zarr_reads(tmp_path, options):
    settings = {"dtype": "f8", "chunks": (70, 2), "fill_value": 3} | options
    stored = zarr.create_array(tmp_path, shape=BLOBS.shape, **settings)
    stored[:] = BLOBS
    for index in [np.s_[:], np.s_[70:200], np.s_[75:], np.s_[::3], np.s_[:, 1:], np.s_[:, [1, 0]]]:
        assert np.array_equal(lazy_store(stored)[index].compute(), stored[:][index])
    stored[140:280] = 3  # Zarr stores no chunk that is all fill.
    assert np.array_equal(lazy_store(stored).compute(), stored[:])


def test_default_zarr_chunks_are_decoded_in_place_unless_damaged(tmp_path, monkeypatch):
    stored = zarr.create_array(tmp_path / "X", data=BLOBS, chunks=(70, 2))
    with monkeypatch.context() as patch:
        patch.delattr(zarr.Array, "__getitem__")
        assert np.array_equal(lazy_store(stored).compute(), BLOBS)
    zarr.create_array(tmp_path / "short", data=BLOBS, chunks=(60, 2))
    for content, error, message in [
        ((tmp_path / "short/c/1/0").read_bytes(), ValueError, "reshape"),
        (b"noise", RuntimeError, "Zstd"),
    ]:
        (tmp_path / "X/c/1/0").write_bytes(content)
        with pytest.raises(error, match=message):
            KMeans(3).fit(stored)


@pytest.mark.parametrize("memory", ["1GB", "1MB"], ids=["sorted copy", "streamed"])
def test_an_exact_silhouette_waits_to_be_computed(monkeypatch, memory):
    rows, labels = mixture(6000, 12, 6, spread=1)
    rows[::50] = rows[300:900] = np.nan  # Two blocks are left empty.
    kept, store = ~np.isnan(rows[:, 0]), Counted(rows)
    with scalek.config(memory=memory), monkeypatch.context() as patch:
        patch.delattr("scalek.kernels.cpu.distance_sums")
        details = scalek.silhouette_details(store.array, labels, missing="omit")
    assert store.passes == 1
    expected = naive.silhouette(rows[kept], labels[kept])
    for found, values in zip(dask.compute(*details), expected, strict=True):
        assert np.asarray(found)[kept] == approx(values)
    assert np.isnan(details.s[250:950].compute()).tolist() == (~kept[250:950]).tolist()


def test_an_exact_score_brings_the_client_nothing_per_row():
    (rows, labels), sizes = mixture(20_000, 12, 6), []
    # The budget holds a sorted copy, and no cache of the blocks.
    with scalek.config(memory="8MB"), dask.config.set(scheduler=watching(sizes)):
        found = scalek.silhouette_score(da.from_array(rows, 5000), da.from_array(labels, 5000))
    assert found == approx(scalek.silhouette_score(rows, labels))
    assert sum(sizes) < len(rows)


SOURCES = {
    "read": lambda array: array,
    "centred": lambda array: array - array.mean(axis=0),
    "rechunked": lambda array: array.rechunk((110, 5)),
    "persisted": lambda array: array.persist(),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_streamed_silhouette_of_any_graph(source):
    rows, labels = mixture(4000, 12, 6, spread=1)
    array = SOURCES[source]((store := Counted(rows)).array)
    with scalek.config(memory="1MB"):
        widths = scalek.silhouette_samples(array, labels)
    assert widths.compute() == approx(naive.silhouette(rows, labels)[3])
    assert store.passes < 100  # A mean that every block needs is not repeated for each.


def test_a_streamed_silhouette_holds_few_blocks_and_few_tasks(monkeypatch):
    rows, labels = mixture(8000, 12, 6, spread=1)
    alive, counts, sums = weakref.WeakValueDictionary(), [], streaming._sums

    def read(block_id):
        chunk = rows[100 * block_id[0] :][:100].copy()
        alive[id(chunk)] = chunk
        return chunk

    monkeypatch.setattr(streaming, "_sums", lambda *a: counts.append(len(alive)) or sums(*a))
    array = da.map_blocks(read, chunks=((100,) * 80, (12,)), meta=rows[:0])
    with scalek.config(memory="1MB"):
        widths = scalek.silhouette_samples(array, labels)
    widths.compute(num_workers=2)
    assert len(counts) > 20 * 80
    assert max(counts) < 20
    assert len(widths.dask) < 10 * 80


def test_labels_and_weights_from_a_dask_dataframe():
    frame = dd.from_pandas(
        pd.DataFrame(
            {"x": BLOBS[:, 0], "y": BLOBS[:, 1], "name": GROUPS.astype(str), "w": GROUPS + 1}
        ),
        npartitions=4,
    )
    frame = frame[frame.x > 0]
    kept = BLOBS[:, 0] > 0
    found = scalek.silhouette_samples(frame[["x", "y"]], frame["name"], sample_weight=frame["w"])
    assert found.compute() == approx(
        naive.silhouette(BLOBS[kept], GROUPS[kept], weights=GROUPS[kept] + 1)[3]
    )


def test_dask_ml_feeds_scalek_without_computing_the_whole_array():
    from dask_ml.decomposition import PCA
    from dask_ml.preprocessing import StandardScaler
    from sklearn.pipeline import make_pipeline

    rows, groups = mixture(400_000, 8, 3, spread=20)
    sizes = []
    with dask.config.set(scheduler=watching(sizes)):
        pipeline = make_pipeline(StandardScaler(), PCA(4), KMeans(3, random_state=0)).fit(
            da.from_array(rows, (50_000, 8))
        )
    assert 0 < max(sizes) < rows.nbytes / 5
    assert same_partition(pipeline[-1].labels_.compute(), groups)
