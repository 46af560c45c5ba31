"""Choose the method for an exact silhouette."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from scalek.data import Points
from scalek.data.drawing import Rows
from scalek.kernels.block import Array, Block, Host, sums_by_code
from scalek.kernels.records import Neighbours
from scalek.silhouette import closed_form, grouped, precomputed, streaming
from scalek.silhouette.clusters import Clusters, Scored, Widths, require_clusters

PAIRWISE = ("euclidean", "manhattan")
METRICS = (*PAIRWISE, *closed_form.METRICS, "precomputed")


@dataclass(frozen=True)
class Labelled:
    """Points with labels, ready to score."""

    points: Points
    clusters: Clusters
    widths_of: Callable[[Block], Widths] | None  # Where a block can be scored by itself.

    @classmethod
    def measure(cls, points: Points, metric: str) -> "Labelled":
        classes = points.classes
        if metric == "precomputed":
            codes, weights = precomputed.column_labels(points)
            counts = np.bincount(codes[weights > 0], minlength=len(classes))
            require_clusters("silhouette", counts, points.n_rows)
            totals = np.bincount(codes, weights, len(classes))
            clusters = Clusters(metric, counts, totals, *np.empty((3, 0)))
            widths_of = partial(precomputed.widths, clusters=clusters, codes=codes, weights=weights)
            return cls(points, clusters, widths_of)
        clusters = Clusters.of(points.by_cluster, metric)
        require_clusters("silhouette", clusters.counts, points.n_rows)
        if metric in closed_form.METRICS:
            return cls(points, clusters, partial(closed_form.widths, clusters=clusters))
        return cls(points, clusters, None)

    def widths(self) -> tuple[Points, Callable[[Block], Widths]]:
        """The points, and a quick task for their per-row results.

        Any quadratic work is done now, or for lazy input is part of loading a block.
        """
        if self.widths_of is not None:
            return self.points, self.widths_of
        uncached, clusters = replace(self.points, parts=self.points.outputs), self.clusters
        points, batches = _all_against_all(uncached, clusters, lazy=uncached.kind.lazy)
        found = points.backend.export(list(_by_block(points, batches)))

        def widths_of(block: Block) -> Widths:
            return clusters.widths(block.attached, block.codes, block.weights)

        return uncached.attach(found), widths_of

    def scores_of(self, rows: Rows) -> Host:
        """The exact silhouettes of a few of the rows."""
        if self.widths_of is not None:
            return self.widths_of(Block.of_points(rows.points, rows.weights, rows.codes)).s
        found = streaming.against_all(self.points, self.clusters, rows)
        return self.clusters.widths(found, rows.codes, rows.weights).s

    def cluster_scores(self) -> Host:
        """Each cluster's exact mean silhouette, and its share of rows below zero."""
        clusters, widths_of = self.clusters, self.widths_of
        if widths_of is not None:
            return cluster_means(self.points, clusters, lambda block: _summed(widths_of(block)))
        points, batches = _all_against_all(self.points, clusters, lazy=False)
        sums = (points.backend.call(_batch_sums, batch, clusters) for _, batch in batches)
        return sum(map(points.backend.resolve, sums)) / _divisors(clusters)

    def score(self, average: str) -> float:
        return float((self.clusters.shares(average) * self.cluster_scores()[0]).sum())


def cluster_means(
    points: Points, clusters: Clusters, values_of: Callable[[Block], list[Array]]
) -> Host:
    """Weighted means of some per-row values; 0 for a cluster without weight."""
    n_clusters = len(clusters)
    sums = points.total(lambda block: block.cluster_totals(values_of(block), n_clusters))
    return sums / _divisors(clusters)


def _all_against_all(
    points: Points, clusters: Clusters, lazy: bool
) -> tuple[Points, Iterable[tuple[int, Scored]]]:
    """Batches of rows with their lengths, and the points on the backend that has them.

    Streamed batches are small enough to come here, which spares one graph of all their passes.
    """
    if streaming.is_small(points, len(clusters)):
        points = points.postponed() if lazy else points
        return points, streaming.all_at_once(points, clusters)
    method = grouped if grouped.fits(points) else streaming
    points = points.postponed() if lazy or method is grouped else points
    return points, method.all_against_all(points, clusters)


def _by_block(points: Points, batches: Iterable[tuple[int, Scored]]) -> Iterator[Neighbours]:
    """Cut the batches where blocks end."""
    start = stop = first = 0
    unread = iter(batches)
    for last in points.sizes.cumsum().tolist():
        held, cuts = [], []
        while first < last:
            if first == stop:
                length, batch = next(unread)
                start, stop = stop, stop + length
            held.append(batch)
            cuts.append(slice(first - start, last - start))
            first = min(last, stop)
        yield points.backend.call(_cut, held, cuts)


def _cut(batches: list[Scored], cuts: list[slice]) -> Neighbours:
    pairs = zip(batches, cuts, strict=True)
    parts = [Neighbours(*(values[cut] for values in batch.found)) for batch, cut in pairs]
    return Neighbours.join(parts or [Neighbours(np.empty(0), np.empty(0), np.empty(0, np.intp))])


def _batch_sums(batch: Scored, clusters: Clusters) -> Host:
    widths = clusters.widths(batch.found, batch.codes, batch.weights)
    return sums_by_code(_summed(widths), batch.codes, batch.weights, len(clusters))


def _summed(widths: Widths) -> list[Array]:
    return [widths.s, widths.s < 0]


def _divisors(clusters: Clusters) -> Host:
    return np.where(clusters.counts > 0, clusters.weights, 1)
