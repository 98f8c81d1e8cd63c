from functools import cache

import numpy as np
import pytest

from tests.support.images import comoving, diffuse, tracked

EDGES = np.array([0.01, 0.03, 0.05, 0.07])


@cache
def white(noise=0.0):
    ds = tracked(20, 120.0, times=6, channels=96, band=(150e6, 159.5e6), noise=noise, hours=0.1)
    return diffuse(ds, lambda across, along: 3 + 0 * across * along, 4.0)


def assert_true(spectrum, truth=3.0, within=0.1):
    np.testing.assert_allclose(spectrum.power / spectrum.beam_window, truth, rtol=within)


@pytest.mark.parametrize(
    ("imaging", "options"),
    [({}, {}), ({"weighting": "uniform"}, {}), ({}, {"taper": {"x": "hann", "y": "hann"}})],
)
def test_the_window_gives_the_true_power(imaging, options):
    cube = white().ska.make_map(accuracy=1e-3, **imaging)
    spectrum = cube.ska.pspec("cylindrical", bins=(EDGES, np.array([0.1, 1.8])), **options)
    assert_true(spectrum)
    assert spectrum.attrs["beam"] == "included"


def test_every_kind_of_spectrum_has_the_window():
    cube = white().ska.make_map(accuracy=1e-3)
    distance, depth = comoving(cube.frequency.values)
    assert_true(cube.ska.pspec(bins=np.array([0.04, 0.1, 0.2])), within=0.2)
    angular = cube.isel(frequency=slice(0, None, 2)).ska.pspec("angular", bins=EDGES * distance)
    assert_true(angular.mean("frequency"), 3 / (distance**2 * depth), 0.15)
    assert cube.ska.pspec("radial", bins=2).beam_window.isnull().all()


def test_splits_have_no_noise_bias():
    cube = white(noise=8e-3).ska.make_map(splits="time", accuracy=1e-3)
    bins = (EDGES[:3], np.array([0.1, 1.8]))
    assert_true(cube.ska.pspec("cylindrical", bins=bins, cross="split"), within=0.15)
    auto = cube.isel(split=0).ska.pspec("cylindrical", bins=bins)
    assert (auto.power / auto.beam_window > 4).all()


def test_an_unknown_primary_beam_is_said_to_be():
    cube = white().isel(frequency=slice(4)).drop_vars("beam_fwhm").ska.make_map(size=32)
    assert "no primary beam" in cube.ska.pspec(bins=2).attrs["contents"]
