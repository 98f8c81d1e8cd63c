"""A sky to subtract from a scan, such that what is left has the spectrum of the whole noise.

A map takes some of the noise with it. The map of the data plus mock noise takes the same, and
gives back as much.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.fft
import xarray as xr
from scipy.ndimage import uniform_filter1d

from xska21.core.graph import Solution, solve
from xska21.geometry.slopes import Centres
from xska21.mapmaking.equations import Equations, Maps, Sampling
from xska21.mapmaking.methods import GLS
from xska21.mapmaking.passes import Passes
from xska21.mapmaking.sample import Sample
from xska21.mapmaking.series import Series
from xska21.mapmaking.solving import Common, Plan

dct, idct = (partial(transform, norm="ortho") for transform in (scipy.fft.dct, scipy.fft.idct))
# The colour of drifts is measured in sums of so many samples, over so many neighbouring cosines.
_SLOW, _COSINES = 16, 5


def sky_to_subtract(scan: xr.Dataset, pixels: xr.Dataset) -> tuple[xr.Dataset, Solution]:
    """``scan`` with the coordinates of a `Series`, and the (plane, pixel, channel) sky."""
    passes = Passes(scan.assign_coords(split_number=0), pixels, _plan)
    return passes.scan, solve(_joined, *passes.solved(0, _modes, _slab))


def _plan(sample: Sample, centres: Centres, interval: float, beam: float) -> Plan:
    return replace(GLS().plan(sample, centres, interval, beam), added=_mock_noise)


def _mock_noise(series: Series, plan: Plan, rng: np.random.Generator) -> np.ndarray:
    def drawn(part: Series, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return Sampling.of(part, plan.noise.white[kinds]).mock(plan.noise.drifts[kinds], rng)

    modes = plan.noise.modes
    amplitudes, rest = modes.part(series)
    white, whole = drawn(rest, plan.of_rest(rest.values.shape[1]))
    drifts = idct(dct(whole - white) * _colour(rest, white, modes.shapes))
    own = modes.part(replace(series, values=white + drifts))[1].values
    return own + drawn(amplitudes, plan.of_modes)[1] @ modes.shapes.T


def _colour(rest: Series, white: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """The rms of its drifts in each cosine along the band, over their rms in all."""

    def slow_power(values: np.ndarray) -> np.ndarray:
        sums = np.add.reduceat(values * (rest.weight > 0), np.arange(0, len(values), _SLOW))
        return np.sum(dct(sums) ** 2, axis=0)

    free = 1 - np.sum(dct(np.linalg.qr(shapes)[0].T) ** 2, axis=0)
    smooth = partial(uniform_filter1d, size=_COSINES)
    excess = smooth(slow_power(rest.values) - free * slow_power(white).mean()).clip(0)
    excess /= smooth(free).clip(0.1)
    return np.sqrt(excess / (np.average(excess, weights=free) or 1.0))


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
