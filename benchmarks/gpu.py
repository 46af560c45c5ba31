"""Prove and time the GPU path, without a network: ``python -m benchmarks.gpu [STEP ...]``.

With ``--rehearse``, the same steps run on small NumPy arrays, to check this script without a GPU.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np

import scalek
from benchmarks.harness import duration, heading, require, row
from scalek.data import open_table, survey
from scalek.kernels.devices import gpu_names, require_gpu, to_host
from scalek.kmeans.run import Run

SHAPES = [(10**7, 16, 16), (10**7, 32, 64), (10**6, 128, 1024), (10**6, 768, 256)]
TESTS = "golden properties hard_inputs bad_input kmeans silhouette metrics saving fused gpu"
machine = SimpleNamespace(xp=np, real=False, shrink=2000)


def finished(call):
    start = time.perf_counter()
    result = call()
    if machine.real:
        machine.xp.cuda.runtime.deviceSynchronize()
    return time.perf_counter() - start, result


def median(call, rounds=5):
    """Wall-clock seconds until the device is idle, after one call to warm up."""
    result = finished(call)[1]
    return statistics.median(finished(call)[0] for _ in range(rounds)), result


def mixture(n, d, components):
    """As in `benchmarks.datasets`, but drawn on the device. One component is plain noise."""
    xp, rng = machine.xp, np.random.default_rng(0)
    n = max(n // machine.shrink, 2 * components)
    shares = rng.uniform(1, 3, components)
    means = xp.asarray(rng.standard_normal((components, d), dtype=np.float32))
    draws = xp.random.default_rng(0)
    X = draws.standard_normal((n, d), dtype=np.float32)
    X += means[xp.searchsorted(xp.asarray(shares.cumsum()[:-1] / shares.sum()), draws.random(n))]
    return X


def pytest(*arguments, under=()):
    environment = os.environ | {"SCALEK_REQUIRE_GPU": "1" * machine.real}
    command = [*under, sys.executable, "-m", "pytest", "-q", "--tb=short", *arguments]
    require(subprocess.run(command, env=environment).returncode == 0, "tests failed")


def tests():
    files = [f"tests/test_{name}.py" for name in TESTS.split()]
    chosen = (
        ["-k", "(cupy or fused or gpu) and not compiles"] if machine.real else ["-k", "toy or iris"]
    )
    pytest(*files, *chosen, "-n", str(min(14, os.cpu_count())), "--dist=worksteal")


def sanitizer():
    if not (machine.real and shutil.which("compute-sanitizer")):
        return print("compute-sanitizer did not run: it needs a GPU, and to be on the PATH.")
    # Without CuPy's pool, each array is an allocation of its own, whose ends the tool knows.
    os.environ["SCALEK_TEST_WITHOUT_POOL"] = "1"
    tool = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    pytest("tests/test_fused.py", "-k", "not compiles", "-n", "8", "--dist=worksteal", under=tool)
    del os.environ["SCALEK_TEST_WITHOUT_POOL"]


def started(X, k, **options):
    points = survey(open_table(X, n_clusters=k, **options))
    return lambda: Run(points, to_host(X[:k]), points.origin)


def copy_bandwidth(X):
    """Bytes read and written a second by the driver's own copy, which beats CuPy's."""
    target = machine.xp.empty_like(X)
    copy = partial(target.data.copy_from_device, X.data, X.nbytes) if machine.real else X.copy
    return 2 * X.nbytes / median(copy)[0]


def passes():
    X = mixture(50_000_000, 32, 64)
    bandwidth = copy_bandwidth(X)
    heading(
        f"One pass over {len(X):,} x 32, k=32. A copy moves {bandwidth / 1e9:.0f} GB/s",
        *("Pass", "Time", "Share of the copy's bandwidth"),
    )

    def iteration(run):
        run.assign()
        run.update()

    start = started(X, 32)
    dense, skipping = start(), start()
    dense.travel = None
    for name, call, rounds in [
        ("the first, which adds every row to the sums", lambda: start().assign(), 5),
        ("median of the next 20, no row skipped", lambda: iteration(dense), 20),
        ("median of the next 20, with bounds", lambda: iteration(skipping), 20),
    ]:
        seconds = median(call, rounds)[0]
        row(name, duration(seconds), f"{X.nbytes / seconds / bandwidth:.0%}")


def kmeans_peers(X):
    """Functions from centres and a number of iterations to labels."""
    if not (machine.real and find_spec("torch")):
        return {}
    import torch

    def peer(module):
        fit, rows = __import__(module).batch_kmeans_Euclid, torch.from_dlpack(X)[None]

        def labels(centers, n_iter):
            start = torch.tensor(centers, device="cuda")[None]
            found = fit(rows, len(centers), max_iters=n_iter, tol=0.0, init_centroids=start)
            return machine.xp.from_dlpack(found[0][0])

        return labels

    return {name: peer(name) for name in ("flashlib", "flash_kmeans") if find_spec(name)}


def mismatches(X, centers, labels):
    """How many labels differ from float64's, and by what share of the squared distance at most."""
    xp, count, worst = machine.xp, 0, 0.0
    targets = xp.asarray(centers, np.float64)
    for start in range(0, len(X), step := 2**27 // max(centers.shape)):
        rows, chosen = X[start : start + step].astype(np.float64), labels[start : start + step]
        best = ((targets**2).sum(axis=1) - 2 * rows @ targets.T).argmin(axis=1)
        if (wrong := best != chosen).any():
            ours, least = (((rows[wrong] - targets[c[wrong]]) ** 2).sum(1) for c in (chosen, best))
            count, worst = count + len(ours), max(worst, float((ours / least).max()) - 1)
    return count, worst


def lloyd(noise=False):
    heading(
        f"50 iterations from the same centres, on {'noise' if noise else 'a mixture'}",
        *("n, d, k", "Library", "Iterations", "Time", "Ratio", "Mismatches", "Worst excess"),
    )
    for n, d, k in SHAPES:
        X = mixture(max(n, machine.shrink * k), d, 1 if noise else 2 * k)
        first, name = to_host(X[:k]), f"{len(X):,}, {d}, {k}"
        model = scalek.KMeans(k, init=first, max_iter=50, tol=0)
        ours, n_iter = median(lambda: model.fit(X))[0], model.n_iter_  # noqa: B023
        count, worst = mismatches(X, model.cluster_centers_, model.labels_)
        require(worst < 2e-6, "a label is not that of float64, nor tied with it")
        row(name, "scalek", n_iter, duration(ours), "", count, f"{worst:.0e}")
        for library, fit in kmeans_peers(X).items():
            seconds = median(lambda: fit(first, n_iter), 3)[0]  # noqa: B023
            count, worst = mismatches(X, model.cluster_centers_, fit(model.cluster_centers_, 1))
            ratio = f"{seconds / ours:.1f}x"
            row(name, library, n_iter, duration(seconds), ratio, count, f"{worst:.0e}")


def noise():
    lloyd(noise=True)


def silhouette_by_cdist(X, labels):
    import torch

    X, labels = torch.from_dlpack(X), torch.from_dlpack(labels).long()
    members = torch.nn.functional.one_hot(labels).float()
    sizes = members.sum(0)
    sums = torch.cat([torch.cdist(rows, X) @ members for rows in X.split(2**30 // len(X))])
    a = sums.gather(1, labels[:, None])[:, 0] / (sizes[labels] - 1)
    b = (sums / sizes).masked_fill(members > 0, torch.inf).amin(1)
    return float(((b - a) / torch.maximum(a, b)).double().mean())


def silhouette():
    heading("The exact silhouette", "Data", "scalek", "torch.cdist", "Ratio", "Difference")
    for name, components in (("mixture", 64), ("noise", 1)):
        X = mixture(1_000_000, 32, components)
        labels = scalek.KMeans(32, init=to_host(X[:32]), max_iter=20).fit_predict(X)
        ours, score = median(lambda: scalek.silhouette_score(X, labels), 3)  # noqa: B023
        cells = ["not installed", "", ""]
        if machine.real and find_spec("torch"):
            silhouette_by_cdist(X[:50_000], labels[:50_000])
            seconds, theirs = finished(lambda: silhouette_by_cdist(X, labels))  # noqa: B023
            require(abs(score - theirs) < 1e-4, f"{score} and {theirs}")
            cells = [duration(seconds), f"{seconds / ours:.1f}x", f"{abs(score - theirs):.0e}"]
        row(f"{name}, {len(X):,} x 32, k=32", duration(ours), *cells)


def pinned_rate():
    if not machine.real:
        return np.nan
    import cupyx

    source, target = cupyx.zeros_pinned(2**30, np.uint8), machine.xp.empty(2**30, np.uint8)
    return source.nbytes / median(lambda: target.set(source))[0]


def next_totals(run):
    run.assign()
    return to_host(run.totals)


def streaming():
    X = mixture(100_000_000, 32, 64)
    expected = next_totals(started(X, 32)())
    X, rate = to_host(X), pinned_rate()
    heading(
        f"{X.nbytes / 1e9:.1f} GB on the host, 4 GB allowed. Pinned copies: {rate / 1e9:.1f} GB/s",
        *("Pass", "Time", "Bytes sent a second", "Share of the pinned rate"),
    )
    with scalek.config(device_memory="4GB"):
        # Read `once`, no block stays on the device: every byte crosses the bus in every pass.
        run = started(X, 32, backend="cupy" if machine.real else "numpy", once=True)()
        if machine.real:
            run.points.backend.pin(X)  # As a fit does.
        require(np.allclose(next_totals(run), expected), "the totals of a streamed pass")
        seconds = median(lambda: (run.assign(), run.update()))[0]
    sent = X.nbytes / seconds
    row("Lloyd, k=32", duration(seconds), f"{sent / 1e9:.1f} GB", f"{sent / rate:.0%}")


STEPS = {s.__name__: s for s in (tests, sanitizer, passes, lloyd, noise, silhouette, streaming)}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"any of {', '.join(STEPS)}")
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - set(STEPS):
        parser.error(f"there is no step {unknown.pop()}")
    if not arguments.rehearse:
        require_gpu("cupy")
        vars(machine).update(xp=__import__("cupy"), real=True, shrink=1)
    print(gpu_names()[0] if machine.real else "A rehearsal: these times say nothing of a GPU.")
    start = time.perf_counter()
    for name in arguments.steps or STEPS:
        STEPS[name]()
        if machine.real:
            machine.xp.get_default_memory_pool().free_all_blocks()
    print(f"\nDone in {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
