"""Routines for arrays that are on the host whatever the backend."""

import numpy as np

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import kernel
from scalek.kernels.cpu.simd import lanes_of, store
from scalek.kernels.cpu.staging import padded, panels_of
from scalek.kernels.cpu.tiles import TALL_ROWS, tall_products, tall_range
from scalek.kernels.records import COUNT, LEAST_DIRECTION, SUMS, WEIGHT, Update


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


def recenter(totals: Host, origin: Host, centers: Host, spherical: bool) -> Update:
    update = Update(np.array(centers, order="C"), np.zeros((2, len(centers))))
    _recenter(np.ascontiguousarray(totals), origin, spherical, *update)
    return update


@kernel
def _recenter(totals: Host, origin: Host, spherical: bool, centers: Host, report: Host) -> None:
    for c in range(len(centers)):
        report[1, c] = totals[c, COUNT]
        weight, length = totals[c, WEIGHT], 0.0 if spherical else 1.0
        for j in range(len(origin) if spherical else 0):
            length += (totals[c, SUMS + j] / weight + origin[j]) ** 2
        if weight > 0 and totals[c, COUNT] > 0 and length > LEAST_DIRECTION:
            shrink, square = 1 / np.sqrt(length), 0.0
            for j in range(len(origin)):
                before = np.float64(centers[c, j])
                centers[c, j] = (totals[c, SUMS + j] / weight + origin[j]) * shrink
                square += (centers[c, j] - before) ** 2
            report[0, c] = square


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
                    if step == 1 or overlap != mode:  # The mode counts once.
                        mass += odds
                        if overlap:
                            information += odds * overlap * np.log(n * overlap / (a * b))
                    only_a, only_b, neither = a - overlap, b - overlap, n - a - b + overlap
                    if step == 1:
                        odds *= only_a * only_b / ((overlap + 1) * (neither + 1))
                    else:
                        odds *= overlap * neither / ((only_a + 1) * (only_b + 1))
                    overlap += step
            result += repeats_a[i] * repeats_b[j] * information / mass
    return result / n
