"""What each command does."""

import io
import re
import shlex
import sys
import warnings
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import scalek
from scalek.cli import output, printable
from scalek.cli.job import Job, check_outputs, load
from scalek.cli.output import Output
from scalek.data import Points, open_table, survey
from scalek.files.opening import reader_name
from scalek.files.request import extension
from scalek.files.writing import label_chunks, write_labels
from scalek.kmeans import KMeans
from scalek.metrics.contingency import against_truth
from scalek.metrics.dispersion import calinski_harabasz, davies_bouldin
from scalek.selection import Sweep
from scalek.selection.reading import readable

_URL = re.compile(r"(://)(?:[^/\s]*@)?([^?\s]*)(?:\?\S*)?")  # Its login and query are not captured.


def run(arguments: Namespace) -> None:
    result = _info() if arguments.command == "info" else _on_data(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may be outside the locale.
    print(result.as_json() if arguments.json else "\n".join(result.lines))


def _info() -> Output:
    from scalek.cli.info import describe_machine

    fields = describe_machine()
    return Output([f"{name}: {value}" for name, value in fields.items()], fields)


def _on_data(arguments: Namespace) -> Output:
    settings = {"threads": arguments.threads, "memory": arguments.memory}
    with scalek.config(progress=sys.stderr.isatty(), **settings), ExitStack() as stack:
        check_outputs(arguments)
        if arguments.scheduler:
            from scalek.backends.cluster import connect

            stack.enter_context(connect(arguments.scheduler))
        return _COMMANDS[arguments.command](arguments)


def _choose_k(arguments: Namespace) -> Output:
    job = load(arguments)
    points, facts = _describe(arguments, job)
    sweep = scalek.choose_k(
        job.X,
        arguments.k or range(2, max(3, min(11, points.n_rows))),
        criterion=arguments.criterion,
        truth=job.truth,
        sample_weight=job.weights,
        **_method(arguments, job),
    )
    if sweep.best_model is None and (arguments.labels or arguments.model):
        raise ValueError(
            f"{sweep.notes[0]} So there is no model to write: "
            "choose another --criterion, or use fit"
        )
    names = ("criterion", "best_k", "tied_k", "elbow_k", "notes")
    fields = {name: getattr(sweep, name) for name in names}
    fields["table"] = sweep.table.reset_index().to_dict("records")
    written = _write(arguments, job, sweep.best_model, sweep.notes, facts, sweep)
    return Output([*facts.lines, "", repr(sweep), *written], facts.fields | fields)


def _fit(arguments: Namespace) -> Output:
    job, k = load(arguments), arguments.k
    points, facts = _describe(arguments, job)
    model = KMeans(k, **_method(arguments, job))
    model.fit(job.X, sample_weight=job.weights, checkpoint=arguments.checkpoint)
    sizes, _ = _sizes(model.labels_, k)
    ending = "converged" if model.converged_ else "stopped without converging"
    findings = [
        f"{k} clusters, with an SSE of {readable(model.inertia_, 6)}; "
        f"{ending} at iteration {model.n_iter_}."
    ]
    if arguments.report and 2 <= np.count_nonzero(sizes) < points.n_rows:
        findings += output.silhouette(model.silhouette(job.X, sample_weight=job.weights)).lines
    scores = {} if job.truth is None else scalek.metrics.agreement_scores(job.truth, model.labels_)
    findings += output.agreement(scores).lines
    fields = {name: getattr(model, f"{name}_") for name in ("inertia", "n_iter", "converged")}
    fields = {"k": k, **fields, "centers": model.cluster_centers_.tolist(), "cluster_sizes": sizes}
    table = output.centers_table(model.cluster_centers_, sizes, facts.fields["columns"])
    written = _write(arguments, job, model, findings, facts)
    lines = [*facts.lines, "", table, "", *findings, *written]
    return Output(lines, facts.fields | fields | scores)


def _predict(arguments: Namespace) -> Output:
    model = scalek.load_model(arguments.saved_model)
    for option in ("scale", "metric"):
        if getattr(arguments, option) not in (None, fitted := getattr(model, option)):
            raise ValueError(f"--{option} differs from the model's, which is {fitted}")
    job = load(arguments, _columns_of(model, arguments.file))
    feature_dim = arguments.feature_dim or model.feature_dim
    model.set_params(backend=job.options["backend"], missing="omit", feature_dim=feature_dim)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
        labels = model.predict(job.X)
    sizes, n_omitted = _sizes(labels, len(model.cluster_centers_))
    write_labels(labels, arguments.labels)
    names = list(getattr(model, "feature_names_in_", map(str, range(model.n_features_in_))))
    facts = output.facts(arguments.file, names, job.skipped, sum(sizes), n_omitted)
    lines = [*facts.lines, f"Wrote {printable(arguments.labels)}"]
    return Output(lines, facts.fields | {"cluster_sizes": sizes})


def _score(arguments: Namespace) -> Output:
    job, ignored = load(arguments), arguments.ignore_label
    if ignored and job.by.dtype.kind in "iuf" and ignored.removeprefix("-").isdecimal():
        ignored = int(ignored)
    points, facts = _describe(arguments, job, labels=job.by, truth=job.truth, ignore_label=ignored)
    options = _method(arguments, job) | {"sample_weight": job.weights, "ignore_label": ignored}
    silhouette = output.silhouette(scalek.estimate_silhouette(job.X, job.by, **options))
    agreement = output.agreement({} if job.truth is None else against_truth(points).scores())
    moments = points.by_cluster.moments
    scores = {
        "sse": float(moments.squares.sum()),
        "calinski_harabasz": calinski_harabasz(moments),
        "davies_bouldin": davies_bouldin(points, moments),
    }
    n_clusters = np.count_nonzero(moments.counts)
    listed = ", ".join(f"{name} {readable(value)}" for name, value in scores.items())
    lines = [f"{n_clusters:,} clusters: {listed}", *silhouette.lines, *agreement.lines]
    fields = {"n_clusters": n_clusters, **silhouette.fields, **scores, **agreement.fields}
    return Output([*facts.lines, "", *lines], facts.fields | fields)


_COMMANDS = {"choose-k": _choose_k, "fit": _fit, "predict": _predict, "score": _score}


def _method(arguments: Namespace, job: Job) -> dict[str, Any]:
    return job.options | {"metric": arguments.metric or "euclidean", "random_state": arguments.seed}


def _describe(arguments: Namespace, job: Job, **labelling: Any) -> tuple[Points, Output]:
    options = dict(job.options)
    scale = options.pop("scale")
    table = open_table(job.X, weights=job.weights, once=True, **options, **labelling)
    points = survey(table, scale)
    names = points.feature_names if points.names else list(map(str, range(points.n_features)))
    facts = output.facts(arguments.file, names, job.skipped, points.n_rows, points.n_omitted)
    if scale is None and (hint := output.scaling_hint(points, names)):
        return points, Output([*facts.lines, hint], facts.fields | {"hint": hint})
    return points, facts


def _sizes(labels: Any, n_clusters: int) -> tuple[list[int], int]:
    """Of the clusters, and of the omitted rows."""
    counts = np.zeros(n_clusters + 1, np.int64)
    for chunk in label_chunks(labels):
        counts += np.bincount(chunk + 1, minlength=len(counts))
    return counts[1:].tolist(), int(counts[0])


def _columns_of(model: KMeans, path: str) -> list[str] | None:
    """A table's columns are the model's. A grid's features are matched when it predicts."""
    names = list(getattr(model, "feature_names_in_", []))
    is_table = path.startswith("sample:") or not reader_name(path).startswith("arrays")
    by_position = extension(path) in (".npy", ".zarr") and all(map(str.isdecimal, names))
    return names if names and (is_table or by_position) else None


def _write(
    arguments: Namespace,
    job: Job,
    model: KMeans | None,
    findings: list[str],
    facts: Output,
    sweep: Sweep | None = None,
) -> list[str]:
    if model is not None and arguments.labels:
        write_labels(model.labels_, arguments.labels)
    if model is not None and arguments.model:
        model.save(arguments.model)
    if arguments.report:
        from scalek.report import write_report

        seeded = any(word.startswith("--seed") for word in arguments.words)
        words = ["scalek", *arguments.words, *([] if seeded else ["--seed", str(arguments.seed)])]
        hints = [line for line in facts.lines if line == facts.fields.get("hint")]
        write_report(
            arguments.report,
            title=f"Clusters in {Path(_without_secrets(arguments.file)).name}",
            findings=[findings[0], *hints, *findings[1:]],
            facts=[_without_secrets(line) for line in facts.lines if line not in hints],
            command=shlex.join(map(_without_secrets, words)),
            X=job.X,
            weights=job.weights,
            model=model,
            sweep=sweep,
        )
    paths = filter(None, (arguments.model, arguments.labels, arguments.report))
    return [f"Wrote {printable(path)}" for path in paths]


def _without_secrets(text: str) -> str:
    """A report gets passed around, and a URL may hold a password or a signature."""
    return _URL.sub(r"\1\2", text)
