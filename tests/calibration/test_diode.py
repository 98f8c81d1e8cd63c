from functools import cache

import astropy.units as u
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import xska21 as xs
from tests.support import calibrations
from tests.support.calibrations import DIODE, HERTZ, NOISE, SYSTEM, gain_errors, plain_scan
from tests.support.scheduling import CountedArray, PeakHeld
from xska21.calibration import intervals

FIELD = {"channels": 48, "ra": (0, 8), "dec": (-33, -27), "n_dishes": 2}
TIME = np.arange(1200.0)
DRIFT = (1 + 0.02 * np.sin(TIME / 200))[:, None]
BANDPASS = calibrations.real_bandpass(len(HERTZ)).values


@cache
def survey():
    return calibrations.simulated("meerklass-l", 11, **FIELD)


def worst(calibrated):
    return np.abs(gain_errors(calibrated)).max()


def test_simulated_gains_are_found_within_half_a_percent():
    found = survey().ska.calibrate()
    assert worst(found) < 0.005
    xr.testing.assert_equal(found.FLAG, survey().FLAG)


def test_the_cleaned_spectrum_moves_by_less_than_its_error():
    assert np.abs(calibrations.spectrum_shifts(survey(), 4)).max() < 1


def test_a_real_bandpass_is_removed_and_bad_values_are_flagged():
    raw = calibrations.in_counts(survey())
    found = raw.ska.calibrate()
    bad = raw.FLAG | ~np.isfinite(raw.SPECTRUM) | (raw.SPECTRUM == 0)
    bad[..., 20] = True
    assert worst(found) < 0.005
    np.testing.assert_array_equal(found.FLAG, bad)
    np.testing.assert_array_equal(found.WEIGHT > 0, ~bad)
    assert (found.SPECTRUM.units, found.WEIGHT.units, found.gain.units) == ("K", "1 / K2", "ct / K")


def test_weights_are_inverse_variances_on_bright_sky_and_under_the_diode():
    sky = 40 * np.exp(-(((TIME[:, None] - 600) / 150) ** 2)) * (HERTZ / 1e9) ** -10
    found = plain_scan(BANDPASS * DRIFT, sky).ska.calibrate()
    chi2 = ((found.SPECTRUM[:, 0] - SYSTEM - sky) ** 2 * found.WEIGHT[:, 0]).values
    expected = (NOISE * (SYSTEM + sky + DIODE * found.noise_diode.values[:, None])) ** -2
    np.testing.assert_allclose(found.WEIGHT[:, 0], expected, rtol=0.08)
    assert chi2[found.noise_diode.values].mean() == pytest.approx(1, abs=0.15)


def test_weights_follow_the_integration_time():
    seconds = np.where(TIME % 7 < 3, 4.0, 1.0)
    scan = plain_scan(noise=NOISE / np.sqrt(seconds)[:, None] * 3)
    found = scan.assign_coords(integration_time=("time", seconds)).ska.calibrate()
    expected = seconds / (3 * NOISE * (SYSTEM + DIODE * scan.noise_diode.values)) ** 2
    np.testing.assert_allclose(found.WEIGHT[:, 0, 9], expected, rtol=0.05)


def test_no_sky_is_absorbed_not_even_a_steady_line_under_the_noise():
    sky = 0.3 * np.sin(TIME[:, None] / 9) + 0.001 * (np.arange(len(HERTZ)) == 30)
    with_sky, without = (plain_scan(BANDPASS, each).ska.calibrate() for each in (sky, 0))
    added = (with_sky.SPECTRUM - without.SPECTRUM).values[:, 0]
    np.testing.assert_allclose(added, sky, atol=2e-3)
    line = (added - sky).mean(axis=0)
    assert abs(line[30] - np.median(line)) < 1e-4


def test_a_smooth_bandpass_is_found_with_less_noise_than_one_channel_has():
    found = plain_scan(np.exp(np.sin(HERTZ / 2e7))).ska.calibrate()
    alone = NOISE * np.hypot(SYSTEM + DIODE, SYSTEM) / DIODE / np.sqrt(120)
    assert np.diff((found.gain / found.GAIN)[0, 0]).std() < 0.5 * alone


def test_noise_alone_never_changes_the_shape_of_the_bandpass():
    gain = plain_scan(BANDPASS * DRIFT).ska.calibrate().gain.values[:, 0]
    np.testing.assert_allclose(gain / gain[0], np.outer(gain[:, 5] / gain[0, 5], HERTZ * 0 + 1))


def test_a_tilt_that_changes_with_time_is_followed():
    tilt = 0.02 * np.outer(np.linspace(-1, 1, len(TIME)), np.linspace(-1, 1, len(HERTZ)))
    assert worst(plain_scan(BANDPASS * (1 + tilt)).ska.calibrate()) < 0.003


def test_standing_waves_that_move_with_elevation_are_followed():
    elevation = 50 + 20 * np.sin(TIME / 37)
    phase = 2 * np.pi * HERTZ / 11e6 + 2 * np.sin(np.radians(elevation))[:, None]
    scan = plain_scan(BANDPASS * (1 + 0.01 * np.cos(phase)))
    blind, told = (
        gain_errors(each.ska.calibrate()).std()
        for each in (scan, scan.assign_coords(elevation=("time", elevation)))
    )
    assert told < 0.3 * blind


def test_unflagged_interference_and_bright_sources_do_not_bend_the_gain(rng):
    sky = sum(30 * np.exp(-(((TIME[:, None] - t) / 2.5) ** 2)) for t in (203, 554, 905))
    sky = sky + 50 * (rng.random((len(TIME), len(HERTZ))) < 0.005)
    assert worst(plain_scan(BANDPASS * DRIFT, sky).ska.calibrate()) < 0.002


def test_solutions_stop_at_gaps_and_at_new_scans():
    gain = np.select([TIME < 400, TIME < 800], [1.0, 2.0], 0.5)[:, None] * BANDPASS
    scan = plain_scan(gain, time=TIME + 50 * (TIME >= 400))
    assert worst(scan.assign_coords(scan_number=("time", TIME >= 800)).ska.calibrate()) < 0.002


def test_samples_with_no_solution_are_flagged_and_no_others():
    time = TIME + 50 * (TIME >= 1000)
    scan = plain_scan(DRIFT, time=time, on=(TIME % 10 == 4) & (TIME < 1000))
    flag = scan.noise_diode & (scan.time > 300) & (scan.time < 700)
    found = scan.assign(FLAG=flag).ska.calibrate()
    lost = flag.values | (TIME >= 1000) | ((TIME > 394) & (TIME <= 604))
    np.testing.assert_array_equal(found.FLAG[:, 0, 0], lost)


@pytest.mark.parametrize("fault", ["flagged", "silent diode", "zeros"])
def test_a_failed_dish_is_flagged_and_spares_the_other(fault):
    good = plain_scan(BANDPASS).assign(FLAG=False)
    silent = plain_scan(BANDPASS, on=TIME < 0).SPECTRUM.variable
    changes = {"flagged": {"FLAG": True}, "silent diode": {"SPECTRUM": silent}}
    bad = good.assign(changes.get(fault, {"SPECTRUM": 0 * good.SPECTRUM}))
    both = xr.concat([good, bad.assign_coords(antenna_name=["b"])], "antenna_name", "all")
    found = both.ska.calibrate()
    assert found.FLAG[:, 1].all()
    np.testing.assert_array_equal(found.SPECTRUM[:, :1], good.ska.calibrate().SPECTRUM)


@settings(max_examples=25)
@given(st.integers(1, 12), st.integers(1, 25), st.integers(0, 40), st.booleans(), st.booleans())
def test_any_duty_cycle_gives_the_gain_under_a_sloping_sky(lit, dark, start, uneven, tiled):
    rng = np.random.default_rng(start)
    time = np.cumsum(rng.uniform(0.5, 1.5, 400)) if uneven else TIME[:400]
    on, gain = (np.arange(400) + start) % (lit + dark) < lit, BANDPASS
    scan = plain_scan(gain, 0.01 * time[:, None], time=time, on=on, noise=1e-4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intervals, "_TILE_VALUES", 1 if tiled else 2**19)
        found = scan.isel(time=rng.permutation(400)).ska.calibrate()
    assert worst(found) < 1e-3
    assert not found.FLAG.any()


@pytest.mark.parametrize("channels", [1, 2, 9])
@pytest.mark.parametrize("times", [2, 30])
def test_tiny_scans_and_scans_with_no_noise(times, channels):
    scan = plain_scan(3.0, time=TIME[:times], on=TIME[:times] % 10 == 1, noise=0)
    found = scan.isel(frequency=slice(channels)).ska.calibrate()
    np.testing.assert_allclose(found.SPECTRUM, SYSTEM)
    np.testing.assert_allclose(found.system_temperature, SYSTEM)
    assert not found.FLAG.any()


def test_the_diode_temperature_may_vary_along_the_band():
    scan = plain_scan(noise=0)
    kelvin = xr.DataArray(np.linspace(5e3, 15e3, 64), [scan.frequency], attrs={"units": "mK"})
    stated = scan.assign_coords(diode_temperature=kelvin).ska.calibrate()
    np.testing.assert_allclose(stated.SPECTRUM[4, 0], SYSTEM * kelvin / 1e3 / DIODE, rtol=1e-3)
    xr.testing.assert_equal(
        scan.ska.calibrate(temperature=kelvin[::-1]), stated.drop_vars("diode_temperature")
    )
    doubled = scan.ska.calibrate(temperature=2e4 * u.mK)
    np.testing.assert_allclose(doubled.SPECTRUM, 2 * SYSTEM)


def passes_and_peak(size, monkeypatch):
    monkeypatch.setattr(intervals, "_TILE_VALUES", 64 * 200)
    scan = plain_scan(time=np.arange(float(size))).drop_vars("GAIN")
    counted = CountedArray(scan.SPECTRUM.values)
    lazy = da.from_array(counted, (200, 1, 64), meta=np.empty((0, 0, 0)), name=False)
    with PeakHeld() as held:
        found = scan.copy(data={"SPECTRUM": lazy}).ska.calibrate()
        found.SPECTRUM.sum().compute(scheduler="synchronous")
    return counted.passes, held.peak


def test_the_data_are_read_twice(monkeypatch):
    assert passes_and_peak(1000, monkeypatch)[0] == 2


def test_memory_hardly_grows_as_the_scan_grows_tenfold(monkeypatch):
    assert passes_and_peak(20_000, monkeypatch)[1] < 2 * passes_and_peak(2000, monkeypatch)[1]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda ds: ds.drop_vars("noise_diode"), {}, "noise_diode coordinate"),
        (lambda ds: ds.drop_attrs(deep=False), {}, "give temperature="),
        (lambda ds: ds.ska.calibrate(), {}, "calibrated already"),
        (lambda ds: ds, {"temperature": -1}, "must be positive"),
        (lambda ds: ds, {"temperature": [1, 2]}, "one number"),
        (lambda ds: ds, {"method": "diode", "gains": 1.0}, "either them or a method"),
        (lambda ds: ds, {"method": []}, "one method or more"),
    ],
)
def test_what_cannot_be_done_is_refused(change, options, message):
    with pytest.raises(xs.InputError, match=message):
        change(plain_scan(time=TIME[:40])).ska.calibrate(**options)
