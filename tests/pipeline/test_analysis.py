import healpy
import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import skies
from xska21.pipeline.analysis import analyse
from xska21.pipeline.measurements import Choices

QUICK = Choices(n_mocks=2)


def written(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.slow
def test_the_kind_of_spectrum_follows_the_footprint(tmp_path):
    frequency, bright, signal = skies.bright_sky(shape=(16, 12288))
    wide = skies.as_cube(bright + signal, frequency)
    found = analyse(wide, tmp_path, QUICK)
    assert [parts["spectrum"].kind for parts in found.measured.values()] == ["angular", "radial"]
    assert written(tmp_path) == ["cleaned.zarr", "pspec.nc", "pspec_radial.nc", "report.html"]
    patch = healpy.query_disc(32, [1, 0, 0], 0.5)
    analyse(wide.where(wide.cell_ids.isin(patch)), tmp_path, QUICK, overwrite=True)
    assert written(tmp_path) == ["cleaned.zarr", "pspec.nc", "report.html"]
    assert xs.open(tmp_path / "pspec.nc").kind == "spherical"
    assert xs.open(tmp_path / "cleaned.zarr").sizes["cell"] == len(patch)


def test_flag_fractions_tell_old_gaps_from_new_flags(tmp_path, rng):
    frequency, bright, signal = skies.bright_sky(shape=(20, 20, 20))
    signal[3], signal[8], signal[15] = np.nan, np.nan, 0.01 * rng.standard_normal((20, 20))
    flags = analyse(skies.as_cube(bright + signal, frequency), tmp_path, QUICK).flags
    assert list(flags.values()) == ["10.00% of voxels", "5.00% of voxels", "3 of 20", "0 of 400"]


def test_each_polarization_is_analysed(tmp_path):
    frequency, bright, signal = skies.bright_sky(shape=(16, 12, 12))
    cube = xr.concat([skies.as_cube(bright + signal, frequency)] * 2, "polarization")
    assert analyse(cube, tmp_path, QUICK).measured["pspec"]["spectrum"].power.dims == (
        "polarization",
        "k",
    )


def test_a_failure_leaves_nothing(tmp_path):
    frequency, bright, signal = skies.bright_sky(shape=(16, 12, 12))
    cube = skies.as_cube(bright + signal, frequency, flag=np.arange(16) > 9)
    with pytest.raises(xs.InputError, match="unflagged channels"):
        analyse(cube, tmp_path / "deep/out", Choices(n_modes=12))
    assert written(tmp_path) == []
