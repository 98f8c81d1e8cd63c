import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xska21 as xs
from xska21.core.errors import ConvergenceWarning
from xska21.inference import LogNormal, LogUniform, Normal, checkpoints
from xska21.inference.gradients import extra
from xska21.inference.spaces import Space

TIMES = np.linspace(1, 2, 12)
DESIGN = np.vander(TIMES, 3) / 0.01
DATA = DESIGN @ [1.0, -2.0, 0.5] + np.random.default_rng(0).normal(size=12)
PRIORS = {"terms": Normal(np.zeros(3), 5.0)}
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(3) / 25)
MEAN = COVARIANCE @ DESIGN.T @ DATA


def linear(given, data):
    return -((DESIGN @ given["terms"] - data) ** 2).sum() / 2


def sampled(**options):
    return xs.inference.nuts(linear, PRIORS, args=(DATA,), chains=2, **options)


@pytest.mark.parametrize(
    "prior",
    [
        *[(2, 1), (0, np.inf), [0, 1], (0, 1, 2), np.nan, "wide", "5 ns", LogUniform(0, 1)],
        *[Normal(0, -1), Normal(0, 1, 2, 1), Normal([0, 1], [1, 2, 3]), LogNormal(-1, 1)],
    ],
)
def test_a_bad_prior_is_refused_by_name(prior):
    with pytest.raises(xs.InputError, match="prior of slope"):
        Space.of({"slope": prior})


def test_priors_take_quantities_and_hold_what_has_no_width():
    priors = {"delay": ("1 ns", "3 ns"), "flux": LogNormal([2, 3], [0, 0.1])}
    space = Space.of(priors, {"delay": ((), "s")})
    assert space.names() == ["delay", "flux[1]"]
    values = space.values(space.point({"delay": 9e-9, "flux": [7, 4]}))
    np.testing.assert_allclose([values["delay"], *values["flux"]], [3e-9, 2, 4])


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "numpyro", None)
    with pytest.raises(xs.InputError, match=r'pip install "xska21\[ml\]"'):
        sampled()


def test_nothing_imports_jax_until_it_is_used():
    code = "import sys, xska21.inference as i; [getattr(i, n) for n in i.__all__]; "
    subprocess.run([sys.executable, "-c", code + "assert 'jax' not in sys.modules"], check=True)


@pytest.mark.ml
def test_lbfgs_finds_the_exact_mode_and_covariance():
    best = xs.inference.lbfgs(linear, PRIORS, args=(DATA,))
    errors = np.sqrt(COVARIANCE.diagonal())
    np.testing.assert_allclose(best.terms, MEAN, atol=1e-3 * errors.min())
    np.testing.assert_allclose(best.terms_error, errors, rtol=1e-6)
    np.testing.assert_allclose(best.correlation, COVARIANCE / np.outer(errors, errors), rtol=1e-6)
    assert best.converged
    assert "unmeasured" not in best.attrs


@pytest.mark.ml
def test_lbfgs_says_what_the_data_do_not_measure():
    def ridge(p):
        return -((p["a"] * p["b"] - 1) ** 2 + (p["edge"] + 1) ** 2 + (p["fine"] - 2) ** 2) * 5e3

    priors = {"a": LogNormal(2, 1), "b": LogNormal(1, 1), "idle": (0, 1), "edge": (0, 5)}
    best = xs.inference.lbfgs(ridge, priors | {"fine": (0, 5), "held": 3.0})
    states = ["degenerate", "degenerate", "unconstrained", "near a limit", "measured"]
    assert best.status.values.tolist() == states
    assert best.unmeasured == "degenerate: a, b; near a limit: edge; unconstrained: idle"
    np.testing.assert_allclose([best.a, best.edge, best.held], [2**0.5, 0, 3], atol=1e-3)


@pytest.mark.ml
def test_nuts_matches_the_exact_posterior(tmp_path):
    tree = sampled(draws=2000)
    draws = tree.posterior.terms.values.reshape(-1, 3)
    white = np.linalg.solve(np.linalg.cholesky(COVARIANCE), (draws - MEAN).T)
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=0.07)
    np.testing.assert_allclose(np.cov(white), np.eye(3), atol=0.1)
    assert tree.converged
    assert draws.dtype == float
    assert not extra.library("jax").config.jax_enable_x64
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "tree.nc"), tree)


@pytest.mark.ml
def test_with_no_data_the_draws_are_those_of_each_prior():
    cases = {
        "even": ((1, 3), stats.uniform(1, 2)),
        "log": (LogUniform(0.1, 100), stats.loguniform(0.1, 100)),
        "above": (Normal(1, 2, low=2), stats.truncnorm(0.5, np.inf, 1, 2)),
        "below": (Normal(1, 2, high=0), stats.truncnorm(-np.inf, -0.5, 1, 2)),
        "within": (Normal(0, 1, -1, 2), stats.truncnorm(-1, 2)),
        "skewed": (LogNormal(3, 0.5), stats.lognorm(0.5, scale=3)),
    }
    priors = {name: prior for name, (prior, _) in cases.items()}
    tree = xs.inference.nuts(lambda p: 0 * p["even"], priors, draws=1500, chains=2)
    for name, (_, exact) in cases.items():
        draws = tree.posterior[name].values.ravel()
        assert exact.support()[0] <= draws.min() < draws.max() <= exact.support()[1]
        assert stats.kstest(draws[::3], exact.cdf).pvalue > 0.005


@pytest.mark.ml
def test_a_killed_chain_resumes_with_the_same_draws(tmp_path, monkeypatch):
    whole, options = sampled(), {"checkpoint": tmp_path / "chains.npz"}
    save = checkpoints.Checkpoint.save

    def dying(self, records):
        save(self, records)
        if records[0].steps > 30:
            raise KeyboardInterrupt(records[0].steps)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.Checkpoint, "save", dying)
        with pytest.raises(KeyboardInterrupt) as killed:
            sampled(**options)
    assert killed.value.args[0] < xs.inference.NUTS().warmup
    with pytest.warns(ConvergenceWarning, match="effective draws"):
        sampled(draws=10, **options)
    resumed = sampled(**options)
    for group in ("posterior", "sample_stats"):
        xr.testing.assert_equal(resumed[group], whole[group])
    with pytest.raises(xs.InputError, match="other data"):
        xs.inference.nuts(linear, PRIORS, args=(DATA + 0.1,), chains=2, **options)


@pytest.mark.ml
def test_steps_that_diverge_are_reported():
    def cliff(given):
        return -(given["x"] ** 2) / 2 - 1e6 * (given["x"] > 0.5)

    with pytest.warns(ConvergenceWarning, match="diverged"):
        tree = xs.inference.nuts(cliff, {"x": Normal(0, 3)}, draws=100, chains=1)
    assert not tree.converged


@pytest.mark.ml
@pytest.mark.parametrize(
    ("function", "priors", "message"),
    [
        (lambda p: p["x"] * np.ones(2), {"x": (0, 1)}, "one real number"),
        (lambda p: p["x"] * np.nan, {"x": (0, 1)}, "not finite"),
        (lambda p: p["x"], {"x": 1.0}, "is held"),
        (lambda p: p["draw"], {"draw": (0, 1)}, "another name"),
    ],
)
def test_a_bad_likelihood_is_refused(function, priors, message):
    with pytest.raises(xs.InputError, match=message):
        xs.inference.lbfgs(function, priors)
