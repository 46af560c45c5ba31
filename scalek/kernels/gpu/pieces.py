"""Cut clusters into pieces for programs to sum, and add the pieces up in a fixed order."""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Host
from scalek.kernels.devices import beside
from scalek.kernels.gpu.launch import Tensor, Tiling, launch, tiles

PADDED = tl.constexpr(128)  # Copies of pieces are whole tiles long, so they need no masks.


class Pieces(NamedTuple):
    """Stretches of a block's rows, once those are in order of cluster. By default, one."""

    order: Tensor = None  # None if they are in that order already.
    starts: Tensor = None
    stops: Tensor = None
    clusters: Tensor = None
    slots: Tensor = None  # Where each begins in a padded copy, in units of `PADDED`.


class Cut(NamedTuple):
    pieces: Pieces
    edges: Array  # Between the clusters, among the pieces.
    n_padded: int  # Rows of a padded copy.


def cut(rows: Array, order: Array, starts: Host, stops: Host, longest: int) -> Cut:
    """Near-equal pieces of each cluster."""
    lengths = (stops - starts).astype(np.int64)
    counts = -(-lengths // longest)
    edges = np.append(0, counts.cumsum())
    clusters = np.repeat(np.arange(len(counts)), counts)
    ranks = np.arange(len(clusters)) - edges[clusters] + np.array([[0], [1]])
    first, stop = starts[clusters] + lengths[clusters] * ranks // counts[clusters]
    slots = np.append(0, -((first - stop) // PADDED.value)).cumsum()
    *fields, edges = (
        beside(v.astype(np.int32), rows) for v in (first, stop, clusters, slots, edges)
    )
    return Cut(Pieces(order, *fields), edges, int(slots[-1]) * PADDED.value)


@triton.jit
def rows_at(order: Tensor, positions: Tensor) -> Tensor:
    if order is not None:
        positions = tl.load(order + positions)
    return positions


def by_cluster(partial: Array, edges: Array) -> Array:
    """Sum a float64 table with a row per piece into one with a row per cluster."""
    n_clusters, width, tiling = len(edges) - 1, partial.shape[1], Tiling(16, features=64)
    sums = array_namespace(partial).empty((n_clusters, width), dtype=np.float64)
    launch(_add_up, n_clusters * tiles(width, tiling.features), tiling, partial, edges, width, sums)
    return sums


@triton.jit
def _add_up(
    partial: Tensor, edges: Tensor, width: Tensor, sums: Tensor, TILE: tl.constexpr
) -> None:
    n_tiles = tl.cdiv(width, TILE.features)
    cluster = tl.program_id(0) // n_tiles
    columns = tl.program_id(0) % n_tiles * TILE.features + tl.arange(0, TILE.features)
    stop, total = tl.load(edges + cluster + 1), tl.zeros((TILE.rows, TILE.features), tl.float64)
    for first in range(tl.load(edges + cluster), stop, TILE.rows):
        pieces = first + tl.arange(0, TILE.rows)[:, None].to(tl.int64)
        exists = (pieces < stop) & (columns < width)[None, :]
        total += tl.load(partial + pieces * width + columns[None, :], exists, 0)
    tl.store(sums + cluster.to(tl.int64) * width + columns, tl.sum(total, 0), columns < width)
