"""Label rows by a vote among their nearest labelled points."""

import numpy as np

from scalek.kernels.block import Block, Host
from scalek.kernels.cpu.jit import helper, kernel
from scalek.kernels.cpu.simd import (
    first_true,
    lanes_of,
    load_like,
    maximum,
    minimum,
    scratch,
    store,
    where,
)
from scalek.kernels.cpu.staging import Source, buffers_for, pack_from, source_of
from scalek.kernels.cpu.tiles import WIDE_PANELS, WIDE_ROWS, wide_range, wide_splat, wide_squares

_VOTERS = 5


def vote(block: Block, points: Host, codes: Host) -> Host:
    """The commonest code of each row's five nearest `points`, and the least among equals."""
    winners = np.empty(block.n_rows, np.int32)
    _vote(source_of(block), np.ascontiguousarray(points, block.space.dtype), codes, winners)
    return winners


@kernel
def _vote(source: Source, points: Host, codes: Host, winners: Host) -> None:
    buffers, lanes = buffers_for(source), lanes_of(points)
    width = WIDE_PANELS * lanes
    squares, ballots = scratch(points, (_VOTERS, width)), scratch(points, (_VOTERS, width))
    for start in range(0, source.n_rows, len(buffers.rows)):
        count = pack_from(source, start, buffers)
        for r in range(0, count, width):
            _find_voters(points, codes, buffers.panels, r // lanes, squares, ballots)
            for lane in range(width if r + width < count else count - r):
                winners[start + r + lane] = _winner(ballots, lane)


@helper
def _find_voters(
    points: Host, codes: Host, panels: Host, panel: int, squares: Host, ballots: Host
) -> None:
    """For a wide tile of rows, the squared distances and codes of the nearest points, in order."""
    farthest = wide_splat(points, np.inf)
    for rank in range(_VOTERS):
        store(squares, (rank, 0), farthest)
    for first in range(0, len(points), WIDE_ROWS):
        picks = wide_range(first, len(points))
        tile = wide_squares(points, picks, panels, panel)
        for p in range(WIDE_ROWS):
            if first_true(tile[p] < farthest) == squares.shape[1] or first + p >= len(points):
                continue
            square, ballot = tile[p], wide_splat(points, codes[picks[p]])
            for rank in range(_VOTERS):  # Whichever is farther moves on to the next rank.
                held = load_like(square, squares, (rank, 0))
                its_ballot, farthest = load_like(square, ballots, (rank, 0)), minimum(square, held)
                store(squares, (rank, 0), farthest)
                store(ballots, (rank, 0), where(square < held, ballot, its_ballot))
                square, ballot = maximum(square, held), where(square < held, its_ballot, ballot)


@helper
def _winner(ballots: Host, lane: int) -> float:
    winner, most = ballots[0, lane], 0
    for rank in range(_VOTERS):
        code, n_votes = ballots[rank, lane], 0
        for other in range(_VOTERS):
            n_votes += ballots[other, lane] == code
        if n_votes > most or (n_votes == most and code < winner):
            winner, most = code, n_votes
    return winner
