"""`choose_k`: fit a range of k on shared passes, score each, and pick one."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from scalek.checks import number_between, one_of, whole_number
from scalek.data import Points
from scalek.data.grids import FeatureDim
from scalek.kmeans import assigning
from scalek.kmeans.fitting import Recipe, best_fit
from scalek.kmeans.lloyd import Fit, State, lloyd
from scalek.kmeans.seeding import plus_plus
from scalek.metrics.contingency import SCORES
from scalek.progress import progress
from scalek.randomness import Seed, generator
from scalek.selection import gap, reading
from scalek.selection.elbow import find_elbow
from scalek.selection.scoring import Row, rescore_silhouette, score_fit
from scalek.selection.sweep import Sweep

T = TypeVar("T")

CRITERIA = ("silhouette", "elbow", "calinski_harabasz", "davies_bouldin", "gap")
MAX_CANDIDATES = 1000
_TIE_BREAK = 4  # Contenders are measured again, this many times more finely.


def choose_k(
    X: Any,
    k: Iterable[int] | int = range(2, 11),
    *,
    criterion: str = "silhouette",
    truth: Any = None,
    sample_weight: Any = None,
    tolerance: float = 0.001,
    random_state: Seed = 0,
    backend: str = "auto",
    scale: str | None = None,
    missing: str = "auto",
    feature_dim: FeatureDim = None,
    **settings: Any,
) -> Sweep:
    """Fit K-Means at each k, score the clusters, and say which k is best.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
    k : iterable of int, default range(2, 11)
        The numbers of clusters to try.
    criterion : str, default "silhouette"
        Or "elbow", "calinski_harabasz", "davies_bouldin", or "gap", which always tries k = 1 too.
        With `truth`, also any key of `scalek.metrics.agreement_scores`.
    truth : array-like of shape (n_rows,), optional
        Known classes. They add agreement scores to the table, and play no part in the fits.
    sample_weight : array-like of shape (n_rows,), optional
    tolerance : float, default 0.001
        The half-width of the 95% interval of a silhouette that is too costly to compute exactly.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default 0
    backend, scale, missing, feature_dim
        As for `scalek.KMeans`.
    **settings
        `init`, `n_init`, `max_iter`, `tol` or `metric`, as for `scalek.KMeans`.

    Returns
    -------
    Sweep

    Examples
    --------
    >>> import scalek
    >>> X = [[0], [1], [10], [11], [20], [21]]
    >>> scalek.choose_k(X, k=range(2, 5)).best_k
    3
    """
    from scalek.kmeans.estimator import KMeans  # The command line does without scikit-learn.

    settings |= {
        "random_state": random_state,
        "backend": backend,
        "scale": scale,
        "missing": missing,
        "feature_dim": feature_dim,
    }
    return run_sweep(partial(KMeans, **settings), X, k, criterion, truth, sample_weight, tolerance)


def run_sweep(
    new_model: Callable[[int], Any],
    X: Any,
    k: Iterable[int] | int,
    criterion: str,
    truth: Any,
    sample_weight: Any,
    tolerance: float = 0.001,
) -> Sweep:
    """`choose_k`, given what makes a `Model` for each k."""
    criterion = _checked_criterion(criterion, truth)
    number_between("tolerance", tolerance, 0)
    ks = _candidates(k, criterion)
    widest = new_model(ks[-1])
    recipe, rng = widest._recipe(), generator(widest.random_state)
    if recipe.given_centers is not None and len(ks) > 1:
        raise ValueError("init must be a name or a callable: one array cannot start every k")
    points = widest._survey(X, sample_weight, pilot=True, truth=truth)

    fits = _fit_all(points, recipe, ks, rng)
    rows, tied = _score_all(points, fits, criterion, tolerance, rng, truth is not None)
    models = {k: _model(new_model(k), points, fit) for k, fit in fits.items()}
    rows = {k: {"inertia": models[k].inertia_} | rows[k] for k in ks}
    columns = {name: np.array([row[name] for row in rows.values()]) for name in rows[ks[0]]}
    choices = _choices(rows, points, fits, criterion)
    if criterion == "gap":
        columns["gap"], columns["gap_error"] = measured = gap.gaps(points, ks, rng)
        choices["gap"] = gap.first_sufficient(ks, *measured)
    table = pd.DataFrame(columns, pd.Index(np.array(ks, np.int64), name="k"))
    best = choices[criterion]
    tied = tied or ([] if best is None else [best])
    notes = reading.notes(rows, criterion, choices, tied)
    sizes = points.n_rows, points.n_omitted
    return Sweep(table, criterion, best, tied, choices["elbow"], models, notes, *sizes)


def _checked_criterion(criterion: str, truth: Any) -> str:
    name = criterion.removesuffix("_score") if isinstance(criterion, str) else criterion
    if one_of("criterion", name, (*CRITERIA, *SCORES)) in SCORES and truth is None:
        raise ValueError(f"criterion={criterion!r} compares with known classes, so it needs truth")
    return name


def _candidates(k: Any, criterion: str) -> list[int]:
    single = isinstance(k, Integral) or not isinstance(k, Iterable)
    given = [k] if single else list(islice(k, MAX_CANDIDATES + 1))
    if not 1 <= len(given) <= MAX_CANDIDATES:
        raise ValueError(f"k must list from 1 to {MAX_CANDIDATES} numbers of clusters")
    ks = {whole_number("k", value, least=1) for value in given}
    return sorted(ks | {1} if criterion == "gap" else ks)


def _run(
    points: Points, description: str, jobs: Mapping[int, Callable[[Points], T]]
) -> dict[int, T]:
    results = {}
    with progress(description, len(jobs)) as report:
        for k, result in zip(jobs, points.together(list(jobs.values())), strict=True):
            results[k] = result
            report(1)
    return results


def _fit_all(
    points: Points, recipe: Recipe, ks: list[int], rng: np.random.Generator
) -> dict[int, Fit]:
    sample = recipe.sample(points, rng)

    def fit(points: Points, k: int, rng: np.random.Generator) -> Fit:
        found = best_fit(points, replace(recipe, n_clusters=k), rng, sample, n_sharing=len(ks))
        return _without_labels(points, found)

    jobs = {k: partial(fit, k=k, rng=own) for k, own in zip(ks, rng.spawn(len(ks)), strict=True)}
    fits = _run(points, "Fitting", jobs)
    for smaller, k in pairwise(ks):
        if fits[k].sse > fits[smaller].sse:  # Adding centres to that fit can only lower its SSE.
            centers = plus_plus(points, k, rng, given=points.space.embed(fits[smaller].centers))
            grown = lloyd(points, State(centers), recipe.max_iter, recipe.tol)
            fits[k] = _without_labels(points, grown)
    return fits


def _score_all(
    points: Points,
    fits: dict[int, Fit],
    criterion: str,
    tolerance: float,
    rng: np.random.Generator,
    has_truth: bool,
) -> tuple[dict[int, Row], list[int]]:
    """The table's rows, and where the silhouette decides, the values of k that tie."""
    jobs = {
        k: partial(score_fit, fit=fit, tolerance=tolerance, rng=own, has_truth=has_truth)
        for (k, fit), own in zip(fits.items(), rng.spawn(len(fits)), strict=True)
    }
    rows = _run(points, "Scoring", jobs)
    tied = _contenders(rows) if criterion == "silhouette" else []
    if len(tied) < 2:
        return rows, tied
    finer = partial(rescore_silhouette, tolerance=tolerance / _TIE_BREAK)
    rough = [k for k in tied if not rows[k]["silhouette_exact"]]
    jobs = {k: partial(finer, fit=fits[k], rng=rng.spawn(1)[0]) for k in rough}
    for k, row in _run(points, "Breaking ties", jobs).items():
        rows[k] |= row
    return rows, _contenders(rows)


def _without_labels(points: Points, fit: Fit) -> Fit:
    centers = points.space.embed(fit.centers)
    return fit._replace(labels_of=partial(assigning.labels, centers=centers))


def _model(model: Any, points: Points, fit: Fit) -> Any:
    uncached = replace(points, parts=points.outputs)
    return model._adopt(points, fit, partial(uncached.per_row, fit.labels_of, np.int32, "cluster"))


def _contenders(rows: dict[int, Row]) -> list[int]:
    """Each k whose interval reaches that of the highest silhouette."""
    scored = [row for row in rows.values() if not math.isnan(row["silhouette"])]
    bar = max(scored, key=lambda row: row["silhouette"])["silhouette_low"] if scored else np.inf
    return [k for k, row in rows.items() if row["silhouette_high"] >= bar]


def _choices(
    rows: dict[int, Row], points: Points, fits: dict[int, Fit], criterion: str
) -> dict[str, int | None]:
    """The k that each criterion picks."""

    def best(name: str, pick: Callable[..., int | None] = max) -> int | None:
        scored = [k for k, row in rows.items() if not math.isnan(row[name])]
        return pick(scored, key=lambda k: rows[k][name], default=None)

    sse = {k: fit.sse for k, fit in fits.items()}
    if not points.space.projection:  # The SSE of one cluster is known, and anchors the curve.
        sse = {1: float(points.summary.squares.sum())} | sse
    choices = {
        "silhouette": best("silhouette"),
        "elbow": find_elbow(sse),
        "calinski_harabasz": best("calinski_harabasz"),
        "davies_bouldin": best("davies_bouldin", min),
    }
    agreement = criterion if criterion in SCORES else "adjusted_rand"
    if all(agreement in row for row in rows.values()):
        choices[agreement] = best(agreement)
    return choices
