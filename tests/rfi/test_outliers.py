import numpy as np
import pytest

import xska21 as xs
from tests.support import skies

SHAPE = (96, 48, 48)
RMS = skies.SIGNAL_RMS


@pytest.fixture(scope="module")
def sky():
    return skies.bright_sky(shape=SHAPE, rank=4)


def where(channels=slice(None), pixels=Ellipsis):
    bad = np.zeros(SHAPE, bool)
    bad[channels] = np.ones(SHAPE[1:], bool) if pixels is Ellipsis else pixels
    return bad


def plant(name, rng, data):
    """Where the fault is, and what it adds. Most are thousands of times below the foregrounds."""
    spikes, pixels = rng.random(SHAPE) < 0.003, rng.random(SHAPE[1:]) < 0.02
    noise = RMS * rng.standard_normal(SHAPE)
    return {
        "spikes": (spikes, RMS * 10 ** rng.uniform(1.2, 7, SHAPE)),
        "noisy channels": (where([0, 7, 50]), 5 * noise),
        "a wild channel": (where([31]), 1e6 * noise),
        "a band with one interferer": (where(slice(60, 68)), 20 * noise[0]),
        "offset channels": (where([20, 77]), 100 * RMS),
        "zeroed channels": (where([3, 95]), -data),
        "noisy pixels": (where(pixels=pixels), 6 * noise),
        "a burst in part of the sky": (where([40, 41], np.arange(48) < 8), 30 * RMS),
    }[name]


FAULTS = ["spikes", "noisy channels", "a wild channel", "a band with one interferer"]
FAULTS += ["offset channels", "zeroed channels", "noisy pixels", "a burst in part of the sky"]


@pytest.mark.parametrize("names", [*([name] for name in FAULTS), FAULTS], ids=[*FAULTS, "all"])
def test_faults_under_the_foregrounds_are_found(sky, rng, names):
    frequency, bright, signal = sky
    data, bad = bright + signal, np.zeros(SHAPE, bool)
    for name in names:
        spot, added = plant(name, rng, data)
        data, bad = data + spot * added, bad | spot
    flagged = skies.as_cube(data, frequency).ska.flag()
    assert flagged.FLAG.values[bad].mean() > 0.995
    assert flagged.FLAG.values[~bad].mean() < 1e-3
    assert skies.recovery(flagged.ska.clean(n_modes=4), signal)[1] > 0.96


@pytest.mark.parametrize("known", [True, False], ids=["with weights", "without"])
def test_uneven_noise_is_not_flagged(sky, rng, known):
    frequency, bright, signal = sky
    weight = rng.uniform(0.1, 1, SHAPE[1:]) * np.linspace(0.4, 2, 96)[:, None, None]
    data = bright + 3 * signal / np.sqrt(weight)
    assert (
        skies.as_cube(data, frequency, weight=weight if known else None).ska.flag().FLAG.mean()
        < 1e-4
    )


def test_a_bandpass_ripple_is_foreground_and_not_a_fault(sky):
    frequency, bright, signal = sky
    ripple = 1 + 0.01 * np.sin(frequency / 3e6)[:, None, None]
    assert not skies.as_cube(bright * ripple + signal, frequency).ska.flag().FLAG.any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sky_with_no_noise_is_not_flagged(sky, dtype):
    assert not skies.as_cube(sky[1].astype(dtype), sky[0]).ska.flag().FLAG.any()


def test_earlier_flags_and_values_are_kept(sky, rng):
    frequency, bright, signal = sky
    cube = skies.as_cube(bright + signal, frequency, flag=rng.random(96) < 0.1)
    flagged = cube.ska.flag()
    assert (flagged.FLAG == cube.FLAG).all()
    assert flagged.SKY.identical(cube.SKY)


def test_the_real_sky_is_left_alone(public_data):
    sky = xs.open(public_data / "sky/gsm_nside32/*.fits", frequency="gsm_{MHz}.fits")
    assert sky.ska.flag().FLAG.mean() < 1e-3


def test_too_few_channels_are_refused(sky):
    with pytest.raises(xs.InputError, match="too few"):
        skies.as_cube(sky[1][:5], sky[0][:5]).ska.flag()
