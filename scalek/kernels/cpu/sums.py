"""Sums of distances by cluster, for the silhouette. No distance is ever stored."""

import numpy as np

from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.candidates import is_needed
from scalek.kernels.cpu.jit import helper, inlined, kernel
from scalek.kernels.cpu.simd import (
    fma,
    lanes_of,
    load,
    load_like,
    scratch,
    splat,
    sqrt,
    store,
    total,
)
from scalek.kernels.cpu.staging import (
    Source,
    pack,
    source_of,
    stage,
    stage_from,
    staged_length,
    weight_of,
)
from scalek.kernels.cpu.tiles import TALL_ROWS, tall_manhattan, tall_picks, tall_squares
from scalek.kernels.records import Pairing

_IN_ORDER = np.empty(0, np.intp)
_PANEL_BYTES = 480 * 1024  # The panels stay in L2.
_MOST_ROWS = 1024  # Bounds how many terms are summed in float32.
_SHARING_FEATURES = 32  # With fewer, empty lanes cost less than sorting out a shared panel.


def distance_sums(block: Block, pairing: Pairing) -> tuple[Host, Host]:
    source, dtype = source_of(block), block.space.dtype
    length = min(_MOST_ROWS, max(1, _PANEL_BYTES // (16 * source.shift.nbytes)) * 16)
    points, weights, needed, order, starts, stops, mutual, manhattan = pairing
    unit = weights.max() or 1.0  # Weights of any size become ones that float32 holds.
    # The kernel goes cluster by cluster, so its tables are transposed.
    transposed = Pairing(
        np.ascontiguousarray(points, dtype),
        (weights / unit).astype(dtype),
        np.ascontiguousarray(needed.T),
        _IN_ORDER if order is None else order,
        starts,
        stops,
        mutual,
        manhattan,
    )
    sums, columns = _distance_sums(source, transposed, length)
    return sums.T, columns if unit == 1 else columns * unit


@kernel
def _distance_sums(source: Source, pairing: Pairing, length: int) -> tuple[Host, Host]:
    """Go through the block's rows in *pieces* of up to `length`. See `_piece_end`."""
    points, order = pairing.points, pairing.order
    lanes, n_columns = lanes_of(points), 0
    for cluster in range(len(pairing.starts)):
        n_columns += pairing.mutual[cluster] * (pairing.stops[cluster] - pairing.starts[cluster])
    sums, columns = scratch(np.float64, pairing.needed.shape), scratch(np.float64, n_columns)
    picks = scratch(np.intp, length)
    rows = scratch(points, (staged_length(source, lanes), len(source.shift)))
    panels = scratch(points, (length // lanes, source.n_features, lanes))
    weights, down = scratch(points, length), scratch(points, length)
    askers, across = scratch(np.intp, len(points)), scratch(points, (2 * TALL_ROWS, lanes))
    column = start = 0
    for cluster in range(len(pairing.starts)):
        start = start if start > pairing.starts[cluster] else pairing.starts[cluster]
        while start < pairing.stops[cluster] and is_needed(pairing.needed, cluster):
            last, stop = _piece_end(pairing, cluster, start, length)
            n_askers, count = _find_askers(pairing.needed, cluster, last, askers), stop - start
            n_panels = (count + lanes - 1) // lanes
            for r in range(n_panels * lanes):
                weights[r], down[r] = r < count, 0
            for r in range(count):
                picks[r] = order[start + r] if len(order) else start + r
            weighted = len(source.weights) > 0 and last == cluster
            unit = _relative_weights(source, picks, count, weights) if weighted else 1.0
            for r in range(0, count, len(rows)):
                n_staged = len(rows) if r + len(rows) < count else count - r
                stage(source, picks[r:], n_staged, rows)
                pack(rows, n_staged, panels[r // lanes :])
            for first in range(0, n_askers, TALL_ROWS):
                _sum_tiles(
                    pairing, askers, first, n_askers, panels, n_panels, weights, across, down
                )
                height = TALL_ROWS if first + TALL_ROWS < n_askers else n_askers - first
                if last == cluster:
                    for t in range(height):
                        sums[cluster, askers[first + t]] += unit * total(load(across, (t, 0)))
                else:  # Each lane holds one plain distance, for whichever cluster owns the row.
                    owner = cluster
                    for r in range(count):
                        while start + r >= pairing.stops[owner]:
                            owner += 1
                        weight = weight_of(source, picks[r])
                        for t in range(height):
                            sums[owner, askers[first + t]] += weight * across[t, r]
            if pairing.mutual[cluster]:
                for r in range(count):
                    columns[column + r] = down[r]
                column += count
            start = stop
    return sums, columns


@helper
def _piece_end(pairing: Pairing, cluster: int, start: int, length: int) -> tuple[int, int]:
    """The last cluster of the piece that begins at `start`, and the row where it stops.

    A piece is of one cluster, or is one panel that a cluster's last rows share with the first rows
    of the next ones. So small clusters leave no lanes empty.
    """
    lanes, stops = lanes_of(pairing.points), pairing.stops
    left = stops[cluster] - start
    if left >= length:
        return cluster, start + length
    if pairing.mutual[cluster] or pairing.points.shape[1] < _SHARING_FEATURES:
        return cluster, start + left
    if left >= lanes:
        return cluster, start + left - left % lanes
    while stops[cluster] < start + lanes:
        following = cluster + 1
        adjoins = following < len(stops) and pairing.starts[following] == stops[cluster]
        if not adjoins or pairing.mutual[following]:
            return cluster, stops[cluster]
        cluster = following
    return cluster, start + lanes


@helper
def _find_askers(needed: Host, first: int, last: int, askers: Host) -> int:
    """List the queries that need any of these clusters, and return how many they are."""
    count = 0
    for query in range(np.uintp(len(askers))):
        asks = needed[np.uintp(first), query]
        for cluster in range(np.uintp(first + 1), np.uintp(last + 1)):
            asks |= needed[cluster, query]
        askers[np.uintp(count)] = query
        count += asks
    return count


@helper
def _relative_weights(source: Source, picks: Host, count: int, weights: Host) -> float:
    """Fill `weights` with the picked rows' shares of the largest of them, and return that."""
    unit = 1e-300
    for r in range(count):
        unit = unit if unit > source.weights[picks[r]] else source.weights[picks[r]]
    for r in range(count):
        weights[r] = source.weights[picks[r]] / unit
    return unit


@inlined
def _sum_tiles(
    pairing: Pairing,
    askers: Host,
    first: int,
    stop: int,
    panels: Host,
    n_panels: int,
    weights: Host,
    across: Host,
    down: Host,
) -> None:
    """One tile's queries against the panels: set the sums `across`, and add to those `down`."""
    points, picks = pairing.points, tall_picks(askers, first, stop)
    for t in range(TALL_ROWS):
        weight = pairing.weights[picks[t]] if first + t < stop else 0
        store(across, (t, 0), splat(points, 0))
        store(across, (TALL_ROWS + t, 0), splat(points, weight))
    for panel in range(n_panels):
        if pairing.manhattan:
            tile = tall_manhattan(points, picks, panels, panel)
        else:
            tile = tall_squares(points, picks, panels, panel)
        at, column = panel * lanes_of(points), splat(points, 0)
        row_weights = load(weights, at)
        for t in range(TALL_ROWS):
            distance = tile[t] if pairing.manhattan else sqrt(tile[t])
            store(across, (t, 0), fma(distance, row_weights, load(across, (t, 0))))
            column = fma(distance, load(across, (TALL_ROWS + t, 0)), column)
        store(down, at, load(down, at) + column)


def column_sums(block: Block, codes: Host, weights: Host, n_clusters: int) -> Host:
    sums = np.empty((block.n_rows, n_clusters))
    _column_sums(source_of(block), codes, weights, sums)
    return sums


@kernel
def _column_sums(source: Source, codes: Host, weights: Host, sums: Host) -> None:
    lanes = lanes_of(source.shift)
    picks, rows = scratch(np.intp, lanes), scratch(source.shift, (lanes, len(source.shift)))
    panel = scratch(rows, (1, source.n_features, lanes))
    running = scratch(sums, (sums.shape[1], lanes))
    for start in range(0, source.n_rows, lanes):
        count = stage_from(source, start, picks, rows)
        pack(rows, count, panel)
        for j in range(np.uintp(source.n_features)):
            for lane in range(0, lanes, lanes_of(sums)):
                so_far = load(running, (codes[j], lane))
                values = load_like(so_far, panel, (0, j, lane))
                store(running, (codes[j], lane), fma(values, weights[j], so_far))
        for cluster in range(len(running)):
            for r in range(count):
                sums[start + r, cluster], running[cluster, r] = running[cluster, r], 0
