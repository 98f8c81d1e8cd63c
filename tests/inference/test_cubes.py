import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.linalg
import xarray as xr

import xska21 as xs
from tests.support import device
from tests.support.posteriors import scores, survey
from xska21.core.backend import beside, namespace
from xska21.inference.cubes.posterior import CubeModel

pytestmark = pytest.mark.filterwarnings("ignore::xska21.ConvergenceWarning")
BRIEF = {"n_modes": 3, "draws": 4, "warmup": 1, "chains": 1}


@pytest.fixture(scope="module")
def cube():
    return survey(0, (16, 6, 7))[0]


@pytest.fixture(scope="module")
def tree(cube):
    return xs.inference.gibbs(cube, **BRIEF)


def exact_posterior(cube, model):
    """By dense algebra on a grid of two powers: their probabilities, and the signal's moments."""
    waves, cube = model.sampler.waves, cube.transpose("y", "x", "frequency")
    (ny, nx, count), (rows, columns) = cube.SKY.shape, (len(waves.rows), len(waves.columns))
    across = np.kron(
        waves.rows[(rows - ny) // 2 :][:ny], waves.columns[(columns - nx) // 2 :][:nx]
    ).astype(float)
    inner = slice((len(waves.along) - count) // 2, None)
    response = np.einsum(
        "pq,qf,fj->pfqj", across, waves.gain[:, inner][:, :count], waves.along[inner][:count]
    ).reshape(cube.SKY.size, -1) / np.sqrt(waves.volume)
    bands = model.sampler.bands
    parts = [(response * bands.relative.ravel() ** 0.5)[:, bands.band.ravel() == n] for n in (0, 1)]
    parts = [part @ part.T for part in parts]
    fit, good = cube.ska.clean(n_modes=1), ~cube.FLAG.values.ravel()
    spectrum = fit.mixing_matrix.values.reshape(count, 1)
    amplitude = np.nansum((fit.FOREGROUND - fit.mean_spectrum).values * spectrum.T, axis=-1)
    live = ~cube.FLAG.all(["y", "x"]).values
    amplitude /= np.sum(~cube.FLAG.values * spectrum.T**2, axis=-1)
    maps = np.column_stack([np.ones(ny * nx), amplitude.ravel() / amplitude.std()])
    free = np.hstack([np.kron(np.eye(ny * nx), spectrum), np.kron(maps, np.diag(1.0 * live))])
    blind = np.eye(len(good))[:, good] @ scipy.linalg.null_space(free[good].T, 1e-9)
    data, noise = blind.T @ cube.SKY.values.ravel(), blind.T / cube.WEIGHT.values.ravel() @ blind
    logs = np.log(model.scale * bands.estimate) + np.linspace(-9, 4, 40)[:, None]
    chances, moments = np.empty((40, 40)), np.empty((40, 40, 2, len(good)))
    for i, j in np.ndindex(40, 40):
        p = np.exp([logs[i, 0], logs[j, 1]])
        signal = p[0] * parts[0] + p[1] * parts[1]
        root = np.linalg.cholesky(blind.T @ signal @ blind + noise)
        white = scipy.linalg.solve_triangular(root, np.c_[data, blind.T @ signal], lower=True)
        prior = np.log(p / (p + model.scale * bands.noise)).sum()
        chances[i, j] = prior - np.log(root.diagonal()).sum() - white[:, 0] @ white[:, 0] / 2
        mean = white[:, 0] @ white[:, 1:]
        moments[i, j] = mean, signal.diagonal() - (white[:, 1:] ** 2).sum(0) + mean**2
    chances = np.exp(chances - chances.max())
    mean, square = np.tensordot(chances / chances.sum(), moments, 2)
    return logs, chances / chances.sum(), mean, np.sqrt(square - mean**2)


@pytest.mark.slow
def test_draws_match_the_exact_posterior():
    cube, signal = survey(1, (8, 4, 5), ratio=3)
    rng = np.random.default_rng(0)
    sky = signal + rng.normal(size=signal.shape) / np.sqrt(cube.WEIGHT.values)
    sky += rng.normal(size=(4, 5)) * (cube.frequency.values[:, None, None] / 1e9) ** -2.7
    cube = cube.assign(SKY=cube.SKY.copy(data=sky), FLAG=cube.FLAG | (rng.random(sky.shape) < 0.04))
    options = {"n_modes": 1, "bins": [0, 0.35]}
    logs, chances, mean, deviation = exact_posterior(cube, CubeModel(cube, **options))
    tree = xs.inference.gibbs(cube, **options, draws=5000, chains=1)
    for band, draws in enumerate(np.log(tree.posterior.power.values[0].T)):
        marginal, ess = chances.sum(1 - band), float(tree.diagnostics.ess[band])
        middle = marginal @ logs[:, band]
        width = np.sqrt(marginal @ (logs[:, band] - middle) ** 2)
        assert ess > 40
        assert draws.mean() == pytest.approx(middle, abs=3 * width / np.sqrt(ess))
        assert draws.std() == pytest.approx(width, rel=0.2)
    maps = tree.maps.to_dataset().transpose("y", "x", "frequency")
    assert np.std((maps.signal_mean.values.ravel() - mean) / deviation) < 0.08
    np.testing.assert_allclose(maps.signal_std.values.ravel(), deviation, rtol=0.15)


@pytest.mark.slow
def test_surveys_lie_within_their_posteriors():
    quantiles, z = zip(*(scores(seed, 70, shape=(32, 16, 16)) for seed in (3, 4, 5)), strict=True)
    assert 0.9 < np.mean(z) < 1.1
    assert 0.4 < np.concatenate(quantiles).mean() < 0.6


def test_the_parts_add_up_to_the_data(cube, tree):
    left = (cube.SKY - tree.maps.signal_mean - tree.maps.foreground_mean) * cube.WEIGHT**0.5
    assert (left.isnull() == cube.FLAG).all()
    assert 0.5 < left.std() < 1.1
    assert tree.maps.signal_std.notnull().all()
    assert tree.posterior.power.units == "Mpc3 K2"


def same(found, wanted, factor=1.0):
    np.testing.assert_allclose(found.posterior.power / factor**2, wanted.posterior.power, rtol=0.02)
    mean = found.maps.signal_mean.reindex_like(wanted.maps.signal_mean) / factor
    assert abs((mean - wanted.maps.signal_mean) / wanted.maps.signal_std).max() < 0.1


def test_order_chunks_units_and_missing_values_change_nothing(cube, tree):
    other = cube.assign(SKY=(1000 * cube.SKY.where(~cube.FLAG, 1e30)).assign_attrs(units="mK"))
    other = other.isel(frequency=slice(None, None, -1)).transpose("x", "frequency", "y")
    found = xs.inference.gibbs(other.chunk(x=3), **BRIEF)
    assert found.maps.signal_mean.dims == other.SKY.dims
    same(found, tree, 1000)


def test_dropped_channels_are_as_flagged_ones():
    cube = survey(0, (16, 6, 7), flagged=0, beam=False)[0]
    cube["FLAG"][5:7] = True
    flagged = xs.inference.gibbs(cube, **BRIEF)
    dropped = xs.inference.gibbs(cube.drop_isel(frequency=[5, 6]), **BRIEF)
    np.testing.assert_allclose(dropped.posterior.power, flagged.posterior.power, rtol=0.05)


@pytest.mark.parametrize("place", ["stand-in", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_maps_stay_on_the_device(cube, tree, place, tmp_path):
    xp = device.xp if place == "stand-in" else pytest.importorskip("cupy")
    moved = cube.copy(data={name: beside(v.data, xp.empty(0)) for name, v in cube.items()})
    for draws in (4, 5):
        found = xs.inference.gibbs(moved, **BRIEF | {"draws": draws}, checkpoint=tmp_path / "c")
    assert namespace(found.maps.signal_std.data) is xp
    np.testing.assert_allclose(found.posterior.power[:, :4], tree.posterior.power, rtol=0.02)


def test_a_resumed_cube_has_the_same_draws_and_other_data_are_refused(cube, tmp_path):
    options = BRIEF | {"draws": 6, "checkpoint": tmp_path / "chains"}
    xs.inference.gibbs(cube, **options | {"draws": 4})
    resumed, whole = (xs.inference.gibbs(cube, **o) for o in (options, BRIEF | {"draws": 6}))
    xr.testing.assert_equal(resumed, whole)
    for other in (cube.assign(WEIGHT=cube.WEIGHT * 2), cube.drop_vars("beam_fwhm")):
        with pytest.raises(xs.InputError, match="other data"):
            xs.inference.gibbs(other, **options)


@pytest.mark.parametrize("extension", ["zarr", "nc"])
def test_the_tree_survives_files(tree, extension, tmp_path):
    xr.testing.assert_identical(xs.open(tree.ska.save(tmp_path / f"x.{extension}")), tree)


def test_plots(tree):
    count = tree.posterior.sizes["k"]
    assert len(tree.ska.plot("corner").axes) == count * (count + 1) // 2
    assert len(tree.posterior.power[..., :2].ska.plot("trace").axes) == 2
    figure = tree.ska.plot()
    assert figure.get_suptitle() == "not converged"
    medians = tree.posterior.power.median(["chain", "draw"])
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), medians)
    plt.close("all")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda c: c.drop_vars("WEIGHT"), {}, "needs the noise"),
        (lambda c: c.ska.clean(n_modes=3), {}, "before that"),
        (lambda c: c.expand_dims(split=2), {}, "split"),
        (lambda c: c, {"n_modes": 12}, "n_modes"),
        (lambda c: c, {"noise": -1}, "noise"),
        (lambda c: c, {"draw": 10}, "did you mean 'draws'"),
        (lambda c: c, {"bins": [0.3, 0.1]}, "bins"),
    ],
)
def test_bad_input_is_refused(cube, change, options, message):
    with pytest.raises(xs.InputError, match=message):
        xs.inference.gibbs(change(cube), **BRIEF | options)
