"""The first pass: check the values, measure them, and fix the space that distances use."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from scalek.checks import one_of
from scalek.data.loading import explain_bad_values
from scalek.data.table import Table
from scalek.kernels.block import Block, Host, Projection, Space
from scalek.kernels.devices import to_host
from scalek.kernels.records import Moments
from scalek.lazy import lazy

SCALES = (None, "standard", "minmax")
_TABLE_FIELDS = [field.name for field in fields(Table)]
_PILOT_ROWS = 2048
_JITTER = np.random.default_rng(0).random(_PILOT_ROWS)

# Outside these magnitudes, squares overflow or vanish.
_SAFE = {np.dtype(np.float32): (1e-11, 1e14), np.dtype(np.float64): (1e-140, 1e140)}


@dataclass(frozen=True, kw_only=True)
class Points(Table):
    """A table whose values are known to be sound."""

    sizes: Host  # Rows of each block that are not omitted.
    block_weights: Host  # (blocks, 1)
    summary: Moments  # Of all points as one cluster.
    pilot: Host  # A few rows from all over the table, in their own units, if they were asked for.
    pilot_weights: Host

    @lazy
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    @property
    def n_omitted(self) -> int:
        return self.edges[-1] - self.n_rows

    @lazy
    def by_cluster(self) -> "Census":
        """Of labelled points, measured in one pass."""
        return census(self, len(self.classes))

    @lazy
    def mean_variance(self) -> float:
        return float(self.summary.variances.mean())

    @lazy
    def origin(self) -> Host:
        """Zero, or the nearest that the data comes to it. Sums taken from here stay precise."""
        return np.clip(0.0, self.summary.low, self.summary.high).astype(self.space.dtype)


def survey(
    table: Table,
    scale: str | Space | None = None,
    projection: Projection = None,
    pilot: bool = False,
    by_cluster: bool = False,
) -> Points:
    """Read the table once, or twice for a projection. `scale` may be a model's own space.

    With `by_cluster`, the same reading yields `Points.by_cluster`.
    """
    if not isinstance(scale, Space):
        one_of("scale", scale, SCALES)
    n_clusters = len(table.classes) if by_cluster else None
    wanted = _pilot_rows(table.edges[-1]) if pilot else None
    found = census(table, None if projection else n_clusters, wanted)
    summary = _summary(table, found)
    space = _space(summary, table.space, scale)
    if projection is not None:
        table = replace(table, space=replace(space, projection=projection))
        found = census(table, n_clusters)._replace(pilot=found.pilot)
        summary = _summary(table, found)
    elif space is not table.space:
        table = replace(table, space=space)
        found = found._replace(moments=_rescaled(found.moments, space))
        summary = _summary(table, found)
    points = _points(table, found, summary)
    if by_cluster:
        vars(points)["by_cluster"] = found
    return points


class Census(NamedTuple):
    """The result of measuring some blocks."""

    sizes: Host  # (blocks,)
    weights: Host  # (blocks, clusters)
    moments: Moments
    members: Host  # (clusters,) rows, with or without weight
    pilot: list[tuple[Host, Host]]  # Rows and their weights.

    def merge(self, other: "Census") -> "Census":
        sizes, weights = (np.concatenate([self[i], other[i]]) for i in (0, 1))
        moments = self.moments.merge(other.moments)
        members = self.members + other.members
        return Census(sizes, weights, moments, members, self.pilot + other.pilot)


def census(table: Table, n_clusters: int | None = None, wanted: Host | None = None) -> Census:
    """Measure by cluster, or all rows as one, and take the input rows `wanted` on the way."""

    def task(block: Block) -> Census:
        with np.errstate(invalid="ignore", over="ignore"):
            moments = block.kernels.moments(
                block if n_clusters else block._replace(codes=None), n_clusters or 1
            )
        if not np.isfinite(moments.squares).all():
            explain_bad_values(block)
            raise ValueError("X or its weights hold values too large to square")
        pilot = [] if wanted is None else [_among(block, wanted)]
        sizes = members = np.array([block.n_rows])
        if n_clusters:
            plain = block.weights is None
            members = moments.counts if plain else np.bincount(block.codes, minlength=n_clusters)
        return Census(sizes, moments.weights[None], moments, members, pilot)

    return table.fold(task, Census.merge)


def _pilot_rows(n_rows: int) -> Host:
    """One row from each of some equal stretches. The jitter keeps clear of periodic data."""
    if n_rows <= _PILOT_ROWS:
        return np.arange(n_rows)
    return ((np.arange(_PILOT_ROWS) + _JITTER) * (n_rows / _PILOT_ROWS)).astype(np.intp)


def _among(block: Block, wanted: Host) -> tuple[Host, Host]:
    """Those of the input rows `wanted` that count in this block, and their weights."""
    length = block.n_rows if block.kept is None else len(block.kept)
    local = wanted[slice(*wanted.searchsorted([block.start, block.start + length]))] - block.start
    if block.kept is not None:
        local = (block.kept.cumsum() - 1)[local[block.kept[local]]]
    weights = np.ones(len(local)) if block.weights is None else block.weights[local]
    return to_host(block.kernels.take(block, local[weights > 0])), weights[weights > 0]


def measure(table: Table) -> Points:
    """In the table's own space."""
    found = census(table)
    return _points(table, found, _summary(table, found))


def _points(table: Table, found: Census, summary: Moments) -> Points:
    pilot = found.pilot or [(summary.means[:0], summary.weights[:0])]
    rows, weights = map(np.concatenate, zip(*pilot, strict=True))
    return Points(
        **{name: getattr(table, name) for name in _TABLE_FIELDS},
        sizes=found.sizes,
        block_weights=found.weights.sum(axis=1, keepdims=True),
        summary=summary,
        pilot=rows,
        pilot_weights=weights,
    )


def _summary(table: Table, found: Census) -> Moments:
    """The moments of all rows as one cluster, if there are any."""
    if not found.sizes.any():
        raise ValueError(f"all {table.edges[-1]:,} rows are omitted: each lacks a value or a label")
    if not found.moments.counts.any():
        raise ValueError("every sample_weight is zero, and at least one must be positive")
    return found.moments if len(found.moments.counts) == 1 else _pooled(found.moments)


def _pooled(moments: Moments) -> Moments:
    counts, weights, means, squares, low, high = moments
    total, pivot = weights.sum(keepdims=True), means[weights.argmax()]
    with np.errstate(invalid="ignore", over="ignore"):  # `_space` refuses such magnitudes.
        offsets = means - pivot
        shift = np.einsum("i,ij->j", weights / total, offsets)
        offsets -= shift
        squares = squares.sum(axis=0) + np.einsum("i,ij,ij->j", weights, offsets, offsets)
    return Moments(
        counts.sum(keepdims=True), total, (pivot + shift)[None], squares[None], low, high
    )


def _space(raw: Moments, plain: Space, scale: str | Space | None) -> Space:
    ranges, largest = raw.high - raw.low, max(-raw.low.min(), raw.high.max())
    spread = ranges[ranges > 0]
    tiny, huge = _SAFE[np.dtype(np.float64)]
    if largest > huge or (len(spread) and spread.max() < tiny):
        raise ValueError(
            f"X is outside the magnitudes {tiny} to {huge}, so its squares are lost: rescale it"
        )
    tiny, huge = _SAFE[plain.dtype]
    if largest > huge or spread.min(initial=np.inf) < tiny:
        plain = plain.precise
    if scale is None:
        return plain
    if isinstance(scale, Space):
        return scale if plain.dtype == np.float32 else scale.precise
    shift, unit = (
        (raw.means[0], np.sqrt(raw.variances[0])) if scale == "standard" else (raw.low, ranges)
    )
    factor = 1 / np.where((ranges > 0) & (unit > 0), unit, 1)
    # Rounded now, the scaling is the same whichever float width later data has.
    return Space(plain.dtype, *np.array([shift, factor], plain.dtype).astype(np.float64))


def _rescaled(raw: Moments, space: Space) -> Moments:
    means, low, high = (
        (values - space.shift) * space.factor for values in (raw.means, raw.low, raw.high)
    )
    return raw._replace(means=means, squares=raw.squares * space.factor**2, low=low, high=high)
