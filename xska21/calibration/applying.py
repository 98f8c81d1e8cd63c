"""Kernel: dividing one tile by its gain, removing what is not sky, and weighing what is left."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from xska21.calibration.scatter import median, per_time, relative_noise
from xska21.calibration.weighing import smooth_temperature
from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.block import Block
from xska21.core.waterfalls import Tile


class Product(NamedTuple):
    """A smooth function of time and channel: ``times @ spectra``, with NaN where it is unknown."""

    times: np.ndarray
    spectra: np.ndarray

    def beside(self, other: Array) -> Array:
        """Its values, or some that broadcast to them, on the device of ``other``."""
        times, spectra = (beside(factor, other) for factor in self)
        return times * spectra if len(spectra) == 1 else times @ spectra


class Solved(Protocol):
    """The solution for one dish in one stretch."""

    def terms(self, tile: Tile) -> dict[str, Product]:
        """The ``gain``, and any temperatures to subtract once the data are divided by it."""


class Plan(NamedTuple):
    """The temperatures that are subtracted, and whether the weights are inverse variances."""

    offsets: Sequence[str]
    has_variances: bool


@np.errstate(all="ignore")
def apply_solution(
    block: Block,
    tile: Tile,
    solutions: Mapping[tuple[int, int], Solved | None],
    plan: Plan,
    *outputs: Array,
) -> None:
    """Fill in the values, weights, flags, gain, each offset, and the system temperature."""
    out, weight, flag, *terms, system = (array[:, 0] for array in outputs)
    raw, xp = block.values[:, 0], namespace(block.values)
    gain, *offsets = found = _evaluated(solutions[tile.index[:2]], tile, plan, raw)
    for term, array in zip(terms, found, strict=True):
        term[...] = array
    on, diode = _diode(tile, raw)
    values = xp.divide(raw, gain, out=out if out.dtype == np.float64 else None)
    values[on] -= diode
    good = block.passes(xp.isfinite(values)[:, None])[:, 0]
    if not plan.has_variances:
        good &= raw != 0
    xp.logical_not(good, out=flag)
    total, spectrum = smooth_temperature(values, flag)
    system[...] = float(median(to_host(spectrum), 0))
    total[on] += diode
    _weigh(block, tile, plan, gain, total, weight)
    xp.copyto(weight, 0, where=flag)
    for offset in offsets:
        values -= offset
    out[...] = values


def _evaluated(solution: Solved | None, tile: Tile, plan: Plan, raw: Array) -> list[Array]:
    names = ("gain", *plan.offsets)
    if solution is None:
        return [namespace(raw).full(raw.shape, np.nan)] * len(names)
    terms = solution.terms(tile)
    return [terms[name].beside(raw) for name in names]


def _diode(tile: Tile, raw: Array) -> tuple[np.ndarray, Array]:
    """The times when it fires, and its temperature at those."""
    on, diode = np.flatnonzero(per_time(tile, "firing")), tile.labels["diode"][:, 0]
    return on, beside(diode[on] if len(diode) > 1 else diode, raw)


def _weigh(block: Block, tile: Tile, plan: Plan, gain: Array, total: Array, out: Array) -> None:
    xp = namespace(out)
    if plan.has_variances:
        xp.multiply(block.weight[:, 0], gain**2, out=out)
        return
    total *= beside(relative_noise(block, tile)[:, None].astype(total.dtype), total)
    out[...] = xp.reciprocal(xp.square(total, out=total), out=total)
