"""Estimate the mean silhouette from a sample of rows, each scored against all rows.

The closed-form guess is known for every row, so the sample only has to measure the mean
*correction*, true value less guess, which varies far less than the silhouette does. Rows are
drawn by weight within each *stratum*: a cluster, or where those are many, several of a size.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scalek.checks import number_between, one_of
from scalek.data.drawing import draw
from scalek.kernels.block import Block, Host
from scalek.silhouette.closed_form import guess
from scalek.silhouette.clusters import AVERAGES, pair_work
from scalek.silhouette.exact import Labelled, cluster_means

_FIRST_SAMPLE = 192
_MOST_STRATA = 256  # Each costs two rows, however little it weighs.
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
        The mean for each label. The interval does not apply to these. With more than 256
        clusters, those of a similar size share their sampled correction.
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
        one_of("average", self.average, AVERAGES)
        number_between("tolerance", self.tolerance, 0)
        number_between("confidence", self.confidence, 0.5, 1)


def estimate(data: Labelled, accuracy: Accuracy, rng: np.random.Generator) -> SilhouetteEstimate:
    """Grow the sample until the interval is narrow enough, or until all rows are cheaper."""
    n_rows, shares = data.points.n_rows, data.clusters.shares(accuracy.average)
    costly = data.widths_of is None and pair_work(data.points) > _EXACT_WORK
    if costly and accuracy.tolerance > 0 and (found := _by_sample(data, shares, accuracy, rng)):
        return found
    scores, negative = data.cluster_scores()
    return _result(data, shares, scores, negative, 0.0, n_rows)


def estimate_from(data: Labelled, average: str, size: int, rng: np.random.Generator) -> float:
    """The same estimator on `size` rows, however many clusters there are."""
    if data.widths_of is not None or size >= data.points.n_rows:
        return data.score(average)
    shares = data.clusters.shares(average)
    # Rounding along the running total gives every cluster its due on average.
    ends = shares.cumsum()
    counts = np.diff(np.floor(ends / ends[-1] * size + rng.random()), prepend=0).astype(np.intp)
    _, corrections = _measure(data, np.repeat(np.arange(len(counts)), counts), rng)
    return float(np.clip((shares * _mean_guesses(data)).sum() + corrections.mean(), -1, 1))


def _by_sample(
    data: Labelled, shares: Host, accuracy: Accuracy, rng: np.random.Generator
) -> SilhouetteEstimate | None:
    """None as soon as all rows are cheaper."""
    strata, n_rows = _Strata(shares, data.clusters.weights), data.points.n_rows
    size, sample = float(_FIRST_SAMPLE), _Sample(strata.shares)
    while True:
        # Two rows of a stratum are the fewest that show a variance.
        due = np.maximum(2, np.ceil(min(size, n_rows) * strata.shares))
        wanted = np.where(strata.shares > 0, due, 0).astype(np.intp)
        if wanted.sum() > _EXACT_SHARE * n_rows:
            return None
        if (wanted > sample.counts).any():
            codes = strata.draw(np.maximum(wanted - sample.counts, 0), rng)
            sample.add(strata.of_cluster[codes], *_measure(data, codes, rng))
        half_width = sample.half_width(accuracy.confidence)
        if half_width <= accuracy.tolerance:
            scores = _mean_guesses(data) + sample.means(sample.corrections)[strata.of_cluster]
            negative = sample.means(sample.scores < 0)[strata.of_cluster]
            return _result(data, shares, scores, negative, half_width, len(sample.scores))
        # Aim past the target, so that stopping does not select lucky variances.
        size *= min(16, 1.3 * sample.growth_needed(half_width / accuracy.tolerance))


def _mean_guesses(data: Labelled) -> Host:
    """Of each cluster, over all its rows."""
    clusters = data.clusters
    return cluster_means(data.points, clusters, lambda block: [guess(block, clusters)])[0]


def _measure(data: Labelled, codes: Host, rng: np.random.Generator) -> tuple[Host, Host]:
    """The silhouette and the correction of a random row of each of `codes`, which ascend."""
    points, clusters = data.points, data.clusters
    rows = draw(points, points.by_cluster.weights, rng.random(len(codes)), clusters=codes)
    scores = data.scores_of(rows)
    return scores, scores - guess(Block.of_points(rows.points, rows.weights, rows.codes), clusters)


def _result(
    data: Labelled, shares: Host, scores: Host, negative: Host, half_width: float, n_sampled: int
) -> SilhouetteEstimate:
    score, present = float((shares * scores).sum()), shares > 0
    low, middle, high = (min(max(score + side * half_width, -1.0), 1.0) for side in (-1, 0, 1))
    labels, means = data.points.classes[present], scores[present].clip(-1, 1)
    return SilhouetteEstimate(
        score=middle,
        low=low,
        high=high,
        n_sampled=n_sampled,
        exact=half_width == 0,
        n_omitted=data.points.n_omitted,
        negative_share=float((shares * negative).sum()),
        cluster_scores=dict(zip(labels.tolist(), means.tolist(), strict=True)),
    )


class _Strata:
    """Clusters laid end to end, each as long as its share, and cut into strata."""

    def __init__(self, shares: Host, sizes: Host) -> None:
        self._pooled = np.count_nonzero(shares) > _MOST_STRATA
        self._order = np.argsort(sizes, kind="stable")
        self._ends = shares[self._order].cumsum()
        self.of_cluster = np.arange(len(shares))
        if self._pooled:  # A cluster as long as a stratum is alone in its own.
            self.of_cluster[self._order] = self._ends * _MOST_STRATA
        self.shares = np.bincount(self.of_cluster, shares)

    def draw(self, counts: Host, rng: np.random.Generator) -> Host:
        """So many clusters from each stratum, by their shares and in ascending order."""
        strata = np.repeat(np.arange(len(counts)), counts)
        if not self._pooled:
            return strata
        positions = self.shares.cumsum()[strata] - self.shares[strata] * rng.random(len(strata))
        return np.sort(self._order[self._ends[:-1].searchsorted(positions)])


class _Sample:
    """The rows measured so far, for strata with these `shares`."""

    def __init__(self, shares: Host) -> None:
        self.shares, self.counts = shares, np.zeros(len(shares), np.intp)
        self.strata, self.scores, self.corrections = np.empty(0, np.intp), np.empty(0), np.empty(0)

    def add(self, strata: Host, scores: Host, corrections: Host) -> None:
        self.strata = np.append(self.strata, strata)
        self.scores = np.append(self.scores, scores)
        self.corrections = np.append(self.corrections, corrections)
        self.counts = np.bincount(self.strata, minlength=len(self.shares))

    def means(self, values: Host) -> Host:
        return self._sum(values) / np.maximum(self.counts, 1)

    def half_width(self, confidence: float) -> float:
        from scipy.special import stdtrit

        seen, unseen = self._variances()
        variance, noise = seen.sum() + unseen, (seen**2 / np.maximum(self.counts - 1, 1)).sum()
        freedom = variance**2 / max(noise, variance**2 / 1e6)  # Satterthwaite's
        return float(stdtrit(freedom, (1 + confidence) / 2)) * math.sqrt(variance)

    def growth_needed(self, excess: float) -> float:
        """The factor g that divides the half-width by `excess`: its two parts fall as g and g²."""
        seen, unseen = self._variances()
        linear = excess**2 * seen.sum() / (seen.sum() + unseen)
        return float(linear / 2 + math.sqrt(linear**2 / 4 + excess**2 - linear))

    def _variances(self) -> tuple[Host, float]:
        """Of the estimate: from each stratum's sample, and from rows that the sample has missed.

        A small sample of skewed corrections usually misses the rare large ones, and then both its
        mean and its variance are off. So the variance counts one more row than was seen, as far out
        as the largest correction. Outliers are such rows: they spoil every guess but their own.
        """
        deviations = self.corrections - self.means(self.corrections)[self.strata]
        leverage = self.shares / np.maximum(self.counts, 1)
        seen = self.shares * leverage * self._sum(deviations**2) / np.maximum(self.counts - 1, 1)
        farthest = max(_UNSEEN_CORRECTION, np.abs(self.corrections).max())
        return seen, float(farthest * leverage.max()) ** 2

    def _sum(self, values: Host) -> Host:
        return np.bincount(self.strata, values, len(self.shares))
