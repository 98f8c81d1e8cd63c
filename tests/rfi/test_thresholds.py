from functools import cache

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xska21 as xs
from tests.support.transmitters import (
    Trial,
    fringes,
    hera,
    hera_bands,
    noise,
    scan_of,
    simulated_shares,
    visibilities,
)
from xska21.rfi import detectors

# AOFlagger flags 10% of the clean values of the trial.
MOST_FALSE = 0.03


def flags(ds, *method, **options):
    return ds.ska.flag(*method, **options).FLAG.values.squeeze()


@cache
def trial(phase="own"):
    return Trial.of((600, 400), 11, phase)


@pytest.mark.parametrize("method", ["sumthreshold", "cusum"])
@pytest.mark.parametrize("phase", ["own", "sky", "random"])
def test_interference_over_fringes_is_found(method, phase):
    shares = trial(phase).shares(flags(visibilities(trial(phase).values), method))
    assert min(shares["bright"], shares["drifting"]) > 0.99
    assert shares["faint"] > 0.9
    assert shares["false"] < MOST_FALSE


NOISES = {
    "complex": lambda rng, shape: visibilities(noise(rng, shape)),
    "fringes": lambda rng, shape: visibilities(
        noise(rng, shape) + fringes(rng, shape[::2])[:, None]
    ),
    "power": lambda rng, shape: scan_of(rng.normal(1e3, 1, shape)),
    "single powers": lambda rng, shape: scan_of(rng.exponential(1e-26, shape)),
}


@pytest.mark.parametrize("method", ["sumthreshold", "cusum", "combined", "kurtosis", "harmonic"])
@pytest.mark.parametrize("kind", NOISES)
def test_clean_noise_is_left_alone(method, kind, rng):
    assert flags(NOISES[kind](rng, (500, 2, 300)), method).mean() < 0.001


def test_a_raw_scan_loses_its_interference_and_little_else():
    shares = simulated_shares("combined", seed=5, n_dishes=3, passes=1)
    assert shares["bright"] > 0.99
    assert shares["faint"] > 0.9
    assert max(shares["false"], shares["false with the diode on"]) < 0.02


@pytest.mark.parametrize("height", [0.1, 10])
@pytest.mark.parametrize("width", [9, 30])
def test_sources_the_diode_and_a_rough_bandpass_are_not_interference(height, width, rng):
    time, band = np.arange(600)[:, None], np.linspace(1, 1.5, 200)
    source = height * band**-0.7 * 2 ** -((2 * (time % 250 - 100.3) * band / width) ** 2)
    firing = time % 10 == 0
    gain = rng.uniform(1, 1.1, 200) * (1 + 2e-5 * time)
    data = gain * (1 + source + 0.6 * firing) * rng.normal(1, 1e-3, source.shape)
    assert flags(scan_of(data, noise_diode=firing[:, 0])).mean() < 0.001


@pytest.mark.parametrize("times", [slice(None), slice(100, 300), slice(50, 54)])
@pytest.mark.parametrize("channels", [slice(0, 2), slice(150, 220)])
def test_bands_of_any_length_are_found(times, channels, rng):
    inside = np.zeros((400, 500), bool)
    inside[times, channels] = True
    scan = scan_of(rng.normal(1e3, 1, inside.shape) + 10 * inside)
    values = fringes(rng, inside.shape) + noise(rng, inside.shape) * (1 + 5 * inside)
    for found in flags(scan), flags(visibilities(values)):
        assert found[inside].mean() > 0.99
        assert found[~inside].mean() < 0.002 + inside.mean() / 2


def test_dishes_together_show_what_none_does_alone(rng):
    data = rng.normal(1e3, 1, (400, 16, 64))
    data[100:160, :, 20] += 0.35
    data[200:300, 3, 40] += 50
    alone, together = flags(scan_of(data), "sumthreshold"), flags(scan_of(data))
    assert alone[100:160, :, 20].mean() < 0.1
    assert together[100:160, :, 20].mean() > 0.9
    assert together[200:300, :, 40].mean(axis=0).tolist() == (np.arange(16) == 3).tolist()


@pytest.mark.radio
def test_the_bands_of_a_raw_hera_file_are_found(public_data):
    ds = hera(public_data)
    found, size = ds.ska.flag().FLAG.values, np.abs(ds.VISIBILITY.values)
    for band in hera_bands(ds):
        for row in range(3):
            assert found[:, row, band].ravel()[size[:, row, band].argmax()]
    elsewhere = ~np.any(hera_bands(ds), axis=0) & (ds.frequency.values > 100.5e6)
    assert found[..., elsewhere].mean() < 0.04


def test_tiles_and_chunks_leave_no_seams(rng):
    case = Trial.of((1100, 1030), 3)
    ds = visibilities(case.values)
    found = flags(ds)
    np.testing.assert_array_equal(flags(ds.chunk(time=333, frequency=400)), found)
    assert case.shares(found)["faint"] > 0.9
    clean = ~(case.bright | case.drifting | case.faint)
    assert (found & clean)[548:552].mean() < 0.03 > (found & clean)[:, 513:517].mean()


def test_lost_and_shuffled_samples_are_ordinary(rng):
    case = trial()
    times, channels = (rng.permutation(size)[: size * 9 // 10] for size in case.values.shape)
    found = flags(visibilities(case.values).isel(time=times, frequency=channels))
    kept = Trial(*(array[np.ix_(times, channels)] for array in vars(case).values()))
    assert kept.shares(found)["bright"] > 0.99
    assert kept.shares(found)["false"] < MOST_FALSE


@pytest.mark.parametrize("method", ["sumthreshold", "cusum", "combined", "kurtosis", "harmonic"])
def test_dead_data_are_flagged_and_spoil_nothing(method, rng):
    data, before = rng.normal(1e3, 1, (300, 3, 100)), np.zeros((300, 3, 100), bool)
    data[:, 0, 7], data[:, 0, 9], data[5, 0], data[9, 0, 3] = 0, 1e3, np.inf, 1e300
    before[:, 1] = before[12:, 2] = True
    dead = before | np.isin(data, [0, 1e3, np.inf, 1e300])
    found = flags(scan_of(data, flag=before), method)
    assert found[dead].all()
    assert found[~dead].mean() < 0.001


def test_a_few_good_times_are_still_searched(rng):
    data = np.full((1000, 100), np.nan)
    data[500:520] = rng.normal(1e3, 1, (20, 100))
    data[505, 30] += 30
    assert np.argwhere(flags(scan_of(data))[500:520]).tolist() == [[5, 30]]


def test_values_of_low_weight_are_allowed_their_noise(rng):
    weight = np.where(rng.random((300, 200)) < 0.1, 1 / 25, 1.0)
    values = noise(rng, weight.shape) / weight**0.5
    assert (
        flags(visibilities(values, WEIGHT=weight)).mean()
        < 0.005
        < flags(visibilities(values)).mean()
    )


@pytest.mark.parametrize("times", [1, 2, 5])
def test_a_line_shows_in_very_few_spectra(times, rng):
    data = rng.normal(1e3, 1, (times, 300))
    data[:, 100] += 50
    for ds in scan_of(data), visibilities((data + 1j * rng.normal(size=data.shape)) * 1j**0.5):
        found = flags(ds).reshape(times, -1)
        assert found[:, 100].all()
        assert found.mean() < 0.02


@given(st.lists(st.sampled_from("..x "), min_size=1, max_size=30), st.integers(0, 50))
def test_the_rank_operator_matches_its_definition(text, percent):
    marks = np.array(text)
    wanted = marks == "x"
    for start, stop in zip(*np.triu_indices(len(marks) + 1, 1), strict=True):
        run = marks[start:stop]
        if 100 * (run == ".").sum() <= percent * (run != " ").sum():
            wanted[start:stop] = True
    found = detectors.widened(marks[None] == "x", marks[None] == " ", percent / 100)[0]
    np.testing.assert_array_equal(found, wanted)


@given(st.integers(0, 1000))
def test_sum_threshold_matches_a_brute_force_search(seed):
    score = np.random.default_rng(seed).normal(0.3, 1, 40).astype(np.float32)
    limits = 2.5 / 2 ** (np.arange(5) / 2)
    wanted, found = np.abs(score) > limits[0], np.zeros((1, 40), bool)
    for level in range(1, 5):
        length, free = 2**level, ~wanted
        for run in (slice(start, start + length) for start in range(41 - length)):
            wanted[run] |= np.where(free, score, 0.9 * limits[level])[run].mean() > limits[level]
    detectors.sum_threshold(score[None], found, limits)
    np.testing.assert_array_equal(found[0], wanted)


def test_methods_run_in_turn():
    ds = visibilities(trial().values[:200])
    band = xs.rfi.Bands([(110e6, 112e6)])
    chained = ds.ska.flag([band, "sumthreshold"])
    xr.testing.assert_equal(chained, ds.ska.flag(band).ska.flag())
    assert chained.FLAG.sel(frequency=111e6).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.ska.flag("outliers"), "Outliers needs a cube, not a scan"),
        (lambda ds: ds.ska.flag([]), "one method or more"),
        (lambda ds: ds.ska.flag(["cusum"], threshold=4), "own options"),
        (lambda ds: ds.ska.flag(threshold=0), "threshold must be over 1"),
        (lambda ds: ds.isel(frequency=slice(3)).ska.flag(), "too few"),
        (lambda ds: ds.ska.flag("kurtosis"), "needs total power"),
        (lambda ds: ds.ska.flag("bands", bands="gsp"), "did you mean 'g"),
        (lambda ds: ds.ska.flag("bands", bands=[(925, 960)]), "MHz"),
        (lambda ds: xs.simulate.demo_survey().ska.flag("cusum"), "needs a scan or set of visib"),
    ],
)
def test_faults_are_named(call, message, rng):
    with pytest.raises(xs.InputError, match=message):
        call(scan_of(rng.normal(size=(20, 16))))


@pytest.mark.parametrize("channels", [np.r_[26:32], np.r_[0:3, 4:9, 11:14, 15:19]])
def test_bright_lines_are_found_where_they_crowd_a_narrow_band(channels):
    rng = np.random.default_rng(8)
    sky = np.outer(np.sin(np.arange(900) / 7), np.linspace(0.3, 0.25, 32))
    data = 20 + sky + 0.005 * rng.normal(size=sky.shape)
    data[300:420, channels] += rng.uniform(0.5, 20, len(channels))
    found = flags(scan_of(data))
    assert found[300:420, channels].all()
    assert found[:280].mean() < 0.002
