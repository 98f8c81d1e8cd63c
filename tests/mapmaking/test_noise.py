import dask
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import device, mappings
from tests.support.scheduling import computing_forbidden
from xska21.core.backend import beside, dataset_to_host, namespace
from xska21.plotting.noise import draw_noise


def staring(values, time=None, **options):
    time = 2.0 * np.arange(len(values)) if time is None else time
    frequency = 1e9 + 1e6 * np.arange(values.shape[-1])
    return xs.scan(values, time=time, frequency=frequency, ra=0 * time, dec=0 * time, **options)


def gaps(shape, rng):
    flag = rng.random(shape) < 0.15
    flag[500:700] = flag[::10] = flag[..., 3] = True
    return flag


@pytest.mark.parametrize("uneven", [False, True])
def test_white_noise_has_its_density_across_gaps(uneven):
    rng = np.random.default_rng(0)
    values, time = rng.normal(20, 0.5, (3000, 2, 16)), np.cumsum(rng.uniform(0.5, 3.5, 3000))
    scan = staring(values, time if uneven else None, flag=gaps(values.shape, rng))
    spectrum = scan.ska.noise_spectrum()
    expected = 2 * 0.5**2 * np.median(np.diff(scan.time))
    assert spectrum.noise_density.attrs["units"] == "K2 / Hz"
    assert float(spectrum.noise_density[-20:].mean()) == pytest.approx(expected, rel=0.04)
    for name in ("noise_density", "delay_density"):
        pulls = (spectrum[name] - expected) / spectrum[f"{name}_error"] * spectrum[name] / expected
        assert 0.6 < pulls.std() < 1.4


def test_a_random_walk_has_its_density_across_gaps():
    rng = np.random.default_rng(1)
    values = np.cumsum(rng.normal(size=(3000, 32)), axis=0) + rng.normal(size=(3000, 32))
    spectrum = staring(values, flag=gaps(values.shape, rng)).ska.noise_spectrum(remove_sky=False)
    ratio = spectrum.noise_density / (4 * (1 + 1 / (2 * np.sin(2 * np.pi * spectrum.f)) ** 2))
    assert float(ratio[5:].mean()) == pytest.approx(1, abs=0.04)
    assert abs(ratio[-20:] - 1).max() < 0.2


def test_a_wave_is_at_its_frequency_and_delay():
    time, band = 2.0 * np.arange(2000)[:, None], 1e6 * np.arange(64)
    values = np.sin(2 * np.pi * (0.05 * time + 60e-9 * band)) + 10
    density = staring(values).ska.noise_spectrum(remove_sky=False).delay_density
    peak = density.isel(density.argmax(...))
    assert (float(peak.f), float(peak.delay)) == pytest.approx((0.05, 60e-9), rel=0.2)


@pytest.mark.parametrize(
    "flicker",
    [{"knee": 0.02, "alpha": 1.0, "beta": 0.3}, {"knee": 0.03, "alpha": 1.7, "beta": 0.7}],
)
def test_parameters_are_within_their_errors(flicker):
    pulls, errors = mappings.pulls(flicker, range(100, 112))
    assert 0.4 < np.sqrt(np.mean(pulls**2)) < 1.3
    assert errors.max() < 0.2


def test_one_dish_loses_its_sky_to_a_map():
    flicker = {"knee": 0.02, "alpha": 1.3, "beta": 0.5}
    pulls, errors = mappings.pulls(flicker, [100], n_dishes=1, passes=4)
    assert np.abs(pulls).max() < 3
    assert errors.max() < 0.1
    with_sky, _ = mappings.pulls(flicker, [100], remove_sky=False, n_dishes=1, passes=4)
    assert np.abs(with_sky).max() > 3


def test_white_noise_has_no_knee():
    fit = staring(np.random.default_rng(2).normal(size=(2000, 2, 1))).ska.fit_noise()
    assert float(fit.white) == pytest.approx(4, abs=3 * float(fit.white_error))
    assert fit.knee < 1e-3 + 2 * fit.knee_error
    assert fit.beta_error > 1


@pytest.mark.parametrize("remove_sky", [False, "dishes", "map"])
def test_chunks_order_and_devices_change_nothing(remove_sky):
    scan = mappings.toy(8)[0]
    expected = scan.ska.fit_noise(remove_sky=remove_sky)
    moved = scan.copy(data={k: beside(v.data, device.xp.empty(0)) for k, v in scan.items()})
    moved = moved.isel(dict.fromkeys(scan.dims, slice(None, None, -1))).transpose()
    with computing_forbidden():
        lazy = moved.chunk(time=100, frequency=3).ska.fit_noise(remove_sky=remove_sky)
    assert dask.is_dask_collection(lazy)
    assert namespace(lazy.knee.data) is device.xp
    found = dataset_to_host(lazy.compute())
    xr.testing.assert_allclose(found.delay_density, expected.delay_density, rtol=1e-4)


def test_a_fit_is_drawn_and_serves_the_map():
    scan, sky = mappings.toy(8)
    fit, axes = scan.ska.fit_noise(), plt.subplots()[1]
    draw_noise(axes, fit)
    assert any("knee" in text.get_text() for text in axes.get_legend().get_texts())
    axes.figure.canvas.draw()
    plt.close(axes.figure)
    assert mappings.rms_error(scan.ska.make_map(like=sky, noise=fit).SKY, sky.SKY) < 0.005


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda s: s.assign(FLAG=True), {}, "no stretch"),
        (lambda s: s.isel(time=slice(8)), {}, "too few"),
        (lambda s: s.isel(antenna_name=[0]), {"remove_sky": "dishes"}, "two dishes"),
        (lambda s: s, {"remove_sky": "yes"}, "remove_sky must"),
    ],
)
def test_bad_input_is_named(change, options, message):
    with pytest.raises(xs.InputError, match=message):
        change(mappings.toy()[0]).ska.noise_spectrum(**options)
