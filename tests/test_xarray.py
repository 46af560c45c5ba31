import numpy as np
import pytest
import rioxarray
import xarray as xr
from pytest import approx

import scalek
from scalek import KMeans, metrics
from tests import naive
from tests.naive import BLOBS, GROUPS, same_partition


@pytest.fixture(params=["in memory", "lazy"])
def chunked(request):
    return lambda data: (
        data if request.param == "in memory" else data.chunk(dict.fromkeys(data.dims, 7))
    )


def image():
    coords = {"band": [4, 8], "y": np.linspace(57, 0, 20), "x": np.arange(30.0)}
    return xr.DataArray(
        BLOBS.T.reshape(2, 20, 30).copy(), coords, attrs={"units": "K", "_FillValue": 0}
    )


def test_a_grid_with_a_missing_row(chunked):
    values = np.array([[0, 0, 9, 9], [np.nan] * 4, [9, 9, 0, 0]])
    grid = chunked(xr.DataArray(values, {"y": [30, 20, 10], "x": [1, 2, 3, 4]}))
    labels = KMeans(2, init=[[0], [9]], feature_dim=[]).fit_predict(grid)
    assert (labels.chunks is None) == (grid.chunks is None)
    assert labels.values.tolist() == [[0, 0, 1, 1], [-1] * 4, [1, 1, 0, 0]]
    assert (labels.dtype, labels.attrs) == (np.int32, {"_FillValue": -1})
    assert labels.coords.equals(grid.coords)


def test_every_entry_point(chunked):
    data = image()
    data[0, 0, :3] = 0  # The fill value, in one band only.
    data, expected = chunked(data), naive.silhouette(BLOBS[3:], GROUPS[3:])[3]
    model = KMeans(3, random_state=0).fit(data)
    labels = model.labels_
    assert (model.n_omitted_, labels.dims, list(model.feature_names_in_)) == (
        3,
        ("y", "x"),
        ["band=4", "band=8"],
    )
    assert model.transform(data).dims == ("y", "x", "cluster")
    assert model.predict(data).equals(labels)
    widths = scalek.silhouette_samples(data, labels.T[::-1])  # Matched by name, not position.
    assert widths.values.ravel() == approx(np.append([np.nan] * 3, expected), nan_ok=True)
    assert widths.attrs == {}
    assert scalek.silhouette_details(data, labels).nearest.values[0, :3].tolist() == [-1] * 3
    assert model.silhouette(data).score == approx(expected.mean())
    truth = labels.copy(data=GROUPS.reshape(20, 30)).T
    assert metrics.adjusted_rand_score(truth, labels) == 1
    assert scalek.choose_k(data, [2, 3], truth=truth).table["adjusted_rand"][3] == 1
    assert scalek.describe_clusters(data, labels)["size"].tolist() == [199] * 3
    assert model.centers_to_xarray().sel(band=8).values == approx(model.cluster_centers_[:, 1])


def test_time_steps_as_samples_drop_the_land(chunked, tmp_path):
    maps = np.random.default_rng(0).normal(size=(30, 4, 5)) + 10 * GROUPS[:30, None, None]
    maps[:, 1, 2] = np.nan
    data = xr.Dataset(
        {"sst": (("time", "lat", "lon"), maps)}, {"lat": [0.1, 0.2, 0.3, 0.4], "lon": np.arange(5)}
    )
    KMeans(3, feature_dim=("lat", "lon")).fit(chunked(data)).save(tmp_path / "model")
    model = scalek.load_model(tmp_path / "model")
    assert model.n_features_in_ == 19
    assert same_partition(
        model.predict(
            chunked(data.transpose("lon", "time", "lat").isel(lat=slice(None, None, -1)))
        ).values,
        GROUPS[:30],
    )
    assert (
        model.centers_to_xarray()["sst"]
        .isnull()
        .all("cluster")
        .equals(data["sst"].isnull().all("time"))
    )
    with pytest.raises(ValueError, match="does not align"):
        model.predict(data.assign_coords(lon=data["lon"] + 1))


def test_variables_are_features_and_are_matched_by_name(chunked):
    data = image().drop_attrs().assign_coords(band=["t", "s"]).to_dataset("band")
    model = KMeans(3, random_state=0).fit(chunked(data))
    assert model.cluster_centers_ == approx(KMeans(3, random_state=0).fit(BLOBS).cluster_centers_)
    assert model.predict(chunked(data[["s", "t"]].assign(other=data["t"] * np.nan))).equals(
        model.labels_
    )
    with pytest.raises(ValueError, match=r"lacks 1 of its features, such as 's'"):
        model.predict(data[["t"]])


def test_packed_integers(chunked):
    packed = (image() * 100).round().astype(np.int16).drop_attrs()
    packed[1, 5, 5] = -32768
    packed.attrs = {"scale_factor": 0.01, "add_offset": 273.0, "_FillValue": -32768}
    model = KMeans(1).fit(chunked(packed))
    assert model.n_omitted_ == 1
    assert model.cluster_centers_[0] == approx(
        np.delete(BLOBS, 155, axis=0).mean(axis=0) + 273, abs=1e-3
    )


def test_weights_broadcast_by_name(chunked):
    data = image()
    weights = np.cos(np.deg2rad(data["y"]))
    model = KMeans(1).fit(chunked(data), sample_weight=weights[::-1])
    assert model.cluster_centers_[0] == approx(data.weighted(weights).mean(["y", "x"]).values)


@pytest.mark.parametrize("suffix", ["nc", "zarr", "tif"])
def test_labels_save_with_their_crs(chunked, tmp_path, suffix):
    data = image().rio.write_crs("EPSG:32618")
    data[:, 3] = np.nan
    labels, path = KMeans(3).fit_predict(chunked(data)), tmp_path / f"labels.{suffix}"
    if suffix == "tif":
        labels.rio.to_raster(path)
        stored = rioxarray.open_rasterio(path)[0]
    else:
        labels.to_netcdf(path) if suffix == "nc" else labels.to_zarr(path, consolidated=False)
        stored = xr.load_dataarray(path, decode_coords="all", mask_and_scale=False)
    assert (stored.rio.crs, stored.rio.nodata, stored.dtype) == (data.rio.crs, -1, np.int32)
    assert np.array_equal(stored, labels)
    assert metrics.rand_score(stored, labels) == 1


def test_what_is_unclear_or_misaligned_is_refused():
    data = image()
    labels = KMeans(3).fit_predict(data)
    with pytest.raises(ValueError, match=r"which of the dimensions.*'depth': 2, 'y': 20, 'x': 30"):
        KMeans().fit(data.rename(band="depth"))
    with pytest.raises(ValueError, match=r"feature_dim names \['z'\]"):
        KMeans(feature_dim="z").fit(data)
    with pytest.raises(ValueError, match="share their sample dimensions"):
        KMeans().fit(xr.Dataset({"map": data[0], "profile": data[0, 0].drop_vars("y")}))
    with pytest.raises(ValueError, match="'x' coordinates do not align"):
        scalek.silhouette_score(data, labels.assign_coords(x=labels["x"] + 0.5))
    with pytest.raises(ValueError, match="'y' coordinates do not align"):
        metrics.rand_score(labels, labels[1:])
    with pytest.raises(ValueError, match=r"sample_weight has the dimensions \['band'\]"):
        KMeans().fit(data, sample_weight=data["band"])


def test_real_grids(reference):
    landsat = KMeans(4).fit(scalek.open_data(reference / "gridded/RGB.byte.tif"))
    assert landsat.n_omitted_ == 184_823 + 710
    winters = KMeans(2, feature_dim=["latitude", "longitude"]).fit(
        scalek.open_data(reference / "gridded/sst_ndjfm_anom.nc")
    )
    assert (winters.n_features_in_, winters.labels_.shape) == (540 - 90, (50,))
    heights = KMeans(2, feature_dim="time").fit(scalek.open_data(reference / "gridded/hgt_djf.nc"))
    assert heights.labels_.shape == (1, 29, 49)
    winds = scalek.open_data(reference / "gridded/eraint_uvz.nc")
    assert KMeans(1).fit(winds).cluster_centers_[0] == approx(
        [float(winds[name].mean()) for name in winds]
    )
