"""A table that says what each cluster is like."""

from typing import Any

import numpy as np
import pandas as pd

from scalek.checks import one_of
from scalek.data.grids import FeatureDim
from scalek.data.points import SCALES
from scalek.metrics.dispersion import measure


def describe_clusters(
    X: Any,
    labels: Any,
    *,
    sample_weight: Any = None,
    ignore_label: Any = None,
    backend: str = "auto",
    scale: str | None = None,
    missing: str = "auto",
    feature_dim: FeatureDim = None,
) -> pd.DataFrame:
    """Each cluster's size and share, and the mean and spread of each feature in it.

    Takes the parameters of `scalek.silhouette_samples`, but for `metric`. The table is in the
    data's own units, whatever `scale` says.

    Returns
    -------
    pandas.DataFrame
        Indexed by label. "size" counts rows that have any weight, and "share" is by weight. Each
        feature has "<name>_mean" and "<name>_std", a population standard deviation.

    Examples
    --------
    >>> import scalek
    >>> scalek.describe_clusters([[0], [2], [10], [10]], ["a", "a", "b", "b"]).to_dict("list")
    {'size': [2, 2], 'share': [0.5, 0.5], 'x0_mean': [1.0, 10.0], 'x0_std': [1.0, 0.0]}
    """
    one_of("scale", scale, SCALES)
    points, moments = measure(
        X, labels, sample_weight, ignore_label, backend, None, missing, feature_dim
    )
    present = moments.counts > 0
    values = np.stack([moments.means, np.sqrt(moments.variances)], axis=2).reshape(len(present), -1)
    columns = [f"{name}_{part}" for name in points.feature_names for part in ("mean", "std")]
    index = pd.Index(points.classes[present], name="cluster")
    table = pd.DataFrame(values[present], index, columns, copy=False)
    table.insert(0, "size", moments.counts[present])
    table.insert(1, "share", moments.weights[present] / moments.weights.sum())
    return table
