"""The exact silhouette on one copy of the rows, sorted by cluster.

A task takes a *strip* of consecutive rows against the clusters that those rows need. Two
savings compete. Pruning skips a row against a cluster. Symmetry uses each distance for both its
rows, but only if none is skipped. So each pair of large clusters takes whichever leaves less: a
*mutual* pair is computed whole by the strips of the earlier cluster, which also report the sums
down the later one's columns. A large cluster is always mutual with itself.
"""

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from scalek.data import Points
from scalek.kernels.block import Block, Host, Space
from scalek.kernels.cpu.host import order_by_cluster
from scalek.kernels.devices import beside
from scalek.kernels.records import Neighbours, Pairing, Shapes
from scalek.progress import progress
from scalek.settings import current
from scalek.silhouette.clusters import Clusters, Scored, pair_work
from scalek.silhouette.pruning import candidates, every_cluster, shape
from scalek.silhouette.streaming import queries_at_once

_LONGEST_STRIP, _LONGEST_SPAN = 4096, 16_384
_LARGE_CLUSTER = 128
_MOST_LARGE_CLUSTERS = 1024
_SHAPED_FEATURES = 6  # With fewer, the plain bounds are as tight.
_WIDE_FEATURES = 32  # With fewer, the sums of tiny clusters cost more than their distances.
_PROBES = 48  # Rows of a cluster that show which others it needs.
_PLANNED_WORK = 3 * 10**8  # With fewer multiplications, planning costs more than it saves.


class _Span(NamedTuple):
    start: int
    stop: int
    cluster: int | None  # The large cluster that it is part of, or None for small ones.

    def cut(self, longest: int) -> list["_Span"]:
        length = self.stop - self.start
        count = math.ceil(length / longest)
        cuts = [self.start + length * i // count for i in range(count)]
        return [_Span(*ends, self.cluster) for ends in pairwise([*cuts, self.stop])]


class _Plan(NamedTuple):
    clusters: Clusters
    edges: Host
    strip: int  # Rows
    prunes: bool
    shapes: Shapes | None
    partners: dict[int, Host]  # For each large cluster, those that it is mutual with.


def fits(points: Points) -> bool:
    """The copy is made in one place from all the blocks, and then every worker holds it."""
    row_bytes = 2 * points.n_features * points.space.dtype.itemsize + 96
    room = min(current().planning_memory * 3 / 4, points.backend.worker_memory / 4)
    return points.n_rows * row_bytes <= room


def all_against_all(points: Points, clusters: Clusters) -> list[tuple[int, Scored]]:
    """Own sums and nearest other clusters of every row, as one batch and its length."""
    backend, edges = points.backend, np.append(0, clusters.members.cumsum())
    sheet = points.share(partial(_sorted_copy, n_clusters=len(clusters)))
    strip, prunes = _strip_length(points, len(clusters)), _pruning_pays(points, len(clusters))
    plan = _Plan(clusters, edges, strip, prunes, shapes=None, partners={})
    large = _large_clusters(points, plan)
    # On a device, threads that share a column would have to wait for each other.
    paired = large[:0] if points.on_device else large
    spans, shapes = _spans(points, plan, paired), _shapes(points, plan, large, sheet)
    groups = _probed_groups(points, plan, paired)
    needs = backend.collect(_needs, groups, sheet, plan, shapes, paired)
    plan = backend.call(_completed, plan, shapes, paired, needs)
    with progress("Silhouette", points.n_rows) as report:
        empty = backend.call(_Tally.empty, plan)
        tally = backend.tally(
            _score_span, spans, empty, lambda result: report(len(result[1].own)), sheet, plan
        )
    return [(points.n_rows, backend.call(_in_input_order, tally, sheet))]


def _sorted_copy(blocks: list[Block], n_clusters: int) -> Block:
    """Attached to it is the place of each input row."""
    first, xp = blocks[0], array_namespace(blocks[0].rows)
    codes = np.concatenate([block.codes for block in blocks])
    order, _ = order_by_cluster(codes, n_clusters)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    weights = None if first.weights is None else np.concatenate([b.weights for b in blocks])[order]
    if isinstance(first.rows, np.ndarray):  # One copy; the array API cannot scatter, and needs two.
        dtype = np.result_type(*{block.rows.dtype for block in blocks})
        rows, start = np.empty((len(order), first.rows.shape[1]), dtype), 0
        for block in blocks:
            rows[places[start : start + block.n_rows]] = block.rows
            start += block.n_rows
    else:
        joined = xp.concat([block.rows for block in blocks])
        rows = xp.take(joined, beside(order, joined), axis=0)
    sheet = Block(rows, first.space, weights, codes[order], portable=first.portable)
    return sheet._replace(attached=places).with_weights_placed()


def _in_input_order(tally: "_Tally", sheet: Block) -> Scored:
    places = sheet.attached
    weights = None if sheet.weights is None else sheet.weights[places]
    return Scored(sheet.codes[places], weights, Neighbours(*(v[places] for v in tally.found)))


def _strip_length(points: Points, n_clusters: int) -> int:
    most = queries_at_once(points, n_clusters, points.n_rows, points.on_device)
    return most if points.on_device else min(most, _LONGEST_STRIP, max(384, points.n_rows // 16))


def _pruning_pays(points: Points, n_clusters: int) -> bool:
    """A row needs both of two clusters, and very many cost as much to bound as to measure."""
    if points.on_device:
        return True
    cost = n_clusters * 8 / points.space.dtype.itemsize / points.n_rows  # Bounds are in float64.
    return n_clusters > 2 and (points.n_features < _WIDE_FEATURES or cost < 0.6)


def _large_clusters(points: Points, plan: _Plan) -> Host:
    """Those that are worth planning for."""
    least = max(_LARGE_CLUSTER, points.n_rows // _MOST_LARGE_CLUSTERS)
    pays = pair_work(points) >= _PLANNED_WORK
    return np.flatnonzero(pays & (np.diff(plan.edges) >= least) & (plan.clusters.counts > 0))


def _shapes(points: Points, plan: _Plan, large: Host, sheet: Block) -> Shapes | None:
    clusters = plan.clusters
    shaped = large[clusters.spreads[large] > 0]
    pays = len(clusters) > 2 and _SHAPED_FEATURES <= points.n_features < points.n_rows / 16
    if not (pays and len(shaped)) or clusters.manhattan:
        return None
    each = points.backend.collect(shape, shaped.tolist(), sheet, plan.edges, clusters)
    return points.backend.call(Shapes.join, each)


def _probed_groups(points: Points, plan: _Plan, paired: Host) -> list[Host]:
    step = max(1, queries_at_once(points, len(plan.clusters), len(plan.clusters)) // _PROBES)
    return [paired[start : start + step] for start in range(0, len(paired), step)]


def _needs(group: Host, sheet: Block, plan: _Plan, shapes: Shapes | None, paired: Host) -> Host:
    """For each cluster of a group, the share of its rows that need each of `paired`."""
    probes = np.linspace(plan.edges[group], plan.edges[group + 1] - 1, _PROBES, dtype=np.intp).T
    queries = _queries(sheet, probes.ravel())
    needed = candidates(queries, plan.clusters, shapes)
    return needed[:, paired].reshape(len(group), _PROBES, -1).mean(axis=1)


def _completed(plan: _Plan, shapes: Shapes | None, paired: Host, needs: list[Host]) -> _Plan:
    shares = np.concatenate([np.empty((0, len(paired))), *needs])
    mutual = shares + shares.T > 1  # On the diagonal it is 2.
    partners = {c: paired[row] for c, row in zip(paired.tolist(), mutual, strict=True)}
    return plan._replace(shapes=shapes, partners=partners)


def _spans(points: Points, plan: _Plan, paired: Host) -> list[_Span]:
    n_rows, edges = points.n_rows, plan.edges.tolist()
    longest = plan.strip
    if points.backend.postpones:  # Each result is then stored or sent on, so they are fewer.
        longest = max(longest, min(n_rows // 48, _LONGEST_SPAN))
    whole, done = [], 0
    for cluster in paired.tolist():
        start, stop = edges[cluster : cluster + 2]
        whole += [_Span(done, start, None), _Span(start, stop, cluster)]
        done = stop
    return [part for span in [*whole, _Span(done, n_rows, None)] for part in span.cut(longest)]


def _score_span(span: _Span, sheet: Block, plan: _Plan) -> tuple[_Span, Neighbours, Host]:
    """Also returns column sums: for the rest of its cluster, then for its later partners."""
    strips = span.cut(plan.strip)
    found, columns = _score_strip(strips[0], sheet, plan)
    parts = [found]
    for strip in strips[1:]:
        found, more = _score_strip(strip, sheet, plan)
        length = strip.stop - strip.start
        if span.cluster is not None:
            found.own[:] += columns[:length]
            columns = columns[length:] + more
        parts.append(found)
    return span, Neighbours.join(parts), columns


def _score_strip(strip: _Span, sheet: Block, plan: _Plan) -> tuple[Neighbours, Host]:
    queries, clusters = _queries(sheet, np.arange(strip.start, strip.stop)), plan.clusters
    if plan.prunes:
        needed = candidates(queries, clusters, plan.shapes)
    else:
        needed = every_cluster(queries.n_rows, clusters)
    starts, mutual = plan.edges[:-1].copy(), np.zeros(len(clusters), bool)
    if strip.cluster is not None:
        partners = plan.partners[strip.cluster]
        needed[:, partners] = mutual[partners] = partners >= strip.cluster
        starts[strip.cluster] = strip.start
    weights, stops = queries.all_weights, plan.edges[1:]
    pairing = Pairing(
        queries.rows, weights, needed, None, starts, stops, mutual, clusters.manhattan
    )
    sums, columns = sheet.kernels.distance_sums(sheet, pairing)
    # The strip's own columns say nothing that its rows have not.
    found = queries.kernels.least_means(sums, clusters.weights, needed, queries.codes)
    return found, columns[queries.n_rows :]


def _queries(sheet: Block, rows: Host) -> Block:
    """Some rows as plain points, on the sheet's device."""
    points = sheet.kernels.take(sheet, rows)
    space = Space.plain(points.shape[1], sheet.space.dtype)
    weights = None if sheet.weights is None else sheet.weights[rows]
    return Block(points, space, weights, sheet.codes[rows], portable=sheet.portable)


class _Tally(NamedTuple):
    """Puts the spans' results together, in their order."""

    plan: _Plan
    found: Neighbours
    columns: Host  # Of the current cluster's later partners, so far.

    @classmethod
    def empty(cls, plan: _Plan) -> "_Tally":
        n_rows = plan.edges[-1]
        found = Neighbours(np.zeros(n_rows), np.full(n_rows, np.inf), np.zeros(n_rows, np.intp))
        return cls(plan, found, np.zeros(n_rows if plan.partners else 0))

    def copy(self) -> "_Tally":
        return _Tally(self.plan, Neighbours(*map(np.copy, self.found)), self.columns.copy())

    def add(self, result: tuple[_Span, Neighbours, Host]) -> None:
        span, found, columns = result
        self.found.own[span.start : span.stop] += found.own
        self._offer(slice(span.start, span.stop), found.other, found.cluster)
        if span.cluster is None:
            return
        edges, partners = self.plan.edges, self.plan.partners[span.cluster]
        end = edges[span.cluster + 1]
        self.found.own[span.stop : end] += columns[: end - span.stop]
        later = self.columns[: len(columns) - (end - span.stop)]
        later += columns[end - span.stop :]
        if span.stop == end:
            means = later / self.plan.clusters.weights[span.cluster]
            later[:] = 0
            for partner in partners[partners > span.cluster]:
                size = edges[partner + 1] - edges[partner]
                self._offer(slice(edges[partner], edges[partner + 1]), means[:size], span.cluster)
                means = means[size:]

    def _offer(self, rows: slice, means: Host, cluster: Host | int) -> None:
        best, nearest = self.found.other[rows], self.found.cluster[rows]
        better = (means < best) | ((means == best) & (cluster < nearest))
        nearest[:] = np.where(better, cluster, nearest)
        np.minimum(best, means, out=best)
