"""Which clusters a row needs. `scalek.kernels.portable.pruning` derives the bounds."""

import numpy as np

from scalek.kernels.block import Block, Host
from scalek.kernels.cpu import candidates
from scalek.kernels.cpu.host import lower_gram, products
from scalek.kernels.cpu.nearest import distances
from scalek.kernels.cpu.staging import take
from scalek.kernels.records import Neighbours, Shapes

_CHUNK_ROWS = 512
_CHUNK_ELEMENTS = 2**17


def needed(
    block: Block, means: Host, spreads: Host, manhattan: bool, shapes: Shapes | None
) -> Host:
    lower = distances(block.precise, means, "manhattan" if manhattan else "sqeuclidean")
    ceilings, wanted = np.empty(len(lower)), np.empty(lower.shape, bool)
    reach = np.sqrt(spreads) if manhattan else spreads
    candidates.by_jensen(lower, reach, block.codes, ceilings, wanted)
    if shapes is None:
        return wanted
    in_doubt = wanted[:, shapes.clusters].any(axis=0)
    shaped, fourth, eigenvalue, vectors = (values[in_doubt] for values in shapes)
    origin = block.rows[0].astype(np.float64)  # Nearby, so little cancels.
    vectors = vectors / np.sqrt(spreads[shaped])[:, None, None]
    along = products(block.rows - origin, vectors.reshape(-1, len(origin)))
    along = np.ascontiguousarray(along.reshape(len(lower), len(shaped), 2))
    of_means = np.einsum("cvj,cj->cv", vectors, means[shaped] - origin)
    terms = np.column_stack([spreads[shaped], fourth, eigenvalue, of_means])
    candidates.by_holder(lower, along, shaped, terms, block.codes, ceilings, wanted)
    return wanted


def higher_moments(
    block: Block, rows: range, mean: Host, unit: float, weight: float
) -> tuple[float, Host, Host]:
    fourth, third, covariance = 0.0, np.zeros(len(mean)), np.zeros((len(mean),) * 2, np.float32)
    step = max(_CHUNK_ROWS, _CHUNK_ELEMENTS // (len(mean) + 16))
    for first in rows[::step]:
        members = np.arange(first, min(first + step, rows.stop))
        shares = (
            np.ones(len(members)) if block.weights is None else block.weights[members]
        ) / weight
        offsets = take(block, members) - mean
        excess = np.einsum("ij,ij->i", offsets, offsets) / unit**2 - 1
        fourth += np.einsum("i,i,i", shares, excess, excess)
        third += np.einsum("i,ij->j", shares * excess / unit, offsets)
        offsets *= (np.sqrt(shares) / unit)[:, None]
        covariance += lower_gram(offsets)
    return fourth, third, covariance


def least_means(sums: Host, weights: Host, wanted: Host, codes: Host) -> Neighbours:
    least, nearest = np.empty(len(sums)), np.empty(len(sums), np.intp)
    candidates.least_means(sums, weights, wanted, codes, least, nearest)
    return Neighbours(sums[np.arange(len(sums)), codes], least, nearest)
