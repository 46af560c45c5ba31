"""A whole fit: initial centres, restarts and Lloyd's algorithm."""

import warnings
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from scalek.checks import number_between, one_of, whole_number
from scalek.data import Points
from scalek.data.containers import host_floats
from scalek.data.drawing import all_rows, draw
from scalek.data.inputs import points_of
from scalek.kernels.block import Block, Host, Space
from scalek.kernels.cpu.partition import Sample
from scalek.kmeans import assigning, boundary
from scalek.kmeans.checkpoint import Checkpoint
from scalek.kmeans.coreset import Coreset, coreset, rows_in_room, search_size
from scalek.kmeans.lloyd import Fit, State, iterations, lloyd
from scalek.kmeans.run import Run
from scalek.kmeans.search import search
from scalek.kmeans.seeding import plus_plus, random_rows

MAX_CLUSTERS = 2**20
_SEEDINGS = {"k-means++": plus_plus, "random": random_rows}
_CALLABLE_ELEMENTS = 2**25


@dataclass(frozen=True)
class Recipe:
    """The settings of a fit, checked."""

    n_clusters: int
    init: Any
    n_init: Any
    max_iter: int
    tol: float

    def __post_init__(self) -> None:
        if whole_number("n_clusters", self.n_clusters, least=1) > MAX_CLUSTERS:
            raise ValueError(
                f"n_clusters is {self.n_clusters:,}, and the limit is {MAX_CLUSTERS:,}"
            )
        if self.init_name is not None:
            one_of("init", self.init, ("auto", *_SEEDINGS))
        if self.n_init != "auto":
            whole_number("n_init", self.n_init, least=1)
        whole_number("max_iter", self.max_iter, least=1)
        number_between("tol", self.tol, 0)

    @property
    def init_name(self) -> str | None:
        return self.init if isinstance(self.init, str) else None

    @property
    def given_centers(self) -> Host | None:
        return None if self.init_name or callable(self.init) else host_floats(self.init)

    @property
    def n_runs(self) -> int:
        if not (self.init_name or callable(self.init)):
            return 1  # Every run would be the same.
        if self.n_init == "auto":
            return 10 if self.init_name in ("random", None) else 1
        return int(self.n_init)

    def require_rows(self, points: Points) -> None:
        if points.n_rows < self.n_clusters:
            omitted = f" ({points.n_omitted:,} more are omitted)" if points.n_omitted else ""
            raise ValueError(
                f"n_clusters={self.n_clusters} is more than the rows of X: "
                f"n_samples={points.n_rows}{omitted}"
            )

    def sample(self, points: Points, rng: np.random.Generator) -> Coreset | None:
        """What ``init="auto"`` searches on. It also serves fits with fewer clusters."""
        return coreset(points, self.n_clusters, rng) if self.init_name == "auto" else None


def best_fit(
    points: Points,
    recipe: Recipe,
    rng: np.random.Generator,
    sample: Coreset | None,
    checkpoint: Checkpoint | None = None,
    n_sharing: int = 1,
) -> Fit:
    """The run of least SSE. `n_sharing` fits share the memory."""

    def run(points: Points, number: int, rng: np.random.Generator) -> Fit:
        state = checkpoint.states.get(number) if checkpoint else None
        if state is None:
            room = rows_in_room(points, n_sharing * recipe.n_runs)
            state = (
                _searched(points, recipe, sample, rng, room)
                if sample
                else State(_seeds(points, recipe, rng))
            )
        return lloyd(
            points,
            state,
            recipe.max_iter,
            recipe.tol,
            partial(checkpoint.save, number) if checkpoint else None,
        )

    # Runs that take turns, or resume, must each have their own stream of numbers.
    rngs = [rng] if recipe.n_runs == 1 else rng.spawn(recipe.n_runs)
    fits = points.together(
        [partial(run, number=number, rng=own) for number, own in enumerate(rngs)]
    )
    # The margin keeps rounding from choosing between runs that found the same clusters.
    return reduce(lambda best, fit: fit if fit.sse < best.sse * (1 - 1e-7) else best, fits)


def warn_of_empty_clusters(fit: Fit) -> None:
    if fit.n_found < len(fit.centers):
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(
            f"only {fit.n_found} distinct clusters were found for n_clusters={len(fit.centers)}: "
            "X may have no more distinct rows than that",
            ConvergenceWarning,
            stacklevel=3,
        )


def _searched(
    points: Points, recipe: Recipe, sample: Coreset, rng: np.random.Generator, room: int
) -> State:
    """Search on a small sample, let more rows decide between close results, and settle."""
    size, origin = search_size(points, recipe.n_clusters), points.origin
    rivals = _rivals(points, sample.shrunk(size), recipe, rng)
    larger = None
    if len(sample.tickets) > 2 * size:
        larger = points_of(sample.rows.points, sample.weights, points.space.projection)
    centers = rivals[0]
    if len(rivals) > 1:
        judge = larger if larger and points.streams else points
        errors = judge.total(partial(assigning.sse_of_each, rivals=np.array(rivals)))
        centers = rivals[errors.argmin()]
    if larger is not None:
        # Iterations are cheap here, so they go further than they will on all rows.
        run, tol = Run(larger, centers, origin), recipe.tol / 30
        *_, last = iterations(run, State(centers), recipe.max_iter, tol)
        centers = last.centers
    if not points.streams or len(centers) == 1:
        return State(centers)
    return State(centers, margin=boundary.margin_for(points, sample, centers, room), room=room)


def _rivals(points: Points, small: Coreset, recipe: Recipe, rng: np.random.Generator) -> list[Host]:
    """The search's results. Its copies of the sample end here, before any wait for a pass."""
    origin, n_rows = points.origin, points.summary.counts[0]
    from_origin = Space(origin.dtype, origin, np.ones_like(origin))
    centred = Block(small.rows.points, from_origin, small.weights)
    found = search(Sample.of(centred, np.argsort(small.tickets)), recipe.n_clusters, n_rows, rng)
    return [_in_space(centers + origin, points.space) for centers in found]


def _in_space(means: Host, space: Space) -> Host:
    """Means of points on the unit sphere lie inside it."""
    if space.projection is None:
        return means
    directions = np.where(means.any(axis=1, keepdims=True), means, 1)
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _seeds(points: Points, recipe: Recipe, rng: np.random.Generator) -> Host:
    if recipe.init_name:
        return _SEEDINGS[recipe.init_name](points, recipe.n_clusters, rng)
    given = recipe.given_centers
    if given is None:
        legacy = np.random.RandomState(rng.integers(2**32))
        given = host_floats(
            recipe.init(_rows_for_callable(points, rng), recipe.n_clusters, random_state=legacy)
        )
    if given.shape != (recipe.n_clusters, points.n_features):
        raise ValueError(
            f"init has shape {given.shape}, but n_clusters={recipe.n_clusters} "
            f"and X has {points.n_features} features"
        )
    centers = points.space.embed(given)
    if not np.isfinite(centers).all():
        raise ValueError("init holds NaN, infinity, or for the cosine metric a centre of all zeros")
    return centers


def _rows_for_callable(points: Points, rng: np.random.Generator) -> Host:
    """The rows in their own units; a sample of them if they are many."""
    raw = replace(points, space=Space.plain(points.n_features, points.space.dtype))
    most = _CALLABLE_ELEMENTS // points.n_features
    if points.n_rows <= most:
        return all_rows(raw).points
    return draw(raw, points.block_weights, rng.random(most)).points
