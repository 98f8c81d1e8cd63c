import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support.arrays import hexagon, observation


@pytest.fixture
def ds(tmp_path):
    frequency, time = np.linspace(150e6, 170e6, 64), 1.8e9 + 10.0 * np.arange(16)
    ds = observation(hexagon()[:3], [(0.1, 0, 2.0)], time=time, frequency=frequency, noise=0.1)
    ds = ds.sel(polarization=["XX", "YY"]).assign_attrs(telescope_name="<b>HERA</b>")
    ds.VISIBILITY[:, :, 30] += 50
    for part in 0, 1:
        ds.isel(time=slice(8 * part, 8 * part + 8)).ska.save(tmp_path / f"{part}.nc")
    return ds


@pytest.mark.slow
def test_run_flags_calibrates_and_measures(command, ds, tmp_path):
    labels = {"antenna_name": ds.antenna_name.values, "jones": ["XX", "YY"]}
    gains = xr.Dataset({"gain": (tuple(labels), np.full((3, 2), 2j))}, labels)
    gains.ska.save(tmp_path / "gains.nc")
    options = "--gains", "gains.nc", "--band", "152:", "--dish-diameter", 14
    assert "the given gains" in command("run", "0.nc", "1.nc", "-o", "out", *options)
    flags = xs.open(tmp_path / "out/flags.zarr").FLAG
    assert flags.sel(frequency=ds.frequency[30]).all()
    kept = ds.sel(frequency=slice(152e6, None)).assign(FLAG=flags.variable)
    kept = kept.assign_coords(antenna_diameter=14 + 0 * ds.antenna_up).ska.stokes("I")
    for name, kind in ("pspec", "spherical"), ("pspec_delay", "delay"):
        found = xs.open(tmp_path / f"out/{name}.nc")
        np.testing.assert_allclose(found.power, kept.ska.pspec(kind).power / 16, rtol=1e-4)
    page = (tmp_path / "out/report.html").read_text()
    assert "upper limit of Δ²" in page
    assert "<b>" not in page


def test_info_and_faults(command, ds, tmp_path):
    said = command("info", "0.nc", "1.nc")
    assert "16 time" in said
    assert "3 antennas, baselines up to 25.288 m" in said
    assert "RA 351.0000°" in said
    assert "give --beam-fwhm" in command("run", "0.nc", "-o", "out")
    assert "no channel lies in --band" in command("run", "0.nc", "-o", "out", "--band", "1:2")
    assert "do not suit visibilities" in command("run", "0.nc", "-o", "out", "--n-modes", 3)
    ds.assign(FLAG=True).ska.save(tmp_path / "lost.nc")
    assert "left unflagged" in command("run", "lost.nc", "-o", "out", "--beam-fwhm", 9, "--no-flag")
    assert not (tmp_path / "out").exists()
