import json

import numpy as np
import pytest

import xska21 as xs
from tests.support import processes, skies
from xska21.foregrounds import GPR, RBF, Custom, Exponential
from xska21.numerics import evidence

SHAPE = (48, 32, 32)
NU = np.linspace(900e6, 1100e6, SHAPE[0])
LAG = np.abs(NU[:, None] - NU)


def centred(values):
    return values - values.mean(axis=(1, 2), keepdims=True)


def drawn(covariance, seed):
    values, vectors = np.linalg.eigh(covariance)
    white = np.random.default_rng(seed).standard_normal(SHAPE)
    return np.tensordot(vectors * np.sqrt(values.clip(0)), white, 1)


@pytest.fixture(scope="module")
def model():
    """Covariances of the foregrounds and of the rest, and a draw of each."""
    bright = 1e4 * np.exp(-((LAG / 1e8) ** 2) / 2)
    faint = 2 * np.exp(-LAG / 8e6) + np.eye(len(NU))
    return bright, faint, drawn(bright, 0), drawn(faint, 1)


def test_fixed_kernels_give_the_textbook_posterior(model):
    bright, faint, foreground, rest = model
    method = GPR(RBF(variance=1e4, length=1e8), Exponential(variance=2, length=8e6), noise=1)
    cleaned = skies.as_cube(foreground + rest, NU).ska.clean(method)
    gain = bright @ np.linalg.inv(bright + faint)
    wanted = np.tensordot(np.eye(len(NU)) - gain, centred(foreground + rest), 1)
    np.testing.assert_allclose(cleaned.SKY, wanted, atol=1e-4)
    np.testing.assert_allclose(cleaned.SKY + cleaned.FOREGROUND, foreground + rest, atol=1e-10)
    np.testing.assert_allclose(cleaned.posterior_covariance, bright - gain @ bright, atol=1e-7)


@pytest.mark.parametrize("flagged", [0, 0.2])
def test_fit_finds_the_true_settings(model, flagged):
    *_, foreground, rest = model
    flag = np.random.default_rng(2).random(SHAPE) < flagged
    cube = skies.as_cube(foreground + rest, NU, flag=flag)
    cleaned = cube.ska.clean("gpr", foreground="rbf", signal="exponential")
    wanted = {"foreground1_variance": 1e4, "foreground1_length": 1e8, "noise_variance": 1}
    for name, value in (wanted | {"signal1_variance": 2, "signal1_length": 8e6}).items():
        assert float(cleaned[name]) == pytest.approx(value, rel=0.15), name
    assert 0.62 < processes.coverage(cleaned, rest) < 0.72


def test_gaps_cost_little_against_the_exact_posterior_of_each_spectrum(model):
    bright, faint, foreground, rest = model
    flag = np.random.default_rng(3).random(SHAPE) < 0.1
    flag[15:25, :16] = True
    method = GPR(RBF(variance=1e4, length=1e8), Exponential(variance=2, length=8e6), noise=1)
    found = skies.as_cube(foreground + rest, NU, flag=flag).ska.clean(method).FOREGROUND.values
    ours, exact = [], []
    for y, x in np.ndindex(32, 8):
        good = ~flag[:, y, x]
        square, true = np.ix_(good, good), foreground[good, y, x]
        best = bright[square] @ np.linalg.solve((bright + faint)[square], true + rest[good, y, x])
        ours += [*found[good, y, x] - true]
        exact += [*best - true]
    assert np.std(ours) / np.std(exact) == pytest.approx(1, abs=0.04)


def awkward(case, bright, signal):
    rng = np.random.default_rng(4)
    if case in ("flags", "channels"):
        shape = SHAPE if case == "flags" else (len(NU), 1, 1)
        return bright + signal, {"flag": np.broadcast_to(rng.random(shape) < 0.1, SHAPE)}
    if case == "weights":
        weight = rng.uniform(0.7, 1.3, SHAPE) * rng.uniform(0.7, 1.3, (len(NU), 1, 1))
        return bright + signal, {"weight": weight}
    if case == "bandpass":
        return bright * rng.normal(1, 0.01, (len(NU), 1, 1)) + signal, {}
    return (bright + signal).astype(case), {}


@pytest.mark.parametrize("case", ["float64", "float32", "flags", "channels", "weights", "bandpass"])
def test_defaults_are_right_under_bright_foregrounds(case):
    frequency, bright, signal = skies.bright_sky(0, SHAPE)
    values, extras = awkward(case, bright, signal)
    cleaned = skies.as_cube(values, frequency, **extras).ska.clean("gpr")
    size, correlation = skies.recovery(cleaned, signal)
    assert 0.93 < size < 1
    assert correlation > 0.94
    assert 0.6 < processes.coverage(cleaned, signal) < 0.76
    assert (float(cleaned.free_modes) > 0) == (case == "bandpass")


@pytest.mark.parametrize("n_modes", [1, 3])
@pytest.mark.parametrize("case", ["float64", "flags", "weights"])
def test_it_follows_pca(case, n_modes):
    frequency, bright, signal = skies.bright_sky(1, SHAPE)
    values, extras = awkward(case, bright, signal)
    first = skies.as_cube(values, frequency, **extras).ska.clean(n_modes=n_modes)
    cleaned = first.ska.clean("gpr")
    assert cleaned.free_modes >= n_modes
    assert skies.recovery(cleaned, signal)[1] > 0.93
    assert cleaned.ska.pspec("radial").attrs["signal_loss"] == "partly corrected"


def test_a_function_is_fitted_like_any_kernel(model):
    def smooth(first, second, width):
        return 1e-6 * np.exp(-(((first - second) / width) ** 2) / 2)

    cube = skies.as_cube(model[2] + model[3], NU)
    kernel = Custom(smooth, {"width": (1e7, 1e9)})
    cleaned = cube.ska.clean("gpr", foreground=kernel, signal="exponential")
    assert float(cleaned.foreground1_width) == pytest.approx(1e8, rel=0.05)
    assert float(cleaned.foreground1_variance) == pytest.approx(1e10, rel=0.15)


def test_a_saved_cleaning_is_a_linear_filter_that_can_be_repeated(tmp_path):
    frequency, bright, signal = skies.bright_sky(2, SHAPE)
    cleaned = skies.as_cube(bright + signal, frequency).ska.clean("gpr")
    opened = xs.open(cleaned.ska.save(tmp_path / "cleaned.nc")).compute()
    assert json.loads(opened.attrs["cleaning"])[0]["method"] == "gpr"
    parts = [skies.as_cube(part, frequency).ska.clean(like=opened).SKY for part in (bright, signal)]
    np.testing.assert_allclose(sum(parts), cleaned.SKY, atol=1e-4 * skies.SIGNAL_RMS)
    loss = opened.ska.transfer_function("radial", n_mocks=2, bins=3, signal=lambda k: 1e-5 + 0 * k)
    assert 0.9 < loss.transfer[-1] < 1.02


def test_no_foreground_is_found_where_there_is_none(model):
    cleaned = skies.as_cube(model[3], NU).ska.clean("gpr", signal="exponential")
    assert np.isnan(cleaned.foreground1_variance)
    np.testing.assert_allclose(cleaned.SKY, centred(model[3]), atol=1e-6)


def test_a_fit_that_does_not_converge_says_so_at_compute(monkeypatch):
    frequency, bright, signal = skies.bright_sky(0, SHAPE)
    monkeypatch.setattr(evidence, "_MOST_STEPS", 1)
    lazy = skies.as_cube(bright + signal, frequency).chunk().ska.clean("gpr")
    with pytest.raises(xs.InputError, match="did not converge"):
        lazy.compute()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda ds: ds.isel(frequency=slice(5)), {}, "8 to 4096 channels"),
        (lambda ds: ds.isel(x=slice(2), y=slice(2)), {}, "channels and pixels"),
        (lambda ds: ds.assign(SKY=0 * ds.SKY + 3), {}, "every spectrum is the same"),
        (lambda ds: ds, {"foreground": lambda a, b: a - b}, "symmetric"),
        (lambda ds: ds, {"foreground": Custom(lambda a, b: -a * b, variance=1)}, "positive def"),
        (lambda ds: ds, {"noise": 1e-14, "signal": "rbf(variance=1e-14)"}, "nearly every mode"),
        (lambda ds: ds, {"noise": 1e-4}, "times as much"),
    ],
)
def test_what_cannot_be_cleaned_is_refused(change, options, message):
    frequency, bright, signal = skies.bright_sky(0, SHAPE)
    with pytest.raises(xs.InputError, match=message):
        change(skies.as_cube(bright + signal, frequency)).ska.clean("gpr", **options)
