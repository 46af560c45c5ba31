"""The gap statistic (Tibshirani et al. 2001), which can find that there is only one cluster."""

from collections.abc import Sequence

import numpy as np

from scalek.data import Points
from scalek.data.drawing import all_rows, draw
from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.partition import Sample
from scalek.kmeans.search import search
from scalek.progress import progress

_ROWS = 2000
_REFERENCES = 20


def gaps(points: Points, ks: Sequence[int], rng: np.random.Generator) -> tuple[Host, Host]:
    """For each k, how far log SSE lies below that of uniform data, and the error of that.

    Both are measured on equally many rows, with the same search. The uniform data fills a box
    along the principal axes of the real data.
    """
    size = max(_ROWS, 20 * max(ks))
    if points.n_rows <= size:
        rows = all_rows(points)
        sample, weights = rows.points[rows.weights > 0], rows.weights[rows.weights > 0]
    else:
        sample, weights = draw(points, points.block_weights, rng.random(size)).points, np.ones(size)
    centred = sample - sample.mean(axis=0, dtype=np.float64)
    rotated = centred @ np.linalg.svd(centred, full_matrices=False).Vh.T
    with progress("Gap statistic", _REFERENCES) as report:
        observed, references = _log_sse(rotated, weights, ks, rng), []
        for _ in range(_REFERENCES):
            uniform = rng.uniform(rotated.min(axis=0), rotated.max(axis=0), rotated.shape)
            references.append(_log_sse(uniform, weights, ks, rng))
            report(1)
    with np.errstate(invalid="ignore"):  # Where k clusters fit perfectly.
        spread = np.std(references, axis=0) * np.sqrt(1 + 1 / _REFERENCES)
        return np.mean(references, axis=0) - observed, spread


def first_sufficient(ks: Sequence[int], gap: Host, error: Host) -> int:
    """The least k whose gap is within an error of the largest."""
    if np.isnan(gap).all():
        return ks[0]
    best = np.nanargmax(gap)
    return ks[int((gap >= gap[best] - error[best]).argmax())]


def _log_sse(sample: Host, weights: Host, ks: Sequence[int], rng: np.random.Generator) -> Host:
    block = Block.of_points(sample, weights)
    laid_out = Sample.of(block, np.arange(len(sample)))
    found = (search(laid_out, k, len(sample), rng)[0] for k in ks)
    sse = [(weights * block.kernels.nearest(block, centers)[1]).sum() for centers in found]
    with np.errstate(divide="ignore"):
        return np.log(sse)
