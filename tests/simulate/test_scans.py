import erfa
import numpy as np
import pytest
import xarray as xr
from scipy import ndimage, signal

import xska21 as xs
from tests.support import simulations
from tests.support.simulations import NO_SKY


def only(**options):
    """One dish, with no sky and no effect but those given."""
    plain = {"n_dishes": 1, "channels": 32, "noise": False, "systematics": False, **NO_SKY}
    return xs.simulate.scan(chunks=None, **plain | options)


def part(scan, name):
    return scan.COMPONENTS.sel(component=name).values


@pytest.mark.parametrize("strategy", ["raster", "random"])
@pytest.mark.parametrize("name", ["meerklass-l", "fast", "bingo"])
def test_the_pointing_agrees_with_erfa_and_keeps_to_the_field(name, strategy):
    design = xs.simulate.preset(name)
    scan, site = xs.simulate.scan(name, strategy=strategy, channels=2), design.telescope
    ra, dec, latitude = (
        np.radians(scan.ra.values),
        np.radians(scan.dec.values),
        np.radians(site.latitude),
    )
    hour = erfa.era00(2440587.5, scan.time.values / 86400) + np.radians(site.longitude) - ra
    azimuth, elevation = erfa.hd2ae(hour, dec, latitude)
    np.testing.assert_allclose(scan.elevation, np.degrees(elevation), atol=1e-6)
    for found, wanted in (
        (scan.azimuth, azimuth),
        (scan.parallactic_angle, erfa.hd2pa(hour, dec, latitude)),
    ):
        np.testing.assert_allclose(
            np.exp(1j * np.radians(found.values)), np.exp(1j * wanted), atol=1e-5
        )
    assert (np.diff(scan.time) >= design.interval).all()
    assert scan.elevation.min() >= site.lowest_elevation
    np.testing.assert_allclose([scan.dec.min(), scan.dec.max()], design.dec, atol=0.1)
    assert (np.ptp(scan.elevation.values) < 1e-6) == (strategy == "raster")


def test_a_raster_sweeps_at_its_speed_as_the_field_rises_and_then_sets():
    scan = only(elevation=40, speed="3 arcmin/s")
    np.testing.assert_allclose(scan.elevation, 40)
    step = np.median(np.abs(np.diff(scan.azimuth))) * np.cos(np.radians(40))
    assert step == pytest.approx(0.1)
    assert ((scan.azimuth < 180) == (scan.scan_number == 0)).all()
    assert only(hours=7).sizes["time"] == 7 * 1800


def test_with_no_effects_a_scan_is_the_system_temperature():
    scan = only(synchrotron=xs.sky.Synchrotron(amplitude=0), cmb=xs.sky.CMB())
    wanted = simulations.meerkat_noise(scan.frequency.values, 0.5, 1, 1)
    np.testing.assert_allclose(
        scan.SPECTRUM[:, 0], np.broadcast_to(wanted, scan.SPECTRUM[:, 0].shape), rtol=1e-7
    )
    assert not scan.RFI_MASK.any()


@pytest.mark.parametrize(
    ("knee", "alpha", "beta"), [(0.01, 1, 0.25), (0.05, 1.6, 0.5), (0.02, 1, 1)]
)
def test_flicker_has_its_knee_and_both_of_its_slopes(knee, alpha, beta):
    scan = only(
        n_dishes=6, channels=128, noise=True, flicker={"knee": knee, "alpha": alpha, "beta": beta}
    )
    scan = scan.isel(time=scan.scan_number == 0)
    frequency, pink = signal.welch(part(scan, "flicker"), 0.5, nperseg=512, axis=0)
    white = signal.welch(part(scan, "noise"), 0.5, nperseg=512, axis=0)[1][4:-1].mean()
    ratio = pink.mean(axis=(1, 2)) / white / (knee / frequency.clip(1e-9)) ** alpha
    np.testing.assert_allclose(
        [run.mean() for run in np.split(ratio[4:-1], [12, 60])], 1, atol=0.12
    )
    steps = np.diff(part(scan, "flicker") / part(scan, "receiver"), axis=0)
    delay = np.mean(
        np.abs(np.fft.rfft(steps * signal.get_window("blackman", 128))) ** 2, axis=(0, 1)
    )
    slope = np.polyfit(np.log(np.arange(8, 60)), np.log(delay[8:60]), 1)[0]
    assert slope == pytest.approx(-(1 - beta) / beta, abs=0.06)
    assert abs(np.corrcoef(steps[:, 0].ravel(), steps[:, 1].ravel())[0, 1]) < 0.08


def test_gain_drifts_as_a_cubic_and_bandpass_errors_are_smooth():
    drift = only(n_dishes=64, channels=2, gain_drift={"rms": 0.02}, passes=1).GAIN
    assert np.sqrt(((drift - 1) ** 2).mean()) == pytest.approx(0.02, rel=0.15)
    time = np.linspace(-1, 1, drift.sizes["time"])
    assert np.polyfit(time, drift[:, :, 0], 3, full=True)[1].max() < 1e-20
    error = only(n_dishes=64, band=(9e8, 1.4e9), channels=50, bandpass=True, interval=600).GAIN - 1
    assert error.std() == pytest.approx(1e-3, rel=0.06)
    assert xr.corr(error, error.shift(frequency=2)) == pytest.approx(np.exp(-0.5), abs=0.05)
    assert len(np.unique(error[:, 0, 0])) == 2


def test_standing_waves_move_with_elevation():
    waves = xs.instrument.StandingWaves(amplitude=0.002, period=10e6, sag=0.05)
    scan = only(band=(900e6, 1000e6), channels=100, strategy="random", standing_waves=waves)
    wave = np.fft.rfft(scan.GAIN.values[:, 0] - 1)[:, 10] / 50
    np.testing.assert_allclose(np.abs(wave), 0.002, rtol=0.01)
    path = 2 * 0.05 * np.sin(np.radians(scan.elevation.values))
    assert np.ptp(path) > 0.01
    np.testing.assert_allclose(
        np.angle(wave / wave[0]), 2 * np.pi * 950e6 * (path - path[0]) / 299792458, atol=0.01
    )


def test_the_ground_is_brighter_low_down_and_the_diode_keeps_time():
    scan = only(strategy="random", ground={"skyline": 0, "index": 0}, diode=True)
    wanted = 3 * np.exp(np.cos(np.radians(scan.elevation)) - np.sqrt(0.5))
    np.testing.assert_allclose(part(scan, "ground")[:, 0, 7], wanted)
    np.testing.assert_array_equal(part(scan, "diode")[:, 0, 7], 10.0 * scan.noise_diode)
    assert np.median(np.diff(scan.time[scan.noise_diode])) == 20
    with pytest.raises(xs.InputError, match="multiples of the 3 s"):
        xs.simulate.scan(interval=3)


def test_interference_and_the_diode_compress_every_channel():
    effects = {
        "rfi": True,
        "satellites": True,
        "diode": True,
        "nonlinearity": {"compression": 0.01},
    }
    scan = only(band=(1150e6, 1250e6), channels=100, n_dishes=2, **effects)
    extra = sum(part(scan, name) for name in ("rfi", "satellites", "diode"))
    load = (extra / simulations.meerkat_noise(scan.frequency.values, 0.5, 1, 1)).mean(axis=-1)
    np.testing.assert_allclose(
        scan.GAIN, np.broadcast_to(1 / (1 + 0.01 * load[..., None]), extra.shape)
    )
    np.testing.assert_array_equal(
        scan.RFI_MASK, (extra - part(scan, "diode")) * scan.WEIGHT.values**0.5 > 0.5
    )


@pytest.mark.parametrize("kind", ["narrow", "broad", "drifting", "faint"])
def test_each_kind_of_interference_has_its_shape_and_is_all_in_the_mask(kind):
    rates = dict.fromkeys(("narrow", "broad", "drifting", "faint"), 0) | {kind: 4}
    scan = only(channels=400, n_dishes=2, rfi=rates, passes=1)
    brightness = part(scan, "rfi") * scan.WEIGHT.values**0.5
    np.testing.assert_array_equal(scan.RFI_MASK, brightness > 0)
    np.testing.assert_array_equal(*scan.RFI_MASK.values.swapaxes(0, 1))
    found = ndimage.find_objects(ndimage.label(scan.RFI_MASK[:, 0], np.ones((3, 3)))[0])
    samples, channels = np.median([[run.stop - run.start for run in box] for box in found], axis=0)
    level = np.median(brightness[brightness > 0])
    assert {
        "narrow": channels <= 3 and samples > 30 and level > 10,
        "broad": channels >= 40 and samples <= 5 and level > 5,
        "drifting": channels >= 10 and samples > 20 and level > 10,
        "faint": channels == 1 and samples > 300 and 1 <= level <= 3,
    }[kind]


def test_a_satellite_crosses_the_beam_at_its_orbital_rate_with_the_gain_of_the_dish():
    from xska21.instrument.satellites import _SYSTEMS
    from xska21.instrument.strategy import Track, zenith_at

    telescope = xs.instrument.load_telescope("meerklass-l")
    day = 1798761600.0 + np.arange(0, 43200, 60)
    orbit = _SYSTEMS["GLONASS"].positions(day)[0]
    turned = np.arccos(orbit[0] @ orbit[1] / 25510**2)
    assert 2 * np.pi / turned / 60 == pytest.approx(11.26, abs=0.01)
    offset = orbit - 6371 * zenith_at(day, telescope)
    best = np.argmax(np.sum(offset * zenith_at(day, telescope), axis=1))
    aim = offset[best] / np.linalg.norm(offset[best])

    class Staring:
        def passes(self, *_):
            yield Track(day[best] + np.arange(-300, 301, 2), np.tile(aim, (301, 1)))

    scan = only(
        band=(1241e6, 1251e6),
        channels=11,
        strategy=Staring(),
        passes=1,
        satellites=True,
        beam="gaussian",
    )
    seen = part(scan, "satellites")[:, 0, 5]
    gain = 4 * np.pi / (1.1331 * (1.16 * 299792458 / 1246e6 / 13.5) ** 2)
    assert seen.argmax() == 150
    assert seen.max() == pytest.approx(2e-16 / 5.11e6 * gain / 2.761298e-23, rel=0.02)
    assert 100 < 2 * (seen > seen.max() / 2).sum() < 140


def test_dishes_are_blank_outside_their_band():
    scan = xs.simulate.scan(
        "ska-mid-band1-aa4", n_dishes=3, channels=7, nside=8, ra=(0, 20), chunks=None
    )
    deaf = (scan.antenna_name == "dish2") & (scan.frequency < 544e6)
    assert deaf.any()
    assert (scan.SPECTRUM.isnull() == deaf).all()
    assert ((scan.WEIGHT == 0) == deaf).all()


@pytest.mark.parametrize("lazy", [False, True])
def test_anyones_sky_can_be_scanned(lazy):
    design = {"channels": 4, "dec": (-40, -20)}
    effects = {"n_dishes": 1, "beam": "gaussian", "systematics": False, "noise": False, "passes": 1}
    sky = xs.simulate.sky(chunks="auto" if lazy else None, **design)
    found = sky.ska.observe("meerklass-l", scan=True, **effects)
    assert (found.SPECTRUM.chunks is not None) == lazy
    wanted = xs.simulate.scan(like=sky, **effects)
    inner = (np.abs(found.ra - 345) < 8) & (np.abs(found.dec + 30) < 6)
    np.testing.assert_allclose(found.SPECTRUM[inner], wanted.SPECTRUM[inner], atol=1e-4)
    outside = simulations.pixels_of(sky, found.ra.values, found.dec.values) < 0
    assert outside.any()
    np.testing.assert_array_equal(found.SPECTRUM[:, 0, 0].isnull(), outside)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "uniform"}, "has no track"),
        ({"passes": 2, "hours": 3}, "either passes= or hours="),
        ({"flicker": {"kne": 1}}, "did you mean 'knee'"),
        ({"fliker": None}, "did you mean 'flicker'"),
        ({"flicker": 0.1}, "must be Flicker"),
        ({"dec": (62, 70)}, "never rises"),
    ],
)
def test_an_impossible_scan_is_refused(options, message):
    with pytest.raises(xs.InputError, match=message):
        xs.simulate.scan(**options)


def test_a_band_above_the_line_has_satellites_and_no_hi():
    design = {"band": (1550e6, 1600e6), "channels": 10}
    assert not xs.simulate.component("hi", **design).SKY.any()
    assert only(hi=xs.sky.HI(), satellites=True, **design).RFI_MASK.mean() > 0.1
