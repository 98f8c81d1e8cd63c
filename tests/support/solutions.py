"""Arrays with known gains, studies of their calibration, and the contract's calls for it."""

from functools import cache

import numpy as np
import xarray as xr
from scipy.signal.windows import blackmanharris

import xska21 as xs
from xska21.core.visibilities import baseline_vectors, pairs_of
from xska21.geometry.baselines import redundant_groups
from xska21.geometry.frames import to_vectors
from xska21.instrument.rotation import ground_axes

HEXAGON, FOUR = xs.instrument.hexagon(2), ["XX", "XY", "YX", "YY"]
FREQUENCY = 150e6 + 2.5e5 * np.arange(24)
SKY = xs.sky.point_sources(
    [0, 3, 357, 1], [-30, -32, -28, -35], [40, 20, 25, 10], spectral_index=-1
)
HERA = "zen.2458098.45361.HH_downselected.uvh5", "zen.2458098.45361.HH.omni_downselected.calfits"


def observed(array=HEXAGON, **options):
    usual = {"sky": SKY, "frequency": FREQUENCY, "n_times": 4, "gains": True, "noise": False}
    return xs.simulate.visibilities(array, **usual | {"chunks": None} | options)


def error(calibrated, truth):
    """The rms of what is not flagged, over that of the truth."""
    difference = (calibrated.VISIBILITY - truth.VISIBILITY).where(~calibrated.FLAG)
    return float(np.sqrt((abs(difference) ** 2).mean() / (abs(truth.VISIBILITY) ** 2).mean()))


def redundant_chi_squared(ds):
    """(time, frequency, polarization): the scatter in each group, weighted by the autos if any."""
    (_, one, other), values = pairs_of(ds), ds.VISIBILITY.values.astype(complex)
    weight = np.where(ds.FLAG | (values == 0), 0.0, ds.WEIGHT.astype(float))
    if (own := one == other).any():
        autos = values[:, own][:, np.argsort(one[own])].real
        exposure = ds.attrs["channel_width"] * ds.attrs["integration_time"]
        weight = weight * exposure / (autos[:, one] * autos[:, other]).clip(1e-30)
    leader, flipped = redundant_groups(baseline_vectors(ds), 1.0)
    values, total = np.where(flipped[:, None, None], values.conj(), values), 0
    for rows in (leader == each for each in np.unique(leader[~own])):
        v, w = values[:, rows], weight[:, rows]
        mean = (w * v).sum(axis=1, keepdims=True) / w.sum(axis=1, keepdims=True).clip(1e-300)
        total = total + (w * abs(v - mean) ** 2).sum(axis=1)
    return total


def hera_chi_squared(folder, **options):
    """Ours and the stored solution's wherever both exist, and the share of its that we have.

    It flags one antenna throughout, which is left out of both.
    """
    raw, stored = (xs.open(folder / "visibilities" / name).compute() for name in HERA)
    stored = stored.assign_coords(antenna_name=raw.antenna_name.values)
    raw = raw.isel(baseline_id=(raw.baseline_antenna1_name != "HH0").values)
    ours, theirs = raw.ska.calibrate(**options), raw.ska.calibrate(gains=stored)
    solved = [~ds.FLAG.values.any(axis=1) for ds in (ours, theirs)]
    both = solved[0] & solved[1]
    return *(redundant_chi_squared(ds)[both] for ds in (ours, theirs)), both.sum() / solved[1].sum()


def leaked_power(smooth, every=1, channels=128):
    """In the EoR window of short baselines, over the signal's, if half the sources are known."""
    array = xs.instrument.layout("ska-low-aastar")
    array = array.select(array.names[::every])
    options = {"frequency": 150e6 + 125e3 * np.arange(channels), "n_times": 1, "polarization": "XX"}
    options |= {"noise": False, "chunks": None}
    raw = xs.simulate.visibilities(array, gains=True, signal=None, **options)
    model = xs.simulate.true_sources(raw).isel(source=slice(100))
    signal = xs.simulate.visibilities(array, n_sources=0, max_baseline=100, **options)
    short = np.linalg.norm(baseline_vectors(raw), axis=1) <= 100
    window = np.abs(np.abs(np.fft.fftfreq(channels, 125e3)) - 9e-7) < 2e-7

    def power(ds):
        spectra = np.fft.fft(ds.VISIBILITY.values[..., 0] * blackmanharris(channels) ** 1.5)
        return np.mean(np.abs(spectra[..., window]) ** 2)

    calibrated = raw.ska.calibrate(sky=model, smooth=smooth)
    return power(calibrated.isel(baseline_id=short)) / power(signal)


def screen_trial(seed, antennas=12, directions=8, times=3, noise=2e-4):
    """TEC toward some calibrators, five other directions, and the true TEC toward those."""
    rng, site = np.random.default_rng(seed), (116.76, -26.82, 0.0)
    positions = np.c_[rng.normal(0, 6e3, (antennas, 2)), np.zeros(antennas)]
    seconds = 1.8e9 + 3600.0 * np.arange(times) / times
    ra, dec = rng.uniform(-3, 3, (2, directions + 5)) + np.array([[340], [-35]])
    local = to_vectors(ra, dec) @ ground_axes(seconds, site).swapaxes(1, 2)
    tec = xs.instrument.Ionosphere().screen((seed,)).tec(positions, local, seconds)
    measured = tec[..., :directions] + rng.normal(0, noise, (times, antennas, directions))
    errors = np.full(measured.shape, noise * 2**0.5) * (np.arange(antennas) > 0)[:, None]
    dims, array = ("time", "antenna_name", "direction"), xs.instrument.layout(positions, site=site)
    coords = xs.instrument.load_array(array, diameter=38).coords(FREQUENCY[:1])
    ds = xr.Dataset(
        {"tec": (dims, measured - measured[:, :1]), "tec_error": (dims, errors)}, coords
    )
    ds = ds.assign_coords(
        time=seconds, ra=(dims[2], ra[:directions]), dec=(dims[2], dec[:directions])
    )
    return (
        ds,
        {"ra": ra[directions:], "dec": dec[directions:]},
        (tec - tec[:, :1])[..., directions:],
    )


def screen_pulls(seeds, **options):
    """The errors of predictions over their stated ones, and their rms over that of the TEC."""
    pulls, shares = [], []
    for known, targets, truth in (screen_trial(seed, **options) for seed in seeds):
        found = known.ska.fit_screen(**targets)
        pulls.append((found.tec.values - truth)[:, 1:] / found.tec_error.values[:, 1:])
        shares.append(np.std(found.tec.values - truth) / truth.std())
    return np.ravel(pulls), np.mean(shares)


@cache
def sample():
    errors = {"leakage": 0.03, "delay": 1e-9}
    options = {"n_times": 2, "noise": True, "autos": True, "polarization": FOUR, "sefd": 300}
    ds = observed(gains=errors, reflections={"delay": (9e-7, 1.2e-6)}, **options)
    ds["FLAG"] = ds.FLAG | (np.random.default_rng(0).random(ds.FLAG.shape) < 0.02)
    return ds.drop_dims("jones"), ds.true_gain


def cube():
    rng = np.random.default_rng(0)
    extras = {"flag": rng.random((3, 6, 6)) < 0.1, "weight": np.ones((3, 6, 6))}
    sky = rng.normal(size=(3, 6, 6))
    return xs.cube(sky, frequency=FREQUENCY[:3], pixel_size=0.5, center=(0, -30), **extras)


def screen(ds):
    tec = ds.ska.calibrate(gains=sample()[1]).ska.fit_tec(offset=False)
    return tec.ska.fit_screen(ra=[1, 2], dec=-30, slope=5 / 3).assign(clock=tec.clock)


SAMPLES = {"raw visibilities": lambda: sample()[0], "sky for an array": cube}
CALLS = {
    "calibrate-table": lambda ds: ds.ska.calibrate(gains=sample()[1]),
    "calibrate-stefcal": lambda ds: ds.ska.calibrate(sky=SKY, jones="full", interval=np.inf),
    "calibrate-redundant": lambda ds: ds.ska.calibrate("redundant", interval=np.inf),
    "calibrate-reflections": lambda ds: ds.ska.calibrate("reflections", min_snr=3),
    "subtract-sky": lambda ds: ds.ska.subtract(SKY),
    "fit_screen": screen,
    "observe-array": lambda ds: ds.ska.observe(HEXAGON, n_times=1),
}
CASES = [(call, "sky for an array" if "observe" in call else "raw visibilities") for call in CALLS]
EXEMPT = {
    ("observe-array", "test_further_dimensions_are_looped_over"): "it observes Stokes I alone",
}
