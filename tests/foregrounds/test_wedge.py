import healpy
import numpy as np
import pytest

import xska21 as xs
from tests.support import avoidance, skies
from xska21.numerics.delays import delay_basis

FREQUENCY = np.linspace(900e6, 1000e6, 64)


@pytest.mark.parametrize("cycles", [0.3, 4, 15])
def test_basis_is_as_small_as_the_prolate_sequences(cycles):
    frequency = FREQUENCY[np.random.default_rng(0).random(64) > 0.2]
    basis, needed = delay_basis(tuple(frequency), 20e-8, 1e-6)
    waves = np.exp(2j * np.pi * np.outer(frequency, np.linspace(-1, 1, 200) * cycles * 1e-8))
    held = basis[:, needed < cycles * 1e-8]
    assert np.abs(waves - held @ (held.T @ waves)).std(axis=0).max() < 1e-6
    assert held.shape[1] <= np.linalg.matrix_rank(waves, 1e-6 * np.sqrt(len(frequency))) + 2


@pytest.mark.parametrize("shape", [(64, 24, 24), (64, 768)])
@pytest.mark.parametrize("gaps", ["none", "channels", "voxels"])
def test_bright_smooth_foregrounds_do_not_ring(shape, gaps):
    frequency, bright, signal = skies.bright_sky(0, shape)
    rng, flag = np.random.default_rng(1), np.zeros(shape, bool)
    if gaps != "none":
        flag[rng.random(64) < 0.2] = flag[20:28] = flag[:, :3] = True
    flag |= (gaps == "voxels") & (rng.random(shape) < 0.1)
    weight = rng.uniform(0.5, 1, shape)
    cleaned, alone = (
        skies.as_cube(sky, frequency, flag=flag, weight=weight).ska.clean("wedge")
        for sky in (bright + signal, signal)
    )
    assert (cleaned.SKY - alone.SKY).std() < 0.1 * skies.SIGNAL_RMS
    assert skies.recovery(cleaned, signal)[1] > 0.4
    assert (cleaned.SKY.isnull() == flag).all()
    np.testing.assert_allclose(
        (cleaned.SKY + cleaned.FOREGROUND).values[~flag], (bright + signal)[~flag]
    )


def test_the_wedge_goes_and_the_window_stays():
    alm = np.zeros(healpy.Alm.getsize(47), complex)
    alm[healpy.Alm.getidx(47, 20, 7)] = 1
    frequency, pattern = np.linspace(100e6, 150e6, 128), healpy.alm2map(alm, 16)

    def left(times_horizon, **options):
        values = np.outer(np.cos(times_horizon * 20 * frequency / 100e6), pattern)
        return (
            xs.cube(values, frequency=frequency).ska.clean("wedge", **options).SKY.std()
            / values.std()
        )

    assert left(0.99) < 1e-4
    assert left(12) > 0.9
    assert left(0.99, angle=1) > 100 * left(0.99)
    assert left(12, buffer=0.15) < 1e-4


def test_a_full_wedge_under_a_primary_beam_is_removed():
    waves = avoidance.wedge_waves(np.random.default_rng(2), FREQUENCY, (48, 48), 0.4)
    values = waves * avoidance.primary_beam(48)
    cube = skies.as_cube(values, FREQUENCY).isel(frequency=np.r_[:30, 34:64])
    assert cube.ska.clean("wedge", buffer=0.01).SKY.std() < 1e-5 * values.std()


def test_transfer_function_restores_the_spectrum():
    frequency, bright, signal = skies.bright_sky(3, (64, 24, 24))
    cleaned = skies.as_cube(bright + signal, frequency).ska.clean("wedge", angle=30)
    options = {"kind": "radial", "bins": 5}
    loss = cleaned.ska.transfer_function(n_mocks=3, signal=lambda k: 1e-5 + 0 * k, **options)
    ratio = (
        cleaned.ska.pspec(transfer=loss, **options).power
        / skies.as_cube(signal, frequency).ska.pspec(**options).power
    )
    assert loss.transfer[0].isnull()
    np.testing.assert_allclose(ratio[-2:], 1, atol=0.07)


def test_like_suits_a_cube_with_other_gaps():
    frequency, bright, signal = skies.bright_sky(4, (64, 12, 12))
    cleaned = skies.as_cube(signal, frequency).ska.clean("wedge", angle=20)
    other = skies.as_cube(bright, frequency).assign(FLAG=("frequency", np.arange(64) % 7 == 0))
    assert other.ska.clean(like=cleaned).SKY.std() < 0.05 * skies.SIGNAL_RMS


def test_nothing_left_is_refused():
    values = np.ones((16, 16, 16))
    fine = xs.cube(values, frequency=np.linspace(900e6, 1000e6, 16), pixel_size=0.02)
    with pytest.raises(xs.InputError, match="covers every mode"):
        fine.chunk().ska.clean("wedge")
    with pytest.raises(xs.InputError, match="covers every mode"):
        skies.as_cube(values[:4], FREQUENCY[:4] * [1, 1.1, 1.2, 1.3]).ska.clean("wedge")
    with pytest.raises(xs.InputError, match="angle must be"):
        fine.ska.clean("wedge", angle=120)
