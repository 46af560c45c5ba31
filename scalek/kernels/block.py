"""What every kernel receives: a block of rows, and the space to measure them in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np
from array_api_compat import array_namespace, is_cupy_array

from scalek.kernels.devices import beside, lack_for_fused, to_host
from scalek.lazy import lazy

if TYPE_CHECKING:
    from scalek.kernels.interface import Kernels

Array: TypeAlias = Any  # Of any array API library, on any device.
Host: TypeAlias = np.ndarray[Any, Any]
Projection: TypeAlias = Literal["cosine", "correlation"] | None


@dataclass(frozen=True, eq=False)
class Space:
    """How a stored row becomes a point: ``(row - shift) * factor``, then the projection.

    Both projections end on the unit sphere, where half the squared Euclidean distance is the
    cosine or correlation distance.
    """

    dtype: np.dtype
    shift: Host
    factor: Host
    projection: Projection = None

    @classmethod
    def plain(cls, n_features: int, dtype: Any) -> Space:
        """The space in which rows are points already."""
        return _plain_space(n_features, np.dtype(dtype))

    @lazy
    def precise(self) -> Space:
        """The same space with float64 arithmetic."""
        return replace(self, dtype=np.dtype(np.float64))

    @lazy
    def padded(self) -> tuple[Host, Host]:
        """`shift` and `factor` in the arithmetic's dtype, filled up to a multiple of 64 bytes."""
        n_features, lanes = len(self.shift), 64 // self.dtype.itemsize
        both = np.zeros((2, n_features + -n_features % lanes), self.dtype)
        both[:, :n_features] = self.shift, self.factor
        return both[0], both[1]

    @lazy
    def is_plain(self) -> bool:
        return self.projection is None and not self.shift.any() and bool((self.factor == 1).all())

    @lazy
    def slack(self) -> float:
        """The share of a distance, or of a bound made from it, that rounding may account for."""
        return float(np.finfo(self.dtype).eps) * (len(self.shift) / 2 + 8)

    def embed(self, rows: Host) -> Host:
        """Turn host rows in the data's own units into points."""
        block = Block(rows, self)
        return block.kernels.take(block, np.arange(len(rows)))

    def restore(self, points: Host) -> Host:
        """Turn points into rows in the data's own units."""
        return (points / self.factor + self.shift).astype(self.dtype)


@cache
def _plain_space(n_features: int, dtype: np.dtype) -> Space:
    return Space(dtype, np.zeros(n_features), np.ones(n_features))


class Block(NamedTuple):
    """Consecutive rows of the data, less the omitted ones.

    `rows` stay on their device and in their dtype. The per-row vectors are on the host.
    """

    rows: Array
    space: Space
    weights: Host | None = None  # float64
    codes: Any = None  # int32 cluster numbers, where the rows have labels
    kept: Host | None = None  # Which of the input's rows these are, if not all.
    number: int = 0  # Position among the blocks.
    start: int = 0  # Position of the block's first input row.
    portable: bool = False
    attached: Any = None  # See `Table.attach`.
    device_weights: Array = None  # A copy of `weights`, to save sending them with every task.
    room: Host | None = None  # Its rows of a result that is being assembled. A task may fill them.

    @classmethod
    def of_points(
        cls, points: Host, weights: Host | None = None, codes: Host | None = None
    ) -> Block:
        """A block of host rows that need no scaling."""
        return cls(points, Space.plain(points.shape[1], points.dtype), weights, codes)

    @property
    def n_rows(self) -> int:
        return self.rows.shape[0]

    @property
    def input_rows(self) -> Host:
        """Each row's position in the input."""
        return self.start + (
            np.arange(self.n_rows) if self.kept is None else np.flatnonzero(self.kept)
        )

    @property
    def kernels(self) -> Kernels:
        """The fastest kernel set for these rows."""
        return kernels_for(self.rows, self.portable)

    @property
    def precise(self) -> Block:
        """The same block with float64 arithmetic."""
        return self._replace(space=self.space.precise)

    @property
    def all_weights(self) -> Host:
        """The weights, or ones."""
        return np.ones(self.n_rows) if self.weights is None else self.weights

    @property
    def placed_weights(self) -> Array:
        """The weights on the device of the rows, or None."""
        if self.weights is None or self.device_weights is not None:
            return self.device_weights
        return beside(self.weights, self.rows)

    def with_weights_placed(self) -> Block:
        if self.weights is None or isinstance(self.rows, np.ndarray):
            return self
        return self._replace(device_weights=self.placed_weights)

    def weighted(self, values: Array) -> Array:
        """One value a row, on the host or beside the rows, times the row's weight."""
        if self.weights is None:
            return values
        return values * (self.weights if isinstance(values, np.ndarray) else self.placed_weights)

    def by_cluster(self, n_clusters: int) -> tuple[Array, Host]:
        """A stable order by `codes`, beside the rows, and the edges between the clusters."""
        if isinstance(self.rows, np.ndarray):
            from scalek.kernels.cpu.host import order_by_cluster

            return order_by_cluster(self.codes, n_clusters)
        xp, codes = array_namespace(self.rows), beside(self.codes, self.rows)
        order, numbers = xp.argsort(codes), beside(np.arange(n_clusters + 1, dtype=np.int32), codes)
        return order, to_host(xp.searchsorted(xp.take(codes, order), numbers))

    def cluster_totals(self, columns: list[Array], n_clusters: int) -> Host:
        """For each of some vectors with one value a row, its weighted sums by `codes`."""
        if isinstance(columns[0], np.ndarray):
            return sums_by_code(columns, self.codes, self.weights, n_clusters)
        xp = array_namespace(columns[0])
        table = xp.stack([xp.astype(values, xp.float64) for values in columns], axis=1)
        block = self._replace(rows=table, space=Space.plain(len(columns), np.float64))
        moments = block.kernels.moments(block, n_clusters)  # Unlike `bincount`, in a fixed order.
        return moments.means.T * moments.weights

    def total(self, values: Array) -> float:
        """The weighted sum of one value a row, in float64."""
        values = self.weighted(values)
        if isinstance(values, np.ndarray):
            return float(values.sum(dtype=np.float64))
        xp = array_namespace(values)
        return float(xp.sum(xp.astype(values, xp.float64, copy=False)))


def sums_by_code(columns: list[Host], codes: Host, weights: Host | None, n_clusters: int) -> Host:
    weighted = columns if weights is None else [values * weights for values in columns]
    return np.array([np.bincount(codes, values, n_clusters) for values in weighted])


def kernels_for(array: Array, portable: bool = False) -> Kernels:
    if isinstance(array, np.ndarray) and not portable:
        return _kernel_set("cpu")
    fused = not portable and is_cupy_array(array) and not lack_for_fused(array.device.id)
    return _kernel_set("gpu" if fused else "portable")


@cache
def _kernel_set(name: str) -> Kernels:
    return cast("Kernels", import_module(f"scalek.kernels.{name}"))
