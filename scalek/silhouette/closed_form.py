"""Silhouettes from cluster means alone, in time linear in the rows.

The mean squared distance from x to a cluster is ``|x - mean|² + spread``. That is exact for the
squared Euclidean, cosine and correlation metrics. For the others its square root is close to the
mean distance, which makes it a good first guess.
"""

import numpy as np
from array_api_compat import array_namespace

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.devices import beside, look_up
from scalek.kernels.records import Neighbours
from scalek.silhouette.clusters import Clusters, Widths, score

METRICS = ("sqeuclidean", "cosine", "correlation")


def widths(block: Block, clusters: Clusters) -> Widths:
    """Exact for `METRICS`. Beside the rows."""
    block = _with_codes_placed(block)
    own, other, nearest = _mean_squares(block.precise, clusters, clusters.spreads)
    if block.space.projection:
        own, other = own / 2, other / 2
    return clusters.widths(Neighbours(own, other, nearest), block.codes, block.placed_weights)


def guess(block: Block, clusters: Clusters) -> Array:
    """Roughly each row's silhouette, in the Euclidean or Manhattan metric."""
    block, xp = _with_codes_placed(block), array_namespace(block.rows)
    # A Gaussian's mean absolute deviation is sqrt(2 / pi) of its standard deviation.
    spreads = clusters.spreads * (2 / np.pi if clusters.manhattan else 1)
    own, other, _ = _mean_squares(block, clusters, spreads)
    a_squared, accompanied = clusters.mean_to_others(own, block.codes, block.placed_weights)
    return score(xp.sqrt(a_squared), xp.sqrt(other), accompanied)


def _with_codes_placed(block: Block) -> Block:
    return block._replace(codes=beside(block.codes, block.rows))


def _mean_squares(block: Block, clusters: Clusters, spreads: Host) -> Neighbours:
    """As from `Clusters.reduce_sums`, for squared distances."""
    means = clusters.means.astype(block.space.dtype)
    own, other, nearest = block.kernels.neighbours(block, means, spreads, clusters.manhattan)
    with np.errstate(invalid="ignore"):  # A cluster without weight has no mean distance.
        return Neighbours(own * look_up(clusters.weights, block.codes), other, nearest)
