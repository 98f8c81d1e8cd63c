import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support.waterfalls import FIELD, calibrated_scan


@pytest.fixture(scope="module")
def raw():
    return xs.simulate.scan(n_dishes=2, passes=4, **FIELD).drop_dims("component").compute()


@pytest.mark.slow
def test_run_takes_scans_to_the_map_that_the_verbs_make(command, raw, tmp_path):
    for night in (0, 1):
        raw.isel(time=raw.scan_number.values // 2 == night).ska.save(tmp_path / f"{night}.zarr")
    said = command("run", "0.zarr", "1.zarr", "-o", "out", "--n-mocks", 2, "--pixel-size", 0.3)
    assert "2 splits by time" in said
    flagged = raw.ska.flag()
    wanted = flagged.ska.calibrate().ska.make_map(pixel_size=0.3, splits="time")
    np.testing.assert_array_equal(xs.open(tmp_path / "out/flags.zarr").FLAG, flagged.FLAG)
    np.testing.assert_allclose(xs.open(tmp_path / "out/map.zarr").SKY, wanted.SKY, atol=1e-6)
    assert xs.open(tmp_path / "out/pspec.nc").attrs["noise"] == "only if shared"
    assert "Flags of the scan" in (tmp_path / "out/report.html").read_text()


def test_a_scan_in_kelvin_is_not_calibrated_again(command, tmp_path):
    calibrated_scan().ska.save(tmp_path / "scan.nc")
    assert "in K already" in command("run", "scan.nc", "-o", "out", "--n-mocks", 1, "--no-flag")
    assert not (tmp_path / "out/flags.zarr").exists()


def test_options_that_do_not_suit_the_file_are_refused(command, raw, tmp_path):
    xs.simulate.demo_survey().ska.save(tmp_path / "cube.zarr")
    assert "need a scan" in command("run", "cube.zarr", "-o", "out", "--nside", 64)
    raw.ska.save(tmp_path / "scan.zarr")
    assert "--splits must be" in command("run", "scan.zarr", "-o", "out", "--splits", "nights")
    assert not (tmp_path / "out").exists()


def test_a_file_of_several_set_ups_is_described_and_one_must_be_picked(command, tmp_path):
    scan = calibrated_scan()
    tree = xr.DataTree.from_dict({"low": scan.isel(frequency=slice(9)), "high": scan})
    tree.ska.save(tmp_path / "both.zarr")
    assert command("info", "both.zarr").count("500 time") == 2
    assert "pick one with --variable" in command("run", "both.zarr", "-o", "out")
