"""The fused kernels against the portable ones: on a GPU, or else in Triton's interpreter."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import cdist

import scalek
from scalek.kernels import block as blocks
from scalek.kernels import portable
from scalek.kernels.block import Block, Space
from scalek.kernels.cpu.host import order_by_cluster
from scalek.kernels.devices import to_host
from scalek.kernels.records import Assignment, Pairing, Step, Travel
from scalek.kmeans import bounds
from tests import naive
from tests.conftest import HAS_GPU

pytest.importorskip("triton")
from scalek.kernels import gpu
from scalek.kernels.gpu import assigning, launch, sums
from tests.interpreter import interpreted

# Rows, features, clusters, dtype, and what else is odd.
CASES = [
    (1, 1, 1, "f4", ""),
    (301, 3, 5, "f4", "weights"),
    (517, 32, 33, "f4", ""),
    (130, 17, 2, "f8", "fortran scaled"),
    (263, 7, 70, "u1", "reversed scaled weights"),
    (140, 70, 130, "f2", "cosine"),
    (150, 133, 40, "f4", "correlation"),
]
cases = pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))


@pytest.fixture(autouse=True)
def send(monkeypatch):
    """Puts an array where the fused kernels run, and lets small ones onto the tensor cores."""
    monkeypatch.setattr(assigning, "SCREENED_WORK", 0)
    monkeypatch.setattr(sums, "TENSOR_WORK", 0)
    monkeypatch.setattr(sums, "MOST_PADDING", 128)
    if HAS_GPU:
        yield pytest.importorskip("cupy").asarray
    else:
        with interpreted():
            yield np.asarray


def problem(case, send):
    """The same block for the fused kernels and for the portable ones, and some centres."""
    n, d, k, dtype, odd = case
    X, codes = naive.mixture(n * (1 + 20 * HAS_GPU * (n > 1)), d, k)
    X, rng = (9 * X + 128).clip(0, 255).astype(dtype), np.random.default_rng(0)
    space = Space.plain(d, "f8" if dtype == "f8" else "f4")
    if "scaled" in odd:
        space = Space(space.dtype, rng.integers(200, size=d) / 2, rng.integers(1, 99, d) / 64)
    if odd in ("cosine", "correlation"):
        space = replace(space, projection=odd)
    weights = rng.random(len(X)) * (rng.random(len(X)) < 0.8) if "weights" in odd else None
    rows = send(X.T.copy()).T if "fortran" in odd else send(X)
    if "reversed" in odd:
        rows = send(X[::-1, ::-1].copy())[::-1, ::-1]
    host = Block(X, space, weights, codes.astype(np.int32))
    centers = portable.take(host, rng.choice(len(X), k, replace=False))
    return host._replace(rows=rows), host, centers


def tolerance(block):
    return {"rel": 3e-5 if block.space.dtype == np.float32 else 1e-10, "abs": 1e-6}


@cases
def test_take_and_moments(send, case):
    block, host, centers = problem(case, send)
    for wanted in (np.arange(block.n_rows)[::-3].copy(), np.arange(0)):
        found = to_host(gpu.take(block, wanted))
        assert found == approx(portable.take(host, wanted), **tolerance(block))
    for codes, k in ((host.codes, len(centers) + 1), (None, 1)):
        expected = portable.moments(host.precise._replace(codes=codes), k)
        for found, value in zip(gpu.moments(block._replace(codes=codes), k), expected, strict=True):
            np.testing.assert_allclose(found, value, 1e-9, 1e-12)


@cases
def test_rows_against_centers(send, case):
    block, host, centers = problem(case, send)
    rel, offsets = tolerance(block)["rel"], np.linspace(0, centers.var() / 9, len(centers))
    for metric in ("euclidean", "sqeuclidean", "manhattan"):
        found = to_host(gpu.distances(block, centers, metric))
        np.testing.assert_allclose(found, portable.distances(host, centers, metric), rel, 1e-5)
    for manhattan in (False, True):
        found = map(to_host, gpu.neighbours(block, centers, offsets, manhattan))
        expected = portable.neighbours(host, centers, offsets, manhattan)
        for values, reference in zip(found, expected, strict=True):
            np.testing.assert_allclose(values, reference, rel, 1e-6)
    labels, squares = gpu.nearest(block, centers)
    expected = portable.nearest(host, centers)
    assert np.array_equal(to_host(labels), expected[0])
    assert to_host(squares) == approx(expected[1], **tolerance(block))
    assert gpu.potentials(block, centers + 1 / 64, 2 * squares) == approx(
        portable.potentials(host, centers + 1 / 64, 2 * expected[1]), **tolerance(block)
    )


@cases
def test_lloyd_steps_with_bounds(send, case):
    block, host, centers = problem(case, send)
    k, origin = len(centers), centers.min(axis=0)
    travel = Travel(np.arange(k)[None], np.zeros(k), np.zeros(1))
    ours, theirs, totals = Assignment(), Assignment(), 0
    for _ in range(4):
        step = Step(
            centers, origin, travel, ceilings=(block.n_rows, block.n_rows * 1e3), alone=k > 30
        )
        change = to_host(gpu.lloyd_step(block, step, ours))
        totals = totals + (expected := portable.lloyd_step(host, step, theirs))
        assert np.array_equal(to_host(ours.labels), theirs.labels)
        np.testing.assert_allclose(change, expected, 1e-12, 1e-5 if host.space.projection else 1e-9)
        arguments, spherical = (totals, origin.astype("f8"), centers), bool(host.space.projection)
        update = portable.recenter(*arguments, spherical)
        for found, value in zip(
            gpu.recenter(*map(send, arguments), spherical), update, strict=True
        ):
            assert to_host(found) == approx(value, rel=1e-6)
        travel, centers = bounds.advance(travel, np.sqrt(update.report[0])), update.centers
    assert (to_host(ours.bounds) > (travel.of_center + travel.of_group)[theirs.labels]).any()
    step = Step(centers, origin, gaps=True, ceilings=step.ceilings)
    gpu.lloyd_step(block, step, ours := Assignment())
    portable.lloyd_step(host, step, theirs)
    if k > 1:
        assert to_host(ours.gaps) == approx(theirs.gaps, abs=theirs.gaps.max() / 50)


def sums_of(kernels, block, queries, needed, manhattan=False):
    order, edges = order_by_cluster(block.codes, needed.shape[1])
    one_sided, ones = np.zeros(needed.shape[1], bool), np.ones(len(queries))
    pairing = Pairing(queries, ones, needed, order, edges[:-1], edges[1:], one_sided, manhattan)
    return to_host(kernels.distance_sums(block, pairing)[0])[needed]


@cases
@pytest.mark.parametrize("manhattan", [False, True])
def test_distance_sums(send, monkeypatch, case, manhattan):
    monkeypatch.setattr(sums, "_LONGEST_PIECE", 70)
    block, host, _ = problem((*case[:2], min(3, case[2]), *case[3:]), send)
    queries = to_host(gpu.take(block, np.arange(block.n_rows)[:150]))
    needed = np.random.default_rng(0).random((len(queries), 5)) < [0.95, 0, 0.3, 1, 1]
    assert sums_of(gpu, block, queries, needed, manhattan) == approx(
        sums_of(portable, host, queries, needed, manhattan), rel=3e-6
    )


def hard_points(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 64))
    return {
        "lattice": rng.integers(2, size=X.shape),
        "duplicates": X[rng.integers(3, size=400) ** 2],
        "tight and far apart": X / 100 + 1e3 * X[np.arange(400) % 4],
        "outliers": X * np.where(np.arange(400) % 97 == 2, 1e4, 1)[:, None],
        "offset": X + 1e5,
        "tiny": X * 1e-10,
    }[kind].astype("f4")


hard = pytest.mark.parametrize(
    "kind", ["lattice", "duplicates", "tight and far apart", "outliers", "offset", "tiny"]
)


@hard
def test_screens_leave_no_wrong_label(send, kind):
    X = hard_points(kind)
    labels, _ = gpu.nearest(Block.of_points(send(X)), X[:70])
    assert np.array_equal(to_host(labels), cdist(X, X[:70], "sqeuclidean").argmin(axis=1))


@hard
def test_tensor_cores_spoil_no_sum(send, kind):
    X, codes = hard_points(kind), np.arange(400, dtype=np.int32) % 2
    found = sums_of(gpu, Block.of_points(send(X), None, codes), X[:99], np.ones((99, 2), bool))
    assert found == approx((cdist(X[:99], X) @ np.eye(2)[codes]).ravel(), rel=2e-6, abs=0)


def test_screens_settle_nearly_every_row(send, monkeypatch):
    X, _ = naive.mixture(500, 64, 70, dtype="f4")
    queues, new_queue = [], assigning.new_queue
    monkeypatch.setattr(assigning, "new_queue", lambda s: queues.append(new_queue(s)) or queues[-1])
    gpu.nearest(Block.of_points(send(X)), X[:70])
    coarse, fine = (int(queue.length[0]) for queue in queues)
    assert fine <= 2 < coarse < 125


def test_totals_are_exact_beside_a_huge_value(send):
    X = np.random.default_rng(0).standard_normal((300, 2))
    X[7] = 1e37
    block, assignment = Block.of_points(send(X)), Assignment()
    change = sum(
        to_host(gpu.lloyd_step(block, Step(c, np.zeros(2), ceilings=(300, 6e39)), assignment))
        for c in [np.array([[1e37, 1e37], [0, 0]])] * 2
    )
    assert change[1] == approx([299, 299, *np.delete(X, 7, 0).sum(axis=0)], rel=1e-13)


def test_whole_calls(send, monkeypatch):
    X, groups = naive.mixture(300, 6, 4, dtype="f4")
    expected = scalek.KMeans(4, init="k-means++", scale="standard", random_state=0).fit(X)
    if not HAS_GPU:
        sets = {"portable": gpu, "cpu": blocks._kernel_set("cpu")}
        monkeypatch.setattr(blocks, "_kernel_set", sets.get)
    with scalek.config(kernels="auto" if HAS_GPU else "portable"):
        model = scalek.KMeans(**expected.get_params()).fit(send(X))
        widths = scalek.silhouette_samples(send(X), groups)
        with pytest.raises(ValueError, match="NaN in row 0"):
            model.predict(send(X * np.nan))
    assert model.cluster_centers_ == approx(expected.cluster_centers_, abs=1e-5)
    assert np.array_equal(to_host(model.labels_), expected.labels_)
    assert to_host(widths) == approx(naive.silhouette(X, groups)[3], abs=1e-5)


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability):
    block, _, centers = problem((3, 133, 2, "f4", "correlation"), np.asarray)
    narrow = Block.of_points(np.eye(32, dtype="f4"), np.ones(32), np.zeros(32, np.int32))
    step, assignment = Step(narrow.rows, centers[0, :32], ceilings=(32, 32)), Assignment()
    step.travel = Travel(np.arange(32)[None], np.zeros(32), np.zeros(1))
    with interpreted() as launches:
        gpu.potentials(block, centers, gpu.nearest(block, centers)[1])
        gpu.take(block, np.arange(2))
        gpu.distances(narrow, narrow.rows, "euclidean")
        gpu.neighbours(narrow, narrow.rows, np.zeros(32), True)
        gpu.moments(narrow, 1)
        gpu.lloyd_step(narrow, step, assignment)
        gpu.recenter(gpu.lloyd_step(narrow, step, assignment), np.zeros(32), narrow.rows, True)
        sums_of(gpu, narrow, narrow.rows, np.ones((32, 1), bool))
    code = {one[0].__name__: launch.compile_for(capability, *one).asm["ptx"] for one in launches}
    assert len(code) == 19
    assert all("mma" in code[name] for name in ("_screen", "_sum_by_products"))


def test_directions_of_rows_whose_squares_leave_float32(send):
    X = np.float32([[3, 4]]) * np.float32([[1], [1e-30], [1e30]])
    block = Block(send(X), replace(Space.plain(2, "f4"), projection="cosine"))
    assert to_host(gpu.take(block, np.arange(3))) == approx(np.tile([0.6, 0.8], (3, 1)))
