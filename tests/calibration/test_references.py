"""Gains that are given, or found from a source or from a model of the sky."""

from functools import cache

import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import calibrations
from tests.support.calibrations import HERTZ, SYSTEM, gain_errors, plain_scan

TIME = np.arange(1200.0)
BANDPASS = calibrations.real_bandpass(len(HERTZ)).values
SOURCE = {"ra": 20, "dec": -30, "flux": 15, "index": -0.7, "beam_fwhm": 1.0}
FLAT = {"seed": 4, "channels": 32, "ra": (0, 10), "dec": (-34, -26), "n_dishes": 1}
SPHERE = FLAT | {"nside": 128}
DRIFTS = {"systematics": False, "gain_drift": True, "bandpass": True, "ground": True}


def test_given_gains_are_matched_by_their_coordinates():
    scan = plain_scan(BANDPASS * (1 + TIME[:, None] / 1e4), noise=0)
    found = scan.isel(time=slice(5, 90)).ska.calibrate(gains=scan.GAIN[::-1, :, ::-1].T)
    np.testing.assert_allclose(found.SPECTRUM, SYSTEM)
    np.testing.assert_array_equal(found.gain, found.GAIN)


def test_a_calibrated_scan_gives_its_gains_back():
    scan = plain_scan(BANDPASS)
    found = scan.ska.calibrate()
    xr.testing.assert_allclose(scan.ska.calibrate(gains=found), found)


def test_given_gains_scale_weights_and_flag_where_they_fail(rng):
    place = {"time": TIME[:20], "ra": TIME[:20], "dec": TIME[:20], "frequency": HERTZ[:4]}
    scan = xs.scan(rng.normal(size=(20, 4)), weight=np.array([1.0, 2, 3, 4]), **place)
    found = scan.ska.calibrate(gains=scan.frequency.copy(data=[2, 0, np.nan, 5]))
    np.testing.assert_allclose(found.WEIGHT[3, 0], [4, 0, 0, 100])
    np.testing.assert_array_equal(found.FLAG.all("time")[0], [False, True, True, False])
    np.testing.assert_allclose(found.SPECTRUM[..., 0], scan.SPECTRUM[..., 0] / 2)


def test_gains_of_other_times_are_refused():
    scan = plain_scan()
    with pytest.raises(xs.InputError, match="does not cover the scan along time"):
        scan.ska.calibrate(gains=scan.GAIN[:100])


def on_source(offset, **options):
    width = np.radians(1e9 / HERTZ)
    flux = 15e-26 * (HERTZ / 1e9) ** -0.7
    peak = flux * (299792458 / HERTZ) ** 2 / (2 * 1.380649e-23) / (1.1331 * width**2)
    sky = peak * 0.5 ** ((2 * np.radians(offset)[:, None] / width) ** 2)
    return plain_scan(BANDPASS, sky, dec=offset - 30, **options)


@pytest.mark.parametrize("diode", ["none", "unknown", "wrong"])
def test_a_scan_across_a_source_gives_the_bandpass(diode):
    scan = on_source(3 * np.sin(TIME / 40), on=(TIME % 10 == 4) & (diode != "none"))
    scan.attrs = {"diode_temperature": 7.0} if diode == "wrong" else {}
    found = scan.ska.calibrate(**SOURCE)
    assert np.abs(gain_errors(found)).max() < 0.005
    assert not found.FLAG.any()


def test_on_and_off_share_a_solution_across_a_slew_but_not_across_a_gap():
    time = TIME + 60 * (TIME >= 400) + 3600 * (TIME >= 800)
    scan = on_source(np.where(TIME < 400, 0.0, 4 + np.sin(TIME)), time=time, on=TIME < 0)
    found = scan.ska.calibrate("source", **SOURCE)
    np.testing.assert_array_equal(found.FLAG[:, 0, 30], TIME >= 800)
    assert np.abs(gain_errors(found)).max() < 0.005


def test_staring_at_a_source_gives_no_solution():
    assert on_source(0 * TIME).ska.calibrate(**SOURCE).FLAG.all()


def test_a_bandpass_corrects_the_diode_of_another_scan():
    wrong = {"diode_temperature": 12.0}
    seen = on_source(3 * np.sin(TIME / 40)).assign_attrs(wrong).ska.calibrate(**SOURCE)
    steps = ["diode", xs.calibration.Given(seen.bandpass.mean("time"))]
    found = plain_scan(2 * BANDPASS, seed=1).assign_attrs(wrong).ska.calibrate(steps)
    assert np.abs(gain_errors(found)).max() < 0.005


@cache
def observed(**options):
    return xs.simulate.scan("meerklass-l", passes=1, **options).compute()


def part(scan, *names):
    return scan.COMPONENTS.sel(component=list(names)).sum("component")


@pytest.mark.parametrize("field", [FLAT, SPHERE], ids=["flat", "healpix"])
def test_a_sky_model_alone_gives_gain_receiver_and_ground(field):
    scan = observed(**field, **DRIFTS, noise=False)
    raw = scan.assign(SPECTRUM=scan.SPECTRUM * BANDPASS[::2], GAIN=scan.GAIN * BANDPASS[::2])
    found = raw.ska.calibrate(sky=calibrations.sky_model("meerklass-l", **field))
    assert np.abs(gain_errors(found)).max() < 0.005
    assert not found.FLAG.any()
    assert abs(found.SPECTRUM - part(scan, "sky")).max() < 0.005
    local = found.receiver_temperature + found.ground_temperature
    np.testing.assert_allclose(local, part(scan, "receiver", "ground"), rtol=0.01)


def test_ground_that_changes_with_elevation_is_removed():
    scan = observed(**FLAT, **DRIFTS, strategy="random", diode=True).isel(time=slice(3000))
    found = scan.ska.calibrate(sky=calibrations.sky_model("meerklass-l", **FLAT))
    ground = part(scan, "ground") - part(scan, "ground").mean("time")
    assert (found.ground_temperature - ground).std() < 0.05 * ground.std()
    chi2 = (found.SPECTRUM - part(scan, "sky")) ** 2 * found.WEIGHT
    assert chi2.mean() == pytest.approx(1, abs=0.05)


def test_the_diode_keeps_the_scale_unless_the_sky_is_asked_or_needed():
    scan = observed(**FLAT, **DRIFTS, diode=True, noise=False)
    model = calibrations.sky_model("meerklass-l", **FLAT)
    wrong = scan.assign_attrs(diode_temperature=12.5)
    errors = [
        gain_errors(each.ska.calibrate(sky=model, **options)).mean()
        for each, options in [
            (wrong, {}),
            (wrong, {"bandpass": True}),
            (scan.drop_attrs(deep=False), {}),
        ]
    ]
    np.testing.assert_allclose(errors, [-0.2, 0, 0], atol=0.005)


def test_a_true_sky_in_other_channels_and_units_is_seen_through_the_beam():
    y, x = np.mgrid[-40:41, -40:41] / 8

    def sky(hertz, width):
        blob = np.exp(-(x**2 + y**2) / (2 * width[:, None, None] ** 2)) / width[:, None, None] ** 2
        return blob * (hertz[:, None, None] / 1e9) ** -2.7

    coarse, fwhm = np.linspace(990e6, 1070e6, 6), 1e9 / HERTZ
    place = {"pixel_size": 1 / 8, "center": (20, -30), "units": "mK"}
    model = xs.cube(1e3 * sky(coarse, np.full(6, 0.5)), frequency=coarse, **place)
    rows = (40 + 20 * np.sin(TIME / 25)).round().astype(int)
    seen = sky(HERTZ, np.hypot(0.5, fwhm / 2.35482))[:, rows, 40].T
    scan = plain_scan(BANDPASS, seen, on=TIME < 0, dec=y[rows, 0] - 30)
    found = scan.assign_coords(beam_fwhm=("frequency", fwhm)).ska.calibrate(sky=model)
    assert np.abs(gain_errors(found)).max() < 0.005


def test_a_model_of_other_frequencies_is_refused_and_of_another_field_flags():
    model = xs.cube(np.ones((2, 8, 8)), frequency=[1e9, 1.1e9], pixel_size=1, center=(200, 0))
    assert plain_scan().ska.calibrate(sky=model).FLAG.all()
    with pytest.raises(xs.InputError, match="sky= spans 1010 to 1111 MHz"):
        plain_scan().ska.calibrate(sky=model.assign_coords(frequency=model.frequency * 1.01))
