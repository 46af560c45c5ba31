"""What each command does. Each returns its results both for people and for programs."""

import io
import json
import math
import shlex
import sys
import warnings
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import scalek
from scalek.cli import printable
from scalek.cli.job import Job, check_outputs, load
from scalek.data import Points, open_table, survey
from scalek.files.opening import reader_name
from scalek.files.request import extension
from scalek.files.writing import label_chunks, write_labels
from scalek.kmeans import KMeans
from scalek.metrics.contingency import against_truth
from scalek.metrics.dispersion import calinski_harabasz, davies_bouldin
from scalek.selection import Sweep
from scalek.selection.reading import read_silhouette, readable
from scalek.silhouette import SilhouetteEstimate

_DOMINANT_SHARE = 0.9
_MOST_LISTED = 12


class Output(NamedTuple):
    lines: list[str]
    fields: dict[str, Any]


def run(arguments: Namespace) -> None:
    with ExitStack() as stack:
        if arguments.command == "info":
            from scalek.cli.info import describe_machine

            fields = describe_machine()
            output = Output([f"{name}: {value}" for name, value in fields.items()], fields)
        else:
            stack.enter_context(
                scalek.config(
                    threads=arguments.threads, memory=arguments.memory, progress=sys.stderr.isatty()
                )
            )
            check_outputs(arguments)
            if arguments.scheduler:
                from scalek.backends.cluster import connect

                stack.enter_context(connect(arguments.scheduler))
            output = _COMMANDS[arguments.command](arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may be outside the locale.
    print(
        json.dumps(_strict(output.fields), allow_nan=False)
        if arguments.json
        else "\n".join(output.lines)
    )


def _choose_k(arguments: Namespace) -> Output:
    job = load(arguments)
    points, facts = _describe(arguments, job)
    sweep = scalek.choose_k(
        job.X,
        arguments.k or range(2, max(3, min(11, points.n_rows))),
        criterion=arguments.criterion,
        truth=job.truth,
        sample_weight=job.weights,
        random_state=arguments.seed,
        metric=arguments.metric or "euclidean",
        **job.options,
    )
    fields = {
        name: getattr(sweep, name) for name in ("criterion", "best_k", "tied_k", "elbow_k", "notes")
    }
    fields["table"] = sweep.table.reset_index().to_dict("records")
    if sweep.best_model is None and (arguments.labels or arguments.model):
        raise ValueError(
            f"{sweep.notes[0]} So there is no model to write: "
            "choose another --criterion, or use fit"
        )
    written = _write(arguments, job, sweep.best_model, sweep.notes, facts.lines, sweep)
    return Output([*facts.lines, "", repr(sweep), *written], facts.fields | fields)


def _fit(arguments: Namespace) -> Output:
    job = load(arguments)
    points, facts = _describe(arguments, job)
    model = KMeans(
        arguments.k,
        metric=arguments.metric or "euclidean",
        random_state=arguments.seed,
        **job.options,
    )
    model.fit(job.X, sample_weight=job.weights, checkpoint=arguments.checkpoint)
    sizes, _ = _sizes(model.labels_, arguments.k)
    ending = "converged" if model.converged_ else "stopped without converging"
    findings = [
        f"{arguments.k} clusters, with an SSE of {readable(model.inertia_, 6)}; "
        f"{ending} at iteration {model.n_iter_}."
    ]
    fields = {
        "k": arguments.k,
        "inertia": model.inertia_,
        "n_iter": model.n_iter_,
        "converged": model.converged_,
    }
    fields |= {"centers": model.cluster_centers_.tolist(), "cluster_sizes": sizes}
    if arguments.report and 2 <= np.count_nonzero(sizes) < points.n_rows:
        findings += _silhouette(model.silhouette(job.X, sample_weight=job.weights)).lines
    agreement = _agreement(
        {} if job.truth is None else scalek.metrics.agreement_scores(job.truth, model.labels_)
    )
    findings += agreement.lines
    shown = [printable(name) for name in points.feature_names[:_MOST_LISTED]]
    centers = pd.DataFrame(model.cluster_centers_[:, : len(shown)], columns=shown).map(readable)
    centers.insert(0, "rows", sizes, allow_duplicates=True)
    table = centers.rename_axis(columns="cluster").to_string()
    written = _write(arguments, job, model, findings, facts.lines)
    return Output(
        [*facts.lines, "", table, "", *findings, *written], facts.fields | fields | agreement.fields
    )


def _predict(arguments: Namespace) -> Output:
    model = scalek.load_model(arguments.saved_model)
    for option in ("scale", "metric"):
        if getattr(arguments, option) not in (None, getattr(model, option)):
            raise ValueError(
                f"--{option} differs from the model's, which is {getattr(model, option)}"
            )
    job = load(arguments, _columns_of(model, arguments.file))
    model.set_params(
        backend=job.options["backend"],
        missing="omit",
        feature_dim=arguments.feature_dim or model.feature_dim,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
        labels = model.predict(job.X)
    sizes, n_omitted = _sizes(labels, len(model.cluster_centers_))
    write_labels(labels, arguments.labels)
    names = list(getattr(model, "feature_names_in_", map(str, range(model.n_features_in_))))
    facts = _facts(arguments, job, names, sum(sizes), n_omitted)
    return Output(
        [*facts.lines, f"Wrote {printable(arguments.labels)}"],
        facts.fields | {"cluster_sizes": sizes},
    )


def _score(arguments: Namespace) -> Output:
    job, ignored = load(arguments), arguments.ignore_label
    if ignored and job.by.dtype.kind in "iuf" and ignored.removeprefix("-").isdecimal():
        ignored = int(ignored)
    points, facts = _describe(arguments, job, labels=job.by, truth=job.truth, ignore_label=ignored)
    options: dict[str, Any] = job.options | {"sample_weight": job.weights, "ignore_label": ignored}
    silhouette = _silhouette(
        scalek.estimate_silhouette(
            job.X,
            job.by,
            metric=arguments.metric or "euclidean",
            random_state=arguments.seed,
            **options,
        )
    )
    moments, agreement = (
        points.by_cluster.moments,
        _agreement({} if job.truth is None else against_truth(points).scores()),
    )
    scores = {
        "sse": float(moments.squares.sum()),
        "calinski_harabasz": calinski_harabasz(moments),
        "davies_bouldin": davies_bouldin(points, moments),
    }
    n_clusters = np.count_nonzero(moments.counts)
    lines = [
        f"{n_clusters:,} clusters: "
        + ", ".join(f"{name} {readable(value)}" for name, value in scores.items())
    ]
    fields = (
        facts.fields | {"n_clusters": n_clusters} | silhouette.fields | scores | agreement.fields
    )
    return Output([*facts.lines, "", *lines, *silhouette.lines, *agreement.lines], fields)


_COMMANDS = {"choose-k": _choose_k, "fit": _fit, "predict": _predict, "score": _score}


def _describe(arguments: Namespace, job: Job, **labelling: Any) -> tuple[Points, Output]:
    options = dict(job.options)
    scale = options.pop("scale")
    points = survey(
        open_table(job.X, weights=job.weights, once=True, **options, **labelling), scale
    )
    names = points.feature_names if points.names else list(map(str, range(points.n_features)))
    facts, variances = (
        _facts(arguments, job, names, points.n_rows, points.n_omitted),
        points.summary.variances[0],
    )
    if len(names) > 1 and variances.max() > _DOMINANT_SHARE * variances.sum() and scale is None:
        hint = (
            f"{printable(names[variances.argmax()])} holds "
            f"{variances.max() / variances.sum():.0%} of the variance, "
            "so it decides the clusters alone. Try --scale standard."
        )
        facts.lines.append(hint)
        facts.fields["hint"] = hint
    return points, facts


def _facts(arguments: Namespace, job: Job, names: list[str], n_rows: int, n_omitted: int) -> Output:
    def listed(items: list[str]) -> str:
        more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
        return ", ".join(map(printable, items[:_MOST_LISTED])) + more

    lines = [
        f"{printable(arguments.file)}: {n_rows:,} rows used, "
        f"{n_omitted:,} omitted for a missing value",
        f"Columns used: {listed(names)}",
    ]
    if job.skipped:
        lines.append(
            f"Columns skipped: {listed([f'{name} ({why})' for name, why in job.skipped.items()])}"
        )
    return Output(
        lines, {"n_rows": n_rows, "n_omitted": n_omitted, "columns": names, "skipped": job.skipped}
    )


def _silhouette(found: SilhouetteEstimate) -> Output:
    basis = (
        "It is exact."
        if found.exact
        else f"Its 95% interval is {found.low:.4f} to {found.high:.4f}."
    )
    fields = {"silhouette": found.score, "silhouette_low": found.low, "silhouette_high": found.high}
    return Output(
        [f"{read_silhouette(found.score, found.negative_share)} {basis}"],
        fields | {"silhouette_exact": found.exact},
    )


def _agreement(scores: dict[str, float]) -> Output:
    if not scores:
        return Output([], {})
    shown = ("adjusted_rand", "adjusted_mutual_info", "v_measure", "fowlkes_mallows")
    return Output(
        ["Agreement with the truth: " + ", ".join(f"{name} {scores[name]:.4f}" for name in shown)],
        scores,
    )


def _sizes(labels: Any, n_clusters: int) -> tuple[list[int], int]:
    """Of the clusters, and of the omitted rows."""
    n_omitted, *sizes = sum(
        np.bincount(chunk + 1, minlength=n_clusters + 1) for chunk in label_chunks(labels)
    ).tolist()  # type: ignore[union-attr]
    return sizes, n_omitted


def _columns_of(model: KMeans, path: str) -> list[str] | None:
    """A table's columns are the model's. A grid's features are matched when it predicts."""
    names = list(getattr(model, "feature_names_in_", []))
    is_table = path.startswith("sample:") or not reader_name(path).startswith("arrays")
    by_position = extension(path) in (".npy", ".zarr")
    return (
        names if names and (is_table or (by_position and all(map(str.isdecimal, names)))) else None
    )


def _write(
    arguments: Namespace,
    job: Job,
    model: KMeans | None,
    findings: list[str],
    facts: list[str],
    sweep: Sweep | None = None,
) -> list[str]:
    if model is not None and arguments.labels:
        write_labels(model.labels_, arguments.labels)
    if model is not None and arguments.model:
        model.save(arguments.model)
    if arguments.report:
        from scalek.report import write_report

        seed = (
            []
            if any(word.startswith("--seed") for word in arguments.words)
            else ["--seed", str(arguments.seed)]
        )
        write_report(
            arguments.report,
            title=f"Clusters in {Path(arguments.file).name}",
            findings=findings,
            facts=facts,
            command=shlex.join(["scalek", *arguments.words, *seed]),
            X=job.X,
            weights=job.weights,
            model=model,
            sweep=sweep,
        )
    return [
        f"Wrote {printable(path)}"
        for path in (arguments.model, arguments.labels, arguments.report)
        if path
    ]


def _strict(value: Any) -> Any:
    """For JSON: Python's own types, and null for what is undefined or infinite."""
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
