"""Estimate the mean silhouette from a sample of rows, each scored against all rows.

The closed-form guess is known for every row, so the sample only has to measure the mean
*correction*, true value less guess, which varies far less than the silhouette does. Rows are
drawn by weight within each cluster.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scalek.checks import number_between, one_of
from scalek.data.drawing import draw
from scalek.kernels.block import Block, Host
from scalek.lazy import lazy
from scalek.silhouette.closed_form import guess
from scalek.silhouette.exact import Labelled, cluster_means
from scalek.silhouette.streaming import against_all

_FIRST_SAMPLE = 192
_EXACT_SHARE = 1 / 6  # Symmetry and tighter pruning make all rows as cheap as this share of them.
_EXACT_WORK = 2 * 10**8  # Multiplications that take less time than setting up a sample.
_UNSEEN_CORRECTION = 0.08


@dataclass(frozen=True)
class SilhouetteEstimate:
    """A mean silhouette and its confidence interval.

    Attributes
    ----------
    score : float
    low, high : float
        The interval. Both equal `score` where that is exact.
    n_sampled : int
        How many rows were scored against all rows.
    exact : bool
        Whether that was every row.
    n_omitted : int
        Rows left out for a missing value or label.
    negative_share : float
        The share of rows that score below zero; from the sample, where there is one.
    cluster_scores : dict
        The mean for each label. The interval does not apply to these.
    """

    score: float
    low: float
    high: float
    n_sampled: int
    exact: bool
    n_omitted: int
    negative_share: float
    cluster_scores: dict[Any, float] = field(repr=False)

    def __float__(self) -> float:
        return self.score


@dataclass(frozen=True)
class Accuracy:
    """What to estimate and how well, checked."""

    average: str = "micro"
    tolerance: float = 0.0
    confidence: float = 0.95

    def __post_init__(self) -> None:
        one_of("average", self.average, ("micro", "macro"))
        number_between("tolerance", self.tolerance, 0)
        number_between("confidence", self.confidence, 0.5, 1)


def estimate(data: Labelled, accuracy: Accuracy, rng: np.random.Generator) -> SilhouetteEstimate:
    """Grow the sample until the interval is narrow enough, or until all rows are cheaper."""
    points, shares, tolerance = (
        data.points,
        data.clusters.shares(accuracy.average),
        accuracy.tolerance,
    )
    quadratic = data.widths_of is None and points.n_rows**2 * (points.n_features + 8) > _EXACT_WORK
    size, sample = float(_FIRST_SAMPLE), _Sample(data, rng)
    while quadratic and tolerance > 0:
        # Two rows of a cluster are the fewest that show a variance.
        wanted = np.where(shares > 0, np.maximum(2, np.ceil(min(size, points.n_rows) * shares)), 0)
        if wanted.sum() > _EXACT_SHARE * points.n_rows:
            break
        sample.grow_to(wanted.astype(np.intp))
        half_width = sample.half_width(shares, accuracy.confidence)
        if half_width <= tolerance:
            return _result(
                data,
                shares,
                sample.guesses + sample.means(sample.corrections),
                sample.means(sample.scores < 0),
                half_width,
                len(sample.codes),
            )
        # Aim past the target, so that stopping does not select lucky variances.
        size *= min(16, 1.3 * sample.growth_needed(shares, half_width / tolerance))
    scores, negative = data.cluster_scores()
    return _result(data, shares, scores, negative, 0.0, points.n_rows)


def estimate_from(data: Labelled, average: str, size: int, rng: np.random.Generator) -> float:
    """The same estimator on `size` rows, however many clusters there are."""
    if data.widths_of is not None or size >= data.points.n_rows:
        return data.score(average)
    shares = data.clusters.shares(average)
    # Rounding along the running total gives every cluster its due on average.
    ends = shares.cumsum()
    counts = np.diff(np.floor(ends / ends[-1] * size + rng.random()), prepend=0).astype(np.intp)
    sample = _Sample(data, rng)
    sample.grow_to(counts)
    return float(np.clip((shares * sample.guesses).sum() + sample.corrections.mean(), -1, 1))


def _result(
    data: Labelled, shares: Host, scores: Host, negative: Host, half_width: float, n_sampled: int
) -> SilhouetteEstimate:
    score, present = (shares * scores).sum(), shares > 0
    low, middle, high = np.clip([score - half_width, score, score + half_width], -1, 1).tolist()
    by_label = dict(
        zip(
            data.points.classes[present].tolist(), scores[present].clip(-1, 1).tolist(), strict=True
        )
    )
    return SilhouetteEstimate(
        middle,
        low,
        high,
        n_sampled,
        half_width == 0,
        data.points.n_omitted,
        float((shares * negative).sum()),
        by_label,
    )


class _Sample:
    """The corrections measured so far, with the cluster that each was drawn for."""

    def __init__(self, data: Labelled, rng: np.random.Generator) -> None:
        self.data, self.rng = data, rng
        self.codes, self.scores, self.corrections = np.empty(0, np.intp), np.empty(0), np.empty(0)
        self.counts = np.zeros(len(data.clusters), np.intp)

    @lazy
    def guesses(self) -> Host:
        """Each cluster's mean guess, over all its rows."""
        clusters = self.data.clusters
        return cluster_means(self.data.points, clusters, lambda block: [guess(block, clusters)])[0]

    def grow_to(self, counts: Host) -> None:
        points, clusters = self.data.points, self.data.clusters
        codes = np.repeat(np.arange(len(counts)), counts - self.counts)
        if len(codes) == 0:  # Every cluster has more than its share already.
            return
        rows = draw(points, points.by_cluster.weights, self.rng.random(len(codes)), clusters=codes)
        scores = clusters.widths(against_all(points, clusters, rows), rows.codes, rows.weights).s
        guesses = guess(Block.of_points(rows.points, rows.weights, rows.codes), clusters)
        self.codes, self.counts = np.append(self.codes, codes), counts
        self.scores = np.append(self.scores, scores)
        self.corrections = np.append(self.corrections, scores - guesses)

    def means(self, values: Host) -> Host:
        return self._sum(values) / np.maximum(self.counts, 1)

    def half_width(self, shares: Host, confidence: float) -> float:
        from scipy.special import stdtrit

        seen, unseen = self._variances(shares)
        variance = seen.sum() + unseen
        # Satterthwaite's degrees of freedom.
        freedom = variance**2 / max(
            (seen**2 / np.maximum(self.counts - 1, 1)).sum(), variance**2 / 1e6
        )
        return float(stdtrit(freedom, (1 + confidence) / 2)) * math.sqrt(variance)

    def growth_needed(self, shares: Host, excess: float) -> float:
        """The factor g that divides the half-width by `excess`: its two parts fall as g and g²."""
        seen, unseen = self._variances(shares)
        linear = excess**2 * seen.sum() / (seen.sum() + unseen)
        return float(linear / 2 + math.sqrt(linear**2 / 4 + excess**2 - linear))

    def _variances(self, shares: Host) -> tuple[Host, float]:
        """Of the estimate: from each cluster's sample, and from rows that the sample has missed.

        A small sample of skewed corrections usually misses the rare large ones, and then both its
        mean and its variance are off. So the variance counts one more row than was seen, as far out
        as the largest correction. Outliers are such rows: they spoil every guess but their own.
        """
        deviations = self.corrections - self.means(self.corrections)[self.codes]
        leverage = shares / np.maximum(self.counts, 1)
        seen = shares * leverage * self._sum(deviations**2) / np.maximum(self.counts - 1, 1)
        farthest = max(_UNSEEN_CORRECTION, np.abs(self.corrections).max())
        return seen, float(farthest * leverage.max()) ** 2

    def _sum(self, values: Host) -> Host:
        return np.bincount(self.codes, values, len(self.counts))
