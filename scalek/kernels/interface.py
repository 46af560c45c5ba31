"""The functions that a kernel set provides.

Centres and query points are host arrays in the block's space. Results with one entry a row stay
on the block's device, and summaries come to the host.
"""

from typing import Protocol

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.records import Assignment, Moments, Neighbours, Pairing, Shapes, Step, Update


class Kernels(Protocol):
    """A module of kernels. `scalek.kernels.portable` is the reference."""

    def take(self, block: Block, indices: Host) -> Array:
        """Some rows, as points."""

    def moments(self, block: Block, n_clusters: int) -> Moments:
        """Statistics by `block.codes`, or of all rows as one cluster where there are none."""

    def nearest(self, block: Block, centers: Host) -> tuple[Array, Array]:
        """Each row's nearest centre, the first among equals, and its squared distance."""

    def distances(
        self, block: Block, centers: Host, metric: str, room: Host | None = None
    ) -> Array:
        """The (rows, centres) "euclidean", "sqeuclidean" or "manhattan" distances.

        They may be put in `room`, a contiguous array of that shape, to save a copy.
        """

    def errors(self, block: Block, centers: Host, labels: Array) -> Array:
        """Each row's squared distance to the centre that `labels` names."""

    def potentials(self, block: Block, candidates: Host, closest: Array) -> Host:
        """The SSE if one candidate joined centres at squared distances `closest`, for each."""

    def lloyd_step(self, block: Block, step: Step, assignment: Assignment) -> Array:
        """Move rows to their nearest centres and update `assignment`.

        Returns the change in the totals, on the block's device and good until its next step. That
        has a row per cluster: its weight, its count of rows that have any weight, and then each
        feature's weighted sum.
        """

    def recenter(self, totals: Array, origin: Array, centers: Array, spherical: bool) -> Update:
        """Move to the means, or to their directions. A centre that has neither stays.

        The arrays are on one device, and only `centers` need not be float64.
        """

    def neighbours(self, block: Block, centers: Host, offsets: Host, manhattan: bool) -> Neighbours:
        """Compare `block.codes` with the other clusters by squared distance plus offset."""

    def higher_moments(
        self, block: Block, rows: range, mean: Host, unit: float, weight: float
    ) -> tuple[float, Host, Host]:
        """Var[|y|²], E[(|y|² - 1) y] and the lower triangle of E[yy'], for a cluster's `rows`.

        y is the offset from the `mean` in units of `unit`, and `weight` is the cluster's.
        """

    def needed(
        self, block: Block, means: Host, spreads: Host, manhattan: bool, shapes: Shapes | None
    ) -> Array:
        """For plain points: (rows, clusters) flags of the own and any that may be nearest."""

    def distance_sums(self, block: Block, pairing: Pairing) -> tuple[Array, Host]:
        """Weighted sums of distances between query points and the rows of a block.

        Returns the (queries, clusters) sums, of which only the needed ones mean anything, and
        the sum over the needing queries for each row of the mutual clusters, end to end.
        """

    def least_means(self, sums: Array, weights: Host, wanted: Array, codes: Host) -> Neighbours:
        """To the host, from (rows, clusters) sums: the own sum and the least `wanted` mean."""

    def column_sums(self, block: Block, codes: Host, weights: Host, n_clusters: int) -> Host:
        """The (rows, clusters) weighted sums of a block whose columns have these `codes`."""
