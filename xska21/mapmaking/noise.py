"""The `noise_spectrum` and `fit_noise` verbs."""

from functools import partial
from typing import Any, Literal, TypeAlias

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.block import Block
from xska21.core.diode import diode_on
from xska21.core.errors import InputError
from xska21.core.folding import fold
from xska21.core.graph import Solution, part_of, solve
from xska21.core.model import ascending
from xska21.core.timing import sampling_interval, seconds_of, stretches
from xska21.core.units import label, unit_of, whole_number
from xska21.core.verb import verb
from xska21.core.waterfalls import Tile, Tiling, reduce_tiles
from xska21.geometry.pointing import directions_of
from xska21.mapmaking.fitting import Spectrum, fit_flicker
from xska21.mapmaking.periodogram import FEWEST_CYCLES, Bins, Sums
from xska21.mapmaking.pointing import pixels_for
from xska21.mapmaking.series import LABELS, Series, nonzero, on_host
from xska21.mapmaking.subtraction import sky_to_subtract

Removal: TypeAlias = bool | Literal["dishes", "map"]

_TILE_VALUES, _FEWEST_TIMES, _MOST_TIMES = 2**21, 256, 16384
_MOST_SLOTS_PER_CHANNEL = 8


@verb("scan")
def noise_spectrum(
    scan: xr.Dataset, /, *, remove_sky: Removal = True, bins: int = 48, pixel_size: Any = None
) -> xr.Dataset:
    """The spectrum of the noise in time, and in time and along the band, over all dishes.

    Parameters
    ----------
    scan
        With any flags, gaps and offsets.
    remove_sky
        ``"dishes"`` subtracts pairs of dishes that point together, and ``"map"`` the scan's own
        map. True is the first where it can be, and otherwise the second. False leaves the sky in.
    bins
        The most bins of frequency.
    pixel_size
        Of that map, in degrees. By default it has the grid that `make_map` would choose.

    Returns
    -------
    xarray.Dataset
        ``noise_density(f)`` is one-sided, for one channel. It is the mean over delays of
        ``delay_density(f, delay)``. Each has its ``_error``.
    """
    return _Measurement(scan, remove_sky, bins, pixel_size).labelled()


@verb("scan")
def fit_noise(
    scan: xr.Dataset, /, *, remove_sky: Removal = True, bins: int = 48, pixel_size: Any = None
) -> xr.Dataset:
    """The `noise_spectrum` of the same options, and the `~xska21.instrument.Flicker` that fits it.

    Returns
    -------
    xarray.Dataset
        Also ``knee``, ``alpha``, ``beta`` and the ``white`` density, each with its ``_error``;
        the ``model`` of ``noise_density``; ``reduced_chi2``; and ``converged``.
    """
    found = _Measurement(scan, remove_sky, bins, pixel_size)
    fit = solve(fit_flicker, found.spectrum, found.bins)
    units = {"knee": u.Hz, "alpha": u.one, "beta": u.one, "white": found.unit}
    units |= {f"{name}_error": unit for name, unit in units.items()} | {"reduced_chi2": u.one}
    variables = {name: found.variable(fit, name, 0, unit) for name, unit in units.items()}
    variables["model"] = found.variable(fit, "model", 1, found.unit)
    variables["converged"] = found.variable(fit, "converged", 0, u.one, bool)
    return found.labelled().assign(variables)


class _Measurement:
    """The pass over the tiles, and the labels of its result."""

    def __init__(self, data: xr.Dataset, remove_sky: Removal, count: int, pixel_size: Any) -> None:
        self.scan = scan = ascending(data)
        self.removal, self.unit = _removal(scan, remove_sky), unit_of(scan.SPECTRUM) ** 2 / u.Hz
        times = int(np.clip(_TILE_VALUES // scan.frequency.size, _FEWEST_TIMES, _MOST_TIMES))
        tiling = Tiling.of(scan, stretches(scan), times=times, rows=1 + (self.removal == "dishes"))
        self.bins = _bins(scan, tiling, whole_number(count, "bins", least=4))
        if self.removal == "map":
            scan, sky = sky_to_subtract(scan, pixels_for(scan, None, pixel_size, None))
            sums = reduce_tiles(scan, tiling, partial(_less_map, self.bins), sky, labels=LABELS)
        else:
            kernel = partial(_of_pair if self.removal else _of_dish, self.bins)
            sums = reduce_tiles(
                scan.assign_coords(on=diode_on(scan)), tiling, kernel, labels=["on"]
            )
        self.spectrum = solve(Spectrum.of, fold(Sums.sum, sums.values()), self.bins)

    def variable(
        self, solution: Solution, name: str, ndim: int, unit: u.UnitBase, dtype: type = float
    ) -> xr.Variable:
        shape = (len(self.bins.edges) - 1, self.bins.delays.shape[1])[:ndim]
        array = part_of(solution, name, shape, self.scan.SPECTRUM.data, dtype)
        return xr.Variable(("f", "delay")[:ndim], array, {"units": label(unit)})

    def labelled(self) -> xr.Dataset:
        bins, names = self.bins, {"noise_density": 1, "delay_density": 2}
        names |= {f"{name}_error": ndim for name, ndim in names.items()}
        width = bins.band * _channel_step(self.scan)
        coords = {
            "f": ("f", bins.over_frequency(bins.frequency), {"units": "Hz"}),
            "delay": ("delay", bins.over_delay(bins.cycles) / width, {"units": "s"}),
        }
        variables = {k: self.variable(self.spectrum, k, n, self.unit) for k, n in names.items()}
        sky = {None: "included", "map": "removed by a map", "dishes": "removed between dishes"}
        return xr.Dataset(variables, coords, {"sky": sky[self.removal]})


def _removal(scan: xr.Dataset, asked: Any) -> str | None:
    if not isinstance(asked, bool | str) or asked not in (True, False, "dishes", "map"):
        raise InputError(f"remove_sky must be True, False, 'dishes' or 'map', not {asked!r}")
    if asked in (False, "map"):
        return "map" if asked else None
    directions = directions_of(scan)
    together = not (np.abs(directions - directions[:, :1]) > 1e-9).any()
    if scan.sizes["antenna_name"] > 1 and (together or asked == "dishes"):
        return "dishes"
    if asked == "dishes":
        raise InputError("remove_sky='dishes' needs two dishes or more; use 'map'")
    return "map"


def _channel_step(scan: xr.Dataset) -> float:
    return sampling_interval(scan.frequency.values) or 1.0


def _bins(scan: xr.Dataset, tiling: Tiling, count: int) -> Bins:
    seconds, frequency = seconds_of(scan), scan.frequency.values
    interval = sampling_interval(seconds) or 1.0
    length = 1 + max(round(np.ptp(seconds[run]) / interval) for run in tiling.times)
    if length < 4 * FEWEST_CYCLES:
        raise InputError(f"the longest stretch has {length} samples, too few for a spectrum")
    slots = np.round((frequency - frequency[0]) / _channel_step(scan)).astype(int)
    if slots[-1] > _MOST_SLOTS_PER_CHANNEL * len(slots) or not np.diff(slots).all():
        raise InputError("the channels are too unevenly spaced for delays; select one band of them")
    return Bins(interval, length, slots, count)


def _samples(block: Block, tile: Tile, dish: int) -> tuple[np.ndarray, np.ndarray]:
    values, weight = on_host(block, np.ones(len(block.values), bool), dish)
    return values, weight * ~tile.labels["on"].any(axis=1)


def _of_dish(bins: Bins, block: Block, tile: Tile) -> Sums:
    return bins.measure(tile.labels["time"].ravel(), *_samples(block, tile, 0))


def _of_pair(bins: Bins, block: Block, tile: Tile) -> Sums:
    (first, one), (second, other) = (_samples(block, tile, dish) for dish in (0, -1))
    weight = 2 * one * other / nonzero(one + other) * (block.values.shape[1] > 1)
    return bins.measure(tile.labels["time"].ravel(), (first - second) / np.sqrt(2), weight)


def _less_map(bins: Bins, block: Block, tile: Tile, sky: np.ndarray) -> Sums:
    series = Series.of(block, tile)
    values = series.values - series.path.seen(sky, np.arange(sky.shape[1]))
    return bins.measure(series.path.seconds, values, series.weight)
