import numpy as np
import pytest

import xska21 as xs
from tests.support.waterfalls import calibrated_scan


def drifting(seed=0, times=300, channels=40):
    """Two dishes in two stretches, each with two drifting modes of its own; and the white noise."""
    rng = np.random.default_rng(seed)
    walks = rng.normal(size=(2, times, 2, 2)).cumsum(axis=1)
    drift = np.einsum("stdm,sdmc->stdc", walks, rng.normal(size=(2, 2, 2, channels)))
    white = 0.01 * rng.normal(size=(2 * times, 2, channels))
    time = np.r_[:times, 5000 : 5000 + times]
    place = {"time": time, "ra": 0 * time, "dec": 0 * time}
    data = 20 + drift.reshape(white.shape) + white
    return xs.scan(data, frequency=np.linspace(1e9, 1.1e9, channels), **place), white


def test_each_dish_and_stretch_loses_its_own_singular_modes():
    scan, _ = drifting()
    cleaned = scan.ska.clean(n_modes=2)
    for times in (slice(300), slice(300, None)):
        for dish in range(2):
            values = scan.SPECTRUM.values[times, dish]
            u, s, vt = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
            wanted = (u[:, 2:] * s[2:]) @ vt[2:]
            np.testing.assert_allclose(cleaned.SPECTRUM[times, dish], wanted, atol=1e-6)
    np.testing.assert_allclose(cleaned.SPECTRUM + cleaned.FOREGROUND, scan.SPECTRUM)


def test_the_modes_are_counted_through_flags_and_a_dead_dish_stays_missing():
    scan, white = drifting()
    flag = np.random.default_rng(1).random(white.shape) < 0.05
    flag[300:, 1] = True
    cleaned = scan.assign(FLAG=(scan.SPECTRUM.dims, flag)).ska.clean()
    np.testing.assert_array_equal(cleaned.n_modes[[0, -1]], [[2, 2], [2, np.nan]])
    np.testing.assert_array_equal(cleaned.SPECTRUM.isnull(), flag)
    assert np.corrcoef(cleaned.SPECTRUM.values[~flag], white[~flag])[0, 1] > 0.96


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda scan: scan.ska.clean("need-pca"), "needs a cube, not a scan"),
        (lambda scan: scan.ska.clean(n_modes=[2, 3]), "one number of modes"),
        (lambda scan: scan.ska.clean(like=scan), "like= is for cubes"),
        (lambda scan: scan.isel(time=slice(9)).ska.clean(), "32 times in a row"),
    ],
)
def test_what_cannot_be_done_is_refused_at_the_call(call, message):
    with pytest.raises(xs.InputError, match=message):
        call(calibrated_scan().chunk())


def test_the_spectrum_of_a_cleaned_scan_admits_the_loss():
    cleaned = calibrated_scan().ska.clean(n_modes=1).ska.make_map("bin").ska.clean(n_modes=1)
    loss = cleaned.ska.transfer_function("radial", bins=2, n_mocks=1)
    spectrum = cleaned.ska.pspec("radial", bins=2, transfer=loss)
    assert spectrum.attrs["signal_loss"] == "partly corrected"
