"""The command that judges given labels."""

from argparse import Namespace
from contextlib import suppress
from typing import Any

import numpy as np

from scalek.cli import output
from scalek.cli.job import load, on_data
from scalek.cli.output import Output
from scalek.metrics.contingency import against_truth
from scalek.metrics.dispersion import calinski_harabasz, davies_bouldin
from scalek.selection.reading import readable
from scalek.silhouette import estimate_silhouette


@on_data
def score(arguments: Namespace) -> Output:
    job = load(arguments)
    ignored = _like_labels(arguments.ignore_label, job.by)
    points = job.survey(labels=job.by, truth=job.truth, ignore_label=ignored)
    estimate = estimate_silhouette(
        job.X, job.by, sample_weight=job.weights, ignore_label=ignored, **job.options
    )
    moments = points.by_cluster.moments
    n_clusters = np.count_nonzero(moments.counts)
    scores = {
        "sse": float(moments.squares.sum()),
        "calinski_harabasz": calinski_harabasz(moments),
        "davies_bouldin": davies_bouldin(points, moments),
    }
    listed = ", ".join(f"{name} {readable(value)}" for name, value in scores.items())
    return output.joined(
        job.facts(points),
        Output(["", f"{n_clusters:,} clusters: {listed}"], {"n_clusters": n_clusters, **scores}),
        output.silhouette(estimate),
        output.agreement({} if job.truth is None else against_truth(points).scores()),
    )


def _like_labels(word: str | None, labels: Any) -> Any:
    """A number, if the labels are numbers."""
    if word is not None and labels.dtype.kind in "iuf":
        with suppress(ValueError):
            return int(word) if word.removeprefix("-").isdecimal() else float(word)
    return word
