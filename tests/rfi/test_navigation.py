import numpy as np
import pytest
from scipy.ndimage import maximum_filter1d

import xska21 as xs


def scan_with(ripple, frequency):
    """Eight dishes under a bright sky; ``ripple`` is in units of the noise, for 20 samples."""
    rng, time = np.random.default_rng(0), 2.0 * np.arange(600)
    sky = np.outer(1 + np.sin(time / 9), (frequency / 1e9) ** -2.7)
    sky *= 1 + 1e-3 * np.cos(2 * np.pi * frequency / 20e6)
    sky[300:320] += 0.01 * ripple
    data = (20 + sky)[:, None] + 0.01 * rng.normal(size=(600, 8, len(frequency)))
    data *= rng.uniform(1e5, 2e5, data.shape[1:])
    return xs.scan(data, time=time, frequency=frequency, ra=0 * time, dec=0 * time, units="count")


@pytest.mark.parametrize("chip_rate", [10.23e6, 5.115e6])
def test_sidebands_under_the_noise_are_flagged_by_default(chip_rate):
    frequency = np.linspace(970e6, 1024e6, 64)
    ripple = 0.6 * np.sin(np.pi * (frequency - 1176.45e6) / chip_rate) ** 2
    scan = scan_with(ripple, frequency)
    assert scan.ska.flag().FLAG[300:320].all()
    flags = scan.ska.flag("navigation", radius=0).FLAG.values
    assert np.delete(flags, np.s_[280:340], axis=0).mean() < 1e-3


def test_flags_spread_to_the_sweeps_that_come_back_to_the_same_place():
    frequency = np.linspace(970e6, 1024e6, 64)
    scan = scan_with(np.sin(np.pi * frequency / 10.23e6) ** 2, frequency)
    # Back at the satellite every 200 s, from 20° away.
    ra = 20 * np.abs((np.arange(600) - 260) % 100 / 50 - 1)
    ra[3] = np.nan
    scan = scan.assign_coords(ra=("time", ra), beam_fwhm=("frequency", np.full(64, 1.0)))
    flags = scan.ska.flag("navigation").FLAG.values[:, 0, 0]
    assert flags[[210, 310, 410]].all()
    assert not flags[[10, 260, 360, 510]].any()
    unpointed = scan.drop_vars(["ra", "dec"]).ska.flag("navigation").FLAG.values[:, 0, 0]
    assert unpointed[130:490].all()
    assert not unpointed[:100].any()


@pytest.mark.parametrize("band", [(970e6, 1200e6), (400e6, 500e6), (1000e6, 1020e6)])
def test_a_sky_without_satellites_is_left_alone(band):
    assert not scan_with(0, np.linspace(*band, 200)).ska.flag("navigation").FLAG.any()


def test_in_a_raw_scan_it_flags_only_near_satellites_and_halves_what_is_left_of_them():
    scan = xs.simulate.scan(seed=5, n_dishes=3, passes=1)
    orbit = (scan.COMPONENTS.sel(component="satellites") * scan.WEIGHT**0.5).values
    before = scan[["SPECTRUM"]].compute().ska.flag("combined")
    old, new = before.FLAG.values, before.ska.flag("navigation", radius=0).FLAG.values
    near = maximum_filter1d(orbit.mean(axis=(1, 2)) > 0.02, 33)
    assert not (new & ~old)[~near].any()
    assert np.mean(orbit[~new] ** 2) < 0.5 * np.mean(orbit[~old] ** 2)
