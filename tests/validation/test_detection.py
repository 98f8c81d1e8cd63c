import astropy.units as u
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xska21 as xs
from tests.support import detections, skies
from tests.support.detections import BINS
from xska21.numerics.wishart import Goodness, amplitude


def test_few_mocks_still_give_true_errors_and_probabilities(rng):
    root, model, samples = rng.standard_normal((6, 6)), rng.uniform(1, 2, 6), 16
    pulls, chi2, pte = [], [], []
    for _ in range(3000):
        data, *mocks = rng.standard_normal((samples + 1, 6)) @ root
        best, error = amplitude(data, model, covariance := np.cov(np.transpose(mocks)), samples)
        goodness = Goodness.of(data - best * model, covariance, samples, fitted=1)
        pulls.append((best, error)), chi2.append(goodness.chi2), pte.append(goodness.pte)
    best, error = np.transpose(pulls)
    assert np.sqrt(np.mean(error**2)) == pytest.approx(best.std(), rel=0.04)
    assert np.mean(chi2) == pytest.approx(5, rel=0.05)
    assert stats.kstest(pte, "uniform").pvalue > 0.01


@pytest.mark.parametrize("cross", ["split", "galaxies"])
@pytest.mark.slow
def test_an_analysis_recovers_the_amplitude_with_honest_errors(cross):
    fits = detections.detections(12, 1, cross, n_mocks=30)
    amplitudes, errors = fits.scalars["amplitude"], fits.scalars["amplitude_error"]
    assert amplitudes.mean() == pytest.approx(1, abs=0.07)
    assert 0.6 < errors.mean() / amplitudes.std() < 1.7
    assert fits.scalars["significance"].min() > 8


@pytest.mark.slow
def test_each_null_test_passes_on_clean_data_and_catches_its_systematic():
    assert min(detections.null_chances(0, planted=False).values()) > 0.01
    assert max(detections.null_chances(0, planted=True).values()) < 1e-4


@pytest.fixture(scope="module")
def noise_cube():
    sigma = np.linspace(1, 2, 24)[:, None, None] * 1e-4
    values = sigma * np.random.default_rng(0).standard_normal((24, 40, 40))
    return skies.as_cube(values, np.linspace(950e6, 1e9, 24), weight=sigma**-2)


@pytest.mark.parametrize(("method", "tolerance"), [("mocks", 0.15), ("jackknife", 0.3)])
def test_white_noise_has_its_gaussian_errors(noise_cube, method, tolerance):
    options = {"bins": [0.08, 0.12, 0.16, 0.2]}
    found = noise_cube.ska.covariance(
        method=method, n_mocks=200, n_patches=64, signal=lambda k: 0, **options
    )
    spectrum = noise_cube.ska.pspec(**options)
    np.testing.assert_allclose(found.error, spectrum.error, rtol=tolerance)
    np.testing.assert_allclose(found["mean"], spectrum.power, rtol=0.1)
    assert found.hartlap == pytest.approx((found.n_samples - 5) / (found.n_samples - 1))
    np.testing.assert_allclose(
        found.precision.values @ found.covariance.values,
        float(found.hartlap) * np.eye(3),
        atol=1e-9,
    )


def test_omega_b_follows_the_true_abundance_for_both_kinds_of_spectrum():
    truth = xs.sky.HI(omega_hi=1.2e-3)
    for cross in ("split", "galaxies"):
        cleaned, other = detections.cleaned_pair(1, 1, cross, hi=truth)
        options = {"cross": other, "bins": BINS}
        loss = cleaned.ska.transfer_function(n_mocks=10, signal=truth, **options)
        spread = cleaned.ska.covariance(method="jackknife", transfer=loss, **options)
        fit = cleaned.ska.pspec(transfer=loss, **options).ska.fit_amplitude(
            model=cleaned.ska.predict(**options), covariance=spread, k_range=(0.06, 1)
        )
        assert fit.omega_b == pytest.approx(1.2e-3 * 0.757, rel=0.12)
        assert fit.omega_b_error / fit.omega_b == pytest.approx(
            float(fit.amplitude_error / fit.amplitude) / (1 + (cross == "split"))
        )
        assert fit.dof == 3


def test_a_chain_that_only_cleans_is_the_recorded_cleaning():
    raw, options = detections.survey(0, 1), {"cross": "split", "bins": BINS}

    def chain(ds):
        return ds.ska.clean(n_modes=4)

    for verb, count in ((xs.transfer_function, 2), (xs.covariance, 9)):
        through, recorded = (
            verb(raw, through=chain, n_mocks=count, **options),
            verb(chain(raw), n_mocks=count, **options),
        )
        name = "transfer" if "transfer" in through else "error"
        np.testing.assert_allclose(through[name], recorded[name], rtol=1e-3)


@pytest.mark.slow
def test_mocks_go_through_smoothing_a_cut_and_cleaning():
    def chain(ds):
        return (
            ds.ska.coadd()
            .ska.smooth(2.0)
            .isel(frequency=slice(8, None), x=slice(3, -3))
            .ska.clean(n_modes=4)
        )

    ratios = []
    for seed in range(6):
        raw, options = (
            detections.survey(seed, 0.3),
            {"cross": detections.galaxies(seed), "bins": BINS},
        )
        cleaned, loss = (
            chain(raw),
            raw.ska.transfer_function(through=chain, n_mocks=5, seed=seed, **options),
        )
        ratios.append(
            cleaned.ska.pspec(transfer=loss, **options).power / cleaned.ska.predict(**options).power
        )
    assert np.nanmean(np.array(ratios)[:, 1:]) == pytest.approx(1, abs=0.08)
    spread = raw.ska.covariance(through=chain, n_mocks=20, transfer=loss, **options)
    assert (spread["mean"] / cleaned.ska.predict(**options).power)[1:].mean() == pytest.approx(
        1, abs=0.08
    )


def test_noise_is_subtracted_as_a_smoothing_chain_leaves_it(noise_cube):
    def chain(ds):
        return ds.ska.smooth(1.0).ska.clean(n_modes=1)

    options, rms = {"bins": [0.1, 0.15, 0.2]}, noise_cube.WEIGHT.values**-0.5 * u.K
    loss = noise_cube.ska.transfer_function(through=chain, n_mocks=25, **options)
    total, left = (
        chain(noise_cube).ska.pspec(transfer=loss, noise=noise, **options).power
        for noise in (None, rms)
    )
    assert (np.abs(left) < 0.15 * total).all()


def test_several_numbers_of_modes_are_one_decomposition():
    from dask.callbacks import Callback

    cube, keys = detections.survey(0, 1).isel(split=0), []
    several, options = cube.ska.clean(n_modes=[5, 3]), {"bins": BINS}
    loss = several.ska.transfer_function(n_mocks=2, **options)
    spectra = several.ska.pspec(transfer=loss, **options)
    for count in (3, 5):
        one = cube.ska.clean(n_modes=count)
        np.testing.assert_allclose(several.SKY.sel(n_modes=count), one.SKY, atol=1e-7)
        wanted = one.ska.pspec(transfer=one.ska.transfer_function(n_mocks=2, **options), **options)
        np.testing.assert_allclose(spectra.power.sel(n_modes=count), wanted.power, rtol=2e-3)
    xr.testing.assert_allclose(
        cube.ska.clean(like=several.sel(n_modes=3)).SKY,
        several.SKY.sel(n_modes=3, drop=True),
        atol=1e-6,
    )
    with Callback(pretask=lambda key, *_: keys.append(str(key))):
        cube.chunk().ska.clean(n_modes=[5, 3]).compute(optimize_graph=False)
    assert sum("solved-decompose" in key for key in keys) == 1
    with pytest.raises(xs.InputError, match="another number of modes"):
        several.sel(n_modes=3).ska.pspec(transfer=loss.sel(n_modes=5), **options)
    with pytest.raises(xs.InputError, match="select one"):
        several.ska.clean()


@pytest.fixture(scope="module")
def parts():
    raw, options = detections.survey(0, 1), {"cross": "split", "bins": BINS}
    cleaned = raw.ska.clean(n_modes=4)
    loss = cleaned.ska.transfer_function(n_mocks=2, **options)
    made = {
        "model": cleaned.ska.predict(**options),
        "covariance": cleaned.ska.covariance(n_mocks=9, transfer=loss, **options),
    }
    return {
        "raw": raw,
        "cleaned": cleaned,
        "spectrum": cleaned.ska.pspec(transfer=loss, **options),
        "made": made,
        "options": options,
    }


def refit(parts, **changes):
    return changes.pop("spectrum", parts["spectrum"]).ska.fit_amplitude(**parts["made"] | changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda p: p["cleaned"].ska.covariance(n_mocks=8, **p["options"]),
            "too few for the covariance of 5 bins; give n_mocks= of at least 9",
        ),
        (
            lambda p: p["cleaned"].ska.covariance(method="jackknife", n_patches=6, **p["options"]),
            "n_patches= of at least 9",
        ),
        (lambda p: p["cleaned"].ska.null_test(n_mocks=5, bins=BINS), "too few"),
        (lambda p: p["cleaned"].ska.null_test("shufled"), "did you mean 'shuffled'"),
        (lambda p: p["cleaned"].ska.null_test("shuffled"), "needs a catalogue"),
        (lambda p: p["cleaned"].ska.covariance(noise=1e-4, **p["options"]), "rms with its unit"),
        (lambda p: p["cleaned"].ska.covariance(bin=3), "did you mean 'bins'"),
        (lambda p: p["cleaned"].ska.transfer_function(through=xs.smooth), "uncleaned one"),
        (
            lambda p: p["raw"].ska.transfer_function(through=xs.clean, cross="split"),
            "give n_modes= within",
        ),
        (
            lambda p: p["raw"].ska.transfer_function(through=lambda ds: ds.ska.clean(n_modes=2)),
            "leaves a split",
        ),
        (lambda p: refit(p, spectrum=p["cleaned"].ska.pspec(**p["options"])), "lost signal"),
        (
            lambda p: refit(p, spectrum=p["cleaned"].isel(split=0).ska.pspec(bins=BINS)),
            "holds its noise",
        ),
        (
            lambda p: refit(p, model=p["cleaned"].ska.predict(cross="split", bins=BINS * 1.1)),
            "other bins",
        ),
        (
            lambda p: refit(p, model=p["cleaned"].ska.predict(k_par=(0.01, 1), **p["options"])),
            "other data or options",
        ),
        (
            lambda p: refit(p, covariance=p["cleaned"].ska.covariance(n_mocks=9, **p["options"])),
            "same transfer=",
        ),
        (lambda p: refit(p, spectrum=p["spectrum"].ska.convert("mK")), "fit first"),
        (lambda p: refit(p, k_range=(5, 6)), "no bin in range"),
    ],
)
def test_what_would_mislead_is_refused(parts, call, message):
    with pytest.raises(xs.InputError, match=message):
        call(parts)
