import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import forward
from tests.support.forward import SOURCES, band, haze, simulated
from xska21.inference import ForwardModel, least_structure
from xska21.inference.gradients.extra import library
from xska21.numerics.random import stream


def departure(found, wanted):
    return float(abs(found - wanted).max() / abs(wanted).max())


@pytest.fixture(scope="module")
def problem():
    return forward.joint_problem(0)


@pytest.mark.parametrize(
    "options",
    [{}, {"drift": True}, {"beam": "airy"}, {"polarization": ["XX", "XY", "YX", "YY"]}],
    ids=str,
)
def test_the_sky_and_beam_are_the_simulators(options):
    frequency, rng = np.r_[band(4), 160e6], np.random.default_rng(0)
    given = {"flux": rng.uniform(1, 9, 5), "spectral_index": rng.normal(size=5)}
    given |= {"pixel_factor": rng.uniform(0, 2, 9), "pixel_index": 0.4, "beam_width": 1.2}

    def sources(flux, spectral_index, **_):
        where = SOURCES.ra, SOURCES.dec, flux
        return xs.sky.point_sources(*where, spectral_index=spectral_index, q=flux / 5, v=flux / 9)

    sky = [haze(frequency, given["pixel_factor"], 0.4), sources(**given)]
    vis = simulated(sky, frequency, noise=False, **options)
    vis = vis.assign_coords(beam_fwhm=vis.beam_fwhm / 1.2)
    model = ForwardModel(vis, [haze(frequency), sources(np.ones(5), 0)], gains=False)
    assert departure(model.visibilities(given), vis.VISIBILITY) < 1e-6


def test_gains_and_reflections_are_the_simulators():
    frequency, errors = band(12), xs.instrument.GainErrors()
    vis = simulated(SOURCES, frequency, noise=False, gains=errors, reflections=True)
    model = ForwardModel(vis, SOURCES, gains=errors, reflections=True)
    echoes = stream(0, "reflections")
    delay = echoes.uniform(6e-7, 1e-6, (7, 1))
    echo = 0.01 * np.exp(2j * np.pi * (echoes.random((7, 2)) + delay * frequency.mean()))
    given = {"reflection_amplitude": np.stack([echo.real, echo.imag], axis=-1)}
    given["reflection_delay"] = delay[:, 0]
    smooth = vis.true_gain / model.gains(given).gain
    given |= forward.smooth_parameters(model, smooth)
    assert departure(model.visibilities(given), vis.VISIBILITY) < 1e-5


def test_the_order_of_the_data_does_not_matter(problem):
    vis = problem[1]
    wanted = ForwardModel(vis, SOURCES).visibilities({"gain_delay": "3 ns"})
    turned = vis.isel(frequency=slice(None, None, -1), time=[2, 0, 1], polarization=0)
    found = ForwardModel(turned.transpose().chunk(), SOURCES).visibilities({"gain_delay": 3e-9})
    assert found.dims == turned.transpose().VISIBILITY.dims
    np.testing.assert_array_equal(found.time, turned.time)
    assert departure(found, wanted) < 1e-12


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda ds: ds.drop_vars("WEIGHT"), {}, "needs the noise"),
        (lambda ds: ds.assign(FLAG=ds.FLAG | True), {}, "is missing"),
        (lambda ds: ds.drop_vars("UVW"), {}, "the baselines"),
        (lambda ds: ds.expand_dims(split=2), {}, "select along split"),
        (lambda ds: ds, {"priors": {"flux": np.ones(3)}}, r"one value, or \(5,\)"),
        (lambda ds: ds, {"priors": {"reflection_delay": 0}}, "no parameter"),
        (lambda ds: ds, {"gains": {"leakage": 0.1}}, "no leakage"),
        (lambda ds: ds, {"reference": "nobody"}, "no antenna"),
    ],
)
def test_bad_input_is_refused(problem, change, options, message):
    with pytest.raises(xs.InputError, match=message):
        ForwardModel(change(problem[1]), SOURCES, **options)


@pytest.mark.ml
@pytest.mark.parametrize("beam", ["gaussian", "airy"])
def test_gradients_match_finite_differences(beam):
    assert forward.gradient_error(beam) < 1e-6


@pytest.mark.ml
def test_single_precision_is_refused(problem):
    with pytest.raises(xs.InputError, match="enable_x64"):
        library("jax").grad(problem[0].log_likelihood)({"beam_width": 1.0})


@pytest.mark.ml
def test_a_joint_fit_recovers_sky_beam_and_gains(problem):
    model, vis, truth = problem
    tree = model.sample(chains=2, warmup=100)
    assert tree.converged
    assert tree.best_fit.chi_squared == pytest.approx(1, abs=0.1)
    scores = forward.scores(model, vis, truth, tree.posterior.to_dataset())
    assert max(np.abs(each).max() for each in scores.values()) < 4
    assert tree.posterior.beam_width.std() < 0.001
    assert (tree.posterior.pixel_factor.std(["chain", "draw"]) < 0.01).all()


@pytest.mark.ml
def test_a_fit_calibrates_data_in_any_unit_with_a_dead_antenna(problem, tmp_path):
    _, vis, _ = problem
    dead = (vis.baseline_antenna1_name == vis.antenna_name[0].item()).variable
    raw = vis.assign(
        VISIBILITY=vis.VISIBILITY * 1e6, WEIGHT=vis.WEIGHT / 1e12, FLAG=vis.FLAG | dead
    )
    raw.VISIBILITY.attrs, raw.WEIGHT.attrs = {"units": "count"}, {"units": "count-2"}
    model = ForwardModel(raw, [SOURCES, haze(band(16))], reflections=forward.ECHOES)
    best = model.fit()
    assert best.gain_level == pytest.approx(1e3, rel=0.3)
    assert best.status.sel(parameter="flux[0]") == "degenerate"
    assert best.gain[:, 0].isnull().all()
    best.ska.save(tmp_path / "fit.nc")
    fixed = raw.ska.calibrate(gains=xs.open(tmp_path / "fit.nc"))
    sky = {name: best[name] for name in model.parameters if name[:4] not in ("gain", "refl")}
    misfit = abs(fixed.VISIBILITY - model.visibilities(sky)) ** 2 * fixed.WEIGHT
    assert misfit.where(~fixed.FLAG).mean() == pytest.approx(0.9, abs=0.1)


@pytest.mark.ml
def test_a_fit_leaves_a_local_minimum_or_says_that_it_has_not():
    model = forward.joint_problem(39)[0]
    assert model.fit().chi_squared < 1.1
    with pytest.warns(xs.ConvergenceWarning, match="for each visibility"):
        assert not model.fit(start={}).converged


@pytest.mark.ml
def test_least_structure_takes_ripples_out_of_the_window():
    rippled, clean = forward.rippled(side=2, channels=48, ripple=0.03)
    gains = least_structure(rippled)
    assert gains.converged
    assert forward.window_power(rippled) > 20 * forward.window_power(clean)
    fixed = rippled.ska.calibrate(gains=gains)
    assert forward.window_power(fixed) == pytest.approx(forward.window_power(clean), rel=0.25)
    lost = rippled.frequency.isin(rippled.frequency[[5, 20, 21]])
    first, second = (
        least_structure(rippled.assign(FLAG=lost, VISIBILITY=rippled.VISIBILITY.where(~lost, junk)))
        for junk in (1e9, np.nan)
    )
    xr.testing.assert_equal(first, second)
    assert first.chi_squared < 1
