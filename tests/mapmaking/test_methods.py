import numpy as np
import pytest
import scipy.linalg

import xska21 as xs
from tests.support import mappings
from tests.support.mappings import FOREGROUNDS, SMALL, dense_gls, pixels_of, rms_error, toy

METHODS = [m for m in xs.mapmaking.METHODS if "scan" in xs.mapmaking.METHODS[m].kinds]
NARROW = SMALL | {"channels": 32, "band": (1e9, 1.0064e9)}


def flagged(scan, share=0.2):
    flag = np.random.default_rng(1).random(scan.SPECTRUM.shape) < share
    flag[50:90] = flag[:240, 0, 1] = True
    return scan.assign(FLAG=(scan.SPECTRUM.dims, flag))


def series_of(scan, sky, channel):
    for _, stretch in scan.assign(pixel=("time", pixels_of(scan, sky))).groupby("scan_number"):
        for dish in range(scan.sizes["antenna_name"]):
            one = stretch.isel(antenna_name=dish, frequency=channel)
            if not one.FLAG.all():
                one = one.isel(time=~one.FLAG.values)
                yield one.time.values, one.pixel.values, one.SPECTRUM.values


@pytest.mark.parametrize("method", ["gls", "bin", "destripe"])
@pytest.mark.parametrize("channels", [1, 16])
def test_a_noiseless_sky_comes_back_through_offsets_flags_and_uneven_times(method, channels):
    scan, sky = toy(max(channels, 2), noise=0, uneven=True)
    cube = flagged(scan)[["SPECTRUM", "FLAG"]].isel(frequency=slice(channels))
    cube = cube.ska.make_map(method, like=sky, tolerance=1e-9)
    assert cube.converged.all()
    assert cube.SKY.notnull().all()
    assert rms_error(cube.SKY, sky.SKY[:channels]) < 1e-6


def test_plain_binning_is_the_weighted_mean():
    scan, sky = toy()
    weight = 2.0 ** np.tile([-1, -1, 1, 0], 120)
    cube = scan.assign(WEIGHT=("time", weight)).ska.make_map("bin", like=sky, offsets=False)
    pixel, values = pixels_of(scan, sky), scan.SPECTRUM.values[:, :, 1].mean(axis=1)
    mean = np.bincount(pixel, weight * values) / np.bincount(pixel, weight)
    np.testing.assert_allclose(cube.SKY[1].values.ravel(), mean, atol=1e-6)


def test_gls_with_known_noise_is_the_dense_solution():
    (scan, sky), noise = toy(), {"knee": 0.05, "alpha": 1.5}
    drift = xs.instrument.Flicker(**noise, beta=1).draw((0,), np.arange(480), 2.0, np.arange(3), 3)
    scan = flagged(scan.assign(SPECTRUM=scan.SPECTRUM + 0.01 * drift.T[:, None]))
    cube = scan.ska.make_map(like=sky, noise=noise)
    for channel in range(3):
        parts = series_of(scan, sky, channel)
        parts = [(p, d, mappings.flicker_covariance(t, 2.0, **noise)) for t, p, d in parts]
        exact, true = dense_gls(parts, 42)[None], sky.SKY.values[channel].reshape(1, -1)
        assert rms_error(cube.SKY.values[channel].reshape(1, -1), exact) < 0.1 * rms_error(
            exact, true
        )


def test_destriping_is_the_dense_solution():
    scan, sky = toy()
    scan = flagged(scan)
    parts = []
    for time, pixel, values in series_of(scan, sky, 0):
        number = (time - 2) % 1e4 % 480 // 120
        parts += [(pixel[number == n], values[number == n]) for n in range(4)]
    exact = dense_gls([(p, d, np.eye(len(p))) for p, d in parts], 42)
    cube = scan.ska.make_map("destripe", like=sky, baseline="2 min")
    assert rms_error(cube.SKY.values[:1].reshape(1, -1), exact[None]) < 1e-6


def test_wiener_is_the_dense_solution():
    scan, sky = toy(dishes=1, noise=1.0)
    scan = scan.assign(FLAG=scan.SPECTRUM.isnull())
    normal, right = np.eye(42) / 0.5**2, 0
    for time, pixel, values in series_of(scan, sky, 0):
        # A random walk whose spectrum is (0.02 Hz / f)² times the white noise's.
        walk = (2 * np.pi * 0.02) ** 2 * 2 * np.minimum.outer(time - time[0], time - time[0])
        point = np.eye(42)[pixel].T
        passed = point @ scipy.linalg.inv(np.eye(len(time)) + walk + 1e6)
        normal, right = normal + passed @ point.T, right + passed @ (values - values.mean())
    exact = np.linalg.solve(normal, right)
    cube = scan.ska.make_map("wiener", like=sky, cutoff=0.02, prior=0.5)
    assert rms_error(cube.SKY.values[:1].reshape(1, -1), exact[None]) < 0.05 * exact.std()
    assert exact.std() < 0.8 * sky.SKY[0].std()


@pytest.mark.parametrize("sky", [{}, FOREGROUNDS])
def test_the_default_finds_strong_noise_that_it_was_not_told_of(sky):
    options = {"slopes": False} if sky else {}
    errors = mappings.against_exact({"knee": 0.04, "alpha": 2, "beta": 0.6}, options, seed=7, **sky)
    assert errors["gls"] < 0.5 * errors["bin"]
    assert errors["gls"] < 1.1 * errors["exact"]


def test_slopes_keep_the_signal_that_level_pixels_lose():
    shares = mappings.signal_kept({"knee": 0.1, "alpha": 1.5, "beta": 1}, seed=3)
    assert shares["default"] == pytest.approx(1, abs=0.05)
    assert shares["level"] < 0.85


def test_flags_do_not_make_foregrounds_rough():
    found = mappings.leakage(seed=2, n_dishes=2, **SMALL | {"channels": 64})
    assert found["default"] < 0.25
    assert found["no modes"] > 3


@pytest.mark.parametrize("method", ["gls", "bin", "destripe"])
def test_weights_are_honest_even_if_those_of_the_scan_are_not(method):
    flicker = {"knee": 0.02, "alpha": 1, "beta": 1}
    scan, sky = mappings.simulated(0.05, flicker=flicker, n_dishes=2, **NARROW, **FOREGROUNDS)
    cube = scan.assign(WEIGHT=7 * scan.WEIGHT).ska.make_map(method, like=sky)
    assert float((cube.SKY**2 * cube.WEIGHT).mean()) == pytest.approx(1, abs=0.12)


def test_shared_noise_is_the_rest_of_the_error():
    options = {"flicker": {"knee": 0.1, "alpha": 1, "beta": 0.25}, "n_dishes": 2} | NARROW
    variances = []
    # A few large scales hold this noise, so each survey and each draw of it has its own schedule.
    for seed in range(5):
        scan, sky = mappings.simulated(0, seed, schedule=seed, **options, **FOREGROUNDS)
        cube = scan.ska.make_map(like=sky)
        own = (1 / cube.WEIGHT.where(cube.WEIGHT > 0)).mean()
        variances.append([cube.SKY.var(), own, cube.shared_noise**2])
    total, own, shared = np.mean(variances, axis=0)
    assert total > 1.5 * own
    assert total == pytest.approx(own + shared, rel=0.25)


def test_a_map_that_has_not_converged_says_so():
    scan, sky = toy()
    cube = scan.ska.make_map("destripe", like=sky, max_iterations=2)
    assert not cube.converged.any()
    assert (cube.iterations == 2).all()
