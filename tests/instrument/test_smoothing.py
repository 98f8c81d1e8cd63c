import healpy
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import xska21 as xs
from tests.support import simulations, skies
from tests.support.simulations import BEAMS


def test_the_sphere_is_smoothed_as_well_as_healpy_does_it(rng):
    ell = healpy.Alm.getlm(191)[0]
    alm = rng.standard_normal(2 * len(ell)).view(complex) / np.maximum(ell, 10) ** 1.2
    alm[:192] = alm[:192].real + 30 * (ell[:192] == 0)
    widths = np.array([4.0, 3.5, 3.0])
    *maps, truth = (healpy.alm2map(alm, 64, fwhm=np.radians(w)) for w in (*widths, 5))
    cube = xs.cube(np.array(maps), frequency=[9e8, 1e9, 1.1e9], beam_fwhm=widths)
    for ours, given, width in zip(cube.ska.smooth(5).SKY.values, maps, widths, strict=True):
        theirs = healpy.smoothing(given, np.radians(np.sqrt(25 - width**2)))
        assert np.std(ours - truth) < np.std(theirs - truth)


def test_a_flat_map_is_a_mean_over_the_pixels_that_have_data(rng):
    sky = rng.standard_normal((2, 40, 51))
    sky[:, 5:12, 30:40] = np.nan
    cube = xs.cube(sky, frequency=[9e8, 1e9], pixel_size=0.05)
    total, cover = (
        gaussian_filter(a, (0, 2, 2), mode="constant", truncate=8)
        for a in (np.nan_to_num(sky), 1.0 * np.isfinite(sky))
    )
    wanted = np.where(np.isfinite(sky), total / cover, np.nan)
    np.testing.assert_allclose(cube.ska.smooth(0.1 * 2.354820).SKY, wanted, atol=2e-4)


@pytest.mark.parametrize("grid", ["flat", "healpix"])
@pytest.mark.parametrize("pattern", ["gaussian", "cosine", "jinc"])
@pytest.mark.parametrize("wider", [None, 1.2])
def test_every_channel_ends_with_the_same_beam(grid, pattern, wider):
    cube, directions, middle = simulations.point_source(grid, np.array([9e8, 1e9, 1.1e9]))
    diameter = 13.5 if grid == "flat" else 4.5
    seen = cube.ska.observe(noise=False, beam=pattern, diameter=diameter, ripple=True)
    width = seen.beam_fwhm.values[0] * (wider or 1)
    smoothed = seen.ska.smooth(wider and width)
    np.testing.assert_allclose(smoothed.beam_fwhm, width)
    found = simulations.fitted_widths(smoothed, directions, middle, BEAMS[pattern][0])
    np.testing.assert_allclose(found, width, rtol=0.005)
    assert smoothed.SKY.std("frequency").max() < 2e-3 * smoothed.SKY.max()


@pytest.mark.parametrize("lazy", [False, True])
def test_flags_do_not_leak_foregrounds_into_their_neighbours(rng, lazy):
    frequency, bright, signal = skies.bright_sky(shape=(64, 40, 40))
    flag = rng.random(bright.shape) < 0.02
    flag[10], flag[30:50, 5:9, 5:9], flag[:, 20:23, 20:23], flag[3:, 30, 30] = (True,) * 4
    cube = skies.as_cube(bright + signal, frequency, flag=flag)
    cleaned = (cube.chunk(y=16) if lazy else cube).ska.smooth(1.0).ska.clean(n_modes=3)
    size, correlation = skies.recovery(
        cleaned, skies.as_cube(signal, frequency).ska.smooth(1.0).SKY.values
    )
    assert 0.95 < size < 1.03
    assert correlation > 0.94


def test_the_widest_channel_is_unchanged_and_components_still_sum():
    survey = xs.simulate.survey(channels=8, nside=64, beam="gaussian", diameter=6, chunks=None)
    smoothed = survey.ska.smooth()
    np.testing.assert_allclose(smoothed.SKY[0], survey.SKY[0], atol=1e-12)
    np.testing.assert_allclose(smoothed.COMPONENTS.sum("component", skipna=False), smoothed.SKY)


def test_what_smoothing_makes_false_is_refused_afterwards():
    survey = xs.simulate.survey(channels=16, chunks=None)
    with pytest.raises(xs.InputError, match="inverse variance"):
        survey.ska.smooth().ska.pspec(noise="weight")
    with pytest.raises(xs.InputError, match="smoothed after it was cleaned"):
        survey.ska.clean().ska.smooth().ska.transfer_function()
    with pytest.raises(xs.InputError, match="cannot narrow it"):
        survey.ska.smooth(1.0)
    with pytest.raises(xs.InputError, match="states no beam"):
        survey.drop_vars("beam_fwhm").ska.smooth()
