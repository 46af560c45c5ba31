"""How well a classifier can learn the clusters."""

from typing import Any

import numpy as np

from scalek.checks import whole_number
from scalek.data import open_table, survey
from scalek.data.drawing import sample_rows
from scalek.data.grids import FeatureDim
from scalek.randomness import Seed, generator

_LEAST_ROWS = 8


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
    from sklearn.base import clone
    from sklearn.neighbors import KNeighborsClassifier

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
    model = KNeighborsClassifier() if classifier is None else _seeded(clone(classifier), rng)
    predicted = model.fit(training.points, training.codes).predict(held_out.points)
    return float((predicted == held_out.codes).mean())


def _seeded(model: Any, rng: np.random.Generator) -> Any:
    """The model, with a seed wherever it or one of its parts has none."""
    unset = [name for name, value in model.get_params().items() if value is None]
    unseeded = [name for name in unset if name.endswith("random_state")]
    model.set_params(**dict.fromkeys(unseeded, int(rng.integers(2**31))))
    return model
