"""Flagging navigation satellites by the ripple that their sidebands put across the band."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import xarray as xr
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.spatial import KDTree

from xska21.core.backend import to_host
from xska21.core.block import Block
from xska21.core.diode import diode_on
from xska21.core.graph import part_of, solve
from xska21.core.model import Kind, good_values
from xska21.core.options import Model, Number
from xska21.core.timing import sampling_interval, seconds_of, stretches
from xska21.core.waterfalls import Tile, Tiling, reduce_tiles
from xska21.geometry.pointing import directions_of
from xska21.rfi.fitting import ROUNDING, is_positive, levels, states_of
from xska21.rfi.method import METHODS, Threshold
from xska21.rfi.robust import SIGMA_PER_MEDIAN, running_median

# In Hz: the chip rate of the wide signals, how far their sidebands reach, and the band of one fit.
_PERIOD, _REACH, _WIDEST = 10.23e6, (850e6, 1900e6), 64e6
_WINDOWS, _MARGIN, _STEADY = (1, 4, 16), 5, 129
_FEWEST_TIMES, _MOST_TIMES = 64, 4096
_BEAMS, _WIDEST_BEAM = 1.5, 1.5
# In degrees a second: half a satellite's speed among the stars, since a scan may follow it.
_SLOWEST = 0.25 / 60


@METHODS.register("navigation")
@dataclass(frozen=True)
class Navigation(Model):
    """Flag the times when all dishes together see a ripple of 10.23 or 5.115 MHz, a band at a time.

    Far from its carrier, that is what a satellite's signal looks like. It is too smooth to stand
    out from a background, and it returns to the same part of the sky each night.

    Parameters
    ----------
    threshold
        The significance that the ripple needs, over 1, 4 or 16 samples.
    radius
        In sidelobes it is too faint to find, yet as bright as the HI. So flags spread by so many
        degrees on the sky, and by four minutes for each. By default 1.5 times ``beam_fwhm``, which
        is taken as 1.5° if the scan has none.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("scan",)
    threshold: Threshold = 5.0
    radius: Annotated[float | None, Number("deg", least=0)] = None

    def flag(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` with a ``FLAG`` for every value."""
        missing, frequency = ~good_values(data).variable, data.frequency.values
        width = sampling_interval(frequency)
        if not 0 < 3 * width < _PERIOD or frequency[-1] < _REACH[0] or frequency[0] > _REACH[1]:
            return data.assign(FLAG=missing)
        tiling = Tiling.of(data, stretches(data), times=_MOST_TIMES, channels=int(_WIDEST / width))
        fired = data.assign_coords(firing=diode_on(data))
        ripples = reduce_tiles(fired, tiling, _ripple, labels=["firing"])
        places = _places(data, self.radius)

        def passing(time: int, band: int) -> np.ndarray:
            dishes = (ripples[time, row, band] for row in range(len(tiling.rows)))
            found = solve(_Passes, self.threshold, places[tiling.times[time]], *dishes)
            shape = (tiling.chunks[0][time], 1)
            flags = part_of(found, "flags", shape, data.SPECTRUM.data, bool)
            return np.broadcast_to(flags, (shape[0], tiling.chunks[2][band]))

        bands, times = range(len(tiling.channels)), range(len(tiling.times))
        flags = np.concatenate([np.concatenate([passing(t, b) for b in bands], 1) for t in times])
        return data.assign(FLAG=missing | xr.Variable(("time", "frequency"), flags))


def _places(scan: xr.Dataset, radius: float | None) -> np.ndarray:
    """(time, 4): direction and time, in units of how far the flags spread. NaN if not known."""
    if radius is None:
        radius = _BEAMS * float(np.max(scan.coords.get("beam_fwhm", _WIDEST_BEAM)))
    seconds = seconds_of(scan)
    if not radius:
        return np.full((len(seconds), 4), np.nan)
    pointed = all(k in scan.variables and np.isfinite(scan[k].values).any() for k in ("ra", "dec"))
    directions = directions_of(scan) if pointed else np.ones((len(seconds), 1, 3))
    mean = np.ma.masked_invalid(directions).mean(axis=1).filled(np.nan)
    return np.column_stack([np.degrees(mean), _SLOWEST * (seconds - seconds[0])]) / radius


@np.errstate(all="ignore")
def _ripple(block: Block, tile: Tile) -> np.ndarray:
    """For each time, the weight of the fit; and that times each wave's amplitude."""
    frequency = tile.labels["frequency"].ravel()
    values = np.where(to_host(block.good()), to_host(block.values), np.nan)[:, 0].T
    if np.ptp(frequency) < 3 * _PERIOD or not _REACH[0] < frequency.mean() < _REACH[1]:
        return np.zeros((1, values.shape[1]))
    values = np.log(values) if is_positive(values) else values
    firing = np.broadcast_to(tile.labels["firing"], (values.shape[1], 1, 1))
    states = states_of(firing.ravel())
    values -= levels(values, states, steadied=True)[states.argmax(axis=0)].T
    return _fitted(values, frequency)


def _fitted(values: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    x, width = (frequency - frequency[0]) / np.ptp(frequency), sampling_interval(frequency)
    phases = [2 * np.pi * n * frequency / _PERIOD for n in (1, 2) if 2.5 * n * width < _PERIOD]
    waves = [wave(phase) for phase in phases for wave in (np.cos, np.sin)]
    smooth = np.polynomial.legendre.legvander(2 * x - 1, int(np.ptp(frequency) / _PERIOD) + 2)
    basis, good = np.column_stack([*waves, smooth]), np.isfinite(values).T
    # The taper keeps out the slower ripples of the beam and of standing waves.
    tapered, size = basis * np.sin(np.pi * x)[:, None], basis.shape[1]
    normal = good @ (tapered[:, :, None] * basis[:, None]).reshape(len(x), -1)
    inverse = np.linalg.inv(normal.reshape(-1, size, size) + 1e-9 * np.eye(size))[:, : len(waves)]
    amplitudes = np.einsum("tij,tj->it", inverse, np.where(good, values.T, 0) @ tapered)
    weight = (good.mean(axis=1) > 0.5) / inverse.trace(axis1=1, axis2=2)
    return np.vstack([weight, weight * amplitudes])


class _Passes:
    """The ``flags`` along time, from the `_ripple` of every dish."""

    def __init__(self, threshold: float, places: np.ndarray, *dishes: np.ndarray) -> None:
        weight, *sums = np.sum(dishes, axis=0)
        self.flags, seen = np.zeros(len(weight), bool), weight > 0
        if seen.sum() < _FEWEST_TIMES:
            return
        amplitudes = np.array(sums)[:, seen] / weight[seen]
        # The errors of the levels leave an amplitude too, which changes as channels are flagged.
        amplitudes -= [running_median(each, _STEADY) for each in amplitudes]
        amplitudes *= np.sqrt(weight[seen] / np.median(weight[seen]))
        for window in _WINDOWS:
            means = uniform_filter1d(amplitudes, window, mode="constant")
            noise = max(SIGMA_PER_MEDIAN * np.median(np.abs(means)), ROUNDING)
            found = np.hypot(means[::2], means[1::2]).max(axis=0) > threshold * noise
            self.flags[seen] |= maximum_filter1d(found, _MARGIN)
        # At its brightest, a satellite has had too many channels flagged to be measured.
        self.flags = np.interp(np.arange(len(seen)), np.flatnonzero(seen), self.flags[seen]) > 0
        known = np.isfinite(places).all(axis=1)
        distance, _ = KDTree(places[known & self.flags]).query(
            places[known], distance_upper_bound=1
        )
        self.flags[known] |= np.isfinite(distance)
