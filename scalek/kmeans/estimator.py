"""The scikit-learn estimator."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from scalek.checks import one_of
from scalek.data import Points, Table, open_table, survey
from scalek.data.grids import FeatureDim, Features
from scalek.kernels.block import Array, Host, Projection, Space
from scalek.kmeans import assigning, saving
from scalek.kmeans.checkpoint import Checkpoint
from scalek.kmeans.fitting import Recipe, best_fit, warn_of_empty_clusters
from scalek.kmeans.lloyd import Fit
from scalek.randomness import Seed, generator
from scalek.silhouette.estimate import Accuracy, SilhouetteEstimate, estimate
from scalek.silhouette.exact import Labelled

_PROJECTIONS: dict[str, Projection] = {"euclidean": None, "cosine": "cosine"}


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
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

    _space: Space
    _features: Features | None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        random_state: Seed = None,
        backend: str = "auto",
        scale: str | None = None,
        missing: str = "auto",
        feature_dim: FeatureDim = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.random_state = random_state
        self.backend = backend
        self.scale = scale
        self.missing = missing
        self.feature_dim = feature_dim

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            Never written to.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            A weight w counts as w copies of the row.
        checkpoint : path, optional
            A file that is rewritten after every pass. If it exists, the fit goes on from it, or
            raises if it was made for other data or settings.

        Returns
        -------
        KMeans
            This model.
        """
        recipe, rng = self._recipe(), generator(self.random_state)
        pilot = recipe.init_name == "auto" or checkpoint is not None
        points, saved = self._survey(X, sample_weight, pilot), None
        if checkpoint is not None:
            saved = Checkpoint(checkpoint, points, *saving.plain_settings(self))
        resumed = saved is not None and len(saved.states) == recipe.n_runs
        fit = best_fit(points, recipe, rng, None if resumed else recipe.sample(points, rng), saved)
        self._adopt(points, fit)
        self.labels_ = points.per_row(fit.labels_of, np.int32, "cluster")
        warn_of_empty_clusters(fit)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then `transform`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Array:
        """Label each row with its nearest centre.

        Returns
        -------
        array of shape (n_rows,)
            In the input's kind. Omitted rows are masked and hold -1.
        """
        table, centers = self._open(X)
        return table.per_row(partial(assigning.labels, centers=centers), np.int32, "cluster")

    def transform(self, X: Any) -> Array:
        """Measure each row's distance to every centre, in the model's metric and scaling.

        Returns
        -------
        array of shape (n_rows, n_clusters)
            In the input's kind. Omitted rows hold NaN.
        """
        table, centers = self._open(X, wide=True)
        task = partial(assigning.distances, centers=centers)
        return table.per_row(task, centers.dtype, "distance", len(centers))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative of the inertia of `X`, so that higher is better."""
        table, centers = self._open(X, sample_weight)
        return -self._inertia(table.total(partial(assigning.sse, centers=centers)))

    def silhouette(
        self,
        X: Any,
        *,
        tolerance: float = 0.001,
        confidence: float = 0.95,
        random_state: Seed = None,
        average: str = "micro",
        sample_weight: Any = None,
    ) -> SilhouetteEstimate:
        """Estimate the silhouette of the labels of `X`, in the model's metric and scaling.

        The parameters are those of `scalek.estimate_silhouette`. The default seed is the model's.

        Returns
        -------
        SilhouetteEstimate
        """
        accuracy = Accuracy(average, tolerance, confidence)
        table, centers = self._open(X, sample_weight, once=False)
        raw = replace(table, space=Space.plain(table.n_features, table.space.dtype))
        points = survey(raw, replace(self._space, projection=None), self._space.projection)
        points = points.labelled_by(partial(assigning.codes, centers=centers), len(centers))
        rng = generator(self.random_state if random_state is None else random_state)
        labelled = Labelled.measure(points, self._space.projection or "euclidean")
        return estimate(labelled, accuracy, rng)

    def centers_to_xarray(self) -> Any:
        """The centres with the feature coordinates of the xarray object that was fitted.

        Returns
        -------
        xarray.DataArray or xarray.Dataset
            Over "cluster" and the feature dimensions, with NaN in features that were dropped.
        """
        self._require_fit()
        if self._features is None:
            raise ValueError("this model was not fitted on an xarray object: use cluster_centers_")
        return self._features.label(self.cluster_centers_)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, atomically, for `scalek.load_model`.

        The file holds the settings, centres, scaling and feature names, and no pickle. It does
        not hold `labels_`, a callable `init`, a generator as `random_state`, or the backend.
        """
        self._require_fit()
        saving.save(self, path)

    def __getattr__(self, name: str) -> Any:
        # The models of a sweep find their labels on first use.
        if name == "labels_" and "_find_labels" in vars(self):
            self.labels_ = self._find_labels()
            del self._find_labels
            return self.labels_
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        getattr(self, "labels_", None)  # Labels can be pickled, and the way to find them cannot.
        return super().__getstate__()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = self.missing == "omit"
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _data_options(self) -> dict[str, Any]:
        """The settings that every function of `X` takes."""
        names = ("backend", "scale", "missing", "feature_dim")
        return {name: getattr(self, name) for name in names}

    def _recipe(self) -> Recipe:
        return Recipe(self.n_clusters, self.init, self.n_init, self.max_iter, self.tol)

    def _survey(self, X: Any, sample_weight: Any, pilot: bool, truth: Any = None) -> Points:
        projection = _PROJECTIONS[one_of("metric", self.metric, _PROJECTIONS)]
        table = open_table(
            X,
            weights=sample_weight,
            truth=truth,
            backend=self.backend,
            missing=self.missing,
            feature_dim=self.feature_dim,
            n_clusters=self.n_clusters,
        )
        points = survey(table, self.scale, projection, pilot)
        self._recipe().require_rows(points)
        return points

    def _adopt(
        self, points: Points, fit: Fit, find_labels: Callable[[], Array] | None = None
    ) -> Self:
        """Take on the results of a fit."""
        for stale in ("feature_names_in_", "labels_", "_find_labels"):
            self.__dict__.pop(stale, None)
        if points.names is not None and all(isinstance(name, str) for name in points.names):
            self.feature_names_in_ = np.array(points.names, object)
        if find_labels is not None:
            self._find_labels = find_labels
        self._space, self._features = points.space, points.features
        self.n_features_in_ = points.n_features
        self.cluster_centers_, self.inertia_ = fit.centers, self._inertia(fit.sse)
        self.n_iter_, self.converged_, self.n_omitted_ = fit.n_iter, fit.converged, points.n_omitted
        return self

    def _open(
        self, X: Any, sample_weight: Any = None, wide: bool = False, once: bool = True
    ) -> tuple[Table, Host]:
        """`X` and the centres, both in the model's space."""
        self._require_fit()
        n_clusters = len(self.cluster_centers_)
        table = open_table(
            X,
            weights=sample_weight,
            backend=self.backend,
            missing=self.missing,
            feature_dim=self.feature_dim,
            features=self._features,
            n_clusters=n_clusters,
            result_width=n_clusters if wide else 1,
            once=once,
        )
        self._check_names(table)
        if table.n_features != self.n_features_in_:
            raise ValueError(
                f"X has {table.n_features} features, but KMeans is expecting "
                f"{self.n_features_in_} features as input"
            )
        space = self._space if table.space.dtype == np.float32 else self._space.precise
        return replace(table, space=space), self._points().astype(space.dtype)

    def _check_names(self, table: Table) -> None:
        """Raise or warn as scikit-learn does, if the names are not those of the fit."""
        names, fitted = table.names, getattr(self, "feature_names_in_", None)
        if table.features is not None and fitted is None:
            return  # The names of a grid's features are scalek's own making.
        if fitted is None and not any(isinstance(name, str) for name in names or ()):
            return
        if names is None or fitted is None or list(names) != list(fitted):
            import pandas as pd

            empty = pd.DataFrame(columns=names or range(table.n_features))
            validate_data(self, empty, reset=False, skip_check_array=True)

    def _points(self) -> Host:
        """The centres in the model's space."""
        return self._space.embed(self.cluster_centers_)

    def _inertia(self, sse: float) -> float:
        return sse / 2 if self._space.projection else sse

    def _require_fit(self) -> None:
        if not hasattr(self, "cluster_centers_"):
            raise NotFittedError("This KMeans instance is not fitted yet: call fit first")


def load_model(path: str | os.PathLike[str]) -> KMeans:
    """Read a model that `KMeans.save` wrote. It predicts on any backend.

    Raises
    ------
    ValueError
        If the file is damaged, or comes from a newer scalek.
    """
    return saving.load(KMeans(), path)
