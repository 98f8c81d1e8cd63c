"""Calibration against a model of the sky."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import xarray as xr

from xska21.calibration.arrays.dividing import divided
from xska21.calibration.arrays.gauges import Gauge, Reference
from xska21.calibration.arrays.samples import Samples
from xska21.calibration.arrays.schedule import Schedule, kept_once, starts_of
from xska21.calibration.arrays.solutions import Finisher, Raw, Solving, layout
from xska21.calibration.arrays.stefcal import Sums, baseline_counts, products, solve_gains
from xska21.calibration.method import METHODS
from xska21.core.backend import to_host
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.model import Kind
from xska21.core.options import Whole, by_name
from xska21.core.visibilities import pairs_of, with_uvw
from xska21.core.waterfalls import Tile
from xska21.geometry.line import lattice_index
from xska21.instrument.emitters import is_polarised, parts_of
from xska21.instrument.prediction import Predictor, predictor, tile_sizes

# The sums of a Jones matrix are this many times as large as its data.
_FULL_SUMS = 4
# An antenna with one baseline would make it equal to the model, whatever it holds.
_FEWEST_BASELINES = 2
# Noise biases gains of this signal-to-noise ratio by under 1%.
_BRIGHT = 5.0


def _jones(value: Any, name: str) -> str:
    return by_name(value, {kind: kind for kind in ("diagonal", "full")}, f"kind of {name}")


@METHODS.register("stefcal")
@dataclass(frozen=True)
class StEFCal(Solving):
    """Gains that take a model of the sky to the data, which come out in Jy.

    It also takes the options of `Solving`.

    Parameters
    ----------
    sky
        Sources from `~xska21.sky.point_sources`, a cube, or a list of those. It is seen through
        the data's ``beam_fwhm``; if they have none, its fluxes are taken to be apparent ones.
    jones
        ``"diagonal"`` for a gain for each feed, or ``"full"`` for the leakage between them too.
    channels
        How many neighbouring channels are solved together. For smooth gains, more are joined
        where the sky is faint.
    reference
        The antenna whose phase is zero, unless it is largely flagged. By default the one that has
        most baselines.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("visibilities",)

    sky: Any = None
    jones: Annotated[str, _jones] = "diagonal"
    channels: Annotated[int, Whole(1)] = 1
    reference: str | None = None

    def calibrate(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` calibrated, with ``gain``, ``converged`` and ``chi_squared``."""
        if self.sky is None:
            raise InputError("stefcal needs a model; give sky=, such as from xs.sky.point_sources")
        frequency, full = data.frequency.values, self.jones == "full"
        parts = parts_of(self.sky, frequency)
        samples = Samples.of(data, (self.min_baseline, self.max_baseline), full)
        places = lattice_index(frequency) if len(frequency) > 1 else np.zeros(1)
        solution = np.unique(places // self.channels, return_inverse=True)[1]
        sizes = tile_sizes(data, parts, _FULL_SUMS if full else 1)
        schedule = Schedule.of(data, self.interval, solution, sizes)
        islands = samples.islands(np.array(pairs_of(data)[1:]), self.reference)
        finisher = Finisher.of(self, frequency, solution)
        limits = self.tolerance, self.max_iterations
        solver = _Solver(samples, limits, finisher, islands, not is_polarised(parts))
        solved = schedule.solved(with_uvw(data), solver, predictor(data, parts), also=["UVW"])
        finish = kept_once(solver.finish, data)
        found = schedule.finished(finish, solved, layout(data, samples), data.VISIBILITY.data)
        return divided(data, found, samples.jones, schedule.tiling, units="Jy")


def model_sums(
    samples: Samples, values: np.ndarray, weight: np.ndarray, tile: Tile, sky: Predictor
) -> Sums:
    """Those of each sample of what `Samples.read` gives, with axes (time, frequency, feed)."""
    model = to_host(sky(tile, samples.jones)).swapaxes(0, 1)[samples.rows]
    if not (known := np.isfinite(model)).all():
        model, weight = np.where(known, model, 0), weight * known
    if samples.side == 1:
        return products(values[:, None, None], model[:, None, None], weight, samples.island_rows)
    with np.errstate(divide="ignore"):
        weight = 1 / (1 / weight).mean(axis=-1, keepdims=True)
    shape = len(values), 2, 2, *weight.shape[1:]
    values, model = (np.moveaxis(array, -1, 1).reshape(shape) for array in (values, model))
    return products(values, model, weight, samples.island_rows)


@dataclass(frozen=True)
class _Solver:
    samples: Samples
    limits: tuple[float, int]
    finisher: Finisher
    islands: list[np.ndarray]
    unpolarised: bool

    def measure(self, block: Block, tile: Tile, intervals: np.ndarray, *given: Any) -> Sums:
        sums = model_sums(self.samples, *self.samples.read(block), tile, *given)
        for axis, labels in ((-3, intervals), (-2, self.finisher.solution[tile.channels])):
            if len(starts := starts_of(labels)) < len(labels):
                sums = Sums(*(np.add.reduceat(array, starts, axis) for array in sums))
        return sums

    @staticmethod
    def merge(*parts: Sums) -> Sums:
        return Sums(*(sum(arrays[1:], arrays[0]) for arrays in zip(*parts, strict=True)))

    def solve(self, measured: Sums) -> Raw:
        """Faint channels are joined before they are smoothed, since noise biases a solution."""
        raw, seen, width = self._solved(measured), measured.size.sum(axis=0) > 0, 1
        if self.finisher.smoother is None:
            return raw
        best = raw.strength()
        while (
            width < seen.shape[1] and (faint := (best < _BRIGHT**2) & seen.any(axis=(1, 2))).any()
        ):
            group = np.arange(seen.shape[1]) // (width := 2 * width)
            joined = self._solved(
                Sums(*(np.add.reduceat(a, starts_of(group), -2) for a in measured))
            )
            better = faint & (joined.strength() > best)
            best[better] = joined.strength()[better]
            for whole, part in zip(raw, joined.shared(group), strict=True):
                whole[better] = part[better]
        for array in (raw.precision, raw.freedom, raw.converged):
            array[(best < self.finisher.min_snr**2)[:, None, None] | ~seen] = 0
        return raw

    @np.errstate(over="ignore", invalid="ignore")
    def _solved(self, measured: Sums) -> Raw:
        pairs, count = self.samples.pairs, len(self.samples.names)
        found = solve_gains(measured, pairs, self.samples.island_rows, count, self.limits)
        found.precision[baseline_counts(measured, pairs, count) < _FEWEST_BASELINES] = 0
        data, size = measured.data.sum(axis=0), measured.size.sum(axis=0)
        return Raw.of(found, data, size, np.full(size.shape, -0.5))

    def finish(self, intervals: np.ndarray, *solved: Raw) -> list[np.ndarray]:
        raw, tables = Raw.joined(solved, axis=1), []
        raw.precision[
            ..., np.setdiff1d(range(len(self.samples.names)), np.hstack(self.islands))
        ] = 0
        for number in range(len(raw.gain)):
            one = raw.at(slice(number, number + 1))
            gauge: Gauge = Reference.of(self.islands, one.gain, one.precision, self.unpolarised)
            tables.append(self.finisher(one, [gauge] * one.misfit.shape[-1]))
        return [np.stack(arrays) for arrays in zip(*tables, strict=True)]
