import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.foregrounds.test_pca import Polynomial
from tests.support import skies, studies


@pytest.fixture(scope="module")
def sky():
    frequency, bright, signal = skies.bright_sky(shape=(32, 24, 24))
    return skies.as_cube(bright + signal, frequency / 4 + 750e6)


@pytest.fixture(scope="module")
def cleaned(sky):
    return sky.ska.clean(n_modes=3)


@pytest.mark.parametrize(("n_modes", "noise"), [(3, 0), (7, 0), (5, 2e-4)])
@pytest.mark.slow
def test_corrected_power_is_unbiased(n_modes, noise):
    study, transfer = studies.signal_loss(12, n_modes, n_mocks=5, noise=noise)
    assert transfer.min() < 0.7
    assert (np.abs(study.bias) < 0.015 + 3.5 * study.bias_error).all(), study.bias


@pytest.mark.slow
def test_the_real_sky_through_the_command(public_data, tmp_path):
    study = studies.global_sky_model(public_data, tmp_path, seeds=1, bins=3)
    assert (np.abs(study.bias[1:]) < 0.02).all(), study.bias
    assert abs(study.bias[0]) < 0.06  # 32 modes in each channel


def test_a_linear_filter_passes_its_share_of_white_noise(sky):
    loss = sky.ska.clean(Polynomial(7)).ska.transfer_function("angular", n_mocks=30, bins=2)
    assert loss.noise_transfer.mean() == pytest.approx(1 - 8 / 32, abs=0.01)


def test_removing_no_modes_loses_nothing_off_the_line_of_sight(sky):
    loss = sky.ska.clean(n_modes=0).ska.transfer_function("angular", n_mocks=2)
    np.testing.assert_allclose(loss.transfer, 1, atol=1e-3)


def test_the_chosen_number_of_modes_is_held_for_the_mocks(sky, cleaned):
    def bright(k):
        return 1e2 * np.exp(-((k / 0.02) ** 2))

    chosen, given = (
        c.ska.transfer_function("radial", n_mocks=2, signal=bright)
        for c in (sky.ska.clean(), cleaned)
    )
    xr.testing.assert_allclose(chosen.transfer, given.transfer, rtol=1e-3)


def test_bins_that_lose_too_much_are_nan_and_not_amplified(sky):
    cleaned = sky.ska.clean(n_modes=6)
    loss = cleaned.ska.transfer_function("radial", n_mocks=5)
    spectrum = cleaned.ska.pspec("radial", transfer=loss)
    assert loss.transfer[0].isnull()
    assert loss.transfer.min() >= 0.3
    assert (spectrum.power.isnull() == loss.transfer.isnull()).all()
    xr.testing.assert_allclose(
        spectrum.power, cleaned.ska.pspec("radial").power / loss.transfer, atol=0
    )


def test_bins_beyond_the_beam_are_nan(sky):
    cleaned = sky.assign_coords(beam_fwhm=("frequency", np.full(32, 2.0))).ska.clean(n_modes=3)
    window = cleaned.ska.pspec("angular").beam_window
    loss = cleaned.ska.transfer_function("angular", n_mocks=2)
    assert (window < 1e-4).any()
    assert loss.transfer.where(window < 1e-4).count() == 0


def test_multipoles_are_corrected_too(rng):
    frequency, wcs, shape = (
        np.linspace(940e6, 1020e6, 48),
        skies.sky_wcs((32, 32), 0.4),
        (48, 32, 32),
    )
    fields = skies.fields_on_sky(
        rng, skies.wcs_directions(wcs, shape[1:]), frequency, studies.red_power, 0.5
    )
    bright, options = skies.foregrounds(rng, frequency, shape[1:]), {"bins": [0.05, 0.1, 0.2]}
    before, after = [], []
    for seed in range(8):
        signal = next(fields).reshape(shape)
        truth = (
            xs.cube(signal, frequency=frequency, wcs=wcs).ska.pspec("multipoles", **options).power
        )
        cleaned = xs.cube(bright + signal, frequency=frequency, wcs=wcs).ska.clean(n_modes=3)
        loss = cleaned.ska.transfer_function(
            "multipoles", n_mocks=8, seed=seed, signal=studies.red_power, **options
        )
        for errors, transfer in ((before, None), (after, loss)):
            errors.append(
                (cleaned.ska.pspec("multipoles", transfer=transfer, **options).power - truth)
                / truth[0]
            )
    assert np.abs(np.mean(before, axis=0)).min() > 0.1
    assert (np.abs(np.mean(after, axis=0)) < 0.02 + 3 * np.std(after, axis=0) / 7**0.5).all()


def test_seeds_repeat_and_a_saved_cleaning_can_be_repeated(cleaned, tmp_path):
    first = cleaned.ska.transfer_function(n_mocks=2, seed=1)
    stored = xs.open(cleaned.ska.save(tmp_path / "cleaned.zarr"))
    xr.testing.assert_allclose(
        stored.ska.transfer_function(n_mocks=2, seed=1).compute(), first, rtol=1e-4
    )
    assert not np.allclose(
        cleaned.ska.transfer_function(n_mocks=2, seed=2).transfer, first.transfer, equal_nan=True
    )


def test_a_chain_of_cleanings_is_repeated_whole(sky, cleaned):
    chain = sky.ska.clean(n_modes=1).ska.clean(n_modes=2)
    found, wanted = (
        c.ska.transfer_function("radial", n_mocks=2).transfer for c in (chain, cleaned)
    )
    xr.testing.assert_allclose(found, wanted, rtol=1e-3)


def test_the_residual_alone_can_be_corrected(cleaned):
    loss = cleaned.ska.transfer_function(n_mocks=2)
    xr.testing.assert_equal(cleaned.SKY.ska.pspec(transfer=loss), cleaned.ska.pspec(transfer=loss))


def test_a_reused_fit_is_not_fitted_again(sky, cleaned):
    reused = sky.ska.clean(like=cleaned)
    bright, faint = (
        reused.ska.transfer_function("radial", n_mocks=2, signal=lambda k, p=p: p).transfer
        for p in (1e3, 1e-6)
    )
    xr.testing.assert_allclose(bright, faint, rtol=1e-3)


def test_a_signal_may_be_a_table_or_a_function_of_mu(cleaned):
    k = np.geomspace(1e-3, 30, 300)
    table = xr.DataArray(1e6 * studies.red_power(k), {"k": k}, attrs={"units": "mK2 Mpc3"})
    signals = [studies.red_power, table, lambda k, mu: studies.red_power(k) + 0 * mu]
    first, *others = (
        cleaned.ska.transfer_function("radial", n_mocks=2, signal=s).transfer for s in signals
    )
    for other in others:
        xr.testing.assert_allclose(other, first, rtol=2e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda sky, c, t: c.ska.pspec(transfer=t, bins=3), "other bins"),
        (lambda sky, c, t: c.ska.pspec("radial", transfer=t), "another kind"),
        (lambda sky, c, t: c.ska.pspec(transfer=t, taper="hann"), "taper"),
        (lambda sky, c, t: sky.ska.clean(n_modes=5).ska.pspec(transfer=t), "another cleaning"),
        (lambda sky, c, t: sky.ska.pspec(transfer=t), "another cleaning"),
        (lambda sky, c, t: c.isel(x=slice(20)).ska.pspec(transfer=t), "another grid"),
        (lambda sky, c, t: c.ska.pspec(transfer=t.assign(n_modes=4)), "n_modes = 4, not 3"),
        (lambda sky, c, t: sky.ska.transfer_function(), "clean the cube first"),
        (
            lambda sky, c, t: c.isel(frequency=slice(20)).ska.transfer_function(),
            "cut or smoothed after",
        ),
        (lambda sky, c, t: c.ska.transfer_function(n_mocks=0), "1 or more"),
        (lambda sky, c, t: c.ska.transfer_function(signal=lambda k: -k), "not negative"),
        (
            lambda sky, c, t: (
                sky.assign_coords(frequency=sky.frequency / 7).ska.clean().ska.transfer_function()
            ),
            "ends at z = 6",
        ),
    ],
)
def test_mismatches_are_refused(sky, cleaned, call, message):
    loss = cleaned.ska.transfer_function(n_mocks=1)
    with pytest.raises(xs.InputError, match=message):
        call(sky, cleaned, loss)
