"""A real cluster of worker processes on loopback."""

import gc
import json
import os
import threading
import time
from contextlib import contextmanager

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin
from pytest import approx

import scalek
from scalek import KMeans
from scalek.cli import main
from tests.naive import mixture

X, LABELS = mixture(40_000, 6, 8, spread=1)
SETTINGS = {"init": X[:6], "max_iter": 12, "tol": 0}


@contextmanager
def cluster(n_workers=2, **options):
    settings = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with LocalCluster(n_workers=n_workers, **settings | options) as local, Client(local) as client:
        yield client


@pytest.fixture(scope="module")
def client():
    with cluster() as client:
        yield client


def lazy():
    return da.from_array(X, (2500, 6))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_same_bits_as_on_threads_and_nothing_left_behind(client):
    def job(**options):
        sweep = scalek.choose_k(lazy(), [3, 6], truth=da.from_array(LABELS, 7000), **options)
        widths = scalek.silhouette_samples(lazy(), sweep.best_model.labels_, **options)
        return sweep.table, widths.compute()

    (table, widths), (local_table, local_widths) = job(), job(backend="numpy")
    assert table.equals(local_table)
    assert np.array_equal(widths, local_widths)
    assert scalek.silhouette_score(X, LABELS, backend="dask") == approx(
        scalek.silhouette_score(X, LABELS)
    )
    gc.collect()
    eventually(
        lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) == 0
    )
    eventually(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))


def test_a_pass_is_one_task_a_block_however_many_came_before(client):
    class Sizes(SchedulerPlugin):
        name = "sizes"

        def __init__(self):
            self.sizes = []

        def update_graph(self, scheduler, *, tasks, **_):
            self.sizes.append(sum("scalek" in str(key) for key in tasks))

    client.register_plugin(Sizes())
    KMeans(6, **SETTINGS).fit(lazy())
    assert client.cluster.scheduler.plugins["sizes"].sizes == [16 + 2 + 1] * (1 + 12 + 1)
    client.unregister_scheduler_plugin("sizes")


@pytest.mark.parametrize("source", ["generated", "persisted", "shuffled"])
def test_a_streamed_silhouette_has_the_same_bits_from_any_graph(client, source):
    rows, labels = X[:6000], LABELS[:6000]
    array = da.map_blocks(
        lambda block_id: rows[600 * block_id[0] :][:600], chunks=((600,) * 10, (6,)), meta=X[:0]
    )
    with scalek.config(memory="1MB"):
        expected = scalek.silhouette_samples(array, labels, backend="numpy")
        if source == "shuffled":
            array = array.rechunk((6000, 2)).persist().rechunk((600, 6), method="p2p")
        widths = scalek.silhouette_samples(
            array.persist() if source == "persisted" else array, labels
        )
    assert np.array_equal(widths.compute(), expected.compute(scheduler="threads"))


def test_lazy_results_keep_the_persisted_chunks_that_they_need(client):
    model = KMeans(6, init=X[:6], max_iter=1).fit(lazy().persist() + 0)
    widths = scalek.silhouette_samples(
        lazy()[:5000].persist(), da.from_array(LABELS[:5000]).persist()
    )
    gc.collect()
    assert np.array_equal(model.labels_.compute(), model.predict(X))
    assert widths.compute() == approx(scalek.silhouette_samples(X[:5000], LABELS[:5000]))


def test_an_unreadable_block_raises_its_cause(client):
    def read(chunk, block_id):
        if block_id[0] == 9:
            raise PermissionError("block 9 is locked")
        return chunk

    for call in (KMeans(3).fit, scalek.choose_k, lambda X: scalek.silhouette_score(X, LABELS)):
        with pytest.raises(PermissionError, match="block 9 is locked"):
            call(lazy().map_blocks(read, meta=X[:0]))


def test_another_version_is_refused_up_front(client):
    def pretend(version):
        __import__("scalek").__version__ = version

    client.run(pretend, "0.0.0")
    try:
        with (
            Client(client.scheduler.address),
            pytest.raises(RuntimeError, match=r"worker at .* has scalek 0\.0\.0"),
        ):
            KMeans(3).fit(lazy())
    finally:
        client.run(pretend, scalek.__version__)


def test_a_worker_without_scalek_is_refused_up_front(client):
    def swap(first, second):
        modules = __import__("sys").modules
        modules[first], modules[second] = None, modules[first]  # None makes an import fail.

    KMeans(3).fit(lazy())
    client.run(swap, "scalek", "hidden")
    try:
        with (
            Client(client.scheduler.address),
            pytest.raises(RuntimeError, match="does not have scalek"),
        ):
            KMeans(3).fit(lazy())
    finally:
        client.run(swap, "hidden", "scalek")


def test_the_command_line_uses_a_scheduler(client, tmp_path, capsys):
    np.save(tmp_path / "X.npy", X)
    words = [
        "fit",
        str(tmp_path / "X.npy"),
        "-k",
        "6",
        "--json",
        "--labels",
        str(tmp_path / "labels.npy"),
    ]
    before = client.cluster.scheduler.n_tasks
    assert main([*words, "--scheduler", client.scheduler.address]) == 0
    assert client.cluster.scheduler.n_tasks > before
    assert json.loads(capsys.readouterr().out)["inertia"] == approx(
        KMeans(6, random_state=0).fit(X).inertia_, rel=1e-3
    )


def after_tasks(client, count, name, action):
    """Act once, as soon as `count` tasks of that name have finished."""
    reached = threading.Event()

    class Trigger(SchedulerPlugin):
        seen = 0

        def transition(self, key, start, finish, *_, **__):
            self.seen += finish == "memory" and str(key[0]).startswith(name)
            if self.seen >= count:
                reached.set()

    client.cluster.scheduler.add_plugin(Trigger())
    thread = threading.Thread(target=lambda: reached.wait(120) and action())
    thread.start()
    return reached, thread


@pytest.mark.parametrize("event", ["killed mid-fit", "killed mid-silhouette", "added mid-fit"])
def test_workers_come_and_go(event):
    with cluster(1 if "added" in event else 2) as client:
        data, first_workers = lazy().persist(), set(client.nthreads())
        victim = next(iter(client.run(os.getpid).values()))
        action = (
            (lambda: client.cluster.scale(2)) if "added" in event else (lambda: os.kill(victim, 9))
        )
        if "fit" in event:
            reached, thread = after_tasks(client, 40, "scalek_run", action)
            slow = data.map_blocks(lambda chunk: time.sleep(0.03) or chunk, meta=X[:0])
            found, expected = (
                KMeans(6, **SETTINGS).fit(rows).cluster_centers_ for rows in (slow, X)
            )
        else:
            reached, thread = after_tasks(client, 3, "scalek_score_span", action)
            found, expected = (
                scalek.silhouette_samples(data, LABELS).compute(),
                scalek.silhouette_samples(X, LABELS),
            )
        assert reached.is_set()
        thread.join()
        eventually(lambda: set(client.nthreads()) != first_workers)
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_workers_limited_to_a_quarter_of_the_data():
    def generate(block_id):
        rows = np.random.default_rng(block_id[0]).random((1000, 64)).repeat(20, axis=0)
        return rows + 5 * (np.arange(20_000) % 2)[:, None]

    data = da.map_blocks(generate, chunks=((20_000,) * 250, (64,)), meta=np.empty((0, 64)))
    assert data.nbytes > 4 * 600e6
    with cluster(memory_limit="600MB") as client:
        workers = set(client.nthreads())
        model = KMeans(2, random_state=0).fit(data)
        assert np.sort(model.cluster_centers_.mean(axis=1)) == approx([0.5, 5.5], abs=0.01)
        assert model.labels_.sum().compute() == 2_500_000
        labels = np.arange(40_000) % 2
        assert scalek.silhouette_score(data[:40_000], labels) == approx(
            scalek.silhouette_score(data[:40_000].compute(), labels)
        )
        assert set(client.nthreads()) == workers, "a worker was restarted"
