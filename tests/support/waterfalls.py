"""Small scans and visibilities, and every call that the contract makes on them."""

from functools import cache

import numpy as np
import xarray as xr

import xska21 as xs
from tests.support.calibrations import options_for
from xska21.core.model import measured

FIELD = {"ra": (0, 5), "dec": (-32, -28), "channels": 32}


def with_gaps(ds, main):
    rng = np.random.default_rng(3)
    flag = rng.random(ds[main].shape) < 0.02
    flag[:, :, 5] = flag[40] = True
    weight = ds.WEIGHT.variable * xr.Variable(ds[main].dims, rng.uniform(0.8, 1.2, flag.shape))
    weight = weight.transpose(*ds[main].dims).copy()
    weight.attrs = ds.WEIGHT.attrs
    return ds.assign(FLAG=(ds[main].dims, flag, {"units": "1"}), WEIGHT=weight)


@cache
def raw_scan():
    scan = xs.simulate.scan("meerklass-l", n_dishes=2, satellites=None, **FIELD)
    start = scan.time.groupby("scan_number").min().sel(scan_number=scan.scan_number)
    early = (scan.time - start).values < 500
    return with_gaps(measured(scan).isel(time=early).compute(), "SPECTRUM")


@cache
def calibrated_scan():
    ds = raw_scan()
    on = xr.Variable("time", ds.noise_diode.values * ds.attrs["diode_temperature"])
    return ds.assign(SPECTRUM=(ds.SPECTRUM - on).assign_attrs(units="K")).drop_vars("noise_diode")


@cache
def visibilities():
    rng = np.random.default_rng(5)
    time, frequency = 10.0 * np.arange(96), np.linspace(150e6, 160e6, 64)
    phase = time[:, None, None] / 400 + np.arange(1, 4)[:, None] * (frequency / 15e6)
    values = 20 * np.exp(2j * np.pi * phase) + rng.normal(size=(*phase.shape, 2)) @ [1, 1j]
    values[20:70, :, 30] += 8
    values[50, 1] += 15
    dims = ("time", "baseline_id", "frequency")
    ds = xr.Dataset(
        {"VISIBILITY": (dims, values, {"units": "Jy"}), "WEIGHT": ((), 1.0, {"units": "Jy-2"})},
        {"time": time, "baseline_id": np.arange(3), "frequency": frequency},
    )
    return with_gaps(ds.assign_coords(cosmology=raw_scan().cosmology.variable), "VISIBILITY")


SAMPLES = {"scan": raw_scan, "calibrated scan": calibrated_scan, "visibilities": visibilities}


def suits(registry, name, kind):
    return kind in getattr(registry[name], "kinds", [kind])


def calibrated(ds, method):
    return ds.ska.calibrate(method, **options_for(method, raw_scan()))


CALLS, CASES = {}, []
for verb, registry, grids in (
    ("flag", xs.rfi.METHODS, ["scan", "visibilities"]),
    ("inpaint", xs.rfi.INPAINTERS, ["calibrated scan", "visibilities"]),
    ("clean", xs.foregrounds.METHODS, ["calibrated scan"]),
    ("calibrate", xs.calibration.METHODS, ["scan"]),
    ("make_map", xs.mapmaking.METHODS, ["calibrated scan"]),
):
    for method in registry:
        call = calibrated if verb == "calibrate" else getattr(xs, verb)
        CALLS[f"{verb}-{method}"] = lambda ds, call=call, method=method: call(ds, method)
        CASES += [
            (f"{verb}-{method}", grid)
            for grid in grids
            if suits(registry, method, grid.split()[-1])
        ]

CALLS |= {"occupancy": xs.occupancy, "fit_noise": xs.fit_noise, "noise": xs.noise_spectrum}
CASES += [("occupancy", "visibilities"), ("fit_noise", "calibrated scan")]
CASES += [("noise", "calibrated scan")]
