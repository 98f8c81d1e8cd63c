import numpy as np
import pytest
import scipy.interpolate
import xarray as xr

from tests.support import device
from tests.support.transmitters import fringes, noise, scan_of, visibilities
from xska21.core.backend import dataset_to_host, namespace
from xska21.rfi.kurtosis import significance
from xska21.rfi.splines import smoothed


@pytest.mark.parametrize("accumulations", [1, 10, 1e4])
@pytest.mark.parametrize("told", [True, False])
def test_the_kurtosis_of_noise_has_its_stated_significance(accumulations, told, rng):
    power = rng.gamma(accumulations, size=(4000, 128))
    found = significance(power, accumulations if told else None)
    assert abs(found.mean()) < 0.15
    assert found.std() == pytest.approx(1, abs=0.07)


def test_kurtosis_finds_pulses_and_a_steady_carrier(rng):
    values = noise(rng, (512, 200)) + fringes(rng, (512, 200))
    values[::16, 50] += 8
    values[:, 120] += 8 * np.exp(2j * np.pi * rng.random(512))
    found = visibilities(values).ska.flag("kurtosis", samples=128).FLAG.values.mean(axis=(0, 1))
    assert np.flatnonzero(found > 0.5).tolist() == [50, 120]


@pytest.mark.parametrize(("period", "duty", "height"), [(7.3, 0.3, 1.5), (20, 0.5, 1.0)])
def test_the_harmonic_filter_finds_pulses_too_faint_to_see(period, duty, height, rng):
    data, on = rng.normal(1e3, 1, (1000, 100)), np.arange(1000) / period % 1 < duty
    data[on, 30] += height
    kept = rng.random(1000) < 0.95
    found = scan_of(data).isel(time=kept).ska.flag("harmonic").FLAG.values[:, 0]
    assert found[on[kept], 30].mean() > 0.85
    assert found[~on[kept], 30].mean() < 0.2
    assert not np.delete(found, 30, axis=1).any()


def test_known_bands_take_each_channel_that_they_touch():
    ds = visibilities(np.ones((2, 8), complex), frequency=1e6 * np.arange(133.7, 141))

    def flagged(**options):
        return np.flatnonzero(ds.ska.flag("bands", **options).FLAG[0, 0]).tolist()

    assert flagged() == flagged(bands="ORBCOMM") == [3, 4]
    assert flagged(margin="1 MHz") == [2, 3, 4, 5]
    assert flagged(bands=["gps", ("133 MHz", 134e6)]) == [0]


def test_occupancy_counts_all_that_is_missing(rng):
    values, flag = noise(rng, (6, 3, 10)), rng.random((6, 3, 10)) < 0.3
    values[2, 1] = np.nan
    missing = flag | np.isnan(values)
    shares = visibilities(values, FLAG=flag).ska.occupancy()
    assert float(shares.occupancy) == pytest.approx(missing.mean())
    for name, axes in {"by_time": (1, 2), "by_row": (0, 2), "by_frequency": (0, 1)}.items():
        np.testing.assert_allclose(shares[name], missing.mean(axis=axes))
    lazy = visibilities(values, FLAG=flag).chunk(time=2).ska.occupancy()
    assert lazy.chunks
    xr.testing.assert_allclose(lazy, shares)
    moved = visibilities(device.xp.asarray(values), FLAG=device.xp.asarray(flag)).ska.occupancy()
    assert namespace(moved.by_row.data) is device.xp
    xr.testing.assert_allclose(dataset_to_host(moved), shares)


def test_the_spline_is_scipys_least_squares_one(rng):
    values, weight = rng.normal(size=(2, 120, 1)).astype(np.float32)
    weight, place = np.abs(weight) * (weight > -1), np.arange(120) + 0.5
    knots = 20.0 * np.arange(-3, 10)
    wanted = scipy.interpolate.make_lsq_spline(place, values, knots, w=weight[:, 0] ** 0.5)(place)
    found = smoothed(np.where(weight > 0, values, np.nan), weight, 20)
    assert (found - wanted).std() < 0.02 * wanted.std()
