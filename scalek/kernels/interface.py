"""The functions that a kernel set provides.

Centres and query points are host arrays in the block's space. Results with one entry a row stay
on the block's device, and summaries come to the host.
"""

from typing import Protocol

from scalek.kernels.block import Array, Block, Host
from scalek.kernels.records import Assignment, Moments, Neighbours, Pairing, Step


class Kernels(Protocol):
    """A module of kernels. `scalek.kernels.portable` is the reference."""

    def take(self, block: Block, indices: Host) -> Host:
        """Some rows, as points."""

    def moments(self, block: Block, n_clusters: int) -> Moments:
        """Statistics by `block.codes`, or of all rows as one cluster where there are none."""

    def nearest(self, block: Block, centers: Host) -> tuple[Array, Array]:
        """Each row's nearest centre, the first among equals, and its squared distance."""

    def distances(self, block: Block, centers: Host, metric: str) -> Array:
        """The (rows, centres) "euclidean", "sqeuclidean" or "manhattan" distances."""

    def errors(self, block: Block, centers: Host, labels: Array) -> Array:
        """Each row's squared distance to the centre that `labels` names."""

    def potentials(self, block: Block, candidates: Host, closest: Array) -> Host:
        """The SSE if one candidate joined centres at squared distances `closest`, for each."""

    def lloyd_step(self, block: Block, step: Step, assignment: Assignment) -> Host:
        """Move rows to their nearest centres and update `assignment`.

        Returns a row per cluster: the change in its weight, in its count of rows that have any
        weight, and then in each feature's weighted sum.
        """

    def neighbours(self, block: Block, centers: Host, offsets: Host, manhattan: bool) -> Neighbours:
        """Compare `block.codes` with the other clusters by squared distance plus offset."""

    def distance_sums(self, block: Block, pairing: Pairing) -> tuple[Host, Host]:
        """Weighted sums of distances between query points and the rows of a block.

        Returns the (queries, clusters) sums, of which only the needed ones mean anything, and
        the sum over the needing queries for each row of the mutual clusters, end to end.
        """

    def column_sums(self, block: Block, codes: Host, weights: Host, n_clusters: int) -> Host:
        """The (rows, clusters) weighted sums of a block whose columns have these `codes`."""
