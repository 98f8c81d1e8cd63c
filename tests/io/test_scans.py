"""Saved scans, and those of the SKA's MSv4."""

from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support.calibrations import plain_scan
from tests.support.dishes import SITE, START, measurement_set
from tests.support.scheduling import computing_forbidden
from xska21.core import msv4
from xska21.instrument.strategy import sidereal_angle

EXTENSIONS = ["zarr", "nc", "fits"]
ON = np.arange(80) % 8 == 3


def node(beam=lambda t: (359 + t / 20, 50.0), frame="altaz"):
    total = 20 + ON[:, None, None, None] * np.array([2.0, 4.0])
    gain = np.where(np.arange(80) < 40, 3.0, 5.0)[:, None, None, None]
    tree = measurement_set(
        gain * total * np.random.default_rng(0).normal(1, 1e-5, (80, 2, 16, 2)), beam, frame
    )
    tree.coords["noise_diode"] = ("time", ON)
    return tree


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_scans_with_dates_reopen_and_join_along_time(tmp_path, extension):
    scan = plain_scan(time=np.arange(60.0)).assign_coords(time=np.arange(60).astype("M8[s]"))
    parts = scan.isel(time=slice(25)), scan.isel(time=slice(25, None))
    for number, part in enumerate(parts):
        part.assign_attrs(diode_temperature=10.0 + number).ska.save(
            tmp_path / f"{number}.{extension}"
        )
    xr.testing.assert_identical(xs.open(tmp_path / f"0.{extension}"), parts[0])
    both = xs.open(tmp_path / f"*.{extension}")
    xr.testing.assert_equal(both.drop_vars("diode_temperature"), scan)
    np.testing.assert_array_equal(both.diode_temperature, 10 + (np.arange(60) >= 25))
    assert both.SPECTRUM.chunksizes["frequency"] == (64,)


def test_scans_of_other_channels_are_not_joined(tmp_path):
    scan = plain_scan(time=np.arange(9.0))
    paths = [
        s.ska.save(tmp_path / f"{n}.nc") for n, s in enumerate([scan, scan.isel(frequency=[1])])
    ]
    with pytest.raises(xs.InputError, match=r"1\.nc differs from 0\.nc in frequency"):
        xs.open(paths)


def test_a_tree_calibrates_with_the_diode_of_its_children_and_its_own_scans():
    tree = xr.DataTree.from_dict({"ms_0": node()})
    found = tree.ska.calibrate()
    np.testing.assert_allclose(found["ms_0"].SPECTRUM, 20, rtol=1e-3)
    assert found["ms_0"].children.keys() == tree["ms_0"].children.keys()


def test_a_tree_goes_to_a_map():
    found = node().ska.calibrate().ska.make_map("bin", pixel_size=0.5)
    assert found.SKY.notnull().any()
    assert not found.children


def test_the_zenith_is_at_the_sidereal_time_and_the_latitude():
    scan = msv4.dataset_of(node(lambda t: (0.0, 90.0)))
    site = SimpleNamespace(longitude=np.degrees(np.arctan2(SITE[1], SITE[0])))
    # The pole has moved by up to 0.15° since 2000.
    np.testing.assert_allclose(scan.ra[:, 0], sidereal_angle(scan.time, site) % 360, atol=0.1)
    np.testing.assert_allclose(scan.dec, -30.71, atol=0.16)


def test_azimuth_runs_from_north_to_east():
    zenith, north, east = (
        msv4.dataset_of(node(lambda t, aim=aim: aim)).isel(time=0, antenna_name=0)
        for aim in [(0.0, 90.0), (0.0, 80.0), (90.0, 80.0)]
    )
    assert north.dec - zenith.dec == pytest.approx(10, abs=0.01)
    assert east.ra - zenith.ra == pytest.approx(11.6, abs=0.1)


def test_pointing_is_interpolated_through_zero_but_not_across_gaps():
    tree = node(lambda t: ((359 + t / 20) % 360, -30.0), "icrs")
    seconds = tree["pointing_xds"].time_pointing - START
    tree["pointing_xds"] = tree["pointing_xds"].isel(time_pointing=abs(seconds - 50) > 5.5)
    time = np.arange(80)
    expected = np.where(abs(time - 50) <= 5, np.nan, np.exp(1j * np.radians(359 + time / 20)))
    np.testing.assert_allclose(np.exp(1j * np.radians(msv4.dataset_of(tree).ra[:, 1])), expected)


def test_with_no_pointing_the_field_centre_is_used():
    scan = msv4.dataset_of(node().drop_nodes("pointing_xds"))
    np.testing.assert_allclose([scan.ra, scan.dec], np.tile([[50], [-20]], 80))


def test_a_processing_set_opens_as_scans(tmp_path):
    tree = xr.DataTree.from_dict({"ms_0": node(), "ms_1": node()})
    for each in tree.children.values():
        del each.attrs["creator"]
    tree.to_zarr(tmp_path / "a.ps.zarr", consolidated=False)
    with computing_forbidden():
        assert list(xs.open(tmp_path / "a.ps.zarr")) == ["ms_0", "ms_1"]
        scan = xs.open(tmp_path / "a.ps.zarr", variable="ms_1")
    expected = msv4.dataset_of(node())
    np.testing.assert_array_equal(scan.ra, expected.ra)
    np.testing.assert_array_equal(scan.diode_temperature[0], [2, 4])


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_nested_attributes_survive_saving(tmp_path, extension):
    scan = node().to_dataset().ska.calibrate(temperature=2.0)
    again = xs.open(scan.ska.save(tmp_path / f"scan.{extension}"))
    xr.testing.assert_equal(again.drop_vars("cosmology"), scan)
    assert again.time.attrs == scan.time.attrs
    assert again.frequency.attrs == {"doppler": None}
    assert again.creator == {"software_name": "xradio", "build": [0, 1]}


@pytest.mark.parametrize("extension", EXTENSIONS[:2])
def test_a_saved_tree_opens_whole(tmp_path, extension):
    tree = xr.DataTree.from_dict({"ms_0": node()})
    xr.testing.assert_equal(xs.open(tree.ska.save(tmp_path / f"tree.{extension}")), tree)


def test_chunks_end_with_stretches_unless_those_are_short(tmp_path):
    time = np.concatenate([1e4 * n + np.arange(size) for n, size in enumerate([700, 9, 600, 20])])
    band = np.linspace(1e9, 1.1e9, 128)
    scan = xs.scan(np.ones((len(time), 128)), time=time, frequency=band, ra=0 * time, dec=0 * time)
    assert xs.open(scan.ska.save(tmp_path / "x.zarr")).chunksizes["time"] == (700, 609, 20)
