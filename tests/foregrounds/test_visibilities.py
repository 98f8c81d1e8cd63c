from functools import cache

import numpy as np
import pytest

from tests.support.images import LIGHT, tracked, with_sources
from xska21.core.errors import InputError

NOISE, BAND = 1e-4, (150e6, 154.7e6)


@cache
def observed(spread, flagged=False):
    """Sources 10⁵ times as bright as the noise; and that noise."""
    rng = np.random.default_rng(0)
    noise = tracked(6, 60.0, times=8, channels=48, band=BAND, noise=NOISE, autos=True)
    places = np.clip(rng.normal(size=(20, 2)) * spread, -0.68, 0.68)
    ds = with_sources(noise, [(*p, rng.exponential(2), rng.normal(-0.8, 0.2), 0) for p in places])
    if flagged:
        flag = rng.random(ds.FLAG.shape) < 0.05
        flag[..., 20:23] = flag[2, :, 30:36] = True
        ds = ds.assign(FLAG=(ds.FLAG.dims, flag), VISIBILITY=ds.VISIBILITY.where(~flag, 1e9))
    return ds, noise.VISIBILITY


@pytest.mark.parametrize(
    ("method", "spread", "flagged"),
    [("wedge", 0.4, False), ("wedge", 0.4, True), ("gpr", 0.4, True), ("gpr", 0.03, False)],
)
def test_foregrounds_go_and_most_of_the_rest_stays(method, spread, flagged):
    ds, noise = observed(spread, flagged)
    cleaned = ds.ska.clean(method)
    cross = ds.baseline_antenna1_name != ds.baseline_antenna2_name
    left, good = cleaned.VISIBILITY[:, cross], ds.VISIBILITY.where(~ds.FLAG)
    kept = float((left * noise[:, cross].conj()).real.mean()) / NOISE**2
    assert (0.8 if spread < 0.1 else 0.65) < kept < 1
    assert float((abs(left) ** 2).mean()) / NOISE**2 == pytest.approx(kept, rel=0.03)
    np.testing.assert_allclose(cleaned.VISIBILITY + cleaned.FOREGROUND, good)
    np.testing.assert_array_equal(cleaned.VISIBILITY[:, ~cross], good[:, ~cross])


def test_each_baseline_loses_only_its_own_wedge():
    ds = tracked(8, 200.0, times=1, channels=128, band=(150e6, 162.7e6))
    horizon = (np.linalg.norm(ds.UVW, axis=-1) + abs(ds.UVW[..., 2].values))[..., None] / LIGHT
    for delay, options, left in [
        (-0.99 * horizon, {}, (0, 1e-5)),
        (horizon + 1e-6, {}, (0.7, 1)),
        (horizon + 1e-6, {"buffer": 0.6}, (0, 1e-5)),
        (0.17 * horizon / 2, {"angle": 10}, (0, 1e-5)),
    ]:
        ds.VISIBILITY.values = np.exp(2j * np.pi * delay * ds.frequency.values)
        rms = np.sqrt((abs(ds.ska.clean(**options).VISIBILITY) ** 2).mean("frequency"))
        assert ((rms > left[0]) & (rms < left[1])).all()


def test_a_baseline_that_the_wedge_fills_is_missing():
    ds = tracked(8, 200.0, times=1, channels=32, band=(150e6, 170e6), noise=1.0)
    lost = ds.ska.clean("wedge").VISIBILITY.isnull().all(["time", "frequency"])
    lengths = np.linalg.norm(ds.UVW[0], axis=-1)
    assert lost[lengths > 235].all()
    assert not lost[lengths < 100].any()
    with pytest.raises(InputError, match="covers every delay"):
        ds.isel(baseline_id=lengths > 235).ska.clean()


@pytest.mark.parametrize("method", ["wedge", "gpr"])
def test_fully_flagged_data_stay_missing(method):
    assert observed(0.4)[0].assign(FLAG=True).ska.clean(method).VISIBILITY.isnull().all()


def test_spectra_know_of_the_cleaning_and_other_methods_are_refused():
    ds = observed(0.4)[0]
    spectrum = ds.ska.clean().isel(frequency=slice(3)).ska.make_map(size=16).ska.pspec(bins=2)
    assert spectrum.attrs["signal_loss"] == "uncorrected"
    with pytest.raises(InputError, match="make_map first"):
        ds.ska.clean("pca")


def test_gpr_takes_noiseless_data():
    ds = with_sources(tracked(4, 30.0, channels=24, band=BAND), [(0.1, 0.02, 1, -0.8, 0)])
    assert float(abs(ds.ska.clean("gpr").VISIBILITY).max(skipna=False)) < 1e-5
