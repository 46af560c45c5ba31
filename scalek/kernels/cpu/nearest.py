"""Rows against all centres."""

import numpy as np

from scalek.kernels.block import Block, Host
from scalek.kernels.cpu import screened
from scalek.kernels.cpu.jit import helper, inlined, kernel
from scalek.kernels.cpu.screening import screen_of
from scalek.kernels.cpu.simd import (
    first_true,
    fma,
    lanes_of,
    load_like,
    maximum,
    minimum,
    scratch,
    sqrt,
    store,
    to_dtype_of,
    total,
    where,
)
from scalek.kernels.cpu.staging import (
    Source,
    buffers_for,
    pack_from,
    padded,
    panels_of,
    source_of,
    squared_distance,
    stage_from,
    staged_length,
    weight_of,
)
from scalek.kernels.cpu.tiles import (
    TALL_ROWS,
    WIDE_PANELS,
    WIDE_ROWS,
    tall_manhattan,
    tall_range,
    tall_squares,
    wide_manhattan,
    wide_range,
    wide_splat,
    wide_squares,
)
from scalek.kernels.records import Neighbours

SPARE = 64  # Per-row results have room for a last tile that is not full.


def nearest(block: Block, centers: Host) -> tuple[Host, Host]:
    n_rows, dtype = block.n_rows, block.space.dtype
    labels, squares = np.empty(n_rows + SPARE, np.int32), np.empty(n_rows + SPARE, dtype)
    if (screen := screen_of(centers, dtype)) is None:
        _nearest(source_of(block), np.array(centers, dtype, order="C"), labels, squares)
    else:
        found = screened.NONE_BARRED, squares, labels, squares
        screened.nearest(source_of(block), screen, *found, 0, n_rows)
    return labels[:n_rows], squares[:n_rows]


@kernel
def _nearest(source: Source, centers: Host, labels: Host, squares: Host) -> None:
    buffers, lanes = buffers_for(source), lanes_of(centers)
    length, panels = len(buffers.rows), buffers.panels
    for start in range(0, source.n_rows, length):
        for r in range(0, pack_from(source, start, buffers), WIDE_PANELS * lanes):
            label, best, _ = nearest_two(centers, panels, r // lanes)
            store(labels, start + r, label)
            store(squares, start + r, best)


@inlined
def nearest_two(centers: Host, panels: Host, panel: int) -> tuple[Host, Host, Host]:
    """For a wide tile of rows: the nearest centre, and the two least squared distances."""
    label = wide_splat(centers, 0)
    best = second = wide_splat(centers, np.inf)
    for first in range(0, len(centers), WIDE_ROWS):
        tile = wide_squares(centers, wide_range(first, len(centers)), panels, panel)
        for c in range(WIDE_ROWS):
            if first + c < len(centers):
                squares = tile[c]
                label = where(squares < best, first + c, label)
                second = minimum(maximum(squares, best), second)
                best = minimum(squares, best)
    return label, best, second


def neighbours(block: Block, centers: Host, offsets: Host, manhattan: bool) -> Neighbours:
    n_rows, dtype = block.n_rows, block.space.dtype
    codes = np.zeros(n_rows + SPARE, np.int32)
    codes[:n_rows] = block.codes
    own, other = np.empty((2, len(codes)), dtype)
    found = Neighbours(own, other, np.empty_like(codes))
    terms = np.array([np.ones(len(centers)), offsets], dtype)
    centers = np.array(centers, dtype, order="C")
    _neighbours(source_of(block), codes, centers, terms, manhattan, found)
    return Neighbours(*(values[:n_rows] for values in found))


@kernel
def _neighbours(
    source: Source, codes: Host, centers: Host, terms: Host, manhattan: bool, found: Neighbours
) -> None:
    buffers, lanes = buffers_for(source), lanes_of(centers)
    length, panels = len(buffers.rows), buffers.panels
    for start in range(0, source.n_rows, length):
        for r in range(0, pack_from(source, start, buffers), WIDE_PANELS * lanes):
            compare_clusters(centers, terms, manhattan, panels, r // lanes, codes, start + r, found)


@helper
def compare_clusters(
    centers: Host,
    terms: Host,
    manhattan: bool,
    panels: Host,
    panel: int,
    codes: Host,
    row: int,
    found: Neighbours,
) -> None:
    """Fill `found` for a wide tile. Cluster c costs ``terms[0, c] * distance² + terms[1, c]``."""
    own = cluster = wide_splat(centers, 0)
    other = wide_splat(centers, np.inf)
    code = load_like(own, codes, row)
    for first in range(0, len(centers), WIDE_ROWS):
        picks = wide_range(first, len(centers))
        if manhattan:
            tile = wide_manhattan(centers, picks, panels, panel)
        else:
            tile = wide_squares(centers, picks, panels, panel)
        for c in range(WIDE_ROWS):
            squares = tile[c] * tile[c] if manhattan else tile[c]
            cost = fma(squares, terms[0, np.uintp(picks[c])], terms[1, np.uintp(picks[c])])
            own = where(code == picks[c], cost, own)
            cost = where(code == picks[c], np.inf, cost)
            cluster = where(cost < other, picks[c], cluster)
            other = minimum(cost, other)
    store(found.own, row, own)
    store(found.other, row, other)
    store(found.cluster, row, cluster)


def potentials(block: Block, candidates: Host, closest: Host) -> Host:
    if (screen := screen_of(candidates, block.space.dtype)) is not None:
        return screened.potentials(source_of(block), screen, closest)
    points = np.array(candidates, block.space.dtype, order="C")
    return _potentials(source_of(block), points, closest)


@kernel
def _potentials(source: Source, candidates: Host, closest: Host) -> Host:
    buffers, lanes = buffers_for(source), lanes_of(candidates)
    length, panels = len(buffers.rows), buffers.panels
    caps, weights = scratch(candidates, length), scratch(np.float64, length)
    result, before = scratch(np.float64, len(candidates)), 0.0
    for start in range(0, source.n_rows, length):
        count = pack_from(source, start, buffers)
        for r in range(length):
            caps[r] = closest[start + r] if r < count else 0
            weights[r] = weight_of(source, start + r) if r < count else 0
        for r in range(0, count, WIDE_PANELS * lanes):
            cap = load_like(wide_splat(candidates, 0), caps, r)
            precise_cap = to_dtype_of(result, cap)
            weight = load_like(precise_cap, weights, r)
            before += total(precise_cap * weight)
            for first in range(0, len(candidates), WIDE_ROWS):
                picks = wide_range(first, len(candidates))
                tile = wide_squares(candidates, picks, panels, r // lanes)
                for c in range(WIDE_ROWS):
                    gains = first_true(tile[c] < cap) < WIDE_PANELS * lanes  # Seldom, among many.
                    if gains and first + c < len(candidates):
                        squares = to_dtype_of(result, minimum(tile[c], cap))
                        result[first + c] -= total((precise_cap - squares) * weight)
    for c in range(len(result)):
        result[c] += before
    return result


def distances(block: Block, centers: Host, metric: str, room: Host | None = None) -> Host:
    dtype, shape = block.space.dtype, (block.n_rows, len(centers))
    result = np.empty(shape, dtype) if room is None or room.dtype != dtype else room
    flags = metric == "manhattan", metric == "euclidean"
    _distances(source_of(block), panels_of(centers, dtype), len(centers), *flags, result.ravel())
    return result


@kernel
def _distances(
    source: Source, panels: Host, n_centers: int, manhattan: bool, root: bool, result: Host
) -> None:
    length, lanes = 4 * TALL_ROWS, lanes_of(panels)
    picks, rows = scratch(np.intp, length), scratch(panels, (length, len(source.shift)))
    spare = scratch(panels, lanes)
    for start in range(0, source.n_rows, length):
        count = stage_from(source, start, picks, rows)
        # The last panel's spare lanes spill into the next row, so that panel goes first.
        for panel in range(len(panels) - 1, -1, -1):
            for first in range(0, count, TALL_ROWS):
                which = tall_range(first, count)
                if manhattan:
                    tile = tall_manhattan(rows, which, panels, panel)
                else:
                    tile = tall_squares(rows, which, panels, panel)
                for r in range(TALL_ROWS):
                    at = (start + which[r]) * n_centers + panel * lanes
                    values = sqrt(tile[r]) if root else tile[r]
                    if at + lanes <= len(result):
                        store(result, at, values)
                    else:
                        _store_end(result, at, values, spare)


@helper
def _store_end(result: Host, at: int, values: Host, spare: Host) -> None:
    store(spare, 0, values)
    for lane in range(len(result) - at):
        result[at + lane] = spare[lane]


def errors(block: Block, centers: Host, labels: Host) -> Host:
    squares = np.empty(block.n_rows, block.space.dtype)
    _errors(source_of(block), padded(centers, block.space.dtype), labels, squares)
    return squares


@kernel
def _errors(source: Source, centers: Host, labels: Host, squares: Host) -> None:
    length = staged_length(source, lanes_of(centers))
    picks, rows = scratch(np.intp, length), scratch(centers, (length, len(source.shift)))
    for start in range(0, source.n_rows, length):
        for r in range(stage_from(source, start, picks, rows)):
            row = np.uintp(start + r)
            squares[row] = squared_distance(rows, r, centers, labels[row])
