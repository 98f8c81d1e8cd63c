import numpy as np
import pytest
import xarray as xr
from scipy.optimize import least_squares

import xska21 as xs
from tests.support import device, skies
from tests.support.scheduling import computing_forbidden
from tests.support.spectra import physical_sky
from xska21.core.backend import beside, dataset_to_host

both = pytest.mark.parametrize("method", ["polynomial", "powerlaw"])


def gappy(sky, rng):
    """With uneven noise, scattered flags, a lost band, and a pixel with three channels."""
    weight = rng.uniform(0.1, 2, sky.signal.shape)
    flag = rng.random(weight.shape) < 0.15
    flag[20:30], flag[3:, 0, 0] = True, True
    data = np.where(flag, -1e30, sky.bright + sky.signal / np.sqrt(weight))
    return skies.as_cube(data, sky.frequency, weight=weight, flag=flag)


def test_the_polynomial_is_numpys_with_the_right_weights(rng):
    sky = physical_sky(shape=(64, 3, 4))
    cube = gappy(sky, rng)
    cleaned = cube.ska.clean("polynomial", degree=5)
    assert cleaned.SKY[:, 0, 0].isnull().all()
    assert cleaned.coefficients[:, 0, 0].isnull().all()
    for place in [(1, 2), (2, 0)]:
        pixel = cleaned.isel(y=place[0], x=place[1])
        good = ~pixel.FLAG.values
        x, t = sky.x[good], cube.SKY.values[good, *place]
        wanted = np.polyfit(x, np.log(t), 5, w=t * np.sqrt(pixel.WEIGHT.values[good]))
        np.testing.assert_allclose(pixel.coefficients, wanted[::-1], atol=1e-5)
        np.testing.assert_allclose(pixel.SKY[good], t - np.exp(np.polyval(wanted, x)), atol=1e-7)


@both
@pytest.mark.parametrize("band", [(971e6, 1024e6), (900e6, 1400e6), (350e6, 1050e6)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_signal_is_found_under_foregrounds_1e5_times_brighter(method, band, dtype):
    sky = physical_sky(band=band)
    cleaned = skies.as_cube((sky.bright + sky.signal).astype(dtype), sky.frequency).ska.clean(
        method
    )
    assert cleaned.SKY.dtype == dtype
    # What a projection leaves of white noise.
    expected = np.sqrt(1 - int(cleaned.n_modes) / len(sky.x))
    np.testing.assert_allclose(skies.recovery(cleaned, sky.signal), expected, atol=0.015)


@pytest.mark.parametrize("degree", [1, 3, 5])
def test_the_degree_is_that_of_the_sky(rng, degree):
    sky = physical_sky(band=(500e6, 1000e6))
    logs = np.polynomial.polynomial.polyval(sky.x, rng.normal(0.5, 0.5, (degree + 1, 12, 12)))
    cube = skies.as_cube(10 * np.exp(logs.T) + sky.signal, sky.frequency)
    assert cube.ska.clean("polynomial").degree == degree


def test_maps_without_their_mean_take_the_linear_form_unless_it_is_forbidden():
    sky = physical_sky()
    data = sky.bright - sky.bright.mean((1, 2), keepdims=True) + sky.signal
    cube = skies.as_cube(data, sky.frequency)
    cleaned = cube.ska.clean("polynomial")
    assert not cleaned.logarithmic
    assert cleaned.coefficients.isnull().all()
    assert skies.recovery(cleaned, sky.signal)[1] > 0.96
    lazy = cube.chunk().ska.clean("polynomial", logarithmic=True)
    with pytest.raises(xs.InputError, match="have no logarithm"):
        lazy.SKY.compute()


@both
def test_a_given_fit_is_a_linear_filter(rng, method):
    sky = physical_sky()
    cube = gappy(sky, rng)
    cleaned = cube.ska.clean(method)
    parts = [sky.bright, cube.SKY.values - sky.bright]
    left = [cube.assign(SKY=cube.SKY.copy(data=p)).ska.clean(like=cleaned).SKY for p in parts]
    np.testing.assert_allclose(sum(left), cleaned.SKY, atol=1e-3 * skies.SIGNAL_RMS)
    assert left[0].std() < 0.1 * skies.SIGNAL_RMS


@both
@pytest.mark.parametrize(("shape", "dim"), [((64, 6, 8), "x"), ((64, 48), "cell")])
def test_a_fit_follows_its_pixels(method, shape, dim):
    sky = physical_sky(band=(350e6, 1050e6), shape=shape)
    cube = skies.as_cube(sky.bright + sky.signal, sky.frequency)
    cleaned, backwards = cube.ska.clean(method), {dim: slice(None, None, -1)}
    again = cube.isel(backwards).transpose().ska.clean(like=cleaned).isel(backwards).transpose()
    xr.testing.assert_allclose(again, cleaned, atol=1e-7, check_dim_order=False)
    with pytest.raises(xs.InputError, match="other pixels"):
        cube.isel({dim: slice(1, None)}).ska.clean(like=cleaned)


@both
def test_a_positive_sky_is_the_same_lazily_and_on_a_device(rng, method):
    cube = gappy(physical_sky(), rng)
    wanted, lazy = cube.ska.clean(method), cube.chunk(frequency=20, y=5, x=7)
    lazy = lazy.copy(data={k: beside(v.data, device.xp.empty(0)) for k, v in lazy.items()})
    with computing_forbidden():
        lazy = lazy.ska.clean(method)
    xr.testing.assert_allclose(dataset_to_host(lazy).compute(), wanted, rtol=1e-3, atol=1e-6)


@both
@pytest.mark.parametrize("lazy", [False, True])
def test_the_transfer_function_is_what_the_fit_leaves_of_the_signal(method, lazy):
    sky = physical_sky()
    cube = skies.as_cube(sky.bright + sky.signal, sky.frequency)
    cleaned = (cube.chunk(y=6) if lazy else cube).ska.clean(method)
    loss = cleaned.ska.transfer_function("radial", bins=6, n_mocks=2).compute()
    alone = skies.as_cube(sky.signal, sky.frequency)
    left, whole = (c.ska.pspec("radial", bins=6).power for c in (cleaned.compute(), alone))
    np.testing.assert_allclose(loss.noise_transfer[1:], (left / whole)[1:], atol=0.06)
    assert loss.transfer[0].isnull()
    np.testing.assert_allclose(loss.transfer[-1], (left / whole)[-1], atol=0.06)


def test_planted_parameters_come_back_within_their_errors():
    sky = physical_sky(band=(350e6, 1050e6), shape=(64, 20, 20))
    cleaned = skies.as_cube(sky.bright + sky.signal, sky.frequency).ska.clean("powerlaw")
    assert cleaned.converged.all()
    for name in ("spectral_index", "curvature"):
        error = cleaned[f"{name}_error"]
        assert 0.6 < (abs(cleaned[name] - sky.parameters[name]) < error).mean() < 0.76
        assert error.median() < 0.01
    for name in ("synchrotron", "free_free", "constant"):
        assert np.median(abs(cleaned[name] - sky.parameters[name])) < 0.05


def test_a_spectrum_that_mimics_free_free_escapes_its_false_minimum():
    sky = physical_sky(band=(350e6, 1050e6), shape=(64, 5, 5))
    index, curvature = np.meshgrid(np.linspace(-2.3, -1.9, 5), np.linspace(-0.15, 0.15, 5))
    x = sky.x[:, None, None]
    data = 10 * np.exp(index * x + curvature * x**2) + np.exp(-2.1 * x) + 2.7 + sky.signal
    left = skies.as_cube(data, sky.frequency).ska.clean("powerlaw").SKY.std("frequency")
    assert (left < 1.05 * sky.signal.std(axis=0)).all()


def test_power_laws_clean_maps_without_their_mean_or_refuse_them():
    def cleaned(band):
        sky = physical_sky(band=band, shape=(64, 6, 6))
        data = sky.bright - sky.bright.mean((1, 2), keepdims=True) + sky.signal
        return skies.as_cube(data, sky.frequency).ska.clean("powerlaw", iterations=40), sky.signal

    assert skies.recovery(*cleaned((971e6, 1024e6)))[1] > 0.95
    with pytest.raises(xs.InputError, match="restore any mean"):
        cleaned((50e6, 350e6))


def test_the_power_law_is_scipys(rng):
    sky = physical_sky(band=(350e6, 1050e6), shape=(64, 2, 2))
    law = lambda p: p[0] * np.exp(p[1] * sky.x) + p[2]  # noqa: E731
    cube = gappy(sky._replace(bright=law([9, -2.6, 3])[:, None, None]), rng)
    pixel = cube.ska.clean("powerlaw", curvature=False, free_free=False).isel(y=1, x=1)
    root = np.sqrt(pixel.WEIGHT * ~pixel.FLAG).values
    wanted = least_squares(lambda p: root * (law(p) - cube.SKY.values[:, 1, 1]), [5, -3, 0]).x
    found = [pixel.synchrotron, pixel.spectral_index, pixel.constant]
    np.testing.assert_allclose(found, wanted, atol=2e-6)
    assert (pixel.curvature, pixel.n_modes) == (0, 3)


def test_a_fit_that_does_not_converge_is_marked_or_refused():
    sky = physical_sky(band=(350e6, 1050e6))
    with pytest.raises(xs.InputError, match=r"did not converge on 1\d\d of 144 spectra"):
        skies.as_cube(sky.bright + sky.signal, sky.frequency).ska.clean("powerlaw", iterations=1)
    # All but one spectrum need no step.
    data = np.exp(-2.7 * sky.x)[:, None, None] * np.ones((12, 12))
    data[:, 0, 0] = (sky.bright + sky.signal)[:, 0, 0]
    cleaned = skies.as_cube(data, sky.frequency).ska.clean("powerlaw", iterations=1)
    assert np.argwhere(~cleaned.converged.values).tolist() == [[0, 0]]
    assert 0.8 < cleaned.SKY[:, 0, 0].std() / sky.signal[:, 0, 0].std() < 1
    assert cleaned.spectral_index[0, 0].isnull()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("polynomial", {"degree": 4}, "5 terms leave nothing of 5 channels"),
        ("polynomial", {"degree": 1.5}, "whole number"),
        ("polynomial", {"degree": 25}, "at most 24"),
        ("polynomial", {"logarithmic": "yes"}, "true or false"),
        ("polynomial", {}, "every voxel is flagged"),
        ("powerlaw", {}, "5 terms leave nothing"),
        ("powerlaw", {"constant": False}, "no spectrum has more good channels"),
        ("powerlaw", {"index": 2.7}, "at most 0"),
    ],
)
def test_what_cannot_be_fitted_is_refused(method, options, message):
    cube = skies.as_cube(np.full((5, 3, 3), np.nan), np.linspace(1e9, 1.1e9, 5))
    with pytest.raises(xs.InputError, match=message):
        cube.ska.clean(method, **options)
