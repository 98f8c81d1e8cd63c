"""Reduce, solve and apply for a scan: one solution for each dish in each stretch of time."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import astropy.units as u
import dask.array as da
import numpy as np
import xarray as xr

from xska21.calibration.applying import Plan, apply_solution
from xska21.calibration.record import (
    DIMS,
    exposure,
    has_variances,
    stated_unit,
)
from xska21.core.backend import Array
from xska21.core.diode import CALIBRATED, diode_on
from xska21.core.errors import InputError
from xska21.core.folding import fold
from xska21.core.graph import Solution, solve
from xska21.core.model import measured
from xska21.core.timing import seconds_of, stretches
from xska21.core.units import in_units, label
from xska21.core.waterfalls import Tiling, map_tiles, reduce_tiles

_TILE_VALUES, _FEWEST_TIMES = 2**19, 128


class Steps(NamedTuple):
    """``measure(block, tile, *shared)``, ``merge(results)`` and ``solve(option, result)``.

    A result is None where there are no good data, and those are never merged.
    """

    measure: Callable[..., Any]
    merge: Callable[[list[Any]], Any]
    solve: Callable[[Any, Any], Any]


class Intervals:
    """A scan in tiles of one dish and all channels. Each of the ``spans`` is whole stretches.

    Kernels find these labels: ``firing`` and the ``diode``'s temperature, ``exposure``,
    ``elevation``, ``azimuth``, ``across`` (from -1 to 1 through the span), ``radiometer`` (the
    relative noise expected in a second) and, if they are to be ``pointed``, ``ra`` and ``dec``.
    """

    def __init__(
        self, scan: xr.Dataset, spans: list[slice], diode: Any = 0.0, *, pointed: bool = False
    ) -> None:
        self._labels = _labels(scan, spans) | {"diode": diode} | (_aim(scan) if pointed else {})
        self._scan = measured(scan).reset_coords(drop=True).assign_coords(self._labels)
        self._has_variances = has_variances(scan)
        times = max(_FEWEST_TIMES, _TILE_VALUES // scan.sizes["frequency"])
        self._tiles = partial(Tiling.of, scan, stretches(scan), times=times)
        self._tiling = self._tiles()
        starts = [run.start for run in self._tiling.times]
        self._runs = [range(*np.searchsorted(starts, [s.start, s.stop])) for s in spans]

    def solved(
        self, steps: Steps, *shared: Solution, options: Sequence[Any], halo: int = 0
    ) -> Solution:
        """The solution of each span and dish. There are ``options`` for each span, or for all."""
        tiling, labels = self._tiles(halo=halo), list(self._labels)
        results = reduce_tiles(self._scan, tiling, steps.measure, *shared, labels=labels)
        merge = partial(_merge, steps.merge)
        found = [
            solve(steps.solve, option, fold(merge, [results[n, row, 0] for n in runs]))
            for runs, option in zip(self._runs, cycle(options))
            for row in range(len(tiling.rows))
        ]
        return self.by_tile(*found)

    def by_tile(self, *solutions: Solution) -> Solution:
        """One solution for each span and dish, or one for all, to be looked up by tile."""
        return solve(_Lookup, self._runs, len(self._tiling.rows), *solutions)

    def applied(self, solutions: Solution, offsets: Sequence[str] = ()) -> xr.Dataset:
        """The calibrated scan, with its gain and the ``offsets`` that were subtracted."""
        scan, kind = self._scan, self._scan.SPECTRUM.dtype
        outputs = {"SPECTRUM": kind, "WEIGHT": kind, "FLAG": bool, "gain": kind}
        found = map_tiles(
            scan,
            self._tiling,
            apply_solution,
            solutions,
            Plan(offsets, self._has_variances),
            outputs=outputs | dict.fromkeys(offsets, kind),
            summaries={"system_temperature": float},
            labels=list(self._labels),
        )
        system = _along_time(found["system_temperature"].data[..., 0], self._tiling.chunks[0])
        found["system_temperature"] = xr.Variable(DIMS[:2], system)
        units = {"WEIGHT": u.K**-2, "FLAG": u.one, "gain": stated_unit(scan.SPECTRUM) / u.K}
        for name, variable in found.items():
            variable.attrs = {"units": label(units.get(name, u.K))}
        found["SPECTRUM"].attrs[CALIBRATED] = 1
        return xr.Dataset(found)


def _along_time(summary: Array, sizes: tuple[int, ...]) -> Array:
    """(time, dish) from the one value of each tile."""
    if not isinstance(summary, da.Array):
        return summary[np.repeat(np.arange(len(sizes)), sizes)]
    chunks = (sizes, summary.chunks[1])
    return summary.map_blocks(_repeated, chunks=chunks, meta=summary._meta)


def _repeated(value: Array, block_info: Any = None) -> Array:
    return value.repeat(block_info[None]["chunk-shape"][0], axis=0)


def _merge(merge: Callable[[list[Any]], Any], *results: Any) -> Any:
    return merge(found) if (found := [each for each in results if each is not None]) else None


class _Lookup(dict[tuple[int, int], Any]):
    def __init__(self, spans: list[range], rows: int, *solutions: Any) -> None:
        for number, runs in enumerate(spans):
            for row in range(rows):
                solution = solutions[(number * rows + row) % len(solutions)]
                self.update({(run, row): solution for run in runs})


def _labels(scan: xr.Dataset, spans: list[slice]) -> dict[str, Any]:
    seconds, frequency = seconds_of(scan), scan.frequency.values
    across = [2 * (seconds[s] - seconds[s.start]) / (np.ptp(seconds[s]) or 1) - 1 for s in spans]
    width = np.median(np.diff(frequency)) if len(frequency) > 1 else 1e6
    polarisations = 1 if "polarization" in scan.coords else 2
    return {
        "firing": diode_on(scan),
        "exposure": exposure(scan),
        "elevation": _angle(scan, "elevation"),
        "azimuth": _angle(scan, "azimuth"),
        "across": xr.Variable("time", np.concatenate(across)),
        "radiometer": (polarisations * width) ** -0.5,
    }


def _angle(scan: xr.Dataset, name: str) -> xr.Variable:
    """A pointing coordinate in degrees; zero, and so no trend, unless it is known throughout."""
    degrees = in_units(scan[name], "deg", name) if name in scan.variables else np.nan
    known = np.isfinite(degrees).all()
    return xr.Variable(scan[name].dims, degrees) if known else xr.Variable((), 0.0)


def _aim(scan: xr.Dataset) -> dict[str, xr.Variable]:
    if not {"ra", "dec"} <= scan.variables.keys():
        raise InputError("the scan has no ra and dec; give them as coordinates, in degrees")
    return {k: xr.Variable(scan[k].dims, in_units(scan[k], "deg", k)) for k in ("ra", "dec")}
