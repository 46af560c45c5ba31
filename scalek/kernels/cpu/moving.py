"""Record what a row that changes cluster does to the clusters' totals."""

from scalek.kernels.block import Host
from scalek.kernels.cpu.jit import inlined
from scalek.kernels.cpu.simd import fma, lanes_of, load, load_like, store
from scalek.kernels.cpu.staging import Source, weight_of

WEIGHT, COUNT, SUMS = 6, 7, 8  # Columns of a change, placed so that the sums are aligned.


@inlined
def move(
    source: Source,
    rows: Host,
    r: int,
    row: int,
    cluster: int,
    origin: Host,
    labels: Host,
    change: Host,
) -> None:
    """Put a row, which is staged at `r`, in another cluster."""
    weight, previous = weight_of(source, row), labels[row]
    labels[row] = cluster
    add(change, cluster, rows, r, origin, weight)
    if previous < len(change):
        add(change, previous, rows, r, origin, -weight)


@inlined
def add(change: Host, cluster: int, rows: Host, r: int, origin: Host, weight: float) -> None:
    change[cluster, WEIGHT] += weight
    change[cluster, COUNT] += (weight > 0) - (weight < 0)
    for j in range(0, len(origin), lanes_of(origin)):
        offset = load_like(load(origin, j), rows, (r, j)) - load(origin, j)
        store(change, (cluster, SUMS + j), fma(offset, weight, load(change, (cluster, SUMS + j))))
