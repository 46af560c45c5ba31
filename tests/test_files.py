import gzip

import dask.array as da
import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from scalek import KMeans, metrics, open_data, silhouette_score, write_labels
from tests.naive import BLOBS

TABLE = pd.DataFrame(
    {"length": BLOBS[:30, 0].round(2), "kind": list("abc") * 10, "mass": BLOBS[:30, 1].round(1)}
)
CLEAN, VALUES = TABLE.to_csv(index=False), TABLE[["length", "mass"]].to_numpy()
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_data(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        TABLE.to_csv(index=False, sep=";", decimal=","),
        TABLE.to_csv(index=False, sep="\t", decimal=","),
        TABLE.to_csv(index=False, decimal=","),
        TABLE.to_csv(index=False, sep="|"),
        TABLE.to_csv(index=False, sep=" "),
        TABLE.to_csv(index=False, quoting=1),
        TABLE.to_csv(),
        TABLE.to_csv(index_label=False),
        TABLE.assign(CustomerID=np.arange(30) * 7 + 1000).to_csv(index=False),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 5),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",a,", ',"企鹅, Ёж\n",'),
        CLEAN.encode().replace(b",a,", b",caf\xe9,"),
        CLEAN.rstrip(),
        "Survey 2024\n\n" + CLEAN,
        "Survey,,\n,,\n" + CLEAN,
        "sep=,\n" + CLEAN,
        HEADER + ",,\n" + BODY + ",,\n,,\n",
        "Sizes,,\n" + CLEAN,
        HEADER + "\n" + "".join(LINES[:9]) + "\n   \n" + "".join(LINES[9:]) + "\n\n",
    ],
    ids=range(25),
)
def test_a_file_as_people_save_it(read, content):
    data = read(content)
    assert list(data["column"].values) == ["length", "mass"]
    assert np.array_equal(data, VALUES)
    assert data.attrs["skipped"]["kind"] == "text"


def test_compression_encodings_and_urls(read):
    assert np.array_equal(read(gzip.compress(CLEAN.encode()), "TABLE.CSV.gz"), VALUES)
    for encoding in ("utf-16", "cp1252"):
        content = CLEAN.replace("length", "Länge").encode(encoding)
        assert read(content, encoding=encoding)["column"][0] == "Länge"
        with pytest.raises(ValueError, match="--encoding"):
            read(content)
    fsspec.filesystem("memory").pipe("table.csv", CLEAN.encode())
    assert np.array_equal(open_data("memory://table.csv"), VALUES)


@pytest.mark.parametrize(
    ("content", "names", "values"),
    [
        ("1.5,2\n3,4\n", ["0", "1"], [[1.5, 2], [3, 4]]),
        ("\ufeff1,5;2\n3,5;4\n", ["0", "1"], [[1.5, 2], [3.5, 4]]),
        ("Title\n\n1,2,7\n3,4,8\n", ["0", "1", "2"], [[1, 2, 7], [3, 4, 8]]),
        ("0,1\n0.5,0.25\n", ["0", "1"], [[0.5, 0.25]]),
        ("0,1\n5,7\n", ["0", "1"], [[0, 1], [5, 7]]),
        ("country,2019,2020\nPeru,1.5,2\nMali,3,4\n", ["2019", "2020"], [[1.5, 2], [3, 4]]),
        ("x\n1\n5\n", ["x"], [[1], [5]]),
        ("x,x\nNA,2\n3, \n5,6\n", ["x", "x.1"], [[np.nan, 2], [3, np.nan], [5, 6]]),
    ],
)
@pytest.mark.filterwarnings("ignore:the first row, 0, 1, is taken as names")
def test_headers_and_gaps(read, content, names, values):
    data = read(content)
    assert list(data["column"].values) == names
    assert np.array_equal(data, values, equal_nan=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows of data"),
        (HEADER + "oops,a,1\n" + BODY, "row 2, column 'length' holds 'oops'"),
        (HEADER + "mm,,g\n" + BODY, "row 2, column 'length' holds 'mm'"),
        ("sample,400,410,420\na,0.1,0.2,0.3\n", "may be names or data"),
        ("country,1990,2000,2010\nPeru,5,4,9\n", "may be names or data"),
        ("x\noops\n1\n2\n", "row 2, column 'x' holds 'oops'"),
        (CLEAN + BODY * 3000 + "1,a,n.d.\n", "row 90032, column 'mass' holds 'n.d.'"),
        (CLEAN + "1,a\n" + BODY, "row 32 has 2 fields"),
        (HEADER + "1,a,2,3\n" + BODY, "row 2 has 4 fields"),
        (
            CLEAN + f"{VALUES[:, 0].sum():.2f},Total,{VALUES[:, 1].sum():.1f}\n",
            "total of the rows above",
        ),
        ('a,b\n"1,250",3\n"2,500",4\n', "decimals or thousands"),
        ("x\n1,5\n3,25\n", "one column with decimal commas"),
        ("size,price\n1.5,$5\n2.5,$7\n", "'price' holds numbers with units"),
        ("x;kind;y\n40,6;a;3.495,2\n39,3;b;3.895,4\n", "'y' holds numbers with units"),
        ("x;y\n1 040,6;3 495,2\n1 039,3;3 895,4\n", "'x' holds numbers with units"),
        ("age,codes\n34,1;2\n51,3;7\n29,5;4\n", "separator could be ',' or ';'"),
        ("age,pay,codes\n34,520,100;2\n51,610,300;7\n", "separator could be ',' or ';'"),
        ("name,day\na,01.02.2024\nb,02.02.2024\n", r"no column holds features.*'day' \(text"),
        (
            "x,y\n" + "1.5,\n" * 120_000 + "2.5,3\n" * 130_000,
            "'y' is empty in the first rows but not later",
        ),
    ],
    ids=range(20),
)
def test_what_is_wrong_or_ambiguous_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("mark", ";|")
def test_a_list_in_a_cell_does_not_become_the_separator(read, mark):
    content = "age,pay,codes\n34,520,1;2\n51,610,3;7\n29,480,5;4\n".replace(";", mark)
    assert read(content).values.tolist() == [[34, 520], [51, 610], [29, 480]]


def test_options_settle_it(read):
    assert np.array_equal(read("x\n1,5\n3,25\n", separator=";"), [[1.5], [3.25]])
    assert np.array_equal(read('a,b\n"1,250",3\n', decimal=","), [[1.25, 3]])
    assert list(read("400,450\n1,2\n", header=True)["column"]) == ["400", "450"]
    assert read("0,1\n0.5,0.25\n", header=False).shape == (2, 2)
    assert np.array_equal(read(CLEAN, columns=["MASS", "length"]), VALUES[:, ::-1])
    with pytest.raises(ValueError, match="no column 'size' among 'length', 'kind', 'mass'"):
        read(CLEAN, columns=["size"])
    with pytest.raises(ValueError, match="'kind' holds text"):
        read(CLEAN, columns=["kind"])


def test_parquet_as_a_file_a_folder_and_a_glob(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    TABLE.assign(id=range(5, 35)).to_parquet(tmp_path / "one.parquet", row_group_size=7)
    for part in range(16):
        TABLE[2 * part : 2 * part + 2].to_parquet(
            tmp_path / f"parts/part.{part}.parquet", index=False
        )
    for name in ("one.parquet", "parts", "parts/*.parquet"):
        data = open_data(tmp_path / name)
        assert data.chunks is not None
        assert np.array_equal(data, VALUES)


def test_hidden_folders_are_not_part_of_a_parquet_dataset(tmp_path):
    root = tmp_path / "_rows"
    for number, folder in enumerate(["_year=1", "_temporary/0", ".trash", ".year=2"]):
        (root / folder).mkdir(parents=True)
        pd.DataFrame({"x": [number + 0.5]}).to_parquet(root / folder / "part-0.parquet")
    (root / "_year=1" / ".part=0.crc").write_text("not Parquet")
    assert open_data(root, columns="x").values.tolist() == [[0.5]]


def test_arrays_stay_on_disk(tmp_path):
    np.save(tmp_path / "X.npy", BLOBS)
    zarr.create_array(tmp_path / "X.zarr", data=BLOBS, chunks=(100, 2))
    xr.Dataset({"a": ("row", BLOBS[:, 0]), "b": ("row", BLOBS[:, 1])}).to_zarr(
        tmp_path / "grid.zarr", consolidated=False
    )
    with h5py.File(tmp_path / "X.h5", "w") as file:
        file["group/X"], file["y"] = BLOBS, np.arange(600)
    assert isinstance(open_data(tmp_path / "X.npy"), np.memmap)
    assert np.array_equal(open_data(tmp_path / "X.npy", columns=[1, 0]), BLOBS[:, ::-1])
    for name in ("X.zarr", "X.h5"):
        assert np.array_equal(open_data(tmp_path / name).compute(), BLOBS)
    assert open_data(tmp_path / "grid.zarr")["b"].chunks is not None
    with h5py.File(tmp_path / "X.h5", "a") as file:
        file["other"] = BLOBS
    with pytest.raises(ValueError, match=r"name one array.*group/X \(600, 2\)"):
        open_data(tmp_path / "X.h5")


def test_stores_mark_their_missing_values(tmp_path):
    values = BLOBS.copy()
    values[0, 0], values[1, 1] = np.nan, -9999
    with h5py.File(tmp_path / "X.h5", "w") as file:
        file.create_dataset("X", data=values).attrs["_FillValue"] = -9999
    zarr.create_array(tmp_path / "X.zarr", data=values, attributes={"missing_value": -9999})
    for name in ("X.h5", "X.zarr"):
        assert KMeans(3).fit(open_data(tmp_path / name)).n_omitted_ == 2


def test_published_tables(reference):
    tables = reference / "tables"
    assert np.array_equal(
        open_data(tables / "wholesale_messy_latin1.csv"),
        open_data(tables / "Wholesale customers data.csv"),
    )
    assert open_data(tables / "Mall_Customers.csv").attrs["skipped"] == {
        "CustomerID": "a row counter",
        "Genre": "text",
    }
    assert np.array_equal(
        open_data(tables / "penguins_raw.csv")[:, :4],
        open_data(tables / "penguins.csv")[:, :4],
        equal_nan=True,
    )


def test_a_store_is_read_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("rows.zarr", data=BLOBS)
    data = open_data("rows.zarr")
    monkeypatch.chdir(tmp_path.parent)  # As a worker does.
    assert np.array_equal(data.compute(), BLOBS)


@pytest.mark.parametrize("route", ["array", "format 2", "path", "dataset"])
def test_a_store_that_tasks_cannot_see_is_not_read_as_zeros(tmp_path, route):
    path = tmp_path / "rows.zarr"
    if route == "dataset":
        xr.Dataset({"a": ("row", BLOBS[:, 0]), "b": ("row", BLOBS[:, 1])}).to_zarr(path)
    else:
        zarr.save_array(path, BLOBS, zarr_format=2 if route == "format 2" else 3)
    X = open_data(path) if route in ("path", "dataset") else zarr.open(path)
    labels = KMeans(3).fit_predict(X)
    path.rename(tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError, match="all workers share"):
        labels.compute()


@pytest.mark.parametrize("kind", ["csv", "parquet", "zarr", "nc"])
def test_written_labels_read_back_with_their_gaps(put, tmp_path, kind):
    X = BLOBS.copy()
    X[::50, 0] = np.nan
    labels = KMeans(3, missing="omit", random_state=0).fit_predict(put(X))
    write_labels(labels, path := tmp_path / f"labels.{kind}")
    stored, expected = open_data(path), KMeans(3, missing="omit").fit_predict(X)
    assert metrics.adjusted_rand_score(expected, stored) == 1
    assert silhouette_score(BLOBS, stored) == pytest.approx(silhouette_score(BLOBS, expected))


@pytest.mark.parametrize("kind", ["csv", "parquet", "npy", "h5"])
@pytest.mark.parametrize(
    ("labels", "message"),
    [([0.5], "integers"), ([0, -2], "cluster numbers"), ([0, 2**32], "cluster numbers")],
)
def test_only_cluster_numbers_are_written(tmp_path, labels, message, kind):
    with pytest.raises((TypeError, ValueError), match=message):
        write_labels(labels, tmp_path / f"labels.{kind}")
    assert not list(tmp_path.iterdir())


def test_labels_that_tasks_wrote_elsewhere_are_missed(tmp_path, monkeypatch):
    store = zarr.storage.LocalStore.set

    async def on_another_disk(self, key, value):
        if not key.endswith("c/1"):
            await store(self, key, value)

    monkeypatch.setattr(zarr.storage.LocalStore, "set", on_another_disk)
    with pytest.raises(OSError, match="do not share the folder"):
        write_labels(da.ones(30, dtype=np.int32, chunks=10), tmp_path / "labels.zarr")
    assert not list(tmp_path.iterdir())


def test_a_path_is_not_data():
    with pytest.raises(TypeError, match="open_data"):
        KMeans(2).fit("table.csv")
