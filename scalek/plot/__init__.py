"""Pictures of clusters and sweeps. Each function takes `ax`, returns it, and never calls `show`."""

from scalek.plot.curves import elbow, scores, sweep
from scalek.plot.rows import clusters, grid, label_map, side_by_side, silhouette

__all__ = [
    "clusters",
    "elbow",
    "grid",
    "label_map",
    "scores",
    "side_by_side",
    "silhouette",
    "sweep",
]
