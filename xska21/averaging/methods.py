"""The methods of `average`: which samples go together, and how they are first brought in line."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Protocol, runtime_checkable

import numpy as np
import xarray as xr

from xska21.averaging.sums import Alignment, grouped_means
from xska21.core.backend import Array, beside, namespace
from xska21.core.celestial import sidereal_time
from xska21.core.errors import InputError
from xska21.core.options import Model, Number, Switch, Whole
from xska21.core.registry import Registry
from xska21.core.timing import sampling_interval, seconds_of
from xska21.core.visibilities import (
    PHASE_CENTRE,
    baseline_vectors,
    pairs_of,
    phase_centre,
    pointings,
    site_of,
)
from xska21.core.waterfalls import Tile
from xska21.geometry.baselines import SIDEREAL_DAY, later_zenith, redundant_groups
from xska21.geometry.line import lattice_index
from xska21.instrument.beam import SPEED_OF_LIGHT


@runtime_checkable
class Averager(Protocol):
    """An averaging method. Its data ascend, may be lazy, and have every polarisation."""

    def average(self, data: xr.Dataset) -> xr.Dataset:
        """``VISIBILITY``, ``WEIGHT``, ``FLAG`` and ``UVW`` of the averages."""


#: The methods that `average` knows by name.
METHODS: Registry[Averager] = Registry("average", Averager)


@METHODS.register("redundant")
@dataclass(frozen=True)
class Redundant(Model):
    """Average the baselines that have the same vector, either way round. Calibrate first.

    Each group takes the labels of its first pair of antennas by name, and has a ``baseline_count``.

    Parameters
    ----------
    tolerance
        How far, in metres, a member may be from that pair's vector.
    """

    tolerance: Annotated[float, Number("m", above=0)] = 1.0

    def average(self, data: xr.Dataset) -> xr.Dataset:
        """One baseline for each group."""
        order, swap = np.lexsort(pairs_of(data)[:0:-1]), _swapped_hands(data)
        first, flip = redundant_groups(
            baseline_vectors(data)[order], self.tolerance, either_way=bool(swap)
        )
        back = order.argsort()
        leaders, groups = np.unique(order[first][back], return_inverse=True)
        data = data.assign_coords(is_reversed=("baseline_id", flip[back]))
        aligned = Alignment(partial(_turned_round, swap), "is_reversed") if flip.any() else None
        means = grouped_means(data, "baseline_id", groups, aligned)
        labels = data.drop_vars([*data, "is_reversed"]).isel(baseline_id=leaders)
        count = np.bincount(groups, data.get("baseline_count", np.ones(len(groups)))).astype(int)
        return labels.assign(means).assign_coords(
            baseline_count=("baseline_id", count, {"units": "1"})
        )


def _swapped_hands(data: xr.Dataset) -> list[int]:
    """Where each polarisation goes when the antennas swap; empty if one has nowhere to go."""
    labels = [str(label) for label in np.ravel(data.coords.get("polarization", "I"))]
    if any(label[::-1] not in labels for label in labels):
        return []
    return [labels.index(label[::-1]) for label in labels]


def _turned_round(
    swap: list[int], values: Array, weight: Array, uvw: Array, tile: Tile
) -> tuple[Array, Array, Array]:
    rows = np.flatnonzero(tile.labels["is_reversed"])
    hands = (..., swap) if values.ndim > 3 else (...,)
    values[:, rows], weight[:, rows] = values[:, rows][hands].conj(), weight[:, rows][hands]
    return values, weight, uvw * beside(1.0 - 2 * tile.labels["is_reversed"][..., None], uvw)


@METHODS.register("lst")
@dataclass(frozen=True)
class LST(Model):
    """Average nights in bins of local sidereal time, which count from 0 h.

    The result has ``lst`` in degrees, and the ``time`` at which each bin passed on the first night.

    Parameters
    ----------
    width
        In seconds; by default the step of the times. It is rounded so that bins fill the day.
    rephase
        Whether to phase each sample of a drift scan to the zenith of its bin's centre.
    """

    width: Annotated[float | None, Number("s", above=0, most=SIDEREAL_DAY)] = None
    rephase: Switch = True

    def average(self, data: xr.Dataset) -> xr.Dataset:
        """One time for each bin that has any."""
        seconds, centre = seconds_of(data), phase_centre(data)
        if not (width := self.width or min(sampling_interval(seconds), SIDEREAL_DAY)):
            raise InputError("one time has no step; give width= in seconds")
        count = round(SIDEREAL_DAY / width)
        place = sidereal_time(seconds, site_of(data)[0]) * count / 360
        bins, groups = np.unique(place.astype(int), return_inverse=True)
        # The result starts after the longest stretch that was not observed.
        start = np.diff(bins, prepend=bins[-1] - count).argmax()
        bins, groups = np.roll(bins, -start), (groups - start) % len(bins)
        ahead, step = (0.5 - place % 1) * SIDEREAL_DAY / count, SIDEREAL_DAY / count
        steps = (bins - bins[0]) % count
        times = seconds[0] + ahead[0] + step * (steps - steps[groups[0]])
        result = _in_time(data, groups, times, ahead if self.rephase else None)
        fixed = zip(PHASE_CENTRE, centre or (), strict=False)
        result = result.assign_coords({key: ((), angle, {"units": "deg"}) for key, angle in fixed})
        return result.assign_coords(
            lst=("time", (bins + 0.5) * 360 / count, {"units": "deg"}),
        )


@METHODS.register("time")
@dataclass(frozen=True)
class Time(Model):
    """Average consecutive times. No average spans a pause, a scan or a change of phase centre.

    Parameters
    ----------
    samples
        How many times go into each.
    rephase
        Whether to phase each sample of a drift scan to the zenith of its mean time.
    """

    samples: Annotated[int, Whole(1)] = 2
    rephase: Switch = True

    def average(self, data: xr.Dataset) -> xr.Dataset:
        """One time for each run."""
        seconds = seconds_of(data)
        firsts = [np.arange(run.start, run.stop, self.samples) for run in pointings(data)]
        starts = np.concatenate(firsts)
        groups = np.searchsorted(starts, np.arange(len(seconds)), "right") - 1
        times = _means(seconds, groups)
        result = _in_time(data, groups, times, times[groups] - seconds if self.rephase else None)
        kept = {*PHASE_CENTRE, "scan_number", "scan_name", "field_name"} & data.coords.keys()
        return result.assign_coords(
            {key: data[key].variable.isel(time=starts, missing_dims="ignore") for key in kept}
        )


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return values[0] + np.bincount(groups, values - values[0]) / np.bincount(groups)


def _in_time(
    data: xr.Dataset, groups: np.ndarray, times: np.ndarray, ahead: np.ndarray | None
) -> xr.Dataset:
    """``ahead`` is the seconds from each sample to the centre of its group."""
    aligned = None
    if ahead is not None and PHASE_CENTRE[0] not in data.variables:
        data = data.assign_coords(ahead=("time", ahead))
        aligned = Alignment(partial(_rephased, site_of(data)[1]), "ahead")
    labels = data.drop_vars(list(data)).drop_dims("time")
    result = labels.assign(grouped_means(data, "time", groups, aligned))
    return result.assign_coords(time=("time", times, {"units": "s"}))


def _rephased(
    latitude: float, values: Array, weight: Array, uvw: Array, tile: Tile
) -> tuple[Array, Array, Array]:
    xp, direction = namespace(values), later_zenith(tile.labels["ahead"], latitude)
    path = xp.nan_to_num((uvw * beside(direction, uvw)).sum(axis=-1))
    turn = xp.exp(path * beside(-2j * np.pi * tile.labels["frequency"] / SPEED_OF_LIGHT, uvw))
    values *= turn[..., None] if values.ndim > 3 else turn
    return values, weight, uvw


@METHODS.register("frequency")
@dataclass(frozen=True)
class Frequency(Model):
    """Average neighbouring channels. A dropped channel counts as a missing one.

    Parameters
    ----------
    channels
        How many go into each. Any that are left over at the top of the band are dropped, so that
        the result is evenly spaced.
    """

    channels: Annotated[int, Whole(1)] = 2

    def average(self, data: xr.Dataset) -> xr.Dataset:
        """One channel for each run."""
        frequency = data.frequency.values
        places = lattice_index(frequency)
        if not (count := int(places[-1] + 1) // self.channels):
            raise InputError(f"there are fewer than {self.channels} channels; give fewer")
        kept = slice(np.searchsorted(places, count * self.channels))
        runs, groups = np.unique(places[kept] // self.channels, return_inverse=True)
        middles = (runs + 0.5) * self.channels - 0.5
        labels = data.drop_vars(list(data)).drop_dims("frequency")
        coords = {
            "frequency": ("frequency", np.interp(middles, places, frequency), {"units": "Hz"})
        }
        if (fwhm := data.coords.get("beam_fwhm")) is not None and fwhm.dims == ("frequency",):
            coords["beam_fwhm"] = ("frequency", np.interp(middles, places, fwhm), fwhm.attrs)
        means = grouped_means(data.isel(frequency=kept), "frequency", groups, None)
        return labels.assign(means).assign_coords(coords)
