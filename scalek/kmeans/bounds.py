"""Decide which distance bounds a fit keeps, and follow the centres for them."""

import math

import numpy as np
from array_api_compat import array_namespace

from scalek.data import Points
from scalek.kernels.block import Array, Host
from scalek.kernels.devices import beside
from scalek.kernels.records import Travel
from scalek.settings import current

_LEAST_WORK = 10**6  # Below this many multiplications a pass, bookkeeping costs more.
_LEAST_FEATURES = 48  # With fewer, a row is cheaper to compare with every centre than by groups,
_LEAST_VALUES = 14_000  # and so it is where the centres hold fewer values than this.


def start_travel(points: Points, centers: Host) -> Travel | None:
    """As many groups as pay and as the memory budget holds; None for no bounds at all."""
    (n_clusters, n_features), itemsize = centers.shape, centers.itemsize
    work = points.n_rows * n_clusters * (n_features + 8)
    if work < _LEAST_WORK or not points.backend.keeps_state:
        return None
    if points.on_device:  # Tensor cores take all centres in one stride, so groups would not pay.
        return Travel(np.arange(n_clusters)[None], np.zeros(n_clusters), np.zeros(1))
    size = 64 // itemsize  # A group is a whole number of vectors.
    most = n_features // 2 if n_features >= _LEAST_FEATURES and centers.size >= _LEAST_VALUES else 1
    while True:
        n_groups = math.ceil(n_clusters / size)
        n_bytes = points.n_rows * (n_groups + (n_groups > 1)) * itemsize
        if n_groups <= most and current().allows_cache(n_bytes):
            return Travel(_group(centers, n_groups, size), np.zeros(n_clusters), np.zeros(n_groups))
        if n_groups == 1:
            return None
        size *= 2


def advance(travel: Travel, steps: Array) -> Travel:
    """Add one iteration, in which the centres moved by `steps`. It follows them to a device."""
    groups, of_center, of_group = travel
    if isinstance(of_center, np.ndarray):
        of_center, of_group = beside(of_center, steps), beside(of_group, steps)
    steps = beside(steps, of_center)
    if len(groups) == 1:
        longest = array_namespace(steps).max(steps)
    else:
        longest = np.append(steps, 0)[groups].max(axis=1)
    return Travel(groups, of_center + steps, of_group + longest)


def _group(centers: Host, n_groups: int, size: int) -> Host:
    """Put centres that are close together in one group, so that a row needs few groups."""
    groups = np.full(n_groups * size, -1)
    groups[: len(centers)] = _bisect(centers, np.arange(len(centers)), size)
    return groups.reshape(n_groups, size)


def _bisect(centers: Host, members: Host, size: int) -> Host:
    if len(members) <= size:
        return np.sort(members)
    spread = centers[members] - centers[members].mean(axis=0)
    along = spread[:, spread.std(axis=0).argmax()]
    for _ in range(3):  # Power iteration, toward the principal axis.
        axis = np.einsum("ij,i->j", spread, along / (np.abs(along).max() or 1))
        along = np.einsum("ij,j->i", spread, axis / (np.abs(axis).max() or 1))
    ranked, half = members[np.argsort(along)], math.ceil(len(members) / size) // 2 * size
    return np.concatenate([_bisect(centers, part, size) for part in (ranked[:half], ranked[half:])])
