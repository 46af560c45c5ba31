"""The command line's grammar. It imports nothing slow."""

import argparse
import csv
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from scalek import __version__

_FILE = (
    "CSV or TSV (also compressed), Parquet, .npy, Zarr, HDF5, NetCDF or GeoTIFF; "
    "or sample:iris, sample:digits or sample:wine"
)
_LABELS = "write a label for every input row: .csv, .tsv, .parquet, .npy, .h5, .nc, .zarr or .tif"
_PER_ROW = "COLUMN_OR_FILE"
_EXAMPLES = {
    "choose-k": [
        "scalek choose-k sample:digits -k 2:15 --truth target",
        "scalek choose-k customers.csv --scale standard --report report.html",
    ],
    "fit": [
        "scalek fit image.tif -k 8 --labels clusters.tif --model image.model",
        "scalek fit ocean.nc -k 6 --scale standard --weights cos-latitude --labels masses.nc",
    ],
    "predict": ["scalek predict image.model other.tif --labels other-clusters.tif"],
    "score": [
        "scalek score sample:iris --by target",
        "scalek score data.csv --by labels.csv --truth species",
    ],
    "info": ["scalek info"],
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"scalek: error: {message} (see '{self.prog} --help')\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser(
        "scalek",
        description="Cluster data with K-Means, and learn "
        "how many clusters there are and how good they are.",
        **_with_examples([examples[0] for examples in _EXAMPLES.values()]),
    )
    parser.add_argument("--version", action="version", version=f"scalek {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_arguments in [
        ("choose-k", "fit a range of k, and say which is best", _add_choose_k),
        ("fit", "fit one k", _add_fit),
        ("predict", "label new data with a saved model", _add_predict),
        ("score", "judge labels that you have", _add_score),
        ("info", "show the backends, devices and kernels that can run here", _add_json),
    ]:
        examples = _with_examples(_EXAMPLES[name])
        add_arguments(commands.add_parser(name, help=summary, description=summary, **examples))
    paths = ["labels", "model", "report", "checkpoint", "saved_model", "truth", "by", "weights"]
    parser.set_defaults(words=words, **dict.fromkeys(paths))
    return parser.parse_args(words)


def _add_choose_k(parser: _Parser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=_FILE)
    ks = "a range such as 2:10 (the default), with both ends; or a list such as 2,3,5,8"
    add("-k", type=_k_values, help=ks)
    add(
        "--criterion",
        default="silhouette",
        help="silhouette (the default), elbow, calinski_harabasz, davies_bouldin, gap, "
        "or with --truth a score such as adjusted_rand",
    )
    _add_outputs(parser)
    _add_per_row(parser)
    _add_shared(parser)


def _add_fit(parser: _Parser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=_FILE)
    add("-k", type=int, required=True, help="the number of clusters")
    add("--checkpoint", metavar="PATH", help="save progress here, and resume from it")
    _add_outputs(parser)
    _add_per_row(parser)
    _add_shared(parser)


def _add_predict(parser: _Parser) -> None:
    add = parser.add_argument
    add("saved_model", metavar="MODEL", help="a file that --model wrote")
    add("file", metavar="FILE", help=_FILE)
    add("--labels", metavar="OUT", required=True, help=_LABELS)
    _add_shared(parser)


def _add_score(parser: _Parser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=_FILE)
    add("--by", required=True, metavar=_PER_ROW, help="the labels")
    ignored = "leave out rows with this label, such as -1 for noise"
    add("--ignore-label", metavar="LABEL", help=ignored)
    _add_per_row(parser)
    _add_shared(parser)


def _add_outputs(parser: _Parser) -> None:
    add = parser.add_argument
    add("--labels", metavar="OUT", help=_LABELS)
    add("--model", metavar="OUT", help="save the model, for predict")
    add("--report", metavar="OUT.html", help="write a self-contained HTML report")


def _add_per_row(parser: _Parser) -> None:
    add = parser.add_argument
    add("--truth", metavar=_PER_ROW, help="known classes to compare with; not used as a feature")
    add("--weights", metavar=_PER_ROW, help="row weights; or cos-latitude, for a map's cell areas")


def _add_shared(parser: _Parser) -> None:
    _add_reading(parser.add_argument_group("reading the data"))
    add = parser.add_argument_group("method").add_argument
    add("--scale", choices=["standard", "minmax"], help="rescale each feature first")
    further = "for score also manhattan, sqeuclidean or correlation"
    add("--metric", help=f"euclidean (the default) or cosine; {further}")
    add("--seed", type=int, default=0, help="(default: 0)")
    _add_running(parser.add_argument_group("running"))


def _add_reading(group: Any) -> None:
    add, found = group.add_argument, "(default: found from the file)"
    columns = "the columns, variables or bands to use; without a header they are 0, 1, ..."
    add("--columns", type=_names, metavar="A,B", help=columns)
    dims = "the dimensions of a grid that are features, such as time or lat,lon"
    add("--feature-dim", type=_names, metavar="DIM", help=dims)
    add("--encoding", default="utf-8", help="of a text file (default: utf-8)")
    add("--separator", type=_separator, metavar="CHAR", help=f"of a text file, or 'tab' {found}")
    add("--decimal", choices=[".", ","], metavar="CHAR", help=f". or , {found}")
    header = f"whether the first row holds names {found}"
    add("--header", action=argparse.BooleanOptionalAction, help=header)


def _add_running(group: Any) -> None:
    add = group.add_argument
    add("--backend", default="auto", choices=["auto", "numpy", "cupy", "dask", "dask-cupy"])
    cluster = "run on this Dask cluster, with Dask's own TLS settings"
    add("--scheduler", metavar="ADDRESS", help=cluster)
    add("--memory", metavar="SIZE", help="the working memory, such as 256MB")
    add("--threads", type=int, metavar="N", help="(default: all cores)")
    _add_json(group)


def _add_json(group: Any) -> None:
    group.add_argument("--json", action="store_true", help="print one JSON object")


def _with_examples(examples: list[str]) -> dict[str, Any]:
    epilog = "examples:\n" + "\n".join(f"  {example}" for example in examples)
    return {"epilog": epilog, "formatter_class": argparse.RawDescriptionHelpFormatter}


def _k_values(text: str) -> Sequence[int]:
    try:
        if ":" in text:
            first, last = map(int, text.split(":"))
            values: Sequence[int] = range(first, last + 1)
        else:
            values = [int(part) for part in text.split(",")]
    except ValueError:
        values = []
    if not values:
        message = f"{text!r} is not a range such as 2:10 or a list such as 2,3,5"
        raise argparse.ArgumentTypeError(message)
    return values


def _names(text: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]


def _separator(text: str) -> str:
    character = "\t" if text in ("tab", "\\t") else text
    if len(character) != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not one character")
    return character
