"""Scans whose gains are known, for the tests and the benchmarks of calibration."""

from functools import cache

import numpy as np
import xarray as xr

import xska21 as xs

HERTZ = np.linspace(1000e6, 1063e6, 64)
DIODE, SYSTEM = 10.0, 20.0
#: The relative noise of two polarisations in 1 MHz and 1 s.
NOISE = 2e6**-0.5


@cache
def sky_model(preset, **options):
    model = xs.simulate.survey(preset, noise=False, **options)[["SKY"]]
    # The contract first asks for it where the default scheduler refuses to compute.
    return model.compute(scheduler="synchronous")


def options_for(name, scan):
    """What the contract calls each method with, on its scan."""
    from tests.support.waterfalls import FIELD

    if name == "sky":
        return {"sky": sky_model("meerklass-l", **FIELD)}
    if name == "source":
        level = scan.SPECTRUM.isel(antenna_name=0).median("frequency")
        at = level[int(level.where(~scan.noise_diode).argmax("time"))]
        return {"ra": float(at.ra), "dec": float(at.dec), "flux": 4.0, "slew": 1e6}
    if name == "given":
        slope = np.linspace(0.9, 1.1, scan.sizes["frequency"])
        return {"gains": xr.DataArray(slope, {"frequency": scan.frequency.values})}
    return {}


def simulated(preset, seed, **options):
    """A raw scan in memory, flagged where it truly has interference."""
    scan = xs.simulate.scan(preset, seed=seed, **options).drop_dims("component")
    return scan.assign(FLAG=scan.RFI_MASK).compute()


def real_bandpass(channels, seed=0):
    """Counts per K, with steep edges, a ripple and 3% of scatter from channel to channel."""
    x, rng = np.linspace(-1, 1, channels), np.random.default_rng(seed)
    shape = (1 + 0.3 * x + 0.05 * np.sin(40 * x)) / (1 + (x / 0.85) ** 40)
    return xr.DataArray(3e7 * shape * rng.normal(1, 0.03, channels), dims="frequency")


def in_counts(scan, seed=0):
    """``scan`` through `real_bandpass`, with a dead and a stuck channel, zeros and infinities."""
    factor, rng = real_bandpass(scan.sizes["frequency"], seed), np.random.default_rng(seed)
    values = (scan.SPECTRUM * factor).values
    values[..., 7], values[..., 20] = 0, 5e8
    spoilt = rng.random(values.shape) < 0.003
    values[spoilt] = rng.choice([0, np.inf, -np.inf, np.nan], spoilt.sum())
    spectrum = (scan.SPECTRUM.dims, values, {"units": "counts"})
    return scan.assign(SPECTRUM=spectrum, GAIN=scan.GAIN * factor)


def plain_scan(gain=1.0, sky=0.0, *, time=None, on=None, noise=NOISE, seed=0, dec=-30.0):
    """d = gain (system + sky + diode) (1 + noise), written out with no simulator."""
    time = np.arange(1200.0) if time is None else time
    on = np.arange(len(time)) % 10 == 4 if on is None else on
    total = (SYSTEM + sky + DIODE * on[:, None]) * np.ones(len(HERTZ))
    values = gain * total * np.random.default_rng(seed).normal(1, noise, total.shape)
    place = {"time": time, "frequency": HERTZ, "ra": 0 * time + 20, "dec": 0 * time + dec}
    scan = xs.scan(values, noise_diode=on, units="count", **place)
    truth = np.broadcast_to(gain, total.shape)[:, None]
    return scan.assign(GAIN=(scan.SPECTRUM.dims, truth)).assign_attrs(diode_temperature=DIODE)


def gain_errors(calibrated):
    """The relative error of every unflagged sample's gain."""
    return (calibrated.gain / calibrated.GAIN - 1).values[~calibrated.FLAG.values]


def spectrum_shifts(scan, n_modes):
    """How far the cleaned cross-spectrum moves from that with the true gains, over its error.

    Both have the same flags. ``reference`` is the true gains' own power over its error.
    """
    solved = scan.ska.calibrate()
    given = scan.assign(FLAG=solved.FLAG).ska.calibrate(gains=scan.GAIN)
    true, found = (
        each.ska.make_map(splits="dish").ska.clean(n_modes=n_modes).ska.pspec(cross="split", bins=8)
        for each in (given, solved)
    )
    shifts = (found.power - true.power) / true.error
    return shifts.assign_coords(reference=true.power / true.error)
