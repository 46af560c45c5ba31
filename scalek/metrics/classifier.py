"""How well a classifier can learn the clusters."""

from functools import partial
from typing import Any

import numpy as np

from scalek.backends.threads import Threads
from scalek.checks import whole_number
from scalek.data import open_table, survey
from scalek.data.drawing import Rows, sample_rows
from scalek.data.grids import FeatureDim
from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.voting import vote
from scalek.randomness import Seed, generator
from scalek.settings import current

_LEAST_ROWS = 8
_THREAD_WORK, _TASK_WORK = 10**7, 2 * 10**10  # Multiplications: worth a thread, and the most.


def classifier_accuracy(
    X: Any,
    labels: Any,
    *,
    classifier: Any = None,
    sample_size: int = 10_000,
    random_state: Seed = None,
    ignore_label: Any = None,
    backend: str = "auto",
    scale: str | None = None,
    missing: str = "auto",
    feature_dim: FeatureDim = None,
) -> float:
    """Train on the labels of three quarters of a sample, and return the accuracy on the rest.

    Clusters that are well apart score near 1. Takes the parameters of
    `scalek.silhouette_samples` but for `metric` and `sample_weight`, and these:

    Parameters
    ----------
    classifier : scikit-learn classifier, optional
        It is cloned. The default votes among the five nearest neighbours.
    sample_size : int, default 10000
        The most rows to use.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        Seeds the sample, and the classifier if it has no seed of its own.

    Examples
    --------
    >>> from scalek.metrics import classifier_accuracy
    >>> X = [[i % 2 * 100 + i] for i in range(40)]
    >>> classifier_accuracy(X, [i % 2 for i in range(40)], random_state=0)
    1.0
    """
    size, rng = whole_number("sample_size", sample_size, _LEAST_ROWS), generator(random_state)
    table = open_table(
        X,
        labels,
        ignore_label=ignore_label,
        backend=backend,
        missing=missing,
        feature_dim=feature_dim,
    )
    rows = sample_rows(survey(table, scale), size, rng)
    if len(rows.ids) < _LEAST_ROWS:
        raise ValueError(
            f"classifier_accuracy needs at least {_LEAST_ROWS} rows, and there are {len(rows.ids)}"
        )
    shuffled = rng.permutation(len(rows.ids))
    held_out, training = map(rows.select, np.split(shuffled, [len(shuffled) // 4]))
    if classifier is None:
        predicted = _voted(held_out.points, training)
    else:
        model = _seeded_clone(classifier, rng).fit(training.points, training.codes)
        predicted = model.predict(held_out.points)
    return float((predicted == held_out.codes).mean())


def _voted(points: Host, training: Rows) -> Host:
    n_threads, work = current().n_threads, len(points) * training.points.size
    n_parts = max(min(n_threads, work // _THREAD_WORK), work // _TASK_WORK, 1)
    blocks = [Block.of_points(part) for part in np.array_split(points, n_parts)]
    task = partial(vote, points=training.points, codes=training.codes)
    return np.concatenate(Threads(n_threads).collect(task, blocks))


def _seeded_clone(classifier: Any, rng: np.random.Generator) -> Any:
    """With a seed wherever it or one of its parts has none."""
    from sklearn.base import clone

    model = clone(classifier)
    unset = [name for name, value in model.get_params().items() if value is None]
    unseeded = [name for name in unset if name.endswith("random_state")]
    model.set_params(**dict.fromkeys(unseeded, int(rng.integers(2**31))))
    return model
