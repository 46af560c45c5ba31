"""Every kernel in the array API: the readable definition, and what runs on other devices.

`scalek.kernels.interface` says what each one does.
"""

from scalek.kernels.portable.centers import (
    distances,
    errors,
    lloyd_step,
    nearest,
    neighbours,
    potentials,
    recenter,
)
from scalek.kernels.portable.pruning import higher_moments, needed
from scalek.kernels.portable.rows import moments, take
from scalek.kernels.portable.sums import column_sums, distance_sums, least_means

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
