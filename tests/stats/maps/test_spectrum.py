import astropy.units as u
import healpy
import numpy as np
import pytest

import xska21 as xs
from tests.support import avoidance, skies
from xska21.stats.maps.lags import delay_form, lag_covariance

FREQUENCY = np.linspace(960e6, 1010e6, 16)


def correlated(rng, shape, length=2.0):
    """White on the sky, with a correlation of exp(-lag / length) along the band."""
    index = np.arange(shape[0])
    root = np.linalg.cholesky(np.exp(-np.abs(index - index[:, None]) / length))
    return np.tensordot(root, rng.standard_normal(shape), 1)


def test_whole_sky_is_a_sum_over_the_pairs_present():
    rng = np.random.default_rng(0)
    first, second = correlated(rng, (16, 768)), correlated(rng, (16, 768))
    first, second = (maps - maps.mean(axis=1, keepdims=True) for maps in (first, first + second))
    weight = rng.uniform(0.5, 2, 16) * ~np.isin(np.arange(16), [2, 3, 9, 14])
    cubes = [xs.cube(maps, frequency=FREQUENCY) for maps in (first, second)]
    cubes = [cube.assign(WEIGHT=("frequency", weight)) for cube in cubes]
    found = cubes[0].ska.pspec("maps", bins=[2, 6, 12], cross=cubes[1])
    alms = [[healpy.map2alm(row, iter=0) for row in maps] for maps in (first, second)]
    sums, norm, count = np.zeros((16, 24)), np.zeros(16), 2 * np.arange(24) + 1
    for i, j in np.ndindex(16, 16):
        sums[abs(i - j)] += weight[i] * weight[j] * healpy.alm2cl(alms[0][i], alms[1][j])
        norm[abs(i - j)] += weight[i] * weight[j]
    wanted = [np.average(sums[:, b], 1, count[b]) / norm for b in (slice(2, 6), slice(6, 12))]
    np.testing.assert_allclose(found.power, wanted, rtol=1e-8)
    np.testing.assert_allclose(found.lag, FREQUENCY - FREQUENCY[0])


@pytest.mark.parametrize("shape", [(16, 20, 24), (16, 768)])
def test_masked_sky_is_the_mean_of_angular_cross_spectra(shape):
    rng = np.random.default_rng(1)
    values = correlated(rng, shape) + 5
    weight = rng.uniform(0.2, 1, shape[1:]) * (np.indices(shape[1:]).sum(axis=0) % 400 > 12)
    cube = skies.as_cube(values, FREQUENCY, weight=np.broadcast_to(weight, shape))
    found = cube.ska.pspec("maps", bins=3)
    for lag in (0, 3):
        low = cube.isel(frequency=slice(16 - lag))
        high = low.assign(SKY=(low.SKY.dims, values[lag:]))
        wanted = low.ska.pspec("angular", bins=3, cross=high).power.mean("frequency")
        np.testing.assert_allclose(found.power.isel(lag=lag), wanted, rtol=1e-4)


def test_covariance_is_isserlis_sum():
    root = np.random.default_rng(2).standard_normal((5, 5))
    matrix, wanted = root @ root.T, np.zeros((5, 5))
    for a, b, i, k in np.ndindex(5, 5, 5, 5):
        if i + a < 5 and k + b < 5:
            wanted[a, b] += (
                matrix[i, k] * matrix[i + a, k + b] + matrix[i, k + b] * matrix[i + a, k]
            )
    np.testing.assert_allclose(2 * lag_covariance(np.abs(delay_form(matrix)) ** 2, 5), wanted)


@pytest.mark.parametrize("cross", [None, "split"])
def test_covariance_matches_the_scatter(cross):
    rng, found = np.random.default_rng(3), []
    flag = np.isin(np.arange(16), [1, 5, 6, 12])
    for _ in range(60):
        sky = correlated(rng, (16, 20, 20))
        cubes = [skies.as_cube(sky + rng.standard_normal(sky.shape), FREQUENCY) for _ in range(3)]
        data = (xs.join_splits(cubes) if cross else cubes[0]).assign(FLAG=("frequency", flag))
        noise = None if cross else 1 * u.K
        found.append(data.ska.pspec("maps", bins=[100, 400], cross=cross, noise=noise).isel(ell=0))
    power = np.array([maps.power for maps in found])
    covariance = np.mean([maps.covariance for maps in found], axis=0)
    truth = np.exp(-np.arange(16) / 2) * np.radians(0.4) ** 2
    assert np.abs((power.mean(axis=0) - truth) / np.sqrt(covariance.diagonal() / 60)).max() < 3.5
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (power - truth).T)
    assert whitened.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("contrast", [0, 1e4])
def test_scattered_flags_and_weights_do_not_move_power_between_bins(contrast):
    rng, ratios = np.random.default_rng(4), []
    for _ in range(4):
        sky = np.array([avoidance.red_map(rng, (32, 32)) for _ in range(32)])
        frequency = np.linspace(*avoidance.BAND, 32)
        bright = avoidance.power_laws(rng, frequency, (32, 32), contrast)
        weight = rng.uniform(0.3, 1, sky.shape) * (rng.random(sky.shape) > 0.2)
        whole = skies.as_cube(sky, frequency).ska.pspec("maps", bins=4)
        gappy = skies.as_cube(sky + bright, frequency, weight=weight).ska.pspec("maps", bins=4)
        gappy = gappy.ska.subtract_foregrounds() if contrast else gappy
        ratios.append([(gappy[name] / whole.power).isel(lag=0) for name in ("power", "error")])
    ratio, error = np.mean(ratios, axis=0)
    assert (np.abs(ratio - 1) < (error if contrast else 0.08)).all()
    assert np.median(error) < 0.3


def test_dropped_channels_are_flagged_ones():
    cube = skies.as_cube(correlated(np.random.default_rng(5), (16, 12, 12)), FREQUENCY)
    kept = np.array([0, 1, 2, 4, 15])
    flagged = cube.assign(FLAG=("frequency", ~np.isin(np.arange(16), kept))).ska.pspec("maps")
    dropped = cube.isel(frequency=kept).ska.pspec("maps")
    np.testing.assert_allclose(dropped.power, flagged.power)
    assert dropped.pair_count.values.tolist() == [5, 2, 2, 1, 1, *[0] * 6, 1, 0, 1, 1, 1]
    assert (dropped.power.isnull() == (dropped.pair_count == 0)).all()


def test_every_form_of_noise_is_subtracted_alike():
    values = np.random.default_rng(6).standard_normal((16, 12, 12))
    cube = skies.as_cube(values, FREQUENCY, weight=np.full(values.shape, 4.0))
    level, plain = np.radians(0.4) ** 2 / 4, cube.ska.pspec("maps")
    for noise in (
        "weight",
        0.5 * u.K,
        level,
        plain.assign(power=0 * plain.power + level * (plain.lag == 0)),
    ):
        found = cube.ska.pspec("maps", noise=noise)
        wanted = np.broadcast_to(level * (plain.lag == 0), plain.power.shape)
        np.testing.assert_allclose(plain.power - found.power, wanted, rtol=1e-3)


def test_refusals():
    cube = skies.as_cube(np.ones((16, 12, 12)), FREQUENCY)
    uneven = cube.assign_coords(frequency=np.geomspace(500e6, 1000e6, 16))
    many = skies.as_cube(np.ones((4096, 12, 12)), np.linspace(900e6, 1000e6, 4096))
    for call, message in [
        (lambda: uneven.ska.pspec("maps"), "evenly spaced"),
        (lambda: cube.isel(frequency=[0]).ska.pspec("maps"), "one channel"),
        (lambda: cube.where(cube.frequency == FREQUENCY[3]).ska.pspec("maps"), "one channel"),
        (lambda: many.ska.pspec("maps", bins=8), "narrower band"),
        (lambda: cube.ska.pspec("maps", transfer=cube), "no transfer"),
        (lambda: cube.ska.pspec("maps", wedge=True), "nor a wedge"),
        (lambda: cube.ska.predict("maps"), "only pspec"),
        (lambda: xs.box(np.ones((8, 8, 8)), size=10).ska.pspec("maps"), "box"),
    ]:
        with pytest.raises(xs.InputError, match=message):
            call()
