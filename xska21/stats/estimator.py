"""Kernels: band powers of one or two fields under given weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.threads import in_parallel, shares
from xska21.geometry.bands import monopole_of
from xska21.geometry.modes import pairs
from xska21.stats.mixing import Window
from xska21.stats.plan import Plan
from xska21.stats.window import Convolution, Decoupling, convolution_factors, decouple


@dataclass(frozen=True)
class RawPower:
    """Power of the weighted data, normalised for white noise: by mode, and over all modes."""

    table: np.ndarray
    variance: np.ndarray


def estimator_weight(plan: Plan, blocks: list[Block], weighted: bool, taper: Array | None) -> Array:
    """The weight of each sample, or None if they are all alike and fill the space.

    Two fields share the geometric mean of their weights, and so the mask of both.
    """
    if plan.space.filled and taper is None and all(_is_complete(b, weighted) for b in blocks):
        return None
    parts = [b.weights() if weighted else b.good().astype(np.float64) for b in blocks]
    weight = parts[0] if len(parts) == 1 else namespace(parts[0]).sqrt(parts[0] * parts[1])
    if taper is not None:
        weight *= beside(taper, weight)
    if not (largest := float(weight.max())) > 0:
        raise InputError("every voxel is flagged, blank or of zero weight; check FLAG and WEIGHT")
    weight /= largest
    return as_field(plan, weight.astype(blocks[0].values.dtype, copy=False))


def _is_complete(block: Block, weighted: bool) -> bool:
    if block.weight is not None and weighted:
        return False
    if block.weight is not None or block.flag is not None:
        return bool(block.good().all())
    with np.errstate(all="ignore"):
        sums = in_parallel(lambda run: float(block.values[run].sum()), shares(len(block.values)))
    return bool(np.isfinite(sums).all())


def as_field(plan: Plan, array: Array) -> Array:
    """An array with the axes ``plan.dims``, in the shape that the plan's space takes."""
    return array if plan.dims[0] == "x" else array.reshape(len(array), -1)


class Estimator:
    """Band powers in the bins of ``plan``. Arrays of them are (spectrum, bin)."""

    def __init__(self, plan: Plan, weight: Array, shape: tuple[int, ...]) -> None:
        self.plan, self.weight, self.shape = plan, weight, shape
        space = plan.space
        if weight is None:
            spectra = shape[0] if space.per_channel else 1
            self.amplitude, self.norm = None, np.full(spectra, np.prod(shape) / spectra)
        else:
            self.amplitude = weight * beside(np.sqrt(space.cell).astype(weight.dtype), weight)
            self.norm = self.total(weight * weight)
        self.empty = (self.norm == 0)[:, None] | (plan.bins.norm == 0)
        self.norm[self.norm == 0] = np.inf
        self.decoupling = None if weight is None else self._decouple()

    def total(self, array: Array) -> np.ndarray:
        """The sum over the samples of each spectrum."""
        rows = len(array) if self.plan.space.per_channel else 1
        return to_host(array.reshape(rows, -1).sum(axis=1, dtype=np.float64))

    def _each(self, numbers: np.ndarray, like: Array) -> Array:
        """One number for each spectrum, shaped to broadcast against a field."""
        return beside(numbers.astype(like.dtype).reshape(-1, *(1,) * (like.ndim - 1)), like)

    def weigh(self, values: Array) -> Array:
        """The field to transform: weighted, less its mean, and zero where missing."""
        values = as_field(self.plan, values)
        if self.amplitude is None:
            return values
        field = namespace(values).where(self.weight > 0, values, 0)
        field -= self._each(self.total(field * self.amplitude) / self._amplitude_sum, field)
        field *= self.amplitude
        return field

    @cached_property
    def _amplitude_sum(self) -> np.ndarray:
        return np.maximum(self.total(self.amplitude), 1e-300)

    def raw(self, *fields: Array) -> list[RawPower]:
        """Of one weighed field, its power; of two, each one's and then their cross power."""
        tables = self.plan.space.spectra(*fields)
        if self.amplitude is None:
            scale = float(self.plan.space.cell.mean()) / self.norm[:, None]
            return [RawPower(np.multiply(table, scale, out=table), np.empty(0)) for table in tables]
        return [
            RawPower(table / self.norm[:, None], self.total(first * second) / self.norm)
            for table, (first, second) in zip(tables, pairs(fields), strict=True)
        ]

    def raws_of(self, *values: Array) -> list[RawPower]:
        """`raw` of values that are not yet weighed. Any NaN that has weight counts as zero."""
        fields = [self.weigh(namespace(v).where(namespace(v).isnan(v), 0, v)) for v in values]
        return self.raw(*fields)

    def depths(self) -> np.ndarray:
        """Each channel's share of a spectrum, up to a factor."""
        if self.weight is None:
            return np.ones(self.shape[0])
        return to_host((self.weight * self.weight).sum(axis=1, dtype=np.float64))

    def expected(self, true: RawPower) -> np.ndarray:
        """The mean of `power` for a field whose ``true`` power has not yet met the window."""
        if self.decoupling is None:
            return self.power(true)
        seen = Convolution(self.plan, self.decoupling.window, true.table, true.variance)
        observed = np.column_stack([seen.mean(self.decoupling.bands), seen.variance])
        power = seen.mean(self.plan.bins) + self.decoupling.applied(observed)
        return np.where(self.empty, np.nan, power)

    def expected_factors(self) -> RawPower:
        """`expected` of a 3-D spectrum, as each bin's factors on the two parts of a true one."""
        plan = self.plan
        assert self.decoupling is not None
        bins, bands = (
            convolution_factors(plan, self.decoupling.window, rows)
            for rows in (plan.bins, self.decoupling.bands)
        )
        found = bins[:-1] + self.decoupling.factors[0] @ bands
        return RawPower(found[:, :-1], found[:, -1])

    def power(self, raw: RawPower) -> np.ndarray:
        """The power in each bin, free of the window; NaN where a bin or a channel is empty."""
        power = self.plan.bins.mean(raw.table)
        if self.decoupling is not None:
            power += self.decoupling.correction(raw.table, raw.variance)
        elif len(self.plan.orders) > 1:
            # A shell of few modes is not isotropic, and leaks its monopole into the others.
            leak = self.plan.bins.mean(np.ones_like(self.plan.modes.count)) * ~self.plan.is_monopole
            power -= leak * monopole_of(power, len(self.plan.shells))
        return np.where(self.empty, np.nan, power)

    def factors(self) -> RawPower:
        """The first spectrum's `power` in each bin, as factors on the two parts of a raw one."""
        bins, count = self.plan.bins, self.plan.modes.count
        table = bins.values.toarray() * bins.inverse_norm[:, None]
        if self.decoupling is None:
            return RawPower(table * count, np.zeros(len(bins)))
        bands, factors = self.decoupling.bands, self.decoupling.factors[0]
        table += (factors[:, :-1] * bands.inverse_norm) @ bands.values
        return RawPower(table * count, factors[:, -1])

    def white_level(self, variance: Array) -> np.ndarray:
        """The power, in each spectrum, of independent noise with this variance in each sample."""
        if self.amplitude is None:
            return self.total(variance) * float(self.plan.space.cell.mean()) / self.norm
        xp = namespace(self.weight)
        variance = xp.where(self.weight > 0, beside(variance, self.weight), 0)
        return self.total(self.amplitude**2 * variance) / self.norm

    @property
    def unit_variance(self) -> np.ndarray:
        """The variance of each bin's power where the raw power is 1 in every mode."""
        if self.decoupling is not None:
            return self.decoupling.variance
        bins = self.plan.bins
        squares = bins.norm if bins is self.plan.shells else bins.values.power(2) @ bins.count
        # Each pixel of a radial spectrum is one more set of the same modes.
        copies = self.norm * self.plan.space.cell.mean() / self.plan.modes.volume
        return 2 * squares * bins.inverse_norm**2 / copies[:, None]

    def _decouple(self) -> Decoupling:
        space, square = self.plan.space, self.weight * self.weight
        root = beside(np.sqrt(space.lattice_cell).astype(square.dtype), square)
        spread = self.weight * root
        power, square_power, cross = space.spectra(spread, square)
        total, norm = np.maximum(self.total(spread), 1e-150)[:, None], self.norm[:, None]
        window = Window(
            power / norm,
            square_power * space.modes.volume / norm**2,
            2 * cross / (total * norm) - power / total**2,
            self.total(spread * spread) / self.norm,
        )
        return decouple(self.plan, window)
