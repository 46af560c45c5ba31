"""The model as a scikit-learn estimator."""

import os
from typing import Any

from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils.validation import validate_data

from scalek.data import Table
from scalek.kmeans import saving
from scalek.kmeans.model import Model


class KMeans(Model, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """K-Means clustering on NumPy, CuPy, Dask or xarray data.

    Parameters
    ----------
    n_clusters : int, default 8
        How many clusters to find.
    init : {"auto", "k-means++", "random"}, array or callable, default "auto"
        Where Lloyd's algorithm starts. "auto" searches a weighted sample for good centres.
        "k-means++" is the greedy variant, on all rows. "random" draws distinct rows by weight.
        An array of shape (n_clusters, n_features) is in the data's own units, and so is the
        result of a callable ``init(X, n_clusters, random_state)``.
    n_init : int or "auto", default "auto"
        How many runs to take the best of. "auto" is 10 for "random" or a callable, else 1.
    max_iter : int, default 300
        The most Lloyd iterations in a run.
    tol : float, default 1e-4
        A run has converged when the squared steps of the centres add up to no more than `tol`
        times the mean variance of the features.
    metric : {"euclidean", "cosine"}, default "euclidean"
        "cosine" clusters directions (spherical K-Means).
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        An integer makes the fit repeatable to the bit, at any number of threads.
    backend : {"auto", "numpy", "cupy", "dask", "dask-cupy"}, default "auto"
        Where to compute. "auto" follows the type of `X`.
    scale : {None, "standard", "minmax"}, default None
        Rescale each feature as it is read. The model remembers the scaling.
    missing : {"auto", "omit", "raise"}, default "auto"
        "auto" omits incomplete rows of masked arrays, xarray objects and stores, and raises on NaN
        in a plain array or DataFrame.
    feature_dim : str or list of str, optional
        Which dimensions of an xarray object are features. A Dataset's variables always are.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        In the data's own units.
    labels_ : array of shape (n_rows,)
        In the input's kind, so lazy for Dask. Omitted rows are masked and hold -1.
    inertia_ : float
        The weighted sum of squared distances to the nearest centre, in scaled units. For the
        cosine metric, the sum of cosine distances.
    n_iter_ : int
        Lloyd iterations of the best run.
    converged_ : bool
        False if that run stopped at `max_iter`.
    n_omitted_ : int
        Rows left out for a missing value.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only where `X` has text column names.

    Examples
    --------
    >>> import scalek
    >>> model = scalek.KMeans(2, random_state=0).fit([[0.0], [2.0], [10.0], [12.0]])
    >>> sorted(model.cluster_centers_.ravel().tolist()), model.inertia_
    ([1.0, 11.0], 4.0)
    """

    # `set_output` wraps only the methods that a class holds itself.
    transform, fit_transform = Model.transform, Model.fit_transform

    def __getstate__(self) -> dict[str, Any]:
        getattr(self, "labels_", None)  # Labels can be pickled, and the way to find them cannot.
        return BaseEstimator.__getstate__(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = self.missing == "omit"
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _on_other_names(self, table: Table) -> None:
        """Raise or warn as scikit-learn does."""
        import pandas as pd

        empty = pd.DataFrame(columns=table.names or range(table.n_features))
        validate_data(self, empty, reset=False, skip_check_array=True)


def load_model(path: str | os.PathLike[str]) -> KMeans:
    """Read a model that `KMeans.save` wrote. It predicts on any backend.

    Raises
    ------
    ValueError
        If the file is damaged, or comes from a newer scalek.
    """
    return saving.load(KMeans, path)
