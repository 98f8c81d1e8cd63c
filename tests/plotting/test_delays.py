import numpy as np
import pytest
import xarray as xr

from tests.support.arrays import hexagon, observation
from tests.support.averages import two_nights

DATA = observation(3 * hexagon(), noise=1.0).assign_coords(beam_fwhm=10)


def legend(figure):
    return figure.axes[0].get_legend_handles_labels()[1]


def test_the_wedge_has_its_horizon_in_any_units():
    spectrum = DATA.isel(polarization=[0]).ska.pspec()
    for shown in spectrum, spectrum.ska.convert("mK", h=True):
        (line,) = shown.ska.plot().axes[0].lines
        across, along = line.get_data()
        np.testing.assert_allclose(along / across, spectrum.horizon_slope)
        assert across[-1] == pytest.approx(shown.k_perp_upper[-1])


def test_baselines_are_drawn_against_delay_and_limits_above_the_power():
    one = DATA.isel(polarization=0, baseline_id=[2])
    assert legend(one.ska.pspec(by_baseline=True).ska.plot()) == ["a000–a003", "noise", "horizon"]
    assert "upper limit, 2σ" in legend(one.ska.pspec("spherical", wedge=False).ska.plot())
    assert not one.assign(FLAG=True).ska.pspec().ska.plot().axes[0].lines


def test_views_of_visibilities_and_gains():
    ds = two_nights()
    assert xr.DataTree.from_dict({"one": ds}).ska.plot("uv").axes[0].get_xlabel().startswith("$u$")
    gain = ds.antenna_east * ds.frequency * 1j + 1
    for figure in ds.assign(gain=gain).ska.plot("gains"), gain.to_dataset(name="gain").ska.plot():
        assert figure.axes[1].get_ylabel() == "phase [deg]"
