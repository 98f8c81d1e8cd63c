from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import xska21 as xs
from tests.support import skies, studies

SHAPE = (128, 48, 48)


@pytest.fixture(scope="module")
def sky():
    return skies.bright_sky(shape=SHAPE)


@pytest.mark.parametrize("n_modes", [4, None])
@pytest.mark.parametrize("case", studies.PEER_FAILURES)
def test_right_where_peers_are_wrong(case, n_modes):
    rms, correlation = studies.peer_failure(case, n_modes)
    assert 0.95 < rms < 1.03
    assert correlation > 0.95


@pytest.mark.parametrize("n_modes", [0, 1, 3, 7])
@pytest.mark.parametrize("contrast", [10, 1e6])
def test_complete_data_give_the_singular_value_decomposition(n_modes, contrast):
    frequency, bright, signal = skies.bright_sky(contrast=contrast)
    centred = (bright + signal).reshape(64, -1)
    centred = centred - centred.mean(axis=1, keepdims=True)
    modes, lengths, _ = np.linalg.svd(centred, full_matrices=False)
    modes = modes[:, :n_modes]
    cleaned = skies.as_cube(bright + signal, frequency).ska.clean(n_modes=n_modes)
    np.testing.assert_allclose(cleaned.eigenvalues, lengths**2 / 1024, rtol=1e-5)
    np.testing.assert_allclose(
        np.abs(cleaned.mixing_matrix.values.T @ modes), np.eye(n_modes), atol=1e-4
    )
    residual = (centred - modes @ (modes.T @ centred)).reshape(signal.shape)
    np.testing.assert_allclose(cleaned.SKY, residual, atol=1e-3 * skies.SIGNAL_RMS)
    np.testing.assert_allclose(cleaned.SKY + cleaned.FOREGROUND, bright + signal, atol=1e-12)


@pytest.mark.parametrize("odd", [None, np.nan, np.inf, 1e4, "channel"])
def test_a_large_cube_in_memory_agrees_with_dask_whatever_one_value_holds(odd, rng):
    frequency, bright, signal = skies.bright_sky(shape=(256, 70, 70))
    data = bright + signal
    if odd == "channel":
        data[101] += rng.standard_normal((70, 70))
    elif odd is not None:
        data[101, 33, 44] = odd
    cube = skies.as_cube(data, frequency, weight=rng.uniform(0.5, 2, 256))
    eager, lazy = (ds.ska.clean(n_modes=5).compute() for ds in (cube, cube.chunk(y=30)))
    xr.testing.assert_allclose(eager.SKY, lazy.SKY, atol=0.01 * skies.SIGNAL_RMS)
    xr.testing.assert_allclose(eager.eigenvalues, lazy.eigenvalues, rtol=1e-3, atol=0)
    assert eager.SKY.std() < skies.SIGNAL_RMS


def test_separable_weights_give_the_weighted_decomposition(rng):
    frequency, bright, signal = skies.bright_sky()
    channel, pixel = rng.uniform(0.2, 5, (64, 1)), rng.uniform(0.2, 5, 1024)
    data = (bright + signal).reshape(64, -1)
    scaled = (data - np.average(data, axis=1, weights=pixel)[:, None]) * np.sqrt(channel)
    modes = np.linalg.svd(scaled * np.sqrt(pixel), full_matrices=False)[0][:, :5]
    weight = (channel * pixel).reshape(signal.shape)
    cleaned = skies.as_cube(bright + signal, frequency, weight=weight).ska.clean(n_modes=5)
    wanted = (scaled - modes @ (modes.T @ scaled)) / np.sqrt(channel)
    np.testing.assert_allclose(
        cleaned.SKY.values.reshape(64, -1), wanted, atol=1e-3 * skies.SIGNAL_RMS
    )


def gaps(name, rng, bright):
    channel, _, column = np.indices(SHAPE)
    start = rng.integers(0, 100, SHAPE[1:])
    return {
        "half of all voxels": rng.random(SHAPE) < 0.5,
        "half the band on half the sky": (channel < 64) & (column < 24),
        "each half of the sky lacks one end": np.where(column < 24, channel < 50, channel >= 78),
        "a wide gap in every spectrum": (channel >= start) & (channel < start + 40),
        "a band that drifts across the sky": np.abs(channel - column * 128 / 47) > 43,
        "the brightest voxels": (bright > np.quantile(bright, 0.97)) & (rng.random(SHAPE) < 0.5),
        "channels with almost no data": (channel % 20 == 5) & (rng.random(SHAPE) < 0.98),
        "most of the sky": (column > 5) | (rng.random(SHAPE) < 0.02),
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        "half of all voxels",
        "half the band on half the sky",
        "each half of the sky lacks one end",
        "a wide gap in every spectrum",
        "a band that drifts across the sky",
        "the brightest voxels",
        "channels with almost no data",
        "most of the sky",
    ],
)
@pytest.mark.parametrize("n_modes", [3, None])
def test_any_pattern_of_missing_voxels(sky, rng, name, n_modes):
    frequency, bright, signal = sky
    flag = gaps(name, rng, bright)
    cleaned = skies.as_cube(bright + signal, frequency, flag=flag).ska.clean(n_modes=n_modes)
    rms, correlation = skies.recovery(cleaned, signal)
    assert (cleaned.SKY.isnull() == flag).all()
    assert 0.95 < rms < 1.0
    assert correlation > 0.95


@pytest.mark.parametrize(
    "name", ["each half of the sky lacks one end", "a band that drifts across the sky"]
)
def test_awkward_gaps_with_a_mode_that_is_not_smooth(sky, rng, name):
    frequency, bright, signal = sky
    ripple = np.multiply.outer(np.sin(frequency / 3e6), 0.01 * rng.standard_normal(SHAPE[1:]))
    cube = skies.as_cube(bright + ripple + signal, frequency, flag=gaps(name, rng, bright))
    assert skies.recovery(cube.ska.clean(n_modes=4), signal)[1] > 0.95


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.floats(0, 0.3), st.integers(1, 4), st.floats(-20, 20))
def test_random_gaps_and_any_scale(seed, share, rank, exponent):
    frequency, bright, signal = skies.bright_sky(seed, (96, 20, 20), rank=rank)
    flag, scale = np.random.default_rng(seed).random(signal.shape) < share, 10**exponent
    cleaned = skies.as_cube((bright + signal) * scale, frequency, flag=flag).ska.clean(n_modes=rank)
    assert skies.recovery(cleaned, signal * scale)[1] > 0.95


def test_a_few_sources_with_spectra_of_their_own_are_not_missed(rng):
    frequency, bright, signal = skies.bright_sky(shape=(64, 200, 200))
    for row, column in rng.integers(0, 200, (12, 2)):
        bright[:, row, column] += 1e3 * (1 + 0.01 * np.sin(frequency / 3e6))
    cube = skies.as_cube(bright + signal, frequency, flag=rng.random(signal.shape) < 0.05)
    assert skies.recovery(cube.ska.clean(n_modes=5), signal)[1] > 0.95


def test_a_noisy_voxel_of_low_weight_does_not_spoil_its_spectrum(sky, rng):
    frequency, bright, signal = sky
    noisy = rng.random(SHAPE) < 0.01
    data = bright + signal * np.where(noisy, 1e3, 1)
    cleaned = skies.as_cube(data, frequency, weight=np.where(noisy, 1e-6, 1)).ska.clean()
    assert cleaned.n_modes == 3
    assert skies.recovery(cleaned.where(~cleaned.SKY.copy(data=noisy)), signal)[1] > 0.98


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_the_chosen_number_of_modes_is_recorded(rank):
    frequency, bright, signal = skies.bright_sky(rank=rank)
    cleaned = skies.as_cube(bright + signal, frequency).ska.clean()
    assert cleaned.n_modes == rank
    assert not cleaned.mixing_matrix.sel(mode=slice(rank + 1, None)).any()


@pytest.mark.parametrize("shape", [(64, 4, 5), (3, 20, 20), (2, 20, 20)])
def test_few_pixels_or_few_channels(shape):
    frequency, bright, signal = skies.bright_sky(shape=shape, rank=1)
    assert skies.as_cube(bright + signal, frequency).ska.clean().SKY.std() < skies.SIGNAL_RMS


@pytest.mark.parametrize("flagged", [False, True])
@pytest.mark.parametrize("level", [0, 1])
def test_data_with_no_signal_leave_nothing(level, flagged, rng):
    frequency, bright, _ = skies.bright_sky()
    cube = skies.as_cube(bright * level, frequency, flag=rng.random(bright.shape) < 0.05 * flagged)
    assert np.abs(cube.ska.clean(n_modes=4).SKY).max() < 1e-7


def test_a_spectrum_with_no_more_channels_than_modes_is_missing(sky):
    frequency, bright, signal = sky
    flag = np.zeros(SHAPE, bool)
    flag[3:, 0, 0] = True
    cleaned = skies.as_cube(bright + signal, frequency, flag=flag).ska.clean(n_modes=3)
    assert cleaned.SKY[:, 0, 0].isnull().all()


def test_a_reused_fit_is_a_linear_filter(sky, rng):
    frequency, bright, signal = sky
    flag = rng.random(SHAPE) < 0.1
    total, *parts = (
        skies.as_cube(d, frequency, flag=flag) for d in (bright + signal, bright, signal)
    )
    cleaned = total.ska.clean(n_modes=4)
    leak, kept = (part.ska.clean(like=cleaned) for part in parts)
    np.testing.assert_allclose(leak.SKY + kept.SKY, cleaned.SKY, atol=0.01 * skies.SIGNAL_RMS)
    xr.testing.assert_equal(kept.mixing_matrix, cleaned.mixing_matrix)
    assert skies.recovery(kept, signal)[1] > 0.97


def test_a_fit_serves_another_patch_in_the_other_frequency_order(sky):
    frequency, bright, signal = sky
    cube = skies.as_cube(bright + signal, frequency)
    other = cube.isel(x=slice(30, None), frequency=slice(None, None, -1))
    cleaned = other.ska.clean("pca", like=cube.isel(x=slice(30)).ska.clean())
    assert skies.recovery(cleaned, signal[::-1, :, 30:])[1] > 0.97


def test_cleanings_chain(sky):
    frequency, bright, signal = sky
    cube = skies.as_cube(bright + signal, frequency)
    twice = cube.ska.clean(n_modes=1).ska.clean(n_modes=2)
    xr.testing.assert_allclose(twice.SKY, cube.ska.clean(n_modes=3).SKY, atol=1e-7)
    xr.testing.assert_allclose(twice.SKY + twice.FOREGROUND, cube.SKY)
    xr.testing.assert_allclose(cube.ska.clean(like=twice).SKY, twice.SKY, atol=1e-7)
    assert (twice.step1_n_modes, twice.n_modes) == (1, 2)


@dataclass(frozen=True)
class Polynomial:
    degree: int

    def fit(self, cube):
        return xr.Dataset()

    def separate(self, cube, fit):
        design = np.vander(np.linspace(-1, 1, cube.sizes["frequency"]), self.degree + 1)
        smoother = xr.DataArray(design @ np.linalg.pinv(design), dims=("frequency", "other"))
        smooth = xr.dot(smoother, cube.SKY.rename(frequency="other").drop_vars("other"))
        return cube.assign(SKY=cube.SKY - smooth, FOREGROUND=smooth)


def test_a_users_own_class_is_a_method(sky):
    frequency, bright, signal = sky
    assert (
        skies.recovery(skies.as_cube(bright + signal, frequency).ska.clean(Polynomial(7)), signal)[
            1
        ]
        > 0.96
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.ska.clean(n_modes=128), "128 modes leave nothing of 128 channels"),
        (lambda ds: ds.ska.clean(n_modes=2.5), "whole number"),
        (
            lambda ds: ds.assign(FLAG=ds.frequency > 905e6).ska.clean(n_modes=4),
            "4 unflagged channels",
        ),
        (lambda ds: ds.assign(FLAG=True).ska.clean(), "every voxel is flagged"),
        (lambda ds: (ds * np.nan).chunk(y=9).ska.clean().compute(), "every voxel is flagged"),
        (lambda ds: ds.ska.clean(like=ds), "clean the cube first"),
        (lambda ds: ds.ska.clean(like=ds.ska.clean(), n_modes=2), "one or the other"),
        (lambda ds: ds.isel(frequency=slice(9)).ska.clean(like=ds.ska.clean()), "other channels"),
    ],
)
def test_bad_input_is_refused(sky, call, message):
    with pytest.raises(xs.InputError, match=message):
        call(skies.as_cube(sky[1] + sky[2], sky[0]))
