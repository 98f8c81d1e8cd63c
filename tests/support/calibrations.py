"""Scans whose gains are known, for the tests and the benchmarks of calibration."""

from functools import cache

import numpy as np
import xarray as xr

import xska21 as xs


@cache
def _model(field):
    return xs.simulate.survey("meerklass-l", noise=False, **dict(field))[["SKY"]].compute()


def options_for(name, scan):
    """What the contract calls each method with, on its scan."""
    from tests.support.waterfalls import FIELD

    if name == "sky":
        return {"sky": _model(tuple(FIELD.items()))}
    if name == "source":
        brightest = scan.isel(time=~scan.noise_diode.values).SPECTRUM.median("frequency")
        at = brightest.isel(antenna_name=0).isel(time=int(brightest[:, 0].argmax("time")))
        return {"ra": float(at.ra), "dec": float(at.dec), "flux": 4.0, "slew": 1e6}
    if name == "given":
        return {
            "gains": xr.ones_like(scan.frequency).drop_attrs(deep=False) * np.linspace(0.9, 1.1, 32)
        }
    return {}
