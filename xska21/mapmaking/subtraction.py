"""A sky to subtract from a scan, such that what is left has the spectrum of the whole noise.

A map takes some of the noise with it. The map of the data plus mock noise takes the same, and
gives back as much.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from xska21.core.graph import Solution, solve
from xska21.geometry.slopes import Centres
from xska21.mapmaking.equations import Equations, Maps
from xska21.mapmaking.methods import GLS
from xska21.mapmaking.passes import Passes
from xska21.mapmaking.sample import Sample
from xska21.mapmaking.solving import Common, Plan


def sky_to_subtract(scan: xr.Dataset, pixels: xr.Dataset) -> tuple[xr.Dataset, Solution]:
    """``scan`` with the coordinates of a `Series`, and the (plane, pixel, channel) sky."""
    passes = Passes(scan.assign_coords(split_number=0), pixels, _plan)
    return passes.scan, solve(_joined, *passes.solved(0, _modes, _slab))


def _plan(sample: Sample, centres: Centres, interval: float, beam: float) -> Plan:
    return replace(GLS().plan(sample, centres, interval, beam), adds_noise=True)


def _modes(common: Common | None, plan: Plan) -> np.ndarray | None:
    return None if common is None else _spread(plan.solve(common.modes, plan.of_modes), plan)


def _slab(equations: Equations | None, modes: np.ndarray, plan: Plan, run: slice) -> np.ndarray:
    if equations is None:
        return np.zeros((3, len(plan.centres.directions), run.stop - run.start))
    rest = _spread(plan.solve(equations, plan.of_rest(run.stop - run.start)), plan)
    return rest + modes @ plan.noise.modes.shapes[run].T


def _spread(maps: Maps, plan: Plan) -> np.ndarray:
    planes, found = np.zeros((3, len(plan.centres.directions), maps.hits.shape[1])), maps.planes
    planes[: len(found), maps.pixels] = found
    return planes


def _joined(*slabs: np.ndarray) -> np.ndarray:
    return np.concatenate(slabs, axis=2)
