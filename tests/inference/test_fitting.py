import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import Planck18
from scipy import stats

import xska21 as xs
from tests.support.skies import REST
from xska21.inference import SpectrumModel, fit
from xska21.sky.matter import wiggles
from xska21.stats import AnisotropicLoss, BrokenLoss

OPTIONS = {"kind": "multipoles", "cross": "split", "bins": np.linspace(0.04, 0.2, 5)}
LOSS, SAMPLES = BrokenLoss(0.7, 0.08), 20


@pytest.fixture(scope="module")
def cube():
    rng, frequency = np.random.default_rng(0), np.linspace(960e6, 1000e6, 25)
    weight = rng.uniform(1e8, 2e8, (19, 22)) * (np.arange(25) != 7)[:, None, None]
    grid = {"frequency": frequency, "pixel_size": 0.5, "beam_fwhm": 0.8e9 / frequency}
    noise = rng.normal(size=(2, *weight.shape)) * 1e-4
    return xs.join_splits([xs.cube(each, weight=weight, **grid) for each in noise])


@pytest.fixture(scope="module")
def model(cube):
    return SpectrumModel(cube, loss=LOSS, **OPTIONS)


@pytest.fixture(scope="module")
def measured(cube, model):
    """A spectrum that is exactly the model's, and a covariance that is 1% of its monopole."""
    spectrum, covariance = (
        cube.ska.pspec(**OPTIONS),
        cube.ska.covariance(n_mocks=SAMPLES, **OPTIONS),
    )
    error = np.tile(0.01 * model().power.values[0], 3)
    matrix = np.outer(error, error) * 0.4 ** np.abs(np.subtract.outer(range(12), range(12)))
    return with_power(spectrum, model().power.values), with_matrix(covariance, matrix), matrix


def with_power(spectrum, power):
    return spectrum.assign(power=spectrum.power.copy(data=power.reshape(spectrum.power.shape)))


def with_matrix(covariance, matrix):
    values = matrix.reshape(covariance.covariance.shape)
    return covariance.assign(covariance=covariance.covariance.copy(data=values))


def test_the_model_is_predict_at_other_parameters(cube, model):
    hi, redshift = xs.sky.HI(), np.mean(REST / cube.frequency.values - 1)
    thin = cube.isel(frequency=slice(8, 17))
    own, loss = SpectrumModel(thin, loss=LOSS, **OPTIONS), BrokenLoss(1.5, 0.12, -0.3, 0.8)

    def power(k, mu):
        grid = np.geomspace(1e-4, 100, 8000)
        moved = wiggles(grid / 1.1, Planck18) / wiggles(grid, Planck18)
        matter = np.interp(k, grid, xs.sky.linear_power(grid, Planck18) * moved)
        matter *= xs.sky.growth(redshift, Planck18)[0] ** 2
        bias = 0.667 + 0.178 * redshift + 0.0502 * redshift**2
        return (
            2
            * hi.mean_temperature(redshift, Planck18) ** 2
            * ((bias + 1.2 * mu**2) ** 2 * matter + 99)
        )

    given = {"amplitude": 2, "growth_rate": 1.2, "bao_scale": 1.1, "shot_noise": 99}
    found = own(**given, **{f"loss_{name}": value for name, value in vars(loss).items()}).power
    wanted = thin.ska.predict(signal=power, loss=loss, **OPTIONS).power
    assert (abs(found - wanted) < 3e-3 * wanted[0]).all()
    np.testing.assert_allclose(model().power, model.prediction.power, rtol=1e-3)


def test_an_anisotropic_loss_with_galaxies_is_predicts(cube, rng):
    one = cube.isel(split=0, frequency=slice(8, 14))
    table = {"ra": rng.uniform(-5, 5, 3000) % 360, "dec": rng.uniform(-4.5, 4.5, 3000)}
    table["redshift"] = rng.uniform(0.44, 0.47, 3000)
    options = {"kind": "cylindrical", "bins": 3}
    options["cross"] = xs.catalogue(table, selection="uniform", bias=1.5)
    found = SpectrumModel(one, loss=AnisotropicLoss(0.03), **options)(loss_k_perp=0.02)
    wanted = one.ska.predict(loss=AnisotropicLoss(0.03, 0.02), **options)
    np.testing.assert_allclose(found.power, wanted.power, rtol=5e-3)


def test_the_whole_sky_takes_any_signal():
    whole = xs.cube(np.ones((3, 192)), frequency=[1e9, 1.001e9, 1.002e9])
    model = SpectrumModel(whole, signal=lambda k, mu: (1 + mu**2) / (0.1 + k), bins=[0.002, 0.01])
    assert model.parameters == {"amplitude": 1}
    np.testing.assert_allclose(model().power, model.prediction.power, rtol=2e-3)


def test_the_oscillations_have_the_sound_horizon():
    k = np.linspace(0.04, 0.3, 2000)
    waves = wiggles(k, Planck18) - 1
    peaks = k[1:-1][(waves[1:-1] > waves[:-2]) & (waves[1:-1] > waves[2:])]
    assert 2 * np.pi / np.diff(peaks).mean() == pytest.approx(149, rel=0.04)
    assert 0.03 < np.abs(waves).max() < 0.1


def test_every_parameter_is_recovered(model, measured):
    truth = {"amplitude": 1.7, "growth_rate": 0.5, "bao_scale": 1.15, "loss_slope": 1.1}
    spectrum = with_power(measured[0], model(**truth).power.values)
    best = fit(spectrum, model=model, covariance=measured[1], free=[*truth])
    np.testing.assert_allclose([best[name] for name in truth], [*truth.values()], rtol=1e-4)
    assert best.dof == 8
    assert best.omega_b == pytest.approx(model.prediction.omega_b.item() * 1.7**0.5, rel=1e-4)


def test_one_amplitude_is_that_of_fit_amplitude(model, measured, rng):
    spectrum, covariance, matrix = measured
    spectrum = with_power(spectrum, rng.multivariate_normal(spectrum.power.values.ravel(), matrix))
    given = {"covariance": covariance, "k_range": (0.05, 0.17)}
    for each in (model, model.prediction):
        wanted = spectrum.ska.fit_amplitude(model=model() if each is model else each, **given)
        best = fit(spectrum.transpose().chunk(), model=each, **given)
        for name in ("amplitude", "chi2", "dof", "pte"):
            assert best[name] == pytest.approx(wanted[name].item(), rel=1e-5)


def test_intervals_cover_though_the_covariance_has_few_samples(model, measured, rng):
    spectrum, covariance, matrix = measured
    mean, root, pulls = model.prediction.power.values.ravel(), np.linalg.cholesky(matrix), []
    for _ in range(200):
        data, *mocks = rng.normal(size=(SAMPLES + 1, 12)) @ root.T
        noisy = with_matrix(covariance, np.cov(np.transpose(mocks)))
        best = fit(with_power(spectrum, mean + data), model=model.prediction, covariance=noisy)
        pulls.append((best.amplitude - 1) / best.amplitude_error)
    assert 0.6 < np.mean(np.abs(pulls) < 1) < 0.76


def test_degenerate_and_unconstrained_parameters_are_named(model, measured):
    given = {"model": model, "covariance": measured[1]}
    best = fit(measured[0], free=["amplitude", "loss_level", "growth_rate"], **given)
    assert best.unmeasured == "degenerate: amplitude, loss_level"
    best = fit(measured[0], free=["amplitude", "loss_slope"], priors={"loss_pivot": 1e-4}, **given)
    assert best.unmeasured == "unconstrained: loss_slope"


def test_faint_oscillations_have_the_error_of_their_whole_posterior(model, measured):
    between = 0.4 * model(bao_scale=0.8).power + 0.6 * model(bao_scale=1.25).power
    scales = np.linspace(0.7, 1.3, 301)
    misfits = np.array([model(bao_scale=a).power.values - between.values for a in scales])
    misfits = misfits.reshape(len(scales), -1)
    chi2 = np.sum(misfits * np.linalg.solve(measured[2], misfits.T).T, axis=1)
    density = np.exp(-chi2 * (SAMPLES - 14) / (SAMPLES - 1) / 2)
    given = {"model": model, "covariance": measured[1], "likelihood": "hartlap"}
    best = fit(with_power(measured[0], between.values), free="bao_scale", **given)
    assert best.bao_scale == pytest.approx(scales[chi2.argmin()], abs=0.003)
    inside = np.abs(scales - best.bao_scale.item()) < best.bao_scale_error.item()
    assert density[inside].sum() / density.sum() == pytest.approx(0.68, abs=0.02)
    assert "bao_scale" in best.unmeasured


def test_a_fit_is_saved_and_plotted(model, measured, tmp_path):
    best = fit(measured[0], model=model, covariance=measured[1], free=["amplitude", "bao_scale"])
    best.ska.save(tmp_path / "fit.nc")
    xr.testing.assert_equal(xs.open(tmp_path / "fit.nc").compute(), best)
    assert best.ska.convert("mK").ska.plot().axes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"free": ["growth"]}, "did you mean 'growth_rate'"),
        ({"free": []}, "is held"),
        ({"priors": {"bao_scale": xs.inference.Normal(1, 0.1)}}, "lower limit"),
        ({"priors": {"amplitude": np.ones(2)}}, "one value"),
        ({"draws": 10}, "method='nuts'"),
        ({"likelihood": "gaussian"}, "no likelihood"),
        ({"k_range": (5, 6)}, "no bin in range"),
        ({"covariance": None}, "covariance returned"),
    ],
)
def test_bad_options_are_refused(model, measured, options, message):
    with pytest.raises(xs.InputError, match=message):
        fit(measured[0], **{"model": model, "covariance": measured[1]} | options)


def test_a_spectrum_with_its_noise_is_refused(model, measured):
    with pytest.raises(xs.InputError, match="still holds its noise"):
        fit(measured[0].assign_attrs(noise="included"), model=model, covariance=measured[1])


@pytest.mark.parametrize(
    ("form", "method"),
    [
        *[(form, "best") for form in ("hartlap", "sellentin-heavens", "calibrated")],
        pytest.param("calibrated", "nuts", marks=pytest.mark.ml),
    ],
)
def test_an_amplitude_has_its_exact_posterior(model, measured, form, method, rng):
    spectrum, covariance, matrix = measured
    shape = model.prediction.power.values.ravel()
    data, weight = rng.multivariate_normal(shape, matrix), np.linalg.solve(matrix, shape)
    mean, precision = weight @ data / (weight @ shape), weight @ shape
    chi2 = (data - mean * shape) @ np.linalg.solve(matrix, data - mean * shape)
    freedom = SAMPLES - (1 if form == "sellentin-heavens" else 12)
    exact = stats.t(freedom, mean, np.sqrt((SAMPLES - 1 + chi2) / freedom / precision))
    if form == "hartlap":
        exact = stats.norm(mean, (precision * (SAMPLES - 14) / (SAMPLES - 1)) ** -0.5)
    given = {"model": model.prediction, "covariance": covariance, "likelihood": form}
    best = fit(with_power(spectrum, data), **given)
    assert best.amplitude_error == pytest.approx(exact.std(), rel=1e-4)
    if method == "best":
        return
    tree = fit(with_power(spectrum, data), method="nuts", draws=2500, chains=2, **given)
    assert stats.kstest(tree.posterior.amplitude.values.ravel()[::5], exact.cdf).pvalue > 0.01
    assert tree.posterior.amplitude.std() == pytest.approx(exact.std(), rel=0.08)


@pytest.mark.ml
def test_nuts_agrees_with_the_best_fit_of_a_whole_model(model, measured):
    free = ["amplitude", "growth_rate", "bao_scale", "loss_slope"]
    given = {"model": model, "covariance": measured[1], "likelihood": "hartlap"}
    tree = fit(measured[0], free=free, method="nuts", chains=2, **given)
    for name in free:
        draws, error = tree.posterior[name], tree.best_fit[f"{name}_error"]
        assert abs(draws.median() - model.parameters[name]) < 0.5 * error
        assert np.ptp(np.quantile(draws, [0.16, 0.84])) / 2 == pytest.approx(error, rel=0.25)
