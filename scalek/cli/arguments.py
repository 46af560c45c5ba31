"""The command line's grammar. It imports nothing slow."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from scalek import __version__

_FILE = (
    "CSV or TSV (also compressed), Parquet, .npy, Zarr, HDF5, NetCDF or GeoTIFF; "
    "or sample:iris, sample:digits or sample:wine"
)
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

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, **_with_examples(_EXAMPLES[name])
        )

    choose = command("choose-k", "fit a range of k, and say which is best")
    choose.add_argument("file", metavar="FILE", help=_FILE)
    choose.add_argument(
        "-k",
        type=_k_values,
        help="a range such as 2:10 (the default), with both ends; or a list such as 2,3,5,8",
    )
    choose.add_argument(
        "--criterion",
        default="silhouette",
        help="silhouette (the default), elbow, calinski_harabasz, davies_bouldin, gap, "
        "or with --truth a score such as adjusted_rand",
    )
    fit = command("fit", "fit one k")
    fit.add_argument("file", metavar="FILE", help=_FILE)
    fit.add_argument("-k", type=int, required=True, help="the number of clusters")
    fit.add_argument("--checkpoint", metavar="PATH", help="save progress here, and resume from it")
    predict = command("predict", "label new data with a saved model")
    predict.add_argument("saved_model", metavar="MODEL", help="a file that --model wrote")
    predict.add_argument("file", metavar="FILE", help=_FILE)
    score = command("score", "judge labels that you have")
    score.add_argument("file", metavar="FILE", help=_FILE)
    score.add_argument("--by", required=True, metavar="COLUMN_OR_FILE", help="the labels")
    score.add_argument(
        "--ignore-label",
        metavar="LABEL",
        help="leave out rows with this label, such as -1 for noise",
    )
    info = command("info", "show the backends, devices and kernels that can run here")
    info.add_argument("--json", action="store_true", help="print one JSON object")

    for each in (choose, fit, predict):
        each.add_argument(
            "--labels",
            metavar="OUT",
            required=each is predict,
            help="write a label for every input row: "
            ".csv, .tsv, .parquet, .npy, .h5, .nc, .zarr or .tif",
        )
    for each in (choose, fit):
        each.add_argument("--model", metavar="OUT", help="save the model, for predict")
        each.add_argument("--report", metavar="OUT.html", help="write a self-contained HTML report")
    for each in (choose, fit, score):
        each.add_argument(
            "--truth",
            metavar="COLUMN_OR_FILE",
            help="known classes to compare with; not used as a feature",
        )
        each.add_argument(
            "--weights",
            metavar="COLUMN_OR_FILE",
            help="row weights; or cos-latitude, for a map's cell areas",
        )
    for each in (choose, fit, predict, score):
        _add_shared(each)
    paths = ["labels", "model", "report", "checkpoint", "saved_model", "truth", "by", "weights"]
    parser.set_defaults(words=words, **dict.fromkeys(paths))
    return parser.parse_args(words)


def _add_shared(parser: argparse.ArgumentParser) -> None:
    data = parser.add_argument_group("reading the data").add_argument
    data(
        "--columns",
        type=_names,
        metavar="A,B",
        help="the columns, variables or bands to use; without a header they are 0, 1, ...",
    )
    data(
        "--feature-dim",
        type=_names,
        metavar="DIM",
        help="the dimensions of a grid that are features, such as time or lat,lon",
    )
    data("--encoding", default="utf-8", help="of a text file (default: utf-8)")
    data(
        "--separator",
        type=_separator,
        metavar="CHAR",
        help="of a text file, or 'tab' (default: found from the file)",
    )
    data(
        "--decimal",
        choices=[".", ","],
        metavar="CHAR",
        help=". or , (default: found from the file)",
    )
    data(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row holds names (default: found from the file)",
    )
    method = parser.add_argument_group("method").add_argument
    method("--scale", choices=["standard", "minmax"], help="rescale each feature first")
    method(
        "--metric",
        help="euclidean (the default) or cosine; "
        "for score also manhattan, sqeuclidean or correlation",
    )
    method("--seed", type=int, default=0, help="(default: 0)")
    running = parser.add_argument_group("running").add_argument
    running("--backend", default="auto", choices=["auto", "numpy", "cupy", "dask", "dask-cupy"])
    running(
        "--scheduler",
        metavar="ADDRESS",
        help="run on this Dask cluster, with Dask's own TLS settings",
    )
    running("--memory", metavar="SIZE", help="the working memory, such as 256MB")
    running("--threads", type=int, metavar="N", help="(default: all cores)")
    running("--json", action="store_true", help="print one JSON object")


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
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a range such as 2:10 or a list such as 2,3,5"
        )
    return values


def _names(text: str) -> list[str]:
    import csv

    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]


def _separator(text: str) -> str:
    character = "\t" if text in ("tab", "\\t") else text
    if len(character) != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not one character")
    return character
