import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rioxarray
import xarray as xr
from pytest import approx

from scalek.cli import main
from tests import naive
from tests.naive import BLOBS, GROUPS

HOSTILE = "</td><script>alert(1)</script>$\\frac$\x1b[2J=1+1"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(
        {"x": BLOBS[:, 0], "y": BLOBS[:, 1], "kind": np.array(["a", "b", "c"])[GROUPS]}
    )
    frame.loc[[0, 5], "y"] = np.nan
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.fixture
def scalek(capsys):
    """Runs a command with --json, and returns the strict JSON that it prints."""

    def run(command):
        status = main([*shlex.split(command), "--json"])
        out, err = capsys.readouterr()
        assert (status, err) == (0, "")
        return json.loads(out, parse_constant=pytest.fail)

    return run


def test_choose_k(scalek):
    result = scalek("choose-k table.csv -k 1:4 --truth kind")
    assert (result["n_rows"], result["n_omitted"], result["columns"], result["best_k"]) == (
        598,
        2,
        ["x", "y"],
        3,
    )
    assert [row["k"] for row in result["table"]] == [1, 2, 3, 4]
    assert (result["table"][0]["silhouette"], result["table"][2]["adjusted_rand"]) == (None, 1)


def test_the_table_for_people(capsys, table):
    table.assign(x=table["x"] * 100).to_csv("wide.csv")
    assert main(["choose-k", "wide.csv", "-k", "2,3,5"]) == 0
    out = capsys.readouterr().out
    assert "598 rows used, 2 omitted" in out
    assert "Columns skipped: 0 (a row counter), kind (text)" in out
    assert "x holds 100% of the variance" in out
    assert re.search(r"^ ?3 .* exact .*<- best$", out, re.MULTILINE)


def test_headerless_truth_and_samples(scalek, reference):
    result = scalek(f"choose-k {reference}/optdigits/optdigits.tra --truth 64 -k 9:10")
    assert (result["n_rows"], result["columns"][-1]) == (3823, "63")
    assert result["table"][1]["adjusted_rand"] > 0.6
    assert len(scalek("choose-k sample:digits -k 2")["columns"]) == 64


def test_npy(scalek):
    np.save("X.npy", np.column_stack([BLOBS, GROUPS]))
    result = scalek("fit X.npy -k 3 --truth 2")
    assert (result["columns"], result["cluster_sizes"], result["adjusted_rand"]) == (
        ["0", "1"],
        [200] * 3,
        1,
    )
    assert result["inertia"] == approx(naive.sse(BLOBS, result["centers"]))


@pytest.mark.parametrize(
    "name", ["out.csv", "out.tsv.gz", "out.parquet", "out.npy", "out.h5", "out.nc", "out.zarr"]
)
@pytest.mark.parametrize("source", ["table.csv", "table.parquet --backend dask"])
def test_labels_have_a_row_for_each_input_row_and_read_back(scalek, table, name, source):
    table.to_parquet("table.parquet", row_group_size=170)
    for _ in range(2):  # The second replaces the first.
        scalek(f"fit {source} -k 3 --labels {name}")
    result = scalek(f"score table.csv --by {name} --truth kind")
    assert (result["n_rows"], result["adjusted_rand"], result["silhouette"]) == (
        598,
        1,
        approx(0.875, abs=1e-3),
    )
    if name in ("out.csv", "out.parquet"):
        labels = (pd.read_csv if "csv" in name else pd.read_parquet)(name)["cluster"]
        assert (len(labels), labels.index[labels.isna()].tolist()) == (600, [0, 5])
    assert not list(Path().glob(".scalek*"))


def test_predict_matches_columns_by_name(scalek, table):
    scalek("choose-k table.csv -k 2:4 --scale standard --model model --labels first.csv")
    table.assign(extra=1.5)[["extra", "y", "kind", "x"]].to_csv(
        "new.csv", sep=";", decimal=",", index=False
    )
    assert scalek("predict model new.csv --labels second.csv")["n_omitted"] == 2
    assert Path("first.csv").read_text() == Path("second.csv").read_text()


def test_predict_keeps_the_order_of_an_arrays_columns(scalek):
    np.save("X.npy", BLOBS * [1, -1])
    scalek("fit X.npy -k 3 --columns 1,0 --model model --labels first.npy")
    scalek("predict model X.npy --labels second.npy")
    assert np.array_equal(np.load("first.npy"), np.load("second.npy"))


def test_labels_from_parquet_are_not_its_index_and_may_be_text(scalek, table):
    Path("run=3").mkdir()
    table[["kind"]].replace("c", "-1").set_axis(np.arange(600) ** 2).to_parquet(
        "run=3/labels.parquet"
    )
    assert scalek("score table.csv --by run=3/labels.parquet --ignore-label -1")["n_clusters"] == 2


def test_weights_and_ignored_labels(scalek, table):
    table.assign(w=GROUPS > 0, noisy=np.where(GROUPS == 0, -1, GROUPS)).astype({"w": int}).to_csv(
        "more.csv", index=False
    )
    assert np.min(scalek("fit more.csv -k 2 --columns x,y --weights w")["centers"]) > 9
    assert scalek("score more.csv --columns x,y --by noisy --ignore-label -1")["n_clusters"] == 2


@pytest.mark.parametrize("label", ["0", "0.0", "0.5"])
def test_an_ignored_label_may_have_decimals(scalek, table, label):
    table.assign(level=GROUPS / 2).to_csv("more.csv", index=False)
    assert scalek(f"score more.csv --by level --ignore-label {label}")["n_clusters"] == 2


@pytest.mark.parametrize("memory", ["1MB", "1GB"])  # Lazy, and loaded.
def test_parquet_rows_keep_their_order(scalek, memory):
    Path("parts").mkdir()
    groups = np.random.default_rng(0).integers(3, size=300_000)
    frame = pd.DataFrame({"x": groups * 10.0, "y": pd.array(groups, "Int16")})
    frame.loc[299_999, "y"] = None
    frame[:0].to_parquet("parts/1.parquet")
    frame[:200_000].to_parquet("parts/2.parquet")
    frame[200_000:].to_parquet("parts/10.parquet", row_group_size=30_000)
    assert scalek(f"fit parts -k 3 --memory {memory} --labels out.npy")["n_omitted"] == 1
    assert naive.same_partition(np.load("out.npy")[:-1], groups[:-1])


@pytest.mark.parametrize("words", ["choose-k table.csv", "fit table.parquet"])
def test_a_table_that_fits_needs_no_slow_import(table, words):
    table.to_parquet("table.parquet")
    script = f"import sys, scalek.cli; scalek.cli.main('{words} -k 3 --labels out.csv'.split())"
    script += "; assert not {'dask.array', 'sklearn'} & sys.modules.keys()"
    assert "Wrote out.csv" in subprocess.check_output([sys.executable, "-c", script], text=True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv -k 2", "no file absent.csv"),
        ("fit table.csv -k 900", "n_clusters=900 is more than"),
        ("fit table.csv", "-k"),
        ("choose-k table.csv -k 9:2", "not a range"),
        ("choose-k table.csv --truth species", "no column 'species'"),
        ("score table.csv --by cos-latitude", "no column 'cos-latitude'"),
        ("choose-k sample:cats", "sample:iris"),
        ("fit table.csv -k 2 --memory plenty", "256MB"),
        ("fit table.csv -k 2 --encoding klingon", "klingon"),
        ("fit table.csv -k 2 --labels ./table.csv", "will not write"),
        ("fit table.csv -k 2 --report link.csv", "will not write"),
        ("fit table.csv -k 2 --labels out.csv --model out.csv", "will not write"),
        ("fit table.csv -k 2 --labels out.xlsx", "end its name with"),
        ("fit table.csv -k 2 --labels out.tif --model model", "labels on a map"),
        ("fit table.csv -k 2 --labels nowhere/out.csv", "no folder"),
        ("fit table.csv -k 2 --labels other.zarr", "holds something else"),
        ("predict table.csv link.csv --labels out.csv", "not a scalek model"),
        ("fit file://./table.csv -k 2 --labels table.csv", "will not write"),
        ("fit table.csv -k 2 --weights kind", "sample_weight must hold numbers"),
        ("fit broken.csv.xz -k 2", "broken.csv.xz"),
        ("fit broken.csv.zip -k 2", "broken.csv.zip"),
        ("fit broken.npy -k 2", "broken.npy"),
        ("fit broken.parquet -k 2", "broken.parquet"),
        ("fit broken.tif -k 2", "broken.tif"),
        ("fit broken.nc -k 2", "broken.nc"),
        ("fit broken.h5 -k 2", "broken.h5"),
    ],
)
def test_errors_take_one_line_and_change_nothing(capsys, command, message):
    os.link("table.csv", "link.csv")
    xr.Dataset({"precious": ("x", [1]), "cluster": ("x", [0])}).to_zarr(
        "other.zarr", consolidated=False
    )
    for kind in ("npy", "parquet", "tif", "nc", "h5", "csv.xz", "csv.zip"):
        Path(f"broken.{kind}").write_text("not what it says")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(SystemExit) as ending:
        sys.exit(main(command.split()))
    out, err = capsys.readouterr()
    assert (ending.value.code > 0, out, err.count("\n")) == (True, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_ctrl_c_is_clean(capsys, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("scalek.files.writing.label_chunks", interrupt)
    assert main(["fit", "table.csv", "-k", "3", "--labels", "out.csv"]) == 130
    assert capsys.readouterr().err == "scalek: interrupted\n"
    assert os.listdir() == ["table.csv"]


def test_hostile_names_stay_text(capsys, table):
    table.rename(columns={"x": HOSTILE, "y": "体重"}).to_csv("<b>.csv", index=False)
    assert main(["choose-k", "<b>.csv", "-k", "2:4", "--report", "report.html"]) == 0
    page, (out, err) = Path("report.html").read_text(), capsys.readouterr()
    assert ("\x1b" in out, err) == (False, "")
    assert not re.search("<script|<b>|https?:", page)
    assert all(text in page for text in ("&lt;script&gt;", "体重", "The best k is 3", "--seed 0"))
    assert page.count("data:image/png") == 4


def test_a_report_leads_with_the_hint_and_holds_no_password(capsys, table):
    url = "memory://me:secret@host/wide.csv"
    table.assign(x=table["x"] * 100).to_csv(url)
    assert main(["fit", url, "-k", "2", "--report", "report.html"]) == 0
    page = Path("report.html").read_text()
    assert ("secret" in page, "memory://host/wide.csv" in page) == (False, True)
    assert page.index("Try --scale standard") < page.index("<img")


def test_landsat_gives_a_label_map(scalek, reference):
    scalek(f"fit {reference}/gridded/RGB.byte.tif -k 5 --labels map.tif --report report.html")
    image, labels = (
        rioxarray.open_rasterio(reference / "gridded/RGB.byte.tif"),
        rioxarray.open_rasterio("map.tif"),
    )
    assert (labels.rio.crs, labels.rio.nodata) == (image.rio.crs, -1)
    assert labels.rio.transform().almost_equals(image.rio.transform())
    assert np.array_equal(labels[0] == -1, (image == 0).any("band"))
    assert "A map of the clusters" in Path("report.html").read_text()


def test_levitus_gives_weighted_water_masses(scalek, reference):
    path = reference / "gridded/levitus_climatology.cdf"
    result = scalek(f"fit {path} -k 4 --scale standard --weights cos-latitude --labels masses.nc")
    ocean, labels = xr.load_dataset(path), xr.load_dataarray("masses.nc")
    area = np.cos(np.deg2rad(ocean["YAXLEVITR"]))
    assert result["centers"][0][0] == approx(
        float(ocean["TEMP"].where(labels == 0).weighted(area).mean()), abs=0.05
    )
    assert np.array_equal(labels.isnull(), ocean.to_dataarray().isnull().any("variable"))


def test_help_is_quick_and_info_works(scalek):
    script = "import sys, scalek.cli\ntry: scalek.cli.main(['fit', '--help'])\n"
    script += "finally: assert 'numpy' not in sys.modules"
    assert "examples:" in subprocess.check_output([sys.executable, "-c", script], text=True)
    assert scalek("info")["backends"].startswith("numpy, dask")
