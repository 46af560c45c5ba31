"""The commands that fit or apply a model."""

import re
import shlex
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import scalek
from scalek.cli import output
from scalek.cli.job import Job, load, on_data
from scalek.cli.output import Output
from scalek.files.opening import is_table
from scalek.files.request import extension
from scalek.files.writing import label_chunks, write_labels
from scalek.kmeans import saving
from scalek.kmeans.model import Model
from scalek.selection.choosing import run_sweep
from scalek.selection.reading import readable
from scalek.selection.sweep import Sweep

_URL = re.compile(r"(://)(?:[^/\s]*@)?([^?\s]*)(?:\?\S*)?")  # Its login and query are not captured.


@on_data
def choose_k(arguments: Namespace) -> Output:
    job = load(arguments)
    points = job.survey()
    ks = arguments.k or range(2, max(3, min(11, points.n_rows)))
    new_model = partial(Model, **job.options)
    sweep = run_sweep(new_model, job.X, ks, arguments.criterion, job.truth, job.weights)
    if sweep.best_model is not None:
        _save(arguments, sweep.best_model)
    elif arguments.labels or arguments.model:
        raise ValueError(
            f"{sweep.notes[0]} So there is no model to write: "
            "choose another --criterion, or use fit"
        )
    facts = job.facts(points)
    if arguments.report:
        _report(arguments, job, facts, sweep.notes, sweep.best_model, sweep)
    names = ("criterion", "best_k", "tied_k", "elbow_k", "notes")
    fields = {name: getattr(sweep, name) for name in names}
    fields["table"] = sweep.table.reset_index().to_dict("records")
    written = output.written(arguments.model, arguments.labels, arguments.report)
    return output.joined(facts, Output(["", repr(sweep)], fields), written)


@on_data
def fit(arguments: Namespace) -> Output:
    job, k = load(arguments), arguments.k
    facts = job.facts(job.survey())
    model = Model(k, **job.options)
    model.fit(job.X, sample_weight=job.weights, checkpoint=arguments.checkpoint)
    sizes, _ = _sizes(model.labels_, k)
    ending = "converged" if model.converged_ else "stopped without converging"
    findings = [
        f"{k} clusters, with an SSE of {readable(model.inertia_, 6)}; "
        f"{ending} at iteration {model.n_iter_}."
    ]
    if arguments.report and 2 <= np.count_nonzero(sizes) < sum(sizes):
        findings += output.silhouette(model.silhouette(job.X, sample_weight=job.weights)).lines
    scores = {} if job.truth is None else scalek.metrics.agreement_scores(job.truth, model.labels_)
    findings += output.agreement(scores).lines
    _save(arguments, model)
    if arguments.report:
        _report(arguments, job, facts, findings, model)
    table = output.centers_table(model.cluster_centers_, sizes, facts.fields["columns"])
    fields = {
        "k": k,
        "inertia": model.inertia_,
        "n_iter": model.n_iter_,
        "converged": model.converged_,
        "centers": model.cluster_centers_.tolist(),
        "cluster_sizes": sizes,
    }
    written = output.written(arguments.model, arguments.labels, arguments.report)
    return output.joined(facts, Output(["", table, "", *findings], fields | scores), written)


@on_data
def predict(arguments: Namespace) -> Output:
    model = saving.load(Model, arguments.saved_model)
    for option in ("scale", "metric"):
        if getattr(arguments, option) not in (None, fitted := getattr(model, option)):
            raise ValueError(f"--{option} differs from the model's, which is {fitted}")
    job = load(arguments, _columns_of(model, arguments.file))
    model.backend, model.missing = job.options["backend"], "omit"
    model.feature_dim = arguments.feature_dim or model.feature_dim
    labels = model.predict(job.X)
    sizes, n_omitted = _sizes(labels, len(model.cluster_centers_))
    write_labels(labels, arguments.labels)
    names = list(getattr(model, "feature_names_in_", map(str, range(model.n_features_in_))))
    return output.joined(
        output.facts(job.path, names, job.skipped, sum(sizes), n_omitted),
        Output([], {"cluster_sizes": sizes}),
        output.written(arguments.labels),
    )


def _sizes(labels: Any, n_clusters: int) -> tuple[list[int], int]:
    """Of the clusters, and of the omitted rows."""
    counts = np.zeros(n_clusters + 1, np.int64)
    for chunk in label_chunks(labels):
        counts += np.bincount(chunk + 1, minlength=len(counts))
    return counts[1:].tolist(), int(counts[0])


def _columns_of(model: Model, path: str) -> list[str] | None:
    """A table's columns are the model's. A grid's features are matched when it predicts."""
    names = list(getattr(model, "feature_names_in_", []))
    by_position = extension(path) in (".npy", ".zarr") and all(map(str.isdecimal, names))
    return names if names and (is_table(path) or by_position) else None


def _save(arguments: Namespace, model: Model) -> None:
    if arguments.labels:
        write_labels(model.labels_, arguments.labels)
    if arguments.model:
        model.save(arguments.model)


def _report(
    arguments: Namespace,
    job: Job,
    facts: Output,
    findings: list[str],
    model: Model | None,
    sweep: Sweep | None = None,
) -> None:
    from scalek.report import write_report

    seeded = any(word.startswith("--seed") for word in arguments.words)
    words = ["scalek", *arguments.words, *([] if seeded else ["--seed", str(arguments.seed)])]
    hints = [facts.fields["hint"]] if "hint" in facts.fields else []
    write_report(
        arguments.report,
        title=f"Clusters in {Path(_without_secrets(job.path)).name}",
        findings=[findings[0], *hints, *findings[1:]],
        facts=[_without_secrets(line) for line in facts.lines if line not in hints],
        command=shlex.join(map(_without_secrets, words)),
        X=job.X,
        weights=job.weights,
        model=model,
        sweep=sweep,
    )


def _without_secrets(text: str) -> str:
    """A report gets passed around, and a URL may hold a password or a signature."""
    return _URL.sub(r"\1\2", text)
