from functools import cache

import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import Planck18
from scipy.signal.windows import blackmanharris

import xska21 as xs
from tests.support.arrays import LIGHT, hexagon, observation
from tests.support.averages import drifting, gaussian_sky, two_nights
from xska21.core import visibilities

FREQUENCY = np.linspace(150e6, 160e6, 64)
#: Pairs of times, far enough apart to see different skies.
TIME = 1.8e9 + np.add.outer(3000.0 * np.arange(16), [0, 20.0]).ravel()
POSITIONS = np.column_stack([np.random.default_rng(0).uniform(0, 70, (8, 2)), np.zeros(8)])
CHANNEL = xr.Variable("frequency", np.arange(64))
FLAGS = {
    "none": CHANNEL < 0,
    "scattered": xr.Variable(
        ("time", "frequency"), np.random.default_rng(1).random((32, 64)) < 0.05
    ),
    "edge": CHANNEL < 9,
    "wide": abs(CHANNEL - 30) < 6,
}


def red(k):
    return 0.1 / (1 + (k / 0.5) ** 2)


@cache
def sky(sources=0, seed=0):
    return gaussian_sky(POSITIONS, FREQUENCY, TIME, red, 8.0, seed, sources)


def noisy(ds, rms, rng):
    draws = rng.normal(size=(*ds.VISIBILITY.shape, 2)) @ [1, 1j] / 2**0.5
    return ds.assign(VISIBILITY=ds.VISIBILITY.copy(data=ds.VISIBILITY.values + rms * draws))


def test_one_pair_of_spectra_follows_the_formula(rng):
    ds = observation(hexagon()[:2], time=TIME[:2], frequency=FREQUENCY, noise=1.0).isel(
        polarization=0
    )
    # With this beam the volume that a channel sees is the same across the band.
    redshift = 1420.405752e6 / np.r_[FREQUENCY, 155e6] - 1
    per_hertz = LIGHT / 1e3 * (1 + redshift) ** 2 / (1420.405752e6 * Planck18.H(redshift).value)
    volume = Planck18.comoving_distance(redshift).value ** 2 * per_hertz
    area, step = 0.01 * volume[-1] / volume[:-1], FREQUENCY[1] - FREQUENCY[0]
    found = ds.ska.pspec(by_baseline=True, beam_area=area, dpss=False, rephase=False).squeeze()
    kelvin = ds.VISIBILITY.values[:, 0] * 1e-26 * (LIGHT / FREQUENCY) ** 2 / (2 * 1.380649e-23)
    taper = blackmanharris(64) / area
    one, other = step * (kelvin * taper) @ np.exp(-2j * np.pi * np.outer(FREQUENCY, found.delay))
    wanted = (one * other.conj()).real / (step * np.sum(taper**2 * area / volume[:-1]))
    np.testing.assert_allclose(found.power, wanted, rtol=1e-6)
    np.testing.assert_allclose(found.k_par, 2 * np.pi * found.delay / per_hertz[-1])
    assert found.power.units == "Mpc3 K2"


@pytest.mark.parametrize("flags", FLAGS)
def test_a_known_spectrum_is_found_beneath_foregrounds_whatever_the_gaps(flags):
    ds = sky(sources=30).assign(FLAG=FLAGS[flags])
    edges = np.r_[0, 0.1, np.geomspace(0.17, 1.25, 8)]
    found = ds.ska.pspec("spherical", bins=edges).dropna("k")
    assert ds.ska.pspec().power.max() > 1e10 * red(0)
    assert len(found.k) >= 7
    np.testing.assert_allclose(found.window.sum("k_2"), 1, atol=1e-6)
    misses = (found.power - (found.window * red(found.k_2)).sum("k_2")) / found.error
    assert abs(misses).max() < 3
    assert (found.error / found.power)[2:].max() < 0.1
    assert (ds.ska.pspec("spherical", dpss=False).power.min() > 1e3) == (flags != "none")


def test_errors_match_the_scatter_and_noise_leaves_no_bias(rng):
    found = xr.concat(
        [
            noisy(
                gaussian_sky(hexagon(), FREQUENCY, TIME[:6], red, 8.0, seed), 1.5e-3, rng
            ).ska.pspec("spherical", bins=4)
            for seed in range(60)
        ],
        "seed",
    )
    np.testing.assert_allclose(found.power.std("seed") / found.error.mean("seed"), 1, atol=0.25)
    assert abs((found.power.mean("seed") - red(found.k)) / found.error.mean("seed")).max() < 0.5
    assert (found.upper_limit > red(found.k)).mean() > 0.9


def test_windows_give_the_response_to_one_delay():
    ds = sky().assign(FLAG=FLAGS["wide"]).isel(time=[0, 1], baseline_id=[3])
    options = {"rephase": False, "beam_area": 0.01, "wedge": True}
    tone = np.exp(2j * np.pi * 20 * CHANNEL / 64) * xr.ones_like(ds.VISIBILITY)
    found = ds.assign(VISIBILITY=tone.assign_attrs(units="K sr")).ska.pspec(**options).squeeze()
    shares = (found.power / found.window[:, 20])[14:27]
    np.testing.assert_allclose(shares, shares[6], rtol=0.2)


def test_the_turning_sky_costs_no_signal():
    time = 1.8e9 + np.add.outer(3000.0 * np.arange(16), [0, 600.0]).ravel()
    ds = gaussian_sky(POSITIONS, FREQUENCY, time, lambda k: 1 + 0 * k, 8.0, 0)
    found, raw = (ds.ska.pspec("spherical", bins=1, rephase=each).power for each in (True, False))
    assert found.item() == pytest.approx(1, abs=0.06)
    assert raw < 0.3


def test_a_source_lies_at_its_delay_and_under_the_horizon():
    line = np.array([[0, 0, 0], [600.0, 0, 0]])
    ds = drifting(observation(line, frequency=FREQUENCY)).isel(polarization=0)
    fringe = np.exp(2j * np.pi * 600 * 0.5 * ds.frequency / LIGHT)
    ds["VISIBILITY"] = (ds.VISIBILITY * fringe).assign_attrs(units="Jy")
    found = ds.ska.pspec(beam_fwhm=10, rephase=False, bins=(1, None)).squeeze()
    peak = found.isel(k_par=found.power.argmax("k_par"))
    assert peak.delay == pytest.approx(300 / LIGHT, abs=50e-9)
    assert peak.baseline_length == pytest.approx(600)
    assert peak.k_par / peak.k_perp == pytest.approx(found.horizon_slope / 2, rel=0.05)
    outside = ds.ska.pspec(beam_fwhm=10, wedge=True).power.dropna("k_par", how="all")
    assert outside.delay.min() > 600 / LIGHT


def test_splits_are_crossed_and_weights_favour_quiet_data(rng):
    rms = xr.Variable("baseline_id", np.where(np.arange(28) % 2, 1e-3, 1e-1))
    parts = [noisy(sky(), rms.values[:, None], rng) for _ in range(3)]
    ds = sky().assign(VISIBILITY=xr.concat([p.VISIBILITY for p in parts], "split"), WEIGHT=rms**-2)
    found = ds.ska.pspec("spherical", cross="split", bins=8)
    assert abs((found.power - red(found.k)) / found.error).max() < 3
    plain = ds.ska.pspec("spherical", cross="split", bins=8, weighted=False)
    assert (plain.error > 100 * found.error).all()


def test_tiles_dropped_channels_and_inpainting_change_nothing(monkeypatch):
    ds = sky(sources=30).assign(FLAG=(CHANNEL == 20) | (CHANNEL == 41))
    wanted = ds.ska.pspec("spherical")
    monkeypatch.setattr(visibilities, "_TILE_VALUES", 64 * 130)
    for same in ds.chunk(time=7), ds.drop_isel(frequency=[20, 41]), ds.ska.inpaint():
        xr.testing.assert_allclose(same.ska.pspec("spherical"), wanted, rtol=1e-4, atol=1e-9)


def test_ordinary_gaps_in_the_input():
    ds = observation(hexagon(), frequency=FREQUENCY, noise=1.0, autos=True).isel(polarization=0)
    crosses = ds.isel(baseline_id=ds.baseline_antenna1_name != ds.baseline_antenna2_name)
    wanted = crosses.isel(time=slice(6)).ska.pspec(beam_fwhm=10).power
    padded = ds.assign(UVW=ds.UVW.where(ds.time < ds.time[6])).isel(time=slice(7))
    np.testing.assert_allclose(padded.ska.pspec(beam_fwhm=10).power, wanted, rtol=1e-2)
    nothing = ds.assign(FLAG=ds.FLAG + np.uint8(1)).ska.pspec(beam_fwhm=10)
    assert nothing.power.isnull().all()
    assert not nothing.mode_count.any()
    raw = ds.assign(VISIBILITY=ds.VISIBILITY.assign_attrs(units="1")).ska.pspec(beam_fwhm=10)
    assert "uncalibrated" in raw.contents
    assert raw.power.units == "Mpc3 / sr2"


def test_limits_convert_with_the_power():
    found = sky().ska.pspec("spherical", bins=3)
    shown = found.ska.convert("mK", delta2=True, h=True)
    np.testing.assert_allclose(
        shown.upper_limit, 1e6 * found.upper_limit * found.k**3 / 2 / np.pi**2
    )


@pytest.mark.parametrize(
    ("part", "options", "message"),
    [
        ({}, {"beam_fwhm": None}, "neither a beam"),
        ({}, {"beam_fwhm": [1, 2]}, "one for each channel"),
        ({}, {"kind": "radial"}, "no spectrum of visibilities 'radial'"),
        ({}, {"noise": "weight"}, "no option of the delay spectrum 'noise'"),
        ({}, {"cross": "split"}, "two steps or more along split"),
        ({}, {"kind": "spherical", "wedge": {"buffer": 9}}, "no mode lies"),
        ({"time": [0]}, {}, "two consecutive times"),
        ({"frequency": slice(5)}, {}, "8 channels or more"),
    ],
)
def test_faults_are_named(part, options, message):
    with pytest.raises(xs.InputError, match=message):
        two_nights().isel(part).ska.pspec(**{"beam_fwhm": 10} | options)


def test_uneven_channels_and_autocorrelations_alone_are_refused():
    ds = observation(hexagon(), autos=True).assign_coords(beam_fwhm=10)
    with pytest.raises(xs.InputError, match="evenly spaced"):
        ds.assign_coords(frequency=np.geomspace(1e8, 2e8, 16)).ska.pspec()
    with pytest.raises(xs.InputError, match="only autocorrelations"):
        ds.isel(baseline_id=[0]).ska.pspec()
