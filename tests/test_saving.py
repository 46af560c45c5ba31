import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pytest import approx

import scalek
from tests.conftest import host
from tests.naive import BLOBS

FRAME = pd.DataFrame(BLOBS * [1, 50], columns=["长度", "mass"])


@pytest.fixture
def saved(tmp_path):
    model = scalek.KMeans(
        np.int64(3), init=FRAME[:3], scale="standard", metric="cosine", random_state=4
    ).fit(FRAME)
    model.save(tmp_path / "model")
    return model, tmp_path / "model"


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_round_trip(saved, put):
    model, path = saved
    loaded = scalek.load_model(path)
    assert [file.name for file in path.parent.iterdir()] == ["model"]
    assert loaded.get_params() | {"init": None} == model.get_params() | {"init": None}
    assert np.array_equal(loaded.init, model.init)
    assert list(loaded.feature_names_in_) == ["长度", "mass"]
    assert (loaded.inertia_, loaded.n_iter_, loaded.converged_) == (
        model.inertia_,
        model.n_iter_,
        True,
    )
    assert np.array_equal(host(loaded.predict(put(FRAME))), model.labels_)
    assert host(loaded.transform(put(FRAME))) == approx(model.transform(FRAME), abs=1e-12)


def test_format_version_1_opens():
    """The file holds a fit of [0, 2, 10, 12] and [0, 0, 100, 100] with minmax scaling."""
    model = scalek.load_model(Path(__file__).parent / "data" / "model-v1.npz")
    assert (model.scale, model.n_clusters, model.inertia_) == ("minmax", 2, approx(4 / 144))
    centers = model.centers_to_xarray().sortby("depth")
    assert centers.sortby(centers.isel(depth=0)).values.tolist() == [[1, 0], [11, 100]]
    new = xr.DataArray([[0.0, 13.0]], {"depth": [20, 10]}, ("site", "depth"))
    assert sorted(model.transform(new).values[0]) == approx([1, np.hypot(1, 1 / 6)])


def test_any_damage_is_reported_or_harmless(saved):
    model, path = saved
    original, refused = path.read_bytes(), 0
    for position in range(0, len(original), 7):
        flipped = (
            original[:position] + bytes([original[position] ^ 0x55]) + original[position + 1 :]
        )
        for damaged in (flipped, original[:position]):
            path.write_bytes(damaged)
            try:
                loaded = scalek.load_model(path)
            except ValueError as error:
                refused += "damaged" in str(error)
            else:  # A date or the like in the archive's own records.
                assert np.array_equal(loaded.cluster_centers_, model.cluster_centers_)
    assert refused > len(original) / 7 * 1.5


def test_a_newer_file_is_refused(tmp_path):
    header = json.dumps({"format": "scalek model", "version": 2}).encode()
    np.savez(tmp_path / "new.npz", header=np.frombuffer(header, np.uint8))
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        scalek.load_model(tmp_path / "new.npz")


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "objects.npz", header=np.array([{}]))
    with pytest.raises(ValueError, match="not a scalek model"):
        scalek.load_model(tmp_path / "objects.npz")


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    model, path = saved
    original = path.read_bytes()

    def fail(file, **_):
        file.write(b"half")
        raise OSError("the disk is full")

    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="full"):
        model.save(path)
    assert path.read_bytes() == original
    assert list(path.parent.iterdir()) == [path]
