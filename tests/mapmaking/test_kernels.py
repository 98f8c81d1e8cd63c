import numpy as np
import pytest
import scipy.linalg

import xska21 as xs
from xska21.core.folding import fold
from xska21.geometry.frames import to_vectors
from xska21.geometry.grid import grid_of
from xska21.geometry.slopes import Centres, Slopes
from xska21.instrument import Flicker
from xska21.numerics.conjugate import conjugate_gradients
from xska21.numerics.drifts import Drifts
from xska21.numerics.octaves import Octaves

DRIFTS = Drifts(np.array([0.5, 0.02, 0.0]), np.array([[1.0, 0.0], [3.0, 50.0], [0.0, 1e4]]))


def covariance_of(drifts, series, time):
    lag = np.abs(time[:, None] - time)
    return np.exp(-lag[..., None] * drifts.rates) @ drifts.variances[:, series]


@pytest.mark.parametrize("seed", range(3))
def test_the_filter_is_the_inverse_covariance_across_gaps_and_uneven_times(seed):
    rng = np.random.default_rng(seed)
    time, values = np.cumsum(rng.exponential(2, 80).round()), rng.normal(size=(80, 2))
    weight = rng.uniform(0.2, 3, (80, 2)) * (rng.random((80, 2)) > 0.3)
    found = DRIFTS.weigh(values.copy(), weight, time)
    for series, good in enumerate(weight.T > 0):
        dense = covariance_of(DRIFTS, series, time[good]) + np.diag(1 / weight[good, series])
        np.testing.assert_allclose(
            found[good, series], np.linalg.solve(dense, values[good, series])
        )
        assert not found[~good, series].any()


def test_draws_have_the_covariance():
    time, many = np.array([0.0, 1, 5, 40]), DRIFTS[np.zeros(20000, int)]
    drawn = many.draw(np.random.default_rng(0), time)
    np.testing.assert_allclose(np.cov(drawn), covariance_of(DRIFTS, 0, time), atol=0.12)


def test_octaves_give_back_the_noise_across_gaps():
    rng, slot, true = np.random.default_rng(1), np.arange(4096), DRIFTS[np.zeros(32, int)]
    values = 2 * (true.draw(rng, 1.0 * slot) + rng.normal(size=(4096, 32))) + 100
    white, drifts = (
        Octaves.of(slot, values, 1.0 * (rng.random(values.shape) > 0.1), 12).pooled().fit(1)
    )

    def density(level, drifts):
        kept, cos = np.exp(-drifts.rates), np.cos(np.geomspace(3e-3, 3, 10))[:, None]
        return level * (1 + (1 - kept**2) / (1 + kept**2 - 2 * kept * cos) @ drifts.variances[:, 0])

    np.testing.assert_allclose(density(white, drifts), density(4, true), rtol=0.5)


def test_conjugate_gradients_solve_each_column_alone():
    rng = np.random.default_rng(2)
    roots, right = rng.normal(size=(3, 12, 20)), rng.normal(size=(12, 3)) * [1, 1e-9, 0]
    matrices = roots @ roots.transpose(0, 2, 1)

    def solve(most):
        product = lambda x: np.einsum("cij,jc->ic", matrices, x)  # noqa: E731
        return conjugate_gradients(product, right, lambda x: x / 20, 0.0, most)

    exact = np.linalg.solve(matrices, right.T[..., None])[..., 0].T
    np.testing.assert_allclose(solve(50).values, exact, rtol=1e-6)
    assert solve(50).converged.all()
    assert solve(2).converged.tolist() == [False, False, True]


@pytest.mark.parametrize("shape", [(1, 9, 9), (1, 12 * 16**2)])
def test_slopes_follow_a_plane_around_holes_and_have_their_transpose(shape):
    rng, size = np.random.default_rng(3), {"pixel_size": 1.0, "center": (0, 90)}
    grid = grid_of(xs.cube(np.zeros(shape), frequency=[1e9], **size if len(shape) == 3 else {}))
    centres, tilt = Centres(grid.directions, grid.spacing), to_vectors(20, 5)
    pixels, seen = np.arange(len(grid.directions)), rng.random((len(grid.directions), 1)) > 0.1
    slopes, near = (
        Slopes(centres, seen),
        grid.directions + grid.spacing * np.array([0.2, -0.3, 0.1]),
    )
    rise = (near / np.linalg.norm(near, axis=1, keepdims=True) - grid.directions) @ tilt
    found = slopes.of(grid.directions @ tilt[:, None])[..., 0] * centres.offsets(pixels, near)
    assert np.std((found.sum(axis=0) - rise)[seen[:, 0]]) < 0.1 * np.sqrt(np.mean(rise**2))
    maps, others = rng.normal(size=seen.shape), rng.normal(size=(2, *seen.shape))
    assert np.vdot(slopes.of(maps), others) == pytest.approx(
        np.vdot(maps, slopes.transposed(others))
    )


@pytest.mark.parametrize("beta", [0.25, 0.6, 1.0])
def test_flicker_states_the_correlation_that_it_draws(beta):
    flicker = Flicker(1.0, 0.1, beta)
    drawn = flicker.draw((0,), np.arange(20000), 1.0, np.arange(24), 24)
    expected = scipy.linalg.toeplitz(flicker.correlation(24))
    np.testing.assert_allclose(np.corrcoef(drawn), expected, atol=0.04)


def test_fold_keeps_the_order():
    assert fold(lambda *parts: "".join(parts), "abcdefghijklmnopq") == "abcdefghijklmnopq"
