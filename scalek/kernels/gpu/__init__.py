"""Fused kernels for CuPy blocks, in Triton.

`scalek.kernels.interface` says what each one does. The host code uses only what CuPy and NumPy
have in common, so that Triton's interpreter can run all of it without a GPU.
"""

from scalek.kernels.gpu.assigning import nearest
from scalek.kernels.gpu.direct import distances, errors, neighbours, potentials
from scalek.kernels.gpu.lloyd import lloyd_step
from scalek.kernels.gpu.moments import moments
from scalek.kernels.gpu.reading import take
from scalek.kernels.gpu.sums import distance_sums
from scalek.kernels.gpu.totals import recenter
from scalek.kernels.portable import column_sums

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
