"""Calibration on the agreement of redundant baselines."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import xarray as xr

from xska21.calibration.arrays.descent import Minimum
from xska21.calibration.arrays.dividing import divided
from xska21.calibration.arrays.gauges import Gauge, Nearest, Reference, is_strong
from xska21.calibration.arrays.modelled import model_sums
from xska21.calibration.arrays.omnical import solve_redundant, weighted_power
from xska21.calibration.arrays.redundancy import Redundancy
from xska21.calibration.arrays.samples import Samples
from xska21.calibration.arrays.schedule import Schedule, kept_once
from xska21.calibration.arrays.solutions import Finisher, Raw, Solving, layout
from xska21.calibration.arrays.stefcal import solve_gains
from xska21.calibration.method import METHODS
from xska21.core.block import Block
from xska21.core.errors import InputError, InputWarning
from xska21.core.graph import Solution, solve
from xska21.core.model import Kind
from xska21.core.options import Number
from xska21.core.threads import shares
from xska21.core.visibilities import POSITION, antenna_positions, with_uvw
from xska21.core.waterfalls import Tile
from xska21.instrument.emitters import parts_of
from xska21.instrument.prediction import predictor, tile_sizes

# The amplitude, the phase, and the phase's two slopes.
_USUAL_DEGENERACIES = 4
_BATCHES_FOR_GAUGE = 4
# So many values, in no fewer than so many problems, are iterated together and stay in cache.
_VALUES_AT_ONCE, _FEWEST_PROBLEMS = 2**17, 16
# A channel whose misfit is this many times a neighbour's starts again from the neighbour's gains.
_SUSPECT, _MOST_RESTARTS = 1.5, 8


@METHODS.register("redundant")
@dataclass(frozen=True)
class Redundant(Solving):
    """Gains that make like baselines agree, whatever the sky.

    They cannot tell the flux scale, nor a shift of the sky. Those are fixed so that the gains'
    geometric mean is 1 and their phases are least, in the same way at every time. It also takes
    the options of `Solving`.

    Parameters
    ----------
    sky
        A model, as for `StEFCal`, that fixes them instead, so that the data come out in Jy.
    within
        Baselines are alike if they differ by no more than this, in metres.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("visibilities",)

    sky: Any = None
    within: Annotated[float, Number("m", above=0)] = 1.0

    def calibrate(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` calibrated, with ``gain``, ``converged`` and ``chi_squared``."""
        frequency, (samples, array) = data.frequency.values, self._grouped(data)
        self._require_solvable(array)
        pairs = np.ascontiguousarray(samples.pairs[:, array.rows])
        samples = replace(samples, rows=samples.rows[array.rows], pairs=pairs)
        parts = [] if self.sky is None else parts_of(self.sky, frequency)
        sizes, each = tile_sizes(data, parts), np.arange(len(frequency))
        schedule = Schedule.of(data, self.interval, each, sizes)
        limits = self.tolerance, self.max_iterations
        solver = _Solver(samples, array, limits, Finisher.of(self, frequency, each))
        if parts:
            solved = schedule.solved(with_uvw(data), solver, predictor(data, parts), also=["UVW"])
            finish = kept_once(solver.finish, data)
        else:
            solved, finish = _solved_with_gauge(data, schedule, solver)
        found = schedule.finished(finish, solved, layout(data, samples), data.VISIBILITY.data)
        return divided(data, found, samples.jones, schedule.tiling, units="Jy" if parts else None)

    def suits(self, data: xr.Dataset) -> bool:
        """Whether most baselines of ``data`` are redundant."""
        if not set(POSITION) <= data.variables.keys():
            return False
        samples, array = self._grouped(data)
        # A Measurement Set may list absent antennas, all at one place.
        _, place, count = np.unique(antenna_positions(data), False, True, True, axis=0)
        alike, every = ((count[place[of.pairs]] == 1).all(axis=0).sum() for of in (array, samples))
        return bool(2 * alike > every)

    def _grouped(self, data: xr.Dataset) -> tuple[Samples, Redundancy]:
        samples = Samples.of(data, (self.min_baseline, self.max_baseline))
        return samples, Redundancy.of(antenna_positions(data), samples.pairs, self.within)

    def _require_solvable(self, array: Redundancy) -> None:
        live = np.isin(np.arange(array.count), array.pairs)
        modes = array.degeneracies(live) if live.any() else None
        unseen = modes.amplitude.shape[1] + modes.phase.shape[1] if modes else 0
        if len(array.rows) - (len(array.edges) - 1) - live.sum() + unseen / 2 <= 0:
            raise InputError(
                f"too few baselines are alike within {self.within:g} m to calibrate on; "
                "give a model as sky= to the method 'stefcal', or gains="
            )
        if unseen > _USUAL_DEGENERACIES and self.sky is None:
            message = f"the array has {unseen} degeneracies, not 4; give sky= to fix the others"
            warnings.warn(message, InputWarning, 2)


@dataclass(frozen=True)
class _Solver:
    """Each time is solved alone, since it has its own sky. The samples are the array's rows."""

    samples: Samples
    array: Redundancy
    limits: tuple[float, int]
    finisher: Finisher
    gauges: list[Gauge] | None = None

    @np.errstate(over="ignore", invalid="ignore")
    def measure(self, block: Block, tile: Tile, intervals: np.ndarray, *given: Any) -> Raw:
        array, (values, weight) = self.array, self.samples.read(block)
        shape, model = values.shape[1:], None
        if given:
            sums = model_sums(self.samples, values, weight, tile, *given)
            pairs, islands = self.samples.pairs, self.samples.island_rows
            model = solve_gains(sums, pairs, islands, array.count, self.limits)
        values, weight = (a.reshape(len(a), -1) for a in (values, weight))
        np.conjugate(values, out=values, where=array.flipped[:, None])
        members = np.add.reduceat(weight > 0, array.edges[:-1], dtype=np.int32)
        weight *= (members > 1)[array.group]
        count, groups = (members * (members > 1)).sum(axis=0), (members > 1).sum(axis=0)
        found = self._solved(values, weight, None if model is None else model.gains)
        if model is None:
            self._restart(found, values, weight, (count - groups).clip(1), shape)
        else:
            live = (found.precision > 0) & (found.converged & model.converged)[:, None]
            target = model.gains * is_strong(model.gains[..., None, None], model.precision)
            fixed = array.fixed(found.gains, target, live & (found.gains != 0))
            precision = live * found.precision * np.abs(found.gains / fixed) ** 2
            found = Minimum(fixed, precision, found.misfit, live.any(axis=1))
        power = weighted_power(values, weight).reshape(shape)
        return Raw.of(found, power, count.reshape(shape), groups - _USUAL_DEGENERACIES / 2)

    def _solved(self, values: np.ndarray, weight: np.ndarray, start: np.ndarray | None) -> Minimum:
        width = max(_FEWEST_PROBLEMS, _VALUES_AT_ONCE // len(values))
        parts = [
            solve_redundant(
                self.array,
                values[:, run],
                weight[:, run],
                None if start is None else start[run],
                self.limits,
            )
            for run in shares(values.shape[1], -(-values.shape[1] // width))
        ]
        return Minimum(*map(np.concatenate, zip(*parts, strict=True)))

    def _restart(
        self, found: Minimum, values: np.ndarray, weight: np.ndarray, freedom: Any, shape: Any
    ) -> None:
        """Noise can lead to a false minimum, which a neighbouring channel shows up."""
        index = np.arange(len(freedom)).reshape(shape)
        below, above = index[:, :-1].ravel(), index[:, 1:].ravel()
        fresh = np.ones(len(freedom), bool)
        for _ in range(_MOST_RESTARTS):
            tried, fresh = fresh, np.zeros(len(freedom), bool)
            for own, near in ((above, below), (below, above)):
                sound = found.converged & (found.precision > 0).any(axis=1)
                level = np.where(found.converged, found.misfit / freedom, np.inf)
                suspect = tried[near] & sound[near] & (level[own] > _SUSPECT * level[near])
                if len(own := own[suspect]):
                    start = found.gains[near[suspect]]
                    again = self._solved(values[:, own], weight[:, own], start)
                    better = again.converged & (again.misfit < 0.999 * level[own] * freedom[own])
                    for whole, part in zip(found, again, strict=True):
                        whole[own[better]] = part[better]
                    fresh[own[better]] = True

    @staticmethod
    def merge(*parts: Raw) -> Raw:
        return Raw.joined(parts, axis=0)

    def solve(self, raw: Raw, /) -> Raw:
        return raw

    def finish(self, intervals: np.ndarray, *solved: Raw) -> list[np.ndarray]:
        raw, tables = Raw.joined(solved, axis=1), []
        for number in range(intervals[-1] + 1):
            one = raw.at(intervals == number)
            tables.append(self.finisher(one, self._gauges(one)))
        return [np.stack(arrays) for arrays in zip(*tables, strict=True)]

    def _gauges(self, raw: Raw) -> list[Gauge]:
        if self.gauges is None:
            island = [np.arange(self.array.count)]
            return [
                Reference.of(island, raw.gain, raw.precision, unpolarised=True)
            ] * raw.misfit.shape[-1]
        return self.gauges


def _solved_with_gauge(
    data: xr.Dataset, schedule: Schedule, solver: _Solver
) -> tuple[list[list[Solution]], Solution]:
    """The solutions, and the last step, for which a few batches choose the gauge of all."""
    solved = schedule.solved(data, solver)
    few = [run.start for run in shares(len(solved), _BATCHES_FOR_GAUGE)]
    best = [solve(_fullest, *solved[number]) for number in few]
    finish = solve(partial(_with_target, data.frequency.values), kept_once(solver, data), *best)
    return solved, finish


def _fullest(*solved: Raw) -> Raw:
    """Of solutions for runs of channels, the one time that has most."""
    raw = Raw.joined(solved, axis=1)
    return raw.at([np.count_nonzero(raw.precision, axis=(1, 2, 3)).argmax()])


def _with_target(frequency: np.ndarray, solver: _Solver, *times: Raw) -> Any:
    """The solver's last step, once one time has fixed the degeneracies for all."""
    raw = _fullest(Raw.joined(times, axis=0)).at(0)
    feeds = zip(raw.gain.swapaxes(0, 1), raw.precision.swapaxes(0, 1), strict=True)
    return replace(solver, gauges=[Nearest.of(solver.array, frequency, *f) for f in feeds]).finish
