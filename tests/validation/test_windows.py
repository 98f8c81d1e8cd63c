from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import skies

SHAPE = (32, 24, 24)


@pytest.fixture(scope="module", params=["pca", "gpr"])
def cleaned(request):
    frequency, bright, signal = skies.bright_sky(0, SHAPE)
    return skies.as_cube(bright + signal, frequency).ska.clean(request.param)


def filter_of(cleaned):
    if "mixing_matrix" in cleaned:
        return np.eye(SHAPE[0]) - cleaned.mixing_matrix.values @ cleaned.mixing_matrix.values.T
    lost = cleaned.posterior_covariance.values @ np.linalg.inv(cleaned.prior_covariance.values)
    return np.eye(SHAPE[0]) - lost


def measured(cleaned, values, kind, bins):
    cube = skies.as_cube(np.tensordot(filter_of(cleaned), values, 1), cleaned.frequency.values)
    return cube.ska.pspec(kind, bins=bins).power.values


def test_the_radial_response_is_the_trace(cleaned):
    """Each pixel holds one column of a root of the band's covariance, so no draw is needed."""
    distance = skies.distances(cleaned.frequency.values)
    step = np.pi / (np.ptp(distance) * SHAPE[0] / (SHAPE[0] - 1))
    edges = step * np.array([0.5, 3.5, 6.5, 12.5, 24.5])
    found = cleaned.ska.window_functions("radial", bins=edges, n_mocks=8)
    for number, (low, high) in enumerate(pairwise(edges)):
        phase = np.outer(distance, np.arange(low + step / 2, high, step))
        root = np.hstack([f(phase) * sign for f in (np.cos, np.sin) for sign in (1, -1)])
        values = np.zeros((SHAPE[0], SHAPE[1] * SHAPE[2]))
        values[:, : root.shape[1]] = root * np.sqrt(values.shape[1] * step / (2 * np.pi))
        wanted = measured(cleaned, values.reshape(SHAPE), "radial", edges)
        np.testing.assert_allclose(found.response[:, number], wanted, atol=0.015)


def test_the_spherical_response_is_that_of_fields_on_the_curved_sky():
    rng, frequency = np.random.default_rng(1), np.linspace(900e6, 1100e6, SHAPE[0])
    wcs, edges = skies.sky_wcs(SHAPE[1:], 0.8), np.array([0.02, 0.045, 0.08])
    sky = skies.foregrounds(rng, frequency, SHAPE[1:], rank=5) + 1e-9 * rng.normal(size=SHAPE)
    cleaned = skies.as_cube(sky, frequency, wcs=wcs).ska.clean(n_modes=5)
    found = cleaned.ska.window_functions(bins=edges, n_mocks=24)
    directions = skies.wcs_directions(wcs, SHAPE[1:])
    for number, (low, high) in enumerate(pairwise(edges)):
        fields = skies.fields_on_sky(rng, directions, frequency, lambda k, a=low: k >= a, high)
        values = [np.tensordot(filter_of(cleaned), next(fields), 1) for _ in range(24)]
        cubes = [skies.as_cube(v.reshape(SHAPE), frequency, wcs=wcs) for v in values]
        wanted = xr.concat(cubes, "draw").ska.pspec(bins=edges).power.mean("draw")
        np.testing.assert_allclose(found.response[:, number], wanted, atol=0.05)


def test_the_angular_response_is_what_each_channel_keeps(cleaned):
    found = cleaned.ska.window_functions("angular", bins=[1, 150, 300, 700], n_mocks=6)
    kept = (filter_of(cleaned) ** 2).sum(axis=1)
    np.testing.assert_allclose(found.response.sum("ell_2")[:, 1], kept, atol=0.1)


def test_normalisations_trade_width_for_error(cleaned):
    options = {"kind": "radial", "bins": 6, "n_mocks": 2}
    forms = ("diagonal", "inverse_sqrt", "inverse")
    found = [cleaned.ska.window_functions(normalisation=form, **options) for form in forms]
    for one in found:
        product = one.normalisation.values @ one.response.values
        np.testing.assert_allclose(one.window, product, atol=1e-12)
        np.testing.assert_allclose(one.window.sum("k_2"), 1)
    spill = [float(np.abs(one.window - np.eye(6))[1:].sum()) for one in found]
    assert spill[0] > spill[1] > spill[2]
    np.testing.assert_allclose(found[2].window[2:], np.eye(6)[2:], atol=0.01)


def test_crossed_splits_and_cylindrical_bins_keep_their_shape():
    frequency, bright, signal = skies.bright_sky(0, SHAPE)
    cube = skies.as_cube(bright + signal, frequency)
    options = {"kind": "cylindrical", "bins": (2, 3), "n_mocks": 1}
    one = cube.ska.clean(n_modes=3).ska.window_functions(**options)
    both = xs.join_splits([cube, cube]).ska.clean(n_modes=3)
    assert one.response.dims == ("k_perp", "k_par", "k_perp_2", "k_par_2")
    crossed = both.ska.window_functions(cross="split", **options)
    np.testing.assert_allclose(crossed.response, one.response, atol=0.01)
    assert one.response[1, 0, 1, 0] < 0.6 < 0.85 < one.response[1, 2, 1, 2]


def test_a_cleaning_that_is_not_linear_is_refused():
    @dataclass(frozen=True)
    class Median:
        def fit(self, cube):
            return xr.Dataset()

        def separate(self, cube, fit):
            middle = cube.SKY.median("frequency") + 0 * cube.SKY
            return cube.assign(SKY=cube.SKY - middle, FOREGROUND=middle)

    frequency, _, signal = skies.bright_sky(0, SHAPE)
    with pytest.raises(xs.InputError, match="not linear"):
        skies.as_cube(signal, frequency).ska.clean(Median()).ska.window_functions("radial")
