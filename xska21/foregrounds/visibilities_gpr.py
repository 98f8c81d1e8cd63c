"""A Gaussian process for each range of baseline lengths, fitted to a sample of its spectra.

The real and the imaginary parts of the spectra are the pixels of a cube with no mean.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.polynomial.legendre import leggauss

from xska21.core.backend import Array, beside, dataset_to_host, namespace
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import Solution, solve, solve_each
from xska21.core.model import measured
from xska21.core.threads import shares
from xska21.core.waterfalls import Tile
from xska21.foregrounds.gpr import GPR
from xska21.foregrounds.gram import Gram
from xska21.foregrounds.processes import FEWEST_CHANNELS, fit_processes
from xska21.foregrounds.visibilities_wedge import Reach, fitted_waves
from xska21.numerics.kernels import Covariance, Kernel, Matern, Sum, Variance, as_kernel
from xska21.numerics.lowrank import weight_profiles

_DIMS = ("time", "baseline_id", "frequency")
# The longest baseline of a range over its shortest, unless it would then have too few spectra.
_RATIO = 1.5
_FEWEST_SPECTRA, _SAMPLE_SPECTRA, _MOST_TIMES = 16, 512, 32
# In cycles across the band: the narrowest range of delay, and what spectral slopes add to each.
_NARROWEST, _MARGIN = 0.1, 0.25
# Of their variance: the noise that even noiseless data are taken to have.
_ROUNDING = 1e-14
_MOST_MODES, _SETTLED, _MOST_BANDS = 0.7, 1.5, 6


def gpr_fits(ds: xr.Dataset, method: GPR, reach: Reach, basis: Solution) -> Solution:
    """The `Fits` of ascending visibilities that have each baseline's ``length``."""
    lengths, count = ds.length.values, ds.sizes["time"]
    if ds.sizes["frequency"] < FEWEST_CHANNELS or count * (lengths > 0).sum() < FEWEST_CHANNELS:
        raise InputError(f"gpr needs {FEWEST_CHANNELS} channels and spectra; or use 'wedge'")
    order = np.lexsort([ds.baseline_id.values, lengths.round(6)])
    ranges = _ranges(order[lengths[order] > 0], lengths, math.ceil(_FEWEST_SPECTRA / count))
    times = _spread(np.arange(count), _MOST_TIMES)
    picked = [_spread(members, math.ceil(_SAMPLE_SPECTRA / len(times))) for members in ranges]
    sample = measured(ds).isel(time=times).isel(baseline_id=np.concatenate(picked))
    tops, stops = [lengths[members].max() for members in ranges], np.cumsum([*map(len, picked)])
    parts = [
        (slice(stop - len(own), stop), reach.most(top))
        for stop, own, top in zip(stops, picked, tops, strict=True)
    ]
    fits = solve_each(_fit, parts, method, solve(dataset_to_host, sample), basis)
    return solve(Fits.of, method, tops, *fits)


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    return items[[(run.start + run.stop) // 2 for run in shares(len(items), most)]]


def _ranges(order: np.ndarray, lengths: np.ndarray, fewest: int) -> list[np.ndarray]:
    rising, starts = lengths[order], [0]
    while True:
        after = rising[min(starts[-1] + fewest, len(order)) - 1] + 1e-5
        stop = int(np.searchsorted(rising, max(_RATIO * rising[starts[-1]], after)))
        if stop > len(order) - fewest:
            return np.split(order, starts[1:])
        starts.append(stop)


@dataclass(frozen=True)
class _Band(Kernel):
    """Equal power at every delay up to ``delay``, as a sum of waves."""

    delay: float
    variance: Variance = None

    def at(self, frequency: np.ndarray, values: Iterator[float]) -> Covariance:
        along = frequency - (frequency[0] + frequency[-1]) / 2
        nodes, parts = leggauss(math.ceil(np.pi * self.delay * np.ptp(along)) + 24)
        phase = 2 * np.pi * self.delay * np.outer(along, nodes)
        return Covariance((np.cos(phase) + np.sin(phase)) * np.sqrt(next(values) * parts / 2))


def _fit(part: tuple[slice, float], method: GPR, sample: xr.Dataset, basis: Any) -> Any:
    """None if too few of the spectra have data, and False if foregrounds fill them."""
    own, frequency = sample.isel(baseline_id=part[0]), sample.frequency.values
    names = ("VISIBILITY", "WEIGHT", "FLAG")
    block = Block(*(own[k].variable.set_dims(_DIMS).data if k in own else None for k in names))
    weight = block.weights().reshape(-1, len(frequency))
    values = np.where(weight > 0, block.values.reshape(weight.shape), 0).astype(complex)
    counts = (weight > 0).sum(axis=1) * values.any(axis=1)
    kept = counts >= max(FEWEST_CHANNELS, _MOST_MODES**0.5 * np.percentile(counts, 90))
    if kept.sum() < FEWEST_CHANNELS // 2:
        return None
    values, weight, band = values[kept], weight[kept], np.ptp(frequency)
    if (found := _filled(values, weight, part[1], _NARROWEST / band, basis)) is None:
        return False
    values, delays, floor = found
    by_channel, by_spectrum = weight_profiles(weight.T)
    values = (values * np.sqrt(by_spectrum / by_spectrum.mean())[:, None])[:, by_channel > 0]
    pixels = np.vstack([values.real, values.imag]) / math.sqrt(2 * len(values))
    rounding = math.sqrt(_ROUNDING * np.mean(np.abs(values) ** 2)) * np.eye(pixels.shape[1])
    root = np.transpose(np.linalg.qr(np.vstack([pixels, rounding]), mode="r"))
    gram = Gram(
        0 * frequency, by_channel, root, root[:, :0], max(min(pixels.shape), FEWEST_CHANNELS)
    )
    limits, usual = (1e-4 * floor, 1e2 * max(np.mean(np.abs(values) ** 2), floor)), GPR()
    # Steps in delay, unless another kernel is asked for, and a signal no brighter than the rest.
    bands = Sum(tuple(_Band(delay + _MARGIN / band, limits) for delay in delays[::-1]))
    signal = Matern(variance=(1e-4 * floor, 10 * floor))
    fit = fit_processes(
        gram,
        frequency,
        bands if method.foreground == usual.foreground else as_kernel(method.foreground),
        signal if method.signal == usual.signal else as_kernel(method.signal),
        method.noise or (1e-3 * floor, 3 * floor),
    )
    matrices = {f"{k}_covariance": getattr(fit, f"{k}_covariance") for k in ("prior", "posterior")}
    return xr.Dataset(
        {name: (("frequency_1", "frequency_2"), matrix) for name, matrix in matrices.items()}
        | {"mean_spectrum": ("frequency", gram.mean), "channel_weight": ("frequency", by_channel)},
        {"frequency": frequency},
    )


def _filled(
    values: np.ndarray, weight: np.ndarray, horizon: float, least: float, basis: Any
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """With gaps filled by the fewest waves that do; the delays to model; the rest's variance."""
    (shapes, needed), good = basis, weight > 0
    top = min(horizon, needed[int(_MOST_MODES * good.sum(axis=1).min())])
    halvings = np.arange(1, 1 + int(np.log2(max(top / least, 1))))
    delays = max(top, 0.0) * np.r_[1, 0.8, 0.5**halvings]
    ranks = np.searchsorted(needed, delays).clip(max=good.sum(axis=1).min() - 1)
    fits = [fitted_waves(values, weight, np.full(len(values), rank), shapes) for rank in ranks]
    misfits = np.array([np.sum(weight * np.abs(values - fit) ** 2) for fit in fits])
    left = misfits / (2 * weight[good].mean() * (good.sum() - len(values) * ranks))
    left = np.maximum(left, _ROUNDING * np.mean(np.abs(values) ** 2))
    enough = np.flatnonzero(left < _SETTLED * left.min())[-1]
    if not enough and top < horizon:
        return None
    modelled = delays[max(enough - 1, 0) :]
    modelled = modelled[:: math.ceil(len(modelled) / _MOST_BANDS)]
    return np.where(good, values, fits[enough]), modelled, float(left.min())


@dataclass(frozen=True)
class Fits:
    """The longest baseline of each range, and its fit. One with no data takes a longer one's."""

    method: GPR
    tops: np.ndarray
    fits: list[Any]

    @classmethod
    def of(cls, method: GPR, tops: list[float], *fits: Any) -> Self:
        """From what each range gave."""
        known = [n for n, fit in enumerate(fits) if fit is not None]
        return cls(method, np.array(tops)[known], [fits[n] for n in known])

    def smooth_part(self, values: Array, weight: Array, lengths: np.ndarray, _: Tile) -> Array:
        """For (spectrum, channel) arrays; NaN where there is no fit."""
        xp = namespace(values)
        smooth, numbers = (
            xp.full(values.shape, np.nan, values.dtype),
            self.tops.searchsorted(lengths),
        )
        for number, fit in enumerate(self.fits):
            rows = beside(np.flatnonzero((numbers == number) & (lengths > 0)), values)
            if fit is False or not len(rows):
                continue
            parts = {"SKY": [values[rows].real, values[rows].imag], "WEIGHT": [weight[rows]] * 2}
            cube = xr.Dataset(
                {k: (("frequency", "cell"), xp.concatenate(v).T.copy()) for k, v in parts.items()},
                {"frequency": fit.frequency.values, "cell_ids": ("cell", np.arange(2 * len(rows)))},
            )
            found = self.method.separate(cube, fit).FOREGROUND.data.T
            smooth[rows] = found[: len(rows)] + 1j * found[len(rows) :]
        return smooth
