"""Kernels for NumPy blocks, in Numba with explicit vectors.

`scalek.kernels.interface` says what each one does. `host` and `partition` hold routines for data
that is always on the host, such as samples.
"""

from scalek.kernels.cpu.host import recenter
from scalek.kernels.cpu.lloyd import lloyd_step
from scalek.kernels.cpu.moments import moments
from scalek.kernels.cpu.nearest import distances, errors, nearest, neighbours, potentials
from scalek.kernels.cpu.staging import take
from scalek.kernels.cpu.sums import column_sums, distance_sums

__all__ = [
    "column_sums",
    "distance_sums",
    "distances",
    "errors",
    "lloyd_step",
    "moments",
    "nearest",
    "neighbours",
    "potentials",
    "recenter",
    "take",
]
