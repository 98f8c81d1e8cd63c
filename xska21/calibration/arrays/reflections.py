"""The removal of cable reflections, which are gains with a ripple of one delay."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import xarray as xr

from xska21.calibration.arrays.dividing import divided
from xska21.calibration.arrays.echoes import EchoFinder
from xska21.calibration.arrays.samples import auto_rows, by_row
from xska21.calibration.arrays.schedule import Schedule, Shapes, kept_once
from xska21.calibration.arrays.solutions import gain_type, interval_option
from xska21.calibration.method import METHODS
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.model import Kind
from xska21.core.options import Model, Number, Size, Whole
from xska21.core.units import in_units
from xska21.core.visibilities import POSITION, pairs_of, uvw_sign
from xska21.core.waterfalls import Tile
from xska21.instrument.feeds import diagonal_of, polarizations_of
from xska21.instrument.measurement import reflection_gain
from xska21.instrument.prediction import tile_sizes
from xska21.numerics.tones import finest_step

# In cycles across the band: a slower ripple cannot be told from the bandpass.
_FEWEST_CYCLES = 3.0
_FEWEST_CHANNELS = 16


@METHODS.register("reflections")
@dataclass(frozen=True)
class CableReflections(Model):
    """Find the echoes of each feed in its autocorrelation, and divide all its baselines by them.

    Use it before smooth gains are solved for, since they cannot follow such a ripple.

    Parameters
    ----------
    delay
        Where each echo is, to within one over the bandwidth: seconds, as one number or as a
        DataArray along ``antenna_name``. By default it is searched for.
    min_delay, max_delay
        The limits of the search, in seconds: by default from 200 ns, or three ripples across the
        band, to the longest that the channels resolve. Shorter delays are taken to be bandpass.
    n_reflections
        The most echoes that a feed may have.
    min_snr
        An echo with a lower signal-to-noise ratio is left alone.
    interval
        The most seconds that share a solution.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("visibilities",)

    delay: Any = None
    min_delay: Annotated[float | None, Number("s", above=0)] = None
    max_delay: Annotated[float | None, Number("s", above=0)] = None
    n_reflections: Annotated[int, Whole(1)] = 1
    min_snr: Size = 5.0
    interval: Annotated[float | None, interval_option] = 600.0

    def calibrate(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` without the echoes, with ``reflection_delay`` and ``reflection_amplitude``."""
        (names, *pairs), held = pairs_of(data), polarizations_of(data)
        rows, jones = auto_rows(np.array(pairs), len(names)), diagonal_of(held)
        if (rows < 0).any() or not set(jones) <= set(held):
            lacking = f"of {names[rows.argmin()]}" if (rows < 0).any() else f"in {', '.join(jones)}"
            raise InputError(
                f"reflections are found in autocorrelations, and there is none {lacking}"
            )
        frequency = data.frequency.values
        limits = self._limits(frequency, names)
        finder = EchoFinder.of(frequency, limits[:, 0].min(), self.n_reflections, self.min_snr)
        solver = _Solver(rows, [held.index(name) for name in jones], finder, limits)
        schedule = Schedule.of(data, self.interval, np.arange(len(frequency)), tile_sizes(data))
        placed = {*POSITION, "UVW"} <= data.variables.keys() and len(pairs[0]) > len(rows)
        solved = schedule.solved(data, solver)
        finish = solve(_signed, kept_once(solver, data), uvw_sign(data) if placed else 1)
        echoes = {"antenna_name": len(names), "reflection": self.n_reflections, "jones": len(jones)}
        gains = {"antenna_name": len(names), "frequency": len(frequency), "jones": len(jones)}
        layout: Shapes = {
            "gain": (gains, gain_type(data), "1"),
            "reflection_delay": (echoes, float, "s"),
            "reflection_amplitude": (echoes, float, "1"),
        }
        found = schedule.finished(finish, solved, layout, data.VISIBILITY.data)
        return divided(data, found, jones, schedule.tiling)

    def _limits(self, frequency: np.ndarray, names: np.ndarray) -> np.ndarray:
        """(antenna, 2): the delays between which its echoes are looked for."""
        if len(frequency) < _FEWEST_CHANNELS:
            raise InputError(f"reflections need {_FEWEST_CHANNELS} channels or more; select more")
        band = np.ptp(frequency)
        least, most = _FEWEST_CYCLES / band, 0.5 / finest_step(frequency) - 1 / band
        low, high = self.min_delay or max(least, 2e-7), self.max_delay or most
        if (delay := self.delay) is not None:
            if isinstance(delay, xr.DataArray):
                if delay.dims != ("antenna_name",) or not set(names) <= set(
                    delay.antenna_name.values
                ):
                    raise InputError("delay must have one value for each antenna_name of the data")
                delay = delay.sel(antenna_name=names)
            elif np.ndim(delay):
                raise InputError("delay must be one number, or a DataArray along antenna_name")
            low = high = in_units(delay, "s", "delay")
        if not (np.all(least <= low) and np.all(low <= high) and np.all(high <= most)):
            raise InputError(
                f"these channels resolve echoes from {least * 1e9:.0f} to {most * 1e9:.0f} ns; "
                "give delays within those, in seconds"
            )
        slack = 0 if delay is None else 1 / band
        return np.column_stack([low - slack, high + slack]) * np.ones((len(names), 1))


@dataclass(frozen=True)
class _Solver:
    rows: np.ndarray
    columns: list[int]
    finder: EchoFinder
    limits: np.ndarray
    #: Data whose ``UVW`` run the other way are conjugated, and so are their gains.
    sign: int = 1

    def measure(self, block: Block, tile: Tile, intervals: np.ndarray, *given: Any) -> np.ndarray:
        """The log of each power as (time, antenna, feed, frequency), NaN where it is missing."""
        power = by_row(block, self.columns, self.rows)[0].real.transpose(1, 0, 3, 2)
        return np.log(np.where(power > 0, power, np.nan))

    @staticmethod
    def merge(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts)

    def solve(self, measured: np.ndarray) -> np.ndarray:
        return measured

    def finish(self, intervals: np.ndarray, *solved: np.ndarray) -> list[np.ndarray]:
        logs = np.concatenate(solved, axis=-1)
        shape = intervals[-1] + 1, logs.shape[1], self.finder.count, logs.shape[2]
        delay, amplitude = np.zeros(shape), np.zeros(shape, complex)
        for number, antenna, feed in np.ndindex(*shape[:2], shape[3]):
            found = self.finder(logs[intervals == number, antenna, feed], *self.limits[antenna])
            delay[number, antenna, :, feed], amplitude[number, antenna, :, feed] = found
        echoes = amplitude[..., None, :], delay[..., None, :], self.finder.offsets[:, None]
        gain = reflection_gain(*echoes).prod(axis=2)
        return [
            gain if self.sign > 0 else gain.conj(),
            np.where(delay > 0, delay, np.nan),
            abs(amplitude),
        ]


def _signed(solver: _Solver, sign: int) -> Any:
    return replace(solver, sign=sign).finish
