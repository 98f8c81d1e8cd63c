"""Studies of the posterior of a scan, against the truth of the simulator."""

import warnings

import numpy as np

import xska21 as xs
from xska21.core.timing import stretches

FIELD = {"ra": (0, 6), "dec": (-32, -28)}
DRIFTING = {"systematics": False, "gain_drift": True}


def simulated(flicker, seed, *, flagged=0.0, band=4, channels=4, dishes=2, field=FIELD, **effects):
    """A scan in some ``channels`` of a ``band`` of so many, and its sky through the beam.

    Half of the flags fall at random, and half in runs of 20 samples.
    """
    design = field | {"seed": seed, "channels": band, "n_dishes": dishes}
    picked = {"frequency": np.linspace(0, band - 1, channels).astype(int)}
    scan = xs.simulate.scan(flicker=flicker, **(DRIFTING | effects), **design)
    scan = scan.drop_vars(["COMPONENTS", "component"]).isel(picked).compute()
    rng, (times, *rest) = np.random.default_rng(seed), scan.SPECTRUM.shape
    share = 1 - np.sqrt(1 - flagged)
    runs = (rng.random((times // 20 + 1, *rest)) < share).repeat(20, axis=0)[:times]
    scan["FLAG"] = scan.RFI_MASK | runs | (rng.random(runs.shape) < share)
    sky = xs.simulate.survey(noise=False, **design)[["SKY"]].isel(picked).compute()
    return scan, sky


def sampled(scan, **options):
    """By chains that may be too short to be called converged."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xs.ConvergenceWarning)
        return xs.inference.gibbs(scan, **options)


def true_gains(scan):
    """(stretch, dish, channel, degree)"""
    found = []
    for run in stretches(scan):
        time, gain = scan.time.values[run], scan.GAIN.values[run]
        across = 2 * (time - time[0]) / np.ptp(time) - 1
        terms = np.polynomial.legendre.legfit(across, gain.reshape(len(time), -1), 3)
        found.append(terms.T.reshape(*gain.shape[1:], 4))
    return np.array(found)


def covered(draws, truth):
    low, high = draws.quantile([0.16, 0.84], ("chain", "draw")).values
    return (low < truth) & (truth < high)


def coverage(flicker, seeds, band=4, **options):
    """The share of 68% intervals that hold the truth, and the rms of the maps' z-scores."""
    found = {}
    for seed in seeds:
        scan, sky = simulated(flicker, seed, band=band, **options)
        chain = {"seed": seed, "chains": 1, "draws": 150, "warmup": 10}
        tree = sampled(scan, reference=sky, **chain)
        spacing = np.diff(xs.simulate.survey(channels=band, **FIELD).frequency[:2]).item()
        truth = flicker | {"white": (2 * spacing * scan.integration_time) ** -0.5}
        gains = covered(tree.posterior.gain, true_gains(scan))
        results = {n: covered(tree.posterior[n], truth[n]) for n in ("knee", "alpha", "white")}
        results |= {"mean gain": gains[..., 0], "drift": gains[..., 1:]}
        for name, values in (results | {"z": tree.maps.z_score.values**2}).items():
            found.setdefault(name, []).append(np.nanmean(values))
    means = {name: float(np.mean(values)) for name, values in found.items()}
    return means | {"z": means["z"] ** 0.5}


def residuals(scan, sky, draws=60):
    """The rms error of each map, over the pixels that all have. `make_map` gets calibrated data."""
    calibrated = scan.ska.calibrate() if scan.noise_diode.any() else scan
    maps = {name: calibrated.ska.make_map(name, like=sky).SKY for name in ("wiener", "gls")}
    options = {"like": sky, "chains": 1, "draws": draws, "warmup": 5}
    maps["gibbs"] = sampled(calibrated, **options).maps.sky_mean
    if scan.noise_diode.any():
        maps["gibbs, raw"] = sampled(scan, **options).maps.sky_mean
    seen = sum(maps.values()).notnull()
    errors = {name: (each - sky.SKY).where(seen) for name, each in maps.items()}
    return {name: float(error.var(("y", "x")).mean() ** 0.5) for name, error in errors.items()}
