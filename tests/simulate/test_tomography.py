import astropy.units as u
import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import Planck18

import xska21 as xs
from tests.support.cones import ARRAY, REST, cone, gaussian

LIGHT = 299792458.0


def distances(cube):
    return Planck18.comoving_distance(REST / cube.frequency.values - 1).value


def test_a_wave_is_seen_at_its_true_angles_through_the_beam_and_the_channels():
    box = cone(np.zeros((33, 24, 160)))
    kx, ky, kz = 2 * np.pi * np.array([5 / 132, 2 / 96, 20 / 640])
    x, y = box.x - 66, box.y - 48
    wave = np.cos(kx * x + ky * y + 0.4) * np.cos(kz * box.z)
    seen = box.assign(SKY=wave.assign_attrs(units="K")).ska.observe(noise=False)
    r = distances(seen)[:, None, None]
    sigma = r * LIGHT / seen.frequency.values[:, None, None] / 2000 / np.sqrt(8 * np.log(2))
    depth = np.abs(np.gradient(r, axis=0))
    across = np.cos(r * np.radians(kx * seen.x.values + ky * seen.y.values[:, None]) + 0.4)
    along = np.cos(kz * (r - Planck18.comoving_distance(7).value + 2))
    damping = np.exp(-0.5 * sigma**2 * (kx**2 + ky**2)) * np.sinc(kz * depth / 2 / np.pi)
    wanted = across * along * damping
    assert 0.2 < damping.mean() < 0.6
    assert seen.SKY.shape[1:] == (24, 32)
    np.testing.assert_allclose(seen.SKY, wanted - wanted.mean((1, 2), keepdims=True), atol=0.03)
    np.testing.assert_allclose(seen.SKY.mean(["x", "y"]), 0, atol=1e-12)


def test_noise_is_that_of_the_radiometer_equation_along_textbook_tracks():
    rng, latitude, dec = np.random.default_rng(0), np.radians(-30), np.radians(-50)
    places = rng.normal(0, 250, (60, 2))
    array = {"site": (20, -30, 0), "diameter": 10, "sefd": 2000, "centre": (40, -50)}
    box = cone(np.zeros((40, 40, 120)), 8.0)
    seen = box.ska.observe(places, hours=300, track=4, taper=600, **array)
    east, north = (places[:, None] - places)[~np.eye(60, dtype=bool)].T
    hour = np.radians(30) * np.linspace(-1, 1, 300)[:, None]
    x, z = -north * np.sin(latitude), north * np.cos(latitude)
    u_metres = x * np.sin(hour) + east * np.cos(hour)
    v_metres = np.sin(dec) * (east * np.sin(hour) - x * np.cos(hour)) + z * np.cos(dec)
    step, width = 1 / np.radians(40 * float(seen.x[1] - seen.x[0])), np.diff(seen.frequency)[0]
    edges, centres = step * (np.arange(41) - 20.5), step * (np.arange(40) - 20)
    ratios = []
    for channel in range(0, seen.sizes["frequency"], 3):
        wave = LIGHT / float(seen.frequency[channel])
        counts = np.histogram2d(v_metres.ravel() / wave, u_metres.ravel() / wave, edges)[0]
        beam = np.exp(-((np.pi * wave / 600 * np.hypot.outer(centres, centres)) ** 2) / np.log(16))
        kelvin = np.fft.fftshift(np.fft.fft2(seen.SKY[channel])) / (40 * step) ** 2
        jansky = kelvin * 2 * 1.380649e-23 / wave**2 / 1e-26
        full = (counts > 300) & (np.hypot.outer(centres, centres) > 0)
        seconds = counts[full] * 3600
        ratios += [np.abs(jansky / beam)[full] ** 2 / (2000**2 / (2 * width * seconds))]
    assert np.concatenate(ratios).mean() == pytest.approx(1, abs=0.04)
    assert float((seen.SKY**2).mean() / (seen.noise_rms**2).mean()) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("array", ["ska-low-aa4", "ska-low-aastar"])
def test_the_spectrum_of_the_images_is_that_of_the_sky(array):
    def power(k):
        return 1e-2 * np.hypot(k, 0.1) ** -1.5

    box = cone(gaussian((48, 48, 96), 4.0, power, 1))
    seen = xr.concat([box] * 2, "split", data_vars="all").ska.observe(array, taper=4000, hours=5000)
    assert not np.allclose(*seen.SKY)
    options = {"bins": [0.1, 0.15, 0.2, 0.3, 0.4], "k_par": (0, 0.15)}
    found, truth = seen.ska.pspec(cross="split", **options), box.ska.pspec(**options)
    assert found.beam_window[-1] < 0.8
    np.testing.assert_allclose(found.power / found.beam_window, truth.power, rtol=0.1)


def test_the_wedge_goes_and_the_window_stays():
    box = cone(gaussian((32, 32, 128), 4.0, lambda k: 1 + 0 * k, 2))
    whole, cut = (box.ska.observe(noise=False, wedge=wedge) for wedge in (False, 30))
    frequency, pixel = whole.frequency.values, np.radians(float(whole.x[1] - whole.x[0]))
    taper = np.hanning(len(frequency))[:, None, None]
    before, after = (np.abs(np.fft.fftn(cube.SKY.values * taper)) ** 2 for cube in (whole, cut))
    delay = np.abs(np.fft.fftfreq(len(frequency), frequency[1] - frequency[0]))[:, None, None]
    edge = 0.5 * np.hypot.outer(*[np.fft.fftfreq(32, pixel)] * 2) / frequency.mean()
    inside, outside = delay < 0.9 * edge - delay[2], delay > 1.1 * edge + delay[2]
    assert after[inside].sum() < 1e-3 * before[inside].sum()
    assert after[outside].sum() == pytest.approx(before[outside].sum(), rel=0.01)
    assert cut.ska.pspec(bins=2).attrs["signal_loss"] == "uncorrected"
    noisy = box.assign(SKY=0 * box.SKY).ska.observe(wedge=30)
    assert float((noisy.SKY**2).mean() / (noisy.noise_rms**2).mean()) == pytest.approx(1, abs=0.05)


def test_foregrounds_dwarf_the_signal_and_can_be_cleaned():
    box = cone(gaussian((32, 32, 64), 4.0, lambda k: 1e-2 + 0 * k, 3).astype("f4"))
    seen = box.ska.observe(foregrounds=True, components=True)
    hi, bright, noise = seen.COMPONENTS
    assert bright.std() > 1000 * hi.std()
    np.testing.assert_allclose(seen.SKY, hi + bright + noise, atol=1e-9)
    np.testing.assert_allclose(box.ska.observe().SKY, hi + noise, atol=1e-6)
    assert xr.corr(seen.ska.clean(n_modes=7).SKY, hi + noise) > 0.9


def test_the_truth_comes_on_the_same_voxels():
    box = xs.box(np.zeros((32, 32, 40)), size=(128, 128, 160), redshift=8)
    neutral = 1.0 * (np.sqrt((box.x - 80) ** 2 + (box.y - 50) ** 2 + (box.z - 100) ** 2) > 30)
    box = box.assign(neutral_fraction=neutral, SKY=(20 * neutral).assign_attrs(units="mK"))
    seen = box.ska.observe(channel_width=0.3 * u.MHz, noise=False)
    ionised = 1 - seen.neutral_fraction
    r = xr.DataArray(distances(seen), dims="frequency")
    voxel = np.radians(float(seen.x[1] - seen.x[0])) ** 2 * r**2 * np.abs(np.gradient(r))
    assert float((ionised * voxel).sum()) == pytest.approx(64 * float((1 - neutral).sum()), 1e-3)
    places = r * np.radians(seen.x), r * np.radians(seen.y), r - Planck18.comoving_distance(8).value
    centre = [float((place * ionised).sum() / ionised.sum()) for place in places]
    np.testing.assert_allclose(centre, [16, -14, 20], atol=0.5)
    assert xr.corr(seen.SKY, ionised - ionised.mean(["x", "y"])) < -0.9
    assert seen.SKY.units == "mK"
    assert float(seen.noise_rms.mean()) == pytest.approx(5, rel=0.3)


def test_missing_slices_stay_missing():
    values = np.random.default_rng(0).normal(size=(12, 12, 30))
    values[:, :, 10:15] = np.nan
    blank = cone(values, 12.0).ska.observe(**ARRAY).SKY.isnull().mean(["x", "y"])
    assert set(blank.values) == {0, 1}
    assert blank.sum() in (4, 5)


@pytest.mark.parametrize(
    ("redshift", "options", "message"),
    [
        (None, {}, "no redshift"),
        (8, {"telescope": "meerklass-l"}, "only an interferometer"),
        (8, {"hours": 0}, "hours"),
        (8, {"hour": 10}, "did you mean 'hours'"),
        (8, {"track": 14}, "elevation"),
        (8, {"channel_width": 0.1}, "channel_width"),
        (8, {"channel_width": 1e8}, "channel_width"),
        (8, {"foregrounds": True, "wedge": True}, "one or the other"),
        (8, {"foregrounds": {"dust": None}}, "foreground 'dust'"),
        (8, {"taper": 10}, "no baseline"),
        (40, {}, "sensitivity"),
    ],
)
def test_bad_input_is_refused(redshift, options, message):
    with pytest.raises(xs.InputError, match=message):
        xs.box(np.ones((8, 8, 8)), size=100, redshift=redshift).ska.observe(**options)
