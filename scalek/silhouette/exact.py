"""Choose the method for an exact silhouette."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from scalek.data import Points
from scalek.kernels.block import Block, Host
from scalek.silhouette import closed_form, grouped, precomputed, streaming
from scalek.silhouette.clusters import Clusters, Widths, require_clusters

METRICS = ("euclidean", "manhattan", *closed_form.METRICS, "precomputed")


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
            clusters = Clusters(
                metric, counts, np.bincount(codes, weights, len(classes)), *np.empty((2, 0))
            )
            widths_of = partial(precomputed.widths, clusters=clusters, codes=codes, weights=weights)
            return cls(points, clusters, widths_of)
        clusters = Clusters.of(points.by_cluster.moments, metric)
        require_clusters("silhouette", clusters.counts, points.n_rows)
        if metric in closed_form.METRICS:
            return cls(points, clusters, partial(closed_form.widths, clusters=clusters))
        return cls(points, clusters, None)

    def widths(self) -> tuple[Points, Callable[[Block], Widths]]:
        """Do any quadratic work. Returns the points, and a quick task for their blocks."""
        if self.widths_of is not None:
            return self.points, self.widths_of
        method, clusters = grouped if grouped.fits(self.points) else streaming, self.clusters
        points = self.points.attach(method.all_against_all(self.points, clusters))
        return points, lambda block: clusters.widths(block.attached, block.codes, block.weights)

    def cluster_scores(self) -> Host:
        """Each cluster's exact mean silhouette, and its share of rows below zero."""
        points, widths_of = self.widths()
        return cluster_means(points, self.clusters, lambda block: [s := widths_of(block).s, s < 0])

    def score(self, average: str) -> float:
        return float((self.clusters.shares(average) * self.cluster_scores()[0]).sum())


def cluster_means(
    points: Points, clusters: Clusters, values_of: Callable[[Block], list[Host]]
) -> Host:
    """Weighted means of some per-row values; 0 for a cluster without weight."""
    n_clusters = len(clusters)

    def task(block: Block) -> Host:
        return np.array(
            [
                np.bincount(block.codes, block.weighted(values), n_clusters)
                for values in values_of(block)
            ]
        )

    return points.total(task) / np.where(clusters.counts > 0, clusters.weights, 1)
