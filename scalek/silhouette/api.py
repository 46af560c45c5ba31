"""The public silhouette functions."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_dask_array

from scalek.checks import one_of, whole_number
from scalek.data import open_table, survey
from scalek.data.grids import FeatureDim
from scalek.kernels.block import Array, Block, Host, Projection
from scalek.kernels.devices import beside, to_host
from scalek.randomness import Seed, generator
from scalek.silhouette.clusters import AVERAGES
from scalek.silhouette.estimate import Accuracy, SilhouetteEstimate, estimate, estimate_from
from scalek.silhouette.exact import METRICS, PAIRWISE, Labelled

_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
_PROJECTIONS: dict[str, Projection] = {"cosine": "cosine", "correlation": "correlation"}


class SilhouetteDetails(NamedTuple):
    """The parts of each row's silhouette, as arrays in the input's kind.

    Attributes
    ----------
    a : array
        The mean distance to the other rows of its cluster; 0 if there are none.
    b : array
        The mean distance to the rows of the nearest other cluster.
    nearest : array
        That cluster's label. Masked for an omitted row.
    s : array
        ``(b - a) / max(a, b)``; 0 for a row that is alone in its cluster.
    """

    a: Array
    b: Array
    nearest: Array
    s: Array


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_weight: Any = None,
    ignore_label: Any = None,
    backend: str = "auto",
    scale: str | None = None,
    missing: str = "auto",
    feature_dim: FeatureDim = None,
) -> Array:
    """The exact silhouette of every row.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        Or of shape (n_rows, n_rows) for ``metric="precomputed"``.
    labels : array-like of shape (n_rows,)
        Integers or strings. Rows with a masked or null label are omitted.
    metric : str, default "euclidean"
        Or "manhattan" or "precomputed"; or "sqeuclidean", "cosine" or "correlation", which take
        time linear in the rows.
    sample_weight : array-like of shape (n_rows,), optional
        Relative weights: multiplying all by a constant changes nothing.
    ignore_label : optional
        Omit the rows with this label, such as -1 for noise.
    backend, scale, missing, feature_dim
        As for `scalek.KMeans`.

    Returns
    -------
    array of shape (n_rows,)
        In the input's kind. Omitted rows hold NaN.

    Examples
    --------
    >>> import scalek
    >>> scalek.silhouette_samples([[0], [1], [10]], ["a", "a", "b"]).round(4).tolist()
    [0.9, 0.8889, 0.0]
    """
    options = ignore_label, backend, scale, missing, feature_dim
    data = prepare(X, labels, metric, sample_weight, *options, exact=True)
    points, widths_of = data.widths()
    return points.per_row(lambda block: widths_of(block).s, np.float64, "silhouette")


def silhouette_details(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_weight: Any = None,
    ignore_label: Any = None,
    backend: str = "auto",
    scale: str | None = None,
    missing: str = "auto",
    feature_dim: FeatureDim = None,
) -> SilhouetteDetails:
    """The exact silhouette of every row, with its parts.

    Takes the parameters of `silhouette_samples`.

    Returns
    -------
    SilhouetteDetails

    Examples
    --------
    >>> import scalek
    >>> details = scalek.silhouette_details([[0], [1], [10]], ["a", "a", "b"])
    >>> details.b.tolist(), details.nearest.tolist()
    ([10.0, 9.0, 9.5], ['b', 'b', 'a'])
    """
    options = ignore_label, backend, scale, missing, feature_dim
    data = prepare(X, labels, metric, sample_weight, *options, exact=True)
    points, widths_of = data.widths()

    def columns(block: Block) -> Host:
        return np.column_stack([to_host(values) for values in widths_of(block)])

    flat = replace(points, kind=replace(points.kind, grid=None, chunks=None))
    table = flat.per_row(columns, np.float64, "details", width=4)
    classes, is_numpy = points.classes, isinstance(table, np.ndarray) and not points.kind.chunks
    if classes.dtype.kind in "ub" and (points.n_omitted or not is_numpy):
        classes = classes.astype(np.int64)  # To hold -1.
    nearest = _decode(table[:, 2], classes, masked=points.n_omitted > 0 and not points.kind.grid)
    parts = table[:, 0], table[:, 1], nearest, table[:, 3]
    return SilhouetteDetails(*map(points.kind.shaped, parts, SilhouetteDetails._fields))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Seed = None,
    average: str = "micro",
    sample_weight: Any = None,
    ignore_label: Any = None,
    backend: str = "auto",
    scale: str | None = None,
    missing: str = "auto",
    feature_dim: FeatureDim = None,
) -> float:
    """The mean silhouette: exact, unless `sample_size` is given.

    Takes the parameters of `silhouette_samples`, and these:

    Parameters
    ----------
    sample_size : int, optional
        Score this many rows against all rows, which is unbiased. For an error bar, use
        `estimate_silhouette`. Metrics that take linear time stay exact.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None
        Seeds the sample.
    average : {"micro", "macro"}, default "micro"
        The mean over rows, or the mean over clusters of their means.

    Returns
    -------
    float

    Examples
    --------
    >>> import scalek
    >>> round(scalek.silhouette_score([[0], [1], [10], [11]], [0, 0, 1, 1]), 4)
    0.8997
    """
    one_of("average", average, AVERAGES)
    size = None if sample_size is None else whole_number("sample_size", sample_size, least=1)
    options = ignore_label, backend, scale, missing, feature_dim
    data = prepare(X, labels, metric, sample_weight, *options, exact=size is None)
    if size is None:
        return data.score(average)
    return estimate_from(data, average, size, generator(random_state))


def estimate_silhouette(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    tolerance: float = 0.001,
    confidence: float = 0.95,
    random_state: Seed = None,
    average: str = "micro",
    sample_weight: Any = None,
    ignore_label: Any = None,
    backend: str = "auto",
    scale: str | None = None,
    missing: str = "auto",
    feature_dim: FeatureDim = None,
) -> SilhouetteEstimate:
    """The mean silhouette to a stated accuracy, in time about linear in the rows.

    It samples until the interval is narrow enough, and turns exact where that is cheaper. Takes
    the parameters of `silhouette_score` but for `sample_size`, and these:

    Parameters
    ----------
    tolerance : float, default 0.001
        The largest half-width of the interval. 0 asks for the exact value.
    confidence : float, default 0.95
        The probability that the interval holds the exact value.

    Returns
    -------
    SilhouetteEstimate

    Examples
    --------
    >>> import numpy as np, scalek
    >>> labels = np.arange(100_000) % 2
    >>> X = np.random.default_rng(0).normal(size=(100_000, 2)) + 10 * labels[:, None]
    >>> estimate = scalek.estimate_silhouette(X, labels, random_state=0)
    >>> round(estimate.score, 2), estimate.high - estimate.low <= 0.002, estimate.exact
    (0.87, True, False)
    """
    accuracy = Accuracy(average, tolerance, confidence)
    options = ignore_label, backend, scale, missing, feature_dim
    data = prepare(X, labels, metric, sample_weight, *options)
    return estimate(data, accuracy, generator(random_state))


def prepare(
    X: Any,
    labels: Any,
    metric: str = "euclidean",
    sample_weight: Any = None,
    ignore_label: Any = None,
    backend: str = "auto",
    scale: str | None = None,
    missing: str = "auto",
    feature_dim: FeatureDim = None,
    exact: bool = False,
) -> Labelled:
    """Check and measure the arguments of `silhouette_samples`, for an `exact` score or any."""
    metric = _ALIASES.get(one_of("metric", metric, (*METRICS, *_ALIASES)), metric)
    table = open_table(
        X,
        labels,
        weights=sample_weight,
        ignore_label=ignore_label,
        backend=backend,
        missing=missing,
        feature_dim=feature_dim,
        result_width=8,
        sums_only=exact and metric in PAIRWISE,
    )
    if metric == "precomputed":
        shape = table.edges[-1], table.n_features
        if shape[0] != shape[1]:
            raise ValueError(f"a precomputed matrix must be square, but has shape {shape}")
        if scale is not None:
            raise ValueError("scale applies to features, and a precomputed matrix has none")
    points = survey(table, scale, _PROJECTIONS.get(metric), by_cluster=metric != "precomputed")
    return Labelled.measure(points, metric)


def _decode(codes: Array, classes: Host, masked: bool) -> Array:
    """The labels for float `codes`, in which NaN marks an omitted row."""
    if is_dask_array(codes):
        meta = _decode(codes._meta, classes, masked)
        return codes.map_blocks(_decode, classes, masked, meta=meta)
    on_host = to_host(codes)
    gaps = np.isnan(on_host)
    labels = classes[np.where(gaps, 0, on_host).astype(np.intp)]
    if not isinstance(codes, np.ndarray) and classes.dtype.kind == "i":
        return beside(np.where(gaps, -1, labels), codes)
    labels[gaps] = {"i": -1, "f": np.nan, "O": None}.get(labels.dtype.kind, labels.dtype.type())
    return np.ma.MaskedArray(labels, gaps) if masked else labels
