"""Threads, forks, interrupts, compilation and memory."""

import ast
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import scalek
from scalek import settings
from scalek.backends.threads import Threads
from tests.conftest import uneven_chunks
from tests.naive import BLOBS, mixture

PACKAGE = Path(scalek.__file__).parent
X, LABELS = mixture(60_000, 20, 12, spread=0.8)


def everything(X=X):
    model = scalek.KMeans(20, random_state=3).fit(X)
    widths = scalek.silhouette_samples(X[:9000], LABELS[:9000])
    estimate = scalek.estimate_silhouette(X, LABELS, random_state=0)
    results = (
        model.cluster_centers_,
        model.labels_,
        model.inertia_,
        widths,
        estimate.score,
        estimate.low,
    )
    return [np.asarray(result).tobytes() for result in results]


@pytest.mark.parametrize("wrap", [np.asarray, uneven_chunks])
def test_same_bits_at_any_thread_count_and_free_memory(monkeypatch, wrap):
    with scalek.config(threads=1):
        expected = everything(wrap(X))
    with scalek.config(threads=5):
        assert everything(wrap(X)) == expected
    monkeypatch.setattr(settings.Settings, "allows_cache", lambda *_: False)
    assert everything(wrap(X)) == expected


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(everything, [X] * 4)) == [everything()] * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_calls_after_a_fork():
    expected = everything()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(everything).get(timeout=120) == expected


def test_an_interrupt_stops_every_thread_after_its_task():
    started, release = [], threading.Event()

    def task(number):
        started.append(number)
        if threading.current_thread() is threading.main_thread():
            threading.Timer(0.05, release.set).start()
            raise KeyboardInterrupt
        release.wait(60)

    with pytest.raises(KeyboardInterrupt):
        Threads(3).collect(task, range(1000))
    release.wait(60)
    time.sleep(0.1)
    assert len(started) <= 3


def test_ctrl_c_ends_a_call_that_would_take_hours():
    script = (
        # A shell's background job inherits a SIGINT that is ignored.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "import numpy as np, scalek; X = np.random.rand(3_000_000, 8); y = np.arange(len(X)) % 3\n"
        "scalek.silhouette_score(X[:9000], y[:9000]); print(flush=True)\n"
        "scalek.silhouette_score(X, y)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        try:
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()


def run(*words, cwd=PACKAGE.parent, **variables):
    done = subprocess.run(
        [sys.executable, *words],
        cwd=cwd,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif("x86" not in os.uname().machine, reason="needs an x86 processor")
def test_kernels_compiled_for_avx2_only():
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    assert "AVX2" in run("-m", "scalek", "info", **target)
    chosen = (
        "(test_properties and not portable) or (bounds_change and f4) or (stay_exact and skewed)"
    )
    assert " passed" in run(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, "tests", **target
    )


def test_later_processes_load_from_the_cache_and_none_is_needed(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "scalek", ignore=shutil.ignore_patterns("__pycache__"))
    script = "import scalek; print(scalek.metrics.sse([[0.0], [2]], [0, 0]))"
    environment = {"cwd": tmp_path, "NUMBA_DEBUG_CACHE": "1", "NUMBA_CACHE_DIR": ""}
    assert "data saved" in run("-c", script, **environment)
    assert "data saved" not in run("-c", script, **environment)
    with (tmp_path / "scalek/kernels/cpu/simd.py").open("a") as file:
        file.write("# An edit to a file that the kernel only imports.\n")
    assert "data saved" in run("-c", script, **environment)

    # Files stand where the cache folders would go, which stops even root.
    shutil.rmtree(blocked := tmp_path / "scalek/kernels/cpu/__pycache__")
    blocked.touch()
    assert (
        run("-c", script, HOME=str(blocked), XDG_CACHE_HOME=str(blocked), **environment) == "2.0\n"
    )


def peak(call):
    """Bytes that NumPy and Numba allocate at most, after a first call has loaded the kernels."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f2"])
def test_narrow_input_is_not_converted_whole(dtype, order):
    pixels = (
        np.random.default_rng(0)
        .integers(200, size=(600_000, 64), dtype=np.uint8)
        .astype(dtype, order=order)
    )
    assert (
        peak(lambda: scalek.KMeans(4, max_iter=3, scale="standard").fit(pixels)) < 2 * pixels.size
    )


@pytest.mark.parametrize("job", ["fit", "k-means++", "sweep", "estimate", "exact", "many labels"])
def test_the_budget_holds(tmp_path, job):
    np.save(tmp_path / "X.npy", mixture(1_000_000, 16, 8, dtype="f4")[0])
    X, budget = np.load(tmp_path / "X.npy", mmap_mode="r"), 16_000_000
    labels = np.arange(len(X)) % 8
    n_rows, call = {
        "fit": (len(X), lambda: scalek.KMeans(8).fit(X)),
        "k-means++": (len(X), lambda: scalek.KMeans(8, init="k-means++", max_iter=2).fit(X)),
        "sweep": (0, lambda: scalek.choose_k(X, range(2, 7), tolerance=0.01)),
        "estimate": (3 * len(X), lambda: scalek.estimate_silhouette(X, labels)),
        "exact": (0, lambda: scalek.silhouette_score(X[:35_000], labels[:35_000])),
        "many labels": (
            0,
            lambda: scalek.silhouette_score(X[:35_000, :2], np.arange(35_000) % 15_000),
        ),
    }[job]
    with scalek.config(memory=budget, threads=16):
        assert peak(call) <= budget + 4 * n_rows  # Four bytes for each label.


def test_config_nests_and_restores():
    with scalek.config(memory="2GiB", threads=3), scalek.config(threads=1):
        assert (settings.current().memory, settings.current().threads) == (2**31, 1)
    assert settings.current() == settings.Settings()


def test_progress_is_drawn_only_when_asked(capsys, monkeypatch):
    monkeypatch.setattr("scalek.progress.DELAY", 0)
    scalek.choose_k(BLOBS, [2, 3])
    assert capsys.readouterr() == ("", "")
    with scalek.config(progress=True):
        scalek.choose_k(BLOBS, [2, 3])
    out, err = capsys.readouterr()
    assert (out, "Fitting" in err, "to go" in err) == ("", True, True)


LAYERS = [
    "kernels",
    "backends",
    "data",
    "files",
    "silhouette",
    "kmeans",
    "metrics",
    "selection",
    "plot",
    "report",
    "cli",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    banned = {f"scalek.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :]}
    if LAYERS.index(layer) > LAYERS.index("files"):
        banned |= {"dask", "distributed", "cupy", "numba", "triton"}
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    assert not any(
                        f"{prefix}{alias.name}.".startswith(f"{name}.") for name in banned
                    ), path


def test_public_names_exist_and_are_documented():
    for module in (scalek, scalek.metrics, scalek.plot):
        for name in module.__all__:
            assert getattr(module, name).__doc__, name


def test_the_default_budget_follows_a_containers_limit(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("1000000000\n")
    (tmp_path / "memory.current").write_text("200000000\n")
    monkeypatch.setattr(settings, "CGROUP", tmp_path)
    monkeypatch.setattr(settings, "_total_memory", settings._total_memory.__wrapped__)
    assert settings.current().planning_memory == 500_000_000
    assert [settings.current().allows_cache(n) for n in (200_000_000, 200_000_001)] == [True, False]
