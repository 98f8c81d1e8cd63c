import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import solutions

FREQUENCY = np.delete(np.linspace(110e6, 190e6, 161), np.s_[50:70])


def table(rng, noise, clock=True, offset=True):
    tec, delay, phase = rng.uniform(-1, 1, (3, 30, 8, 1)) * np.reshape([0.8, 1e-7, 3], (3, 1, 1, 1))
    phases = (
        -8.44797245e9 * tec / FREQUENCY + clock * 2 * np.pi * delay * FREQUENCY + offset * phase
    )
    gain = np.exp(1j * (phases + rng.normal(0, noise, phases.shape)))
    ds = xr.Dataset(
        {"gain": (("time", "antenna_name", "frequency"), gain)},
        {"time": np.arange(30.0), "antenna_name": list("abcdefgh"), "frequency": FREQUENCY},
    )
    ds["FLAG"] = ds.gain.dims, rng.random(gain.shape) < 0.1
    return ds.assign(gain=ds.gain.where(~ds.FLAG, 5)), tec[..., 0], delay[..., 0]


@pytest.mark.parametrize(
    ("clock", "offset", "error"), [(True, True, 0.05), (True, False, 1e-3), (False, False, 1e-3)]
)
def test_tec_is_found_through_wraps_within_its_errors(rng, clock, offset, error):
    gains, tec, delay = table(rng, 0.05, clock, offset)
    found = gains.ska.fit_tec(clock=clock, offset=offset, reference="c")
    others = np.arange(8) != 2
    for name, truth in {"tec": tec, "clock": delay}.items():
        if clock or name == "tec":
            pulls = ((found[name] - truth + truth[:, 2:3]) / found[f"{name}_error"])[:, others]
            assert 0.8 < pulls.std() < 1.2
    assert found.tec_error.median() < error
    assert not found.tec[:, 2].any()


def test_a_dead_antenna_is_no_reference(rng):
    gains, tec, _ = table(rng, 0)
    gains.FLAG[:] = (gains.antenna_name == "a").values[:, None]
    gains["gain"] = gains.gain.where(gains.gain != 5)
    found = gains.isel(time=[0]).ska.fit_tec().tec.values[0]
    assert np.isnan(found[0])
    np.testing.assert_allclose(found[1:] - found[1], tec[0, 1:] - tec[0, 1], atol=1e-6)


def test_calibration_measures_the_simulated_screen():
    array = xs.instrument.layout(
        np.random.default_rng(1).normal(0, 4e3, (8, 2)), site=(116.8, -26.8), diameter=38
    )
    sky = xs.sky.point_sources(0, -26.8, 10)
    raw = solutions.observed(array, sky=sky, frequency=FREQUENCY, ionosphere=True, noise=True)
    ideal = solutions.observed(array, sky=sky, frequency=FREQUENCY, ionosphere=True, gains=False)
    truth = ideal.ska.calibrate(sky=sky).ska.fit_tec(clock=False, offset=False, reference="0")
    phase = np.angle(ideal.VISIBILITY.values[:, :7, :, 0])
    wanted = 8.44797245e9 * truth.tec.values[:, 1:, :1] / FREQUENCY
    np.testing.assert_allclose(np.exp(1j * phase), np.exp(1j * wanted), atol=1e-4)
    found = raw.ska.calibrate(gains=raw.true_gain).drop_vars("gain").ska.calibrate(sky=sky)
    found = found.ska.fit_tec(reference="0")
    assert 0.5 < ((found.tec - truth.tec) / found.tec_error)[:, 1:].std() < 1.5


def test_the_screen_predicts_other_directions_within_its_errors():
    pulls, share = solutions.screen_pulls(range(8))
    assert np.mean(np.abs(pulls) < 1) == pytest.approx(0.68, abs=0.07)
    assert np.mean(np.abs(pulls) < 2) == pytest.approx(0.95, abs=0.04)
    assert share < 0.4


def test_neighbours_are_merged_and_gaps_are_filled(monkeypatch):
    monkeypatch.setattr("xska21.calibration.arrays.screens.MOST_POINTS", 160)
    known, targets, truth = solutions.screen_trial(0, antennas=40, times=2)
    known.tec[0, 5] = known.tec[1] = np.nan
    found = known.ska.fit_screen(**targets)
    assert np.std(found.tec[0] - truth[0]) < 0.4 * truth[0].std()
    assert np.isfinite(found.tec[0]).all()
    assert 3e3 < found.diffractive_scale[0] < 3e4
    assert np.isnan(found.tec[1]).all()


def test_what_is_lacking_is_named(rng):
    gains = table(rng, 0)[0].isel(time=[0])
    with pytest.raises(xs.InputError, match="8 channels"):
        gains.isel(frequency=slice(4)).ska.fit_tec()
    with pytest.raises(xs.InputError, match="calibrate them first"):
        solutions.observed().ska.fit_tec()
    with pytest.raises(xs.InputError, match="needs ra, dec, antenna_east"):
        gains.ska.fit_tec().ska.fit_screen(ra=0, dec=0)
