import pickle

import numpy as np
import pytest
import sklearn.cluster
from pytest import approx

import scalek
from benchmarks import datasets
from scalek import choose_k
from scalek.selection.elbow import find_elbow
from tests.naive import BLOBS, GROUPS, mixture, same_partition


@pytest.mark.parametrize(
    "criterion",
    [
        "silhouette",
        "elbow",
        "calinski_harabasz",
        "davies_bouldin",
        "gap",
        "v_measure",
        "adjusted_rand_score",
    ],
)
def test_every_criterion_finds_plain_blobs(criterion):
    sweep = choose_k(BLOBS, range(2, 7), criterion=criterion, truth=GROUPS)
    assert (sweep.best_k, sweep.tied_k, sweep.best_model) == (3, [3], sweep.models[3])
    assert same_partition(sweep.best_model.labels_, GROUPS)
    assert "strong structure; 0.0% of the rows" in repr(sweep)
    assert "disagree" not in repr(sweep)


def test_gap_can_answer_one():
    assert (
        choose_k(
            np.random.default_rng(0).standard_normal((3000, 3)), range(2, 5), criterion="gap"
        ).best_k
        == 1
    )


def test_the_table_agrees_with_the_functions():
    X, truth = mixture(500, 3, 5)
    options = {"sample_weight": np.linspace(0, 2, 500), "scale": "standard"}
    sweep = choose_k(X, [2, 5], truth=truth, **options)
    for k, row in sweep.table.iterrows():
        labels = sweep.models[k].labels_
        assert row["inertia"] == approx(
            -sweep.models[k].score(X, sample_weight=options["sample_weight"])
        )
        for name in ("silhouette", "calinski_harabasz", "davies_bouldin"):
            assert row[name] == approx(
                getattr(scalek.metrics, f"{name}_score")(X, labels, **options)
            )
        scores = scalek.metrics.agreement_scores(truth, labels)
        assert row[list(scores)].to_dict() == approx(scores)


def test_sse_never_rises():
    X, _ = mixture(400, 2, 12, spread=10)
    table = choose_k(X, range(2, 25), init="random", n_init=1, max_iter=1).table
    assert (np.diff(table["inertia"]) <= 0).all()


def test_estimates_ties_and_extra_effort_for_them():
    X = np.random.default_rng(0).standard_normal((60_000, 2))  # Here k = 5 to 8 score much alike.
    sweep = choose_k(X, [5, 6, 7, 8, 9, 10, 11, 12], tolerance=0.02)
    table, widths = sweep.table, sweep.table["silhouette_high"] - sweep.table["silhouette_low"]
    assert not table["silhouette_exact"].any()
    assert widths.max() <= 0.04
    assert widths[sweep.tied_k].max() <= 0.01
    assert (
        sweep.tied_k
        == table.index[table["silhouette_high"] >= table["silhouette_low"][sweep.best_k]].tolist()
    )
    assert len(sweep.tied_k) > 1
    assert f"cannot tell k = {sweep.best_k} from" in repr(sweep)


def test_says_when_the_best_is_at_the_edge_and_criteria_disagree():
    two = mixture(600, 5, 2, spread=20)[0]
    assert "can test for a single cluster" in repr(choose_k(two, [1, 2, 3]))
    assert "3 is the smallest k tried" in repr(choose_k(two, [3, 9]))
    assert "Only k = 3 was tried" in repr(choose_k(two, 3))
    assert "largest k tried" in repr(choose_k(mixture(600, 5, 9, spread=20)[0], [2, 3, 4]))
    X = np.array([0, 10, 100, 110])[np.arange(600) % 4, None] + BLOBS[:, :1] % 1 * 6
    assert "Other criteria disagree: 4 by" in repr(choose_k(X, range(2, 7)))


def test_without_an_elbow_there_is_no_best():
    sweep = choose_k(np.random.default_rng(0).random((500, 2)), criterion="elbow")
    assert (sweep.best_k, sweep.best_model, sweep.tied_k) == (None, None, [])
    assert sweep._repr_html_().startswith("<table")


@pytest.mark.parametrize(
    ("sse", "expected"),
    [
        ([90, 40, 5, 4.5, 4.1, 3.8], 3),
        ([60, 30, 20, 15, 12, 10], None),
        ([9, 1, 0, 0], 3),
        ([0, 0, 0], None),
        ([5, 1], None),
    ],
)
def test_elbow(sse, expected):
    assert find_elbow(dict(enumerate(sse, 1))) == expected


def test_models_label_on_demand_and_survive_pickling():
    sweep = choose_k(BLOBS, [2, 3])
    assert "labels_" not in vars(sweep.best_model)
    assert same_partition(pickle.loads(pickle.dumps(sweep)).best_model.labels_, GROUPS)


def test_rows_without_truth_are_still_clustered():
    sweep = choose_k(BLOBS, [3], truth=np.ma.masked_where(np.arange(600) < 100, GROUPS))
    assert (sweep.n_rows, sweep.table["adjusted_rand"][3]) == (600, 1)


def test_a_sampled_sweep_is_as_good_as_ten_restarts():
    X = datasets.mixture(300_000, 6, 12)
    sweep = scalek.choose_k(X, range(2, 13), tolerance=0.01)
    for k in (7, 9, 11):
        restarts = sklearn.cluster.KMeans(k, n_init=10, random_state=0).fit(X)
        assert sweep.table["inertia"][k] <= 1.001 * restarts.inertia_
