"""Methods whose modes change with scale, with place or with the beam."""

import numpy as np
import pytest
import scipy.ndimage

import xska21 as xs
from tests.support import challenges, skies
from xska21.foregrounds.scales import bands_of, ladder_for
from xska21.foregrounds.steps import recorded_steps, repeat_of

SHAPE = (32, 96, 96)


def with_extra(pattern):
    """Three bright modes, a signal, and a wavy spectrum that follows ``pattern``."""
    frequency, bright, signal = skies.bright_sky(2, SHAPE)
    wavy = np.sin(np.arange(32) * 1.1)
    extra = 30 * skies.SIGNAL_RMS * np.multiply.outer(wavy, pattern)
    return skies.as_cube(bright + extra + signal, frequency), signal


def error(cleaned, signal):
    return float(np.mean((cleaned.SKY.values - signal) ** 2) / skies.SIGNAL_RMS**2)


def test_the_starlet_is_the_b3_spline_along_an_axis():
    waves = np.cos(np.outer([0.2, 0.7, 1.6], np.arange(96)))[:, None] * np.ones((96, 1))
    ladder = ladder_for(with_extra(np.zeros(SHAPE[1:]))[0], "starlet", 2)
    smoother, taps = waves, np.array([1, 4, 6, 4, 1]) / 16
    for level, band in enumerate(bands_of(ladder, waves)[:2]):
        spread = np.zeros(4 * 2**level + 1)
        spread[:: 2**level] = taps
        finer, smoother = smoother, scipy.ndimage.convolve1d(smoother, spread)
        middle = np.s_[:, 30:-30, 30:-30]
        np.testing.assert_allclose(band[middle], (finer - smoother)[middle], atol=1e-4)


@pytest.mark.parametrize("wavelet", ["starlet", "needlet"])
@pytest.mark.parametrize("pixels", [(96, 96), (12288,)])
def test_scales_add_up_and_share_white_noise_as_predicted(wavelet, pixels):
    noise = np.random.default_rng(0).standard_normal((8, *pixels))
    ladder = ladder_for(skies.as_cube(noise, np.linspace(9e8, 1e9, 8)), wavelet, 2)
    bands = bands_of(ladder, noise)
    np.testing.assert_allclose(sum(bands), noise, atol=1e-14)
    np.testing.assert_allclose([band.var() for band in bands], ladder.white_variance(), rtol=0.12)


def test_a_mode_of_large_scales_costs_the_small_ones_nothing():
    wave = np.sin(np.linspace(0, np.pi, 96)) ** 4
    cube, signal = with_extra(np.outer(wave, wave))
    cleaned = cube.ska.clean("need-pca", scales=2)
    assert cleaned.n_modes.values.tolist() == [3, 3, 4]
    assert error(cleaned, signal) < 3.3 / 32 < 3.9 / 32 < error(cube.ska.clean("pca"), signal)


def test_each_scale_takes_its_own_method_and_count_and_mocks_hold_them():
    cube = with_extra(np.zeros(SHAPE[1:]))[0].isel(x=slice(32), y=slice(32))
    cleaned = cube.ska.clean("mpca", scales=2, n_modes=(None, 5), methods=("fastica", "pca"))
    assert cleaned.n_modes.values.tolist() == [3, 3, 5]
    assert "scale2_converged" in cleaned
    assert "scale3_converged" not in cleaned
    ((step, record),) = recorded_steps(cleaned, "mocks")
    assert repeat_of(step.method, record, step.fit).method.n_modes == (3, 3, 5)


def test_gnilc_removes_a_local_mode_only_where_it_is():
    patch = np.zeros(SHAPE[1:])
    patch[:20, :20] = np.random.default_rng(0).standard_normal((20, 20))
    cube, signal = with_extra(patch)
    cleaned = cube.ska.clean("gnilc", noise=skies.SIGNAL_RMS)
    finest = cleaned.n_modes.sel(scale=1).values
    assert (finest[:20, :20] == 4).all()
    assert (finest[60:, 60:] == 3).all()
    assert error(cleaned, signal) < 0.9 * error(cube.ska.clean("pca"), signal)
    with pytest.raises(xs.InputError, match="other pixels than the cube"):
        cube.isel(x=slice(50)).ska.clean(like=cleaned)


def test_gnilc_applies_the_published_weights():
    frequency, bright, signal = skies.bright_sky(0, (16, 12, 12), contrast=100)
    rms = skies.SIGNAL_RMS * np.linspace(0.5, 2, 16)
    data = bright + signal * rms[:, None, None] / skies.SIGNAL_RMS
    cube = skies.as_cube(data, frequency, weight=rms[:, None, None] ** -2)
    cleaned = cube.ska.clean("gnilc", scales=0, signal=lambda k: 0 * k)
    spectra = data.reshape(16, -1) - data.mean(axis=(1, 2))[:, None]
    values, vectors = np.linalg.eigh(np.cov(spectra) / np.outer(rms, rms))
    cost = [2 * m + np.sum((values - np.log(values) - 1)[: 16 - m]) for m in range(8)]
    kept, inverse = (
        rms[:, None] * vectors[:, : 16 - np.argmin(cost)],
        np.linalg.inv(np.cov(spectra)),
    )
    weights = kept @ np.linalg.solve(kept.T @ inverse @ kept, kept.T @ inverse)
    assert (cleaned.n_modes == np.argmin(cost)).all()
    np.testing.assert_allclose(cleaned.SKY.values.reshape(16, -1), weights @ spectra, atol=1e-9)


@pytest.mark.parametrize("field", ["masked", "flat"])
def test_sdecgmca_removes_the_ripple_that_pca_leaves(field):
    small = {"nside": 32, "diameter": 6} if field == "masked" else {}
    cube = challenges.survey("ripple", field, **small)
    assert challenges.worst_radial(cube, "pca", n_modes=3) > 1
    assert challenges.worst_radial(cube, "pca") < -0.3
    assert abs(challenges.worst_radial(cube, "sdecgmca")) < 0.1
