import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
import pytest

import xska21 as xs
from tests.support import avoidance, skies
from xska21.stats.maps.fitting import even_polynomial, polynomial_process


@pytest.fixture(scope="module")
def cubes():
    return avoidance.known_fields(0, (48, 48, 48), 6)


@pytest.fixture(scope="module")
def maps(cubes):
    data, noise = avoidance.spoilt(np.random.default_rng(0), cubes[0], 1e3)
    return data.ska.pspec("maps", bins=4, noise=noise)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_transform_finds_a_known_spectrum(cubes):
    planes = [cube.ska.pspec("maps", bins=5).ska.to_cylindrical(bins=7) for cube in cubes]
    route = avoidance.Route.of(planes, avoidance.true_plane(planes[0], 48))
    precise = (route.error.mean(axis=0) < 0.1 * route.truth) & (route.truth > 1e-6)
    assert precise.sum() >= 4
    np.testing.assert_allclose(route.power.mean(axis=0)[precise], route.truth[precise], rtol=0.1)


def test_white_noise_has_the_power_and_the_modes_of_the_cylindrical_spectrum():
    values = np.random.default_rng(1).standard_normal((32, 40, 40))
    cube = skies.as_cube(values, np.linspace(*avoidance.BAND, 32))
    plane = cube.ska.pspec("maps", bins=[50, 400]).ska.to_cylindrical(bins=1)
    edges = [[plane[f"{k}_lower"].item(), plane[f"{k}_upper"].item()] for k in plane.power.dims]
    direct = cube.ska.pspec("cylindrical", bins=edges)
    for name, tolerance in {"power": 0.02, "error": 0.06, "mode_count": 0.06}.items():
        assert plane[name].item() == pytest.approx(direct[name].item(), rel=tolerance)
        assert plane[name].units == direct[name].units


@pytest.mark.parametrize(
    ("contrast", "method", "voxels"), [(0, "polynomial", 0), (3, "gp", 0), (1e5, "polynomial", 0.1)]
)
def test_route_stays_within_its_errors(cubes, contrast, method, voxels):
    route = avoidance.maps_route(cubes, contrast, method, voxels=voxels)
    assert 0.6 < rms(route.pulls) < 1.25
    assert np.nanmin(np.median(route.error, axis=0) / route.truth) < 0.1


def test_splits_may_lack_different_channels(cubes):
    rng, cube = np.random.default_rng(3), cubes[1]
    bright = cube.SKY + avoidance.power_laws(
        rng, cube.frequency.values, (48, 48), 1e5 * cube.SKY.values.std()
    )
    parts = [avoidance.spoilt(rng, cube, 0, missing=0.2)[0] for _ in range(3)]
    splits = xs.join_splits([part.assign(SKY=part.SKY - cube.SKY + bright) for part in parts])
    plane = (
        splits.ska.pspec("maps", bins=5, cross="split")
        .ska.subtract_foregrounds()
        .ska.to_cylindrical(bins=7)
    )
    route = avoidance.Route.of([plane], avoidance.true_plane(plane, 48))
    assert rms(route.pulls) < 1.4
    assert np.min(route.error / route.truth) < 0.15


def test_errors_grow_when_the_curve_cannot_fit(cubes, maps):
    good, poor = (maps.ska.subtract_foregrounds(degree=degree) for degree in (None, 0))
    truth = cubes[0].ska.pspec("maps", bins=4).power
    assert (poor.error > 10 * good.error).isel(lag=0).all()
    assert rms((poor.power - truth) / poor.error) < 1.5
    assert (poor.degree == 0).all()
    np.testing.assert_allclose(good.power + good.foreground, maps.power)


def test_a_curve_added_to_the_lags_is_what_is_subtracted(cubes):
    maps = cubes[0].ska.pspec("maps", bins=4)
    curve = 100 * maps.power.max("lag") * (1 - (maps.lag / 1e8) ** 2 + (maps.lag / 1e8) ** 4)
    plain, added = (
        ds.ska.subtract_foregrounds(lag=5 * u.MHz, degree=4)
        for ds in (maps, maps.assign(power=maps.power + curve))
    )
    np.testing.assert_allclose(added.foreground - plain.foreground, curve, rtol=1e-8)


def test_curves_against_their_textbook_forms():
    rng, x = np.random.default_rng(2), np.linspace(0, 1, 30)
    y, whiten = 40 - 9 * x**2 + rng.standard_normal(30), np.eye(30)[8:]
    wanted = np.polyval(np.polyfit(x[8:] ** 2, y[8:], 2), x**2)
    np.testing.assert_allclose(even_polynomial(4, x, whiten, y[8:]).operator @ y[8:], wanted)

    def posterior(c, b):
        kernel = c * (np.outer(x, x) + b) ** 2
        seen = kernel[8:, 8:] + np.eye(22)
        gain = np.linalg.solve(seen, kernel[8:]).T
        cost = y[8:] @ np.linalg.solve(seen, y[8:]) + np.linalg.slogdet(seen)[1]
        return cost, gain @ y[8:], (kernel - gain @ kernel[8:]).diagonal()

    trials = [posterior(c, b) for c in np.geomspace(1, 1e3, 30) for b in np.geomspace(0.5, 50, 30)]
    cost, mean, variance = min(trials, key=lambda trial: trial[0])
    curve = polynomial_process(2, x, whiten, y[8:])
    assert curve.cost == pytest.approx(cost, abs=0.3)
    assert (np.abs(curve.operator @ y[8:] - mean) < 0.4 * np.sqrt(variance)).all()
    found = (curve.operator @ curve.operator.T + curve.doubt).diagonal()
    np.testing.assert_allclose(found, variance, rtol=0.15)


def test_lags_that_no_pair_has_widen_the_errors(cubes):
    whole = cubes[0].ska.pspec("maps", bins=4).ska.to_cylindrical(bins=4)
    combed = cubes[0].assign(FLAG=("frequency", np.arange(48) % 2 == 1))
    plane = combed.ska.pspec("maps", bins=4).ska.to_cylindrical(bins=4)
    assert (np.abs(plane.power - whole.power) < 2.5 * plane.error).all()


def test_a_range_of_lags_may_be_selected(maps):
    near = maps.sel(lag=slice(20e6)).ska.subtract_foregrounds(lag="4 MHz")
    assert near.covariance.shape == (4, 19, 19)
    assert near.ska.to_cylindrical().power.notnull().all()


def test_conversion_carries_the_covariance(maps):
    residual = maps.ska.subtract_foregrounds()
    for spectrum in (residual, residual.ska.to_cylindrical()):
        shown = spectrum.ska.convert("mK", h=True, delta2=True)
        variance = np.diagonal(shown.covariance, axis1=1, axis2=2)
        np.testing.assert_allclose(variance, shown.error**2)


def test_plots(maps):
    residual = maps.ska.subtract_foregrounds()
    for spectrum in (maps, residual.isel(ell=1), residual.ska.convert("mK", delta2=True)):
        assert "MHz" in spectrum.ska.plot(truth=residual).axes[0].get_xlabel()
    assert "foregrounds subtracted" in residual.ska.to_cylindrical().ska.plot().axes[0].get_title()
    plt.close("all")


def test_refusals(cubes, maps):
    two_channels = cubes[0].assign(FLAG=("frequency", np.arange(48) > 1))
    deep = skies.as_cube(np.ones((16, 12, 12)), np.linspace(500e6, 1100e6, 16))
    for call, message in [
        (lambda: cubes[0].ska.pspec("angular").ska.to_cylindrical(), "whole Dataset"),
        (lambda: maps.power.ska.subtract_foregrounds(), "whole Dataset"),
        (lambda: maps.ska.convert("mK").ska.to_cylindrical(), "converted"),
        (lambda: maps.isel(ell=0).ska.to_cylindrical(), "dimensions"),
        (lambda: maps.isel(lag=slice(2, None)).ska.to_cylindrical(), "from zero"),
        (lambda: maps.ska.to_cylindrical(bins=[5.0, 6.0]), "no mode"),
        (lambda: deep.ska.pspec("maps").ska.to_cylindrical(), "narrower band"),
        (lambda: maps.ska.subtract_foregrounds().ska.subtract_foregrounds(), "already"),
        (lambda: maps.ska.subtract_foregrounds("spline"), "polynomial"),
        (lambda: maps.ska.subtract_foregrounds(degree=3), "even"),
        (lambda: maps.ska.subtract_foregrounds(lag=5), "in Hz"),
        (lambda: maps.ska.subtract_foregrounds(lag=49e6), "too few"),
        (lambda: two_channels.ska.pspec("maps").ska.subtract_foregrounds(), "too few"),
    ]:
        with pytest.raises(xs.InputError, match=message):
            call()
