"""What all blind methods do, and how they chain."""

import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import challenges, skies

BLIND = ["fastica", "gmca", "ilc", "mpca", "mixgmca", "need-pca", "need-gmca", "gnilc", "sdecgmca"]


def ragged(shape, dtype=float):
    frequency, bright, signal = skies.bright_sky(3, shape)
    rng = np.random.default_rng(1)
    flag = (rng.random(shape) < 0.02) | (rng.random(shape[1:]) < 0.05)
    flag[[7, 20, 21]] = True
    weight = rng.uniform(0.8, 1.2, shape) / skies.SIGNAL_RMS**2
    data = np.where(flag, 1e6, bright + signal).astype(dtype)
    return skies.as_cube(data, frequency, flag=flag, weight=weight, beam_fwhm=0.1), signal


@pytest.mark.parametrize("method", BLIND)
@pytest.mark.parametrize(("shape", "dtype"), [((64, 40, 48), np.float32), ((64, 3072), float)])
def test_the_signal_is_recovered_through_gaps_and_weights(method, shape, dtype):
    cube, signal = ragged(shape, dtype)
    cleaned = cube.ska.clean(method)
    rms, correlation = skies.recovery(cleaned, signal)
    assert 0.95 < rms < 1.03
    assert correlation > 0.95
    assert cleaned.SKY.dtype == dtype
    np.testing.assert_array_equal(cleaned.SKY.isnull(), cube.FLAG)
    xr.testing.assert_allclose(cleaned.SKY + cleaned.FOREGROUND, cube.SKY.where(~cube.FLAG))


@pytest.mark.parametrize("method", BLIND)
def test_a_saved_fit_is_a_linear_filter_that_mocks_can_repeat(method, tmp_path):
    frequency, bright, signal = skies.bright_sky(4, (32, 24, 24))
    weight = np.full((32, 1, 1), skies.SIGNAL_RMS**-2)
    cube = skies.as_cube(bright + signal, frequency, weight=weight, beam_fwhm=0.1)
    cleaned = xs.open(cube.ska.clean(method).ska.save(tmp_path / "x.nc")).compute()
    parts = [
        cube.assign(SKY=cube.SKY.copy(data=v)).ska.clean(like=cleaned) for v in (bright, signal)
    ]
    np.testing.assert_allclose(parts[0].SKY + parts[1].SKY, cleaned.SKY, atol=1e-7)
    assert parts[0].SKY.std() < 0.2 * skies.SIGNAL_RMS
    loss = cleaned.ska.transfer_function("radial", n_mocks=2, bins=3, signal=lambda k: 1e-5 + 0 * k)
    assert 0.9 < loss.transfer[-1] < 1.05


@pytest.mark.parametrize("method", ["fastica", "gmca"])
def test_planted_sources_are_recovered_that_pca_leaves_mixed(method):
    cube, maps = challenges.planted(0)
    assert challenges.least_match(cube.ska.clean("pca", n_modes=3), maps) < 0.8
    assert challenges.least_match(cube.ska.clean(method, n_modes=3), maps) > 0.999


@pytest.mark.parametrize("method", ["pca", "gmca"])
def test_sources_and_their_spectra_make_the_foreground(method):
    cleaned = ragged((64, 20, 22))[0].ska.clean(method)
    found = cleaned.ska.sources()
    model = xr.dot(found.source, found.mixing_matrix) + cleaned.mean_spectrum
    assert abs(model - cleaned.FOREGROUND).max() < 1e-9
    np.testing.assert_array_equal(found.source[0].isnull(), cleaned.SKY.isnull().all("frequency"))


def test_fastica_leaves_the_residual_of_pca_and_says_if_its_sources_are_unsettled():
    cube = challenges.planted(1)[0]
    settled, hurried = (cube.ska.clean("fastica", n_modes=3, iterations=n) for n in (100, 1))
    assert settled.converged
    assert not hurried.converged
    for cleaned in (settled, hurried):
        np.testing.assert_allclose(cleaned.SKY, cube.ska.clean(n_modes=3).SKY, atol=1e-8)
    with pytest.raises(xs.InputError, match="did not converge"):
        hurried.ska.sources()


def test_gmca_refuses_modes_that_leave_foregrounds(monkeypatch):
    monkeypatch.setattr(
        "xska21.foregrounds.gmca.sparse_mixing", lambda c, n, _: np.eye(len(c), n, -1)
    )
    with pytest.raises(xs.InputError, match="GMCA did not converge"):
        challenges.planted(1)[0].ska.clean("gmca", n_modes=3)


def test_ilc_has_a_unit_response_to_each_wave_that_it_keeps():
    frequency, bright, signal = skies.bright_sky()
    weights = skies.as_cube(bright + signal, frequency).ska.clean("ilc").ilc_weights.values
    waves = np.sqrt(2 / 64) * np.cos(np.pi * np.outer(np.arange(1, 64), np.arange(64) + 0.5) / 64)
    response = np.diag(waves @ weights @ waves.T)
    np.testing.assert_allclose(response[:2], 0, atol=1e-9)
    np.testing.assert_allclose(response[4:], 1, atol=1e-9)


def test_a_list_is_a_chain():
    cube = ragged((64, 20, 22))[0]
    first = xs.foregrounds.PCA(n_modes=2)
    chained = cube.ska.clean([first, "mpca", "ilc"])
    xr.testing.assert_equal(chained, cube.ska.clean(first).ska.clean("mpca").ska.clean("ilc"))
    np.testing.assert_allclose(cube.ska.clean(like=chained).SKY, chained.SKY, atol=1e-5)


def test_the_loss_to_pca_then_gpr_then_the_wedge_is_corrected(tmp_path):
    frequency, bright, signal = skies.bright_sky(5, (64, 24, 24))
    chain = [xs.foregrounds.PCA(n_modes=1), "gpr", xs.foregrounds.Wedge(angle=2)]
    cleaned = skies.as_cube(bright + signal, frequency).ska.clean(chain)
    cleaned = xs.open(cleaned.ska.save(tmp_path / "x.zarr")).compute()
    loss = cleaned.ska.transfer_function("radial", n_mocks=3, bins=3, signal=lambda k: 1e-5 + 0 * k)
    found = cleaned.ska.pspec("radial", bins=3, transfer=loss).power
    wanted = skies.as_cube(signal, frequency).ska.pspec("radial", bins=3).power
    np.testing.assert_allclose(found[1:], wanted[1:], rtol=0.05)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (["pca", "gmca"], {"n_modes": 3}, "hold their own options"),
        ([], {}, "one method or more"),
        ("gmca", {"n_modes": [2, 3]}, "only PCA tries several"),
        ("fastica", {"contrast": "logcos"}, "did you mean 'logcosh'"),
        ("mpca", {"n_modes": [2, 3, 4]}, "3 entries for 1 detail"),
        ("mpca", {"methods": "pcb"}, "no method 'pcb'"),
        ("need-pca", {"scales": 7}, "wider than 1024 pixels"),
        ("gnilc", {}, "needs a prior on the noise"),
        ("gnilc", {"noise": "1 K"}, "times the variance of GNILC's prior"),
        ("sdecgmca", {}, "needs the beam"),
    ],
)
def test_what_a_method_lacks_is_named(method, options, message):
    frequency, bright, signal = skies.bright_sky()
    with pytest.raises(xs.InputError, match=message):
        skies.as_cube(bright + signal, frequency).ska.clean(method, **options)
