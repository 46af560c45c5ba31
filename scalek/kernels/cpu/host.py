"""Routines for arrays that are on the host whatever the backend."""

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import kernel
from scalek.kernels.cpu.simd import lanes_of, store
from scalek.kernels.cpu.staging import padded, panels_of
from scalek.kernels.cpu.tiles import TALL_ROWS, tall_products, tall_range
from scalek.kernels.records import COUNT, SUMS, WEIGHT


def order_by_cluster(codes: Host, n_clusters: int) -> tuple[Host, Host]:
    """A stable sort of the rows by cluster, and the edges between the clusters in that order."""
    order, edges = np.empty(len(codes), np.intp), np.zeros(n_clusters + 2, np.intp)
    _count_sort(codes.view(np.uint32), order, edges)
    return order, edges[:-1]


@kernel
def _count_sort(codes: Host, order: Host, edges: Host) -> None:
    for code in codes:
        edges[code + 2] += 1
    for cluster in range(2, len(edges)):
        edges[cluster] += edges[cluster - 1]
    for row in range(len(codes)):
        order[edges[codes[row] + 1]] = row
        edges[codes[row] + 1] += 1


def means_of(totals: Host, origin: Host, centers: Host, spherical: bool) -> Host:
    """Each cluster's mean, or the direction of that. One that has neither keeps its centre."""
    means = np.array(centers, order="C")
    _means(totals, origin.astype(np.float64), spherical, means)
    return means


@kernel
def _means(totals: Host, origin: Host, spherical: bool, means: Host) -> None:
    for cluster in range(len(means)):
        weight, sums, square = totals[cluster, WEIGHT], totals[cluster, SUMS:], 0.0
        for j in range(len(origin) if spherical else 0):
            square += (sums[j] / weight + origin[j]) ** 2
        if weight > 0 and totals[cluster, COUNT] > 0 and (square > 1e-24 or not spherical):
            shrink = 1 / np.sqrt(square) if spherical else 1.0
            for j in range(len(origin)):
                means[cluster, j] = (sums[j] / weight + origin[j]) * shrink


def squared_steps(before: Host, after: Host) -> Host:
    """How far each centre has moved, squared, in float64."""
    steps = np.subtract(after, before).astype(np.float64, copy=False)
    return np.einsum("ij,ij->i", steps, steps)


def products(first: Host, second: Host) -> Host:
    """``first @ second.T`` on this thread alone, which BLAS does not promise."""
    panels = panels_of(second, first.dtype)
    result = np.empty((len(first), len(panels) * panels.shape[2]), first.dtype)
    _products(np.array(first, order="C"), panels, False, result)
    return result[:, : len(second)]


def lower_gram(rows: Host) -> Host:
    """``rows.T @ rows`` in float32. Only the lower triangle is sure to be filled."""
    wide = padded(rows, np.dtype(np.float32))
    panels = wide.reshape(len(rows), -1, 16).transpose(1, 0, 2).copy()
    result = np.zeros((rows.shape[1], wide.shape[1]), np.float32)
    _products(wide.T[: rows.shape[1]].copy(), panels, True, result)
    return result[:, : rows.shape[1]]


@kernel
def _products(rows: Host, panels: Host, lower: bool, result: Host) -> None:
    for panel in range(len(panels)):
        column = panel * lanes_of(result)
        for first in range(column if lower else 0, len(rows), TALL_ROWS):
            picks = tall_range(first, len(rows))
            tile = tall_products(rows, picks, panels, panel)
            for t in range(TALL_ROWS):
                store(result, (picks[t], column), tile[t])


@kernel
def expected_information(
    sizes_a: Host, repeats_a: Host, sizes_b: Host, repeats_b: Host, n: float
) -> float:
    """The mean mutual information of shuffled labels, from distinct cluster sizes as floats.

    Each pair's overlap is hypergeometric. Its odds are built up from the mode outward, until they
    no longer count, which needs no factorials.
    """
    result = 0.0
    for i in range(len(sizes_a)):
        for j in range(len(sizes_b)):
            a, b = sizes_a[i], sizes_b[j]
            mode = np.floor((a + 1) * (b + 1) / (n + 2))
            mass = information = 0.0
            for step in (1, -1):
                overlap, odds = mode, 1.0
                while odds > 1e-18:
                    if step == 1 or overlap != mode:
                        mass += odds
                        information += (
                            odds * overlap * np.log(n * overlap / (a * b)) if overlap else 0
                        )
                    if step == 1:
                        odds *= (
                            (a - overlap)
                            * (b - overlap)
                            / ((overlap + 1) * (n - a - b + overlap + 1))
                        )
                    else:
                        odds *= (
                            overlap
                            * (n - a - b + overlap)
                            / ((a - overlap + 1) * (b - overlap + 1))
                        )
                    overlap += step
            result += repeats_a[i] * repeats_b[j] * information / mass
    return result / n
