"""The contract's calls for the averaging and delay spectra of visibilities."""

from functools import cache

import numpy as np

import xska21 as xs
from tests.support.arrays import hexagon, observation


def drifting(ds):
    """``ds`` as a drift scan, whose values are no longer those of any sky."""
    local = np.column_stack([ds.antenna_east, ds.antenna_north, ds.antenna_up])
    first, second = (
        ds.indexes["antenna_name"].get_indexer(ds[f"baseline_antenna{n}_name"].values) for n in "12"
    )
    uvw = ds.UVW.copy(data=np.broadcast_to(local[second] - local[first], ds.UVW.shape).copy())
    return ds.assign(UVW=uvw).drop_vars(["phase_ra", "phase_dec"])


@cache
def two_nights():
    time = 1.8e9 + np.add.outer([0, 86167.0], 10.0 * np.arange(4)).ravel()
    frequency = np.linspace(150e6, 160e6, 32)
    ds = observation(
        hexagon()[[2, 0, 3, 1]], [(0.1, 0.05, 2.0)], time=time, frequency=frequency, noise=0.1
    )
    rng = np.random.default_rng(3)
    flag = ds.FLAG.copy(data=rng.random(ds.FLAG.shape) < 0.03)
    weight = ds.WEIGHT.copy(data=ds.WEIGHT.values * rng.uniform(0.8, 1.2, flag.shape))
    return drifting(ds.assign(FLAG=flag, WEIGHT=weight))


SAMPLES = {"two nights": two_nights}
CALLS = {
    "stokes": lambda ds: ds.ska.stokes("IV"),
    **{f"average-{m}": lambda ds, m=m: ds.ska.average(m) for m in xs.averaging.METHODS},
}
CASES = [(call, "two nights") for call in CALLS]
EXEMPT = {}
