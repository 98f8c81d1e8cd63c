import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import xska21 as xs
from tests.support import processes, skies

SHAPE = (32, 64, 64)


@pytest.fixture(scope="module")
def sky():
    """Two splits that share a signal with a beam; cleaned, and as they would be unspoilt."""
    frequency, bright, white = skies.bright_sky(0, SHAPE)
    signal = gaussian_filter(white, (0, 1, 1), mode="wrap") * 3.5
    noise = np.random.default_rng(1).normal(0, skies.SIGNAL_RMS, (2, *SHAPE))
    weight = np.full(SHAPE, skies.SIGNAL_RMS**-2)
    data, truth = (
        xs.join_splits([skies.as_cube(part + own, frequency, weight=weight) for own in noise])
        for part in (bright + signal, signal)
    )
    return data.ska.clean("gpr"), truth


def total(spectrum, like):
    return float((spectrum.power * spectrum.mode_count).where(like.power.notnull()).sum())


@pytest.mark.parametrize("cross", [None, "split"])
@pytest.mark.parametrize("kind", ["spherical", "cylindrical", "radial", "angular"])
def test_the_default_spectrum_has_no_loss(sky, kind, cross):
    cleaned, truth = sky if cross else (ds.isel(split=0) for ds in sky)
    options = {"cross": cross, "bins": 4}
    found, true = cleaned.ska.pspec(kind, **options), truth.ska.pspec(kind, **options)
    raw = cleaned.ska.pspec(kind, transfer=False, **options)
    left, lost = (1 - total(one, found) / total(true, found) for one in (found, raw))
    assert abs(left) < min(0.02, 0.4 * lost)
    assert float(abs((found.power - true.power) / found.error).quantile(0.95)) < 2.5
    assert float((found.error / true.error).mean()) > 1
    assert (found.signal_loss, found.correction) == ("corrected", "quadratic estimator")
    assert raw.signal_loss == "uncorrected"


@pytest.mark.parametrize("cleaned_first", [True, False])
def test_a_cross_spectrum_with_an_uncleaned_field_has_no_loss(sky, cleaned_first):
    cleaned, own, other = sky[0].isel(split=0), sky[1].isel(split=0), sky[1].isel(split=1)
    first, second = (cleaned, other) if cleaned_first else (other, cleaned)
    found, true = first.ska.pspec(cross=second, bins=4), own.ska.pspec(cross=other, bins=4)
    assert total(found, found) / total(true, found) == pytest.approx(1, abs=0.025)


def test_noise_is_subtracted_whole(sky):
    found, true = (ds.isel(split=0).ska.pspec("radial", bins=3, noise="weight") for ds in sky)
    np.testing.assert_allclose(found.power[1:], true.power[1:], rtol=0.05)


def test_scattered_gaps_lose_more_and_that_is_restored_too():
    frequency, bright, signal = skies.bright_sky(3, SHAPE)
    flag = np.random.default_rng(4).random(SHAPE) < 0.3
    cleaned = skies.as_cube(bright + signal, frequency, flag=flag).ska.clean("gpr")
    truth = skies.as_cube(signal, frequency, flag=flag)
    found, true = (ds.ska.pspec("radial", bins=4) for ds in (cleaned, truth))
    assert total(found, found) / total(true, found) == pytest.approx(1, abs=0.025)


def test_a_transfer_function_takes_the_place_of_the_restoration(sky):
    cleaned = sky[0].isel(split=0)
    loss = cleaned.ska.transfer_function("radial", bins=4, n_mocks=2)
    found = cleaned.ska.pspec("radial", bins=4, transfer=loss)
    raw = cleaned.ska.pspec("radial", bins=4, transfer=False)
    np.testing.assert_allclose(found.power, raw.power / loss.transfer)
    assert found.correction == "transfer function"


def test_bins_that_are_all_but_lost_are_blank(sky):
    found = sky[0].isel(split=0).ska.pspec("cylindrical", bins=(2, [0, 0.005, 0.03, 0.08]))
    assert found.power[:, 0].isnull().all()
    assert found.power[:, 2].notnull().all()


def test_without_its_filter_a_spectrum_says_that_it_is_uncorrected(sky):
    cleaned = sky[0].isel(split=0)
    for data in (cleaned.SKY, cleaned.ska.clean(n_modes=1)):
        assert data.ska.pspec("radial").signal_loss == "uncorrected"


def test_the_covariance_is_that_of_the_restored_spectrum(sky):
    options = {"kind": "radial", "bins": 3, "cross": "split"}
    spread = sky[0].ska.covariance(method="jackknife", n_patches=8, **options)
    np.testing.assert_allclose(spread["mean"][1:], sky[0].ska.pspec(**options).power[1:], rtol=0.02)
    assert spread.corrected


def test_a_simulated_survey_is_recovered_whatever_the_signal_kernel():
    data, truth = processes.survey("200 MHz", 0)
    modes = processes.radial_modes(truth)
    found = []
    for signal in ("SpectralIndex() * Matern()", "exponential(length='1 MHz')"):
        cleaned = data.isel(split=[0]).ska.clean("gpr", signal=signal)
        found.append(processes.spectra(cleaned, truth, "radial", bins=modes))
        np.testing.assert_allclose(found[-1].found, found[-1].true, rtol=0.2)
    np.testing.assert_allclose(found[0].found, found[1].found, rtol=0.03)
