"""Kernels for NumPy blocks, in Numba with explicit vectors.

`scalek.kernels.interface` says what each one does. `host`, `partition`, `breathing` and `restarts`
hold routines for data that is always on the host, such as samples.
"""

from scalek.kernels.cpu.host import recenter
from scalek.kernels.cpu.lloyd import lloyd_step
from scalek.kernels.cpu.moments import moments
from scalek.kernels.cpu.nearest import distances, errors, nearest, neighbours, potentials
from scalek.kernels.cpu.pruning import higher_moments, least_means, needed
from scalek.kernels.cpu.staging import take
from scalek.kernels.cpu.sums import column_sums, distance_sums

__all__ = [
    "column_sums",
    "distance_sums",
    "distances",
    "errors",
    "higher_moments",
    "least_means",
    "lloyd_step",
    "moments",
    "nearest",
    "needed",
    "neighbours",
    "potentials",
    "recenter",
    "take",
]
