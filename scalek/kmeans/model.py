"""A model and all that it can do.

It stands apart from the estimator because importing scikit-learn would take a third of a short
command's time.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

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


class Model:
    """`scalek.KMeans`, which documents the settings and attributes, less scikit-learn's part."""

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
        if self._has_other_names(table):
            self._on_other_names(table)
        if table.n_features != self.n_features_in_:
            raise ValueError(
                f"X has {table.n_features} features, but KMeans is expecting "
                f"{self.n_features_in_} features as input"
            )
        space = self._space if table.space.dtype == np.float32 else self._space.precise
        return replace(table, space=space), self._points().astype(space.dtype)

    def _has_other_names(self, table: Table) -> bool:
        names = table.names or []
        if hasattr(self, "feature_names_in_"):
            return list(names) != list(self.feature_names_in_)
        # The names of a grid's features are scalek's own making.
        return table.features is None and any(isinstance(name, str) for name in names)

    def _on_other_names(self, table: Table) -> None:
        """Features go by position, unless both sides name them."""
        if table.names and hasattr(self, "feature_names_in_"):
            raise ValueError(
                f"the model was fitted on the features {list(self.feature_names_in_)}, "
                f"and these are {list(table.names)}"
            )

    def _points(self) -> Host:
        """The centres in the model's space."""
        return self._space.embed(self.cluster_centers_)

    def _inertia(self, sse: float) -> float:
        return sse / 2 if self._space.projection else sse

    def _require_fit(self) -> None:
        if not hasattr(self, "cluster_centers_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("This KMeans instance is not fitted yet: call fit first")
