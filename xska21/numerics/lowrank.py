"""A low-rank model of a sample of spectra in which any pattern of values may be missing."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.numerics.eigen import count_bright_modes, leading_modes
from xska21.numerics.projection import SpectralModel, solve_normal

_LOOK_AHEAD = 12
_TOLERANCE = 3e-3
_EASY_SWEEPS = 7
_MOST_SWEEPS = 100

#: From weighted residuals and where there are data, to a factor on each weight.
Reweight = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class SampleFit:
    """A model, the typical pixel weight, the rms residual at that weight, and the sample's size."""

    model: SpectralModel
    pixel_weight: float
    floor: float
    pixels: int
    #: For the channels that the model covers, the sample less its fitted spectra.
    residual: np.ndarray | None = None


def weight_profiles(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Channel weights (of mean one) and pixel weights whose product is near ``weight``."""
    good = (weight > 0).astype(np.float64)
    if not good.any():
        raise InputError("every voxel is flagged, blank or of zero weight; check FLAG and WEIGHT")
    by_channel, by_pixel = weight.sum(axis=1), weight.sum(axis=0)
    channel = np.ones(len(weight))
    for _ in range(8):
        pixel = by_pixel / np.maximum(channel @ good, 1e-300)
        channel = by_channel / np.maximum(good @ pixel, 1e-300)
    typical = channel[channel > 0].mean()
    return channel / typical, pixel * typical


def fit_low_rank(
    sample: Block, *, least_rank: int = 0, reweight: Reweight | None = None
) -> SampleFit:
    """The mean and the bright modes of ``sample``: all that stand out, and ``least_rank`` at least.

    Zeros in the gaps of a bright mode look like further modes. So the model grows from the
    brightest down, and alternating least squares settles it before the next ones are sought.
    """
    channel_weight, pixel_weight = weight_profiles(sample.weight)
    counts = (sample.weight > 0).sum(axis=1)
    live = counts > min(least_rank + 2, counts.max() - 1)
    if least_rank >= min(live.sum(), counts.max() - 1) and least_rank:
        raise InputError(
            f"{least_rank} modes leave nothing of {live.sum()} unflagged channels and "
            f"{counts.max()} pixels; ask for fewer"
        )
    root = np.sqrt(channel_weight[live])[:, None]
    typical = float(np.median(pixel_weight[pixel_weight > 0]))
    factors = _Factors(sample.values[live] * root, sample.weight[live] / (root**2 * typical), root)
    factors.grow(least_rank, max(least_rank, min(live.sum(), counts.max() - 1) // 2), reweight)

    def every_channel(rows: np.ndarray) -> np.ndarray:
        full = np.zeros((len(live), rows.shape[1]))
        full[live] = rows / root
        return full

    mean, basis = every_channel(factors.mean)[:, 0], every_channel(factors.basis)
    residual = None if reweight is None else factors.residual / root
    model = SpectralModel(mean, basis, channel_weight * live, factors.ridge())
    return SampleFit(model, typical, np.sqrt(factors.floor), int(counts.max()), residual)


class _Factors:
    """``values ≈ mean + basis @ amplitudes`` under ``weight``, with an orthonormal basis."""

    def __init__(self, values: np.ndarray, weight: np.ndarray, scale: np.ndarray) -> None:
        self.values, self.given, self.scale = values, weight, scale
        self.struggled = False
        self._set_weight(weight)
        self.mean = (self.weighted.sum(axis=1) / weight.sum(axis=1))[:, None]
        self.basis = np.empty((len(values), 0))
        self.amplitudes = np.empty((0, values.shape[1]))
        self._update_residual()

    def grow(self, least: int, most: int, reweight: Reweight | None) -> None:
        """Add modes until the residual holds no bright one."""
        complete = reweight is None and np.allclose(self.given, self.given[0], rtol=1e-6, atol=0)
        while True:
            if reweight is not None:
                self._resist(reweight)
            rank = self.basis.shape[1]
            if rank >= most:
                return
            values, vectors = self._next_modes(max(least - rank, _LOOK_AHEAD) + 4)
            bright = count_bright_modes(values, min(_LOOK_AHEAD, most - rank))
            # Wide gaps break one mode into several alike, which look like a floor.
            share = values[0] / max(self.floor * self.count, 1e-300)
            in_pieces = share > max(0.25 * self.count / self.values.size, 4 / len(self.values))
            wanted = max(bright, least - rank, int(in_pieces and not complete))
            if wanted <= 0 or not self.floor:
                return
            if complete:
                self._add(vectors[:, :wanted])
                if bright < _LOOK_AHEAD:
                    return
            else:
                alike = int((values > values[0] / 3).sum())
                self._add(vectors[:, : min(wanted, alike, 1 + rank // 3)])
                self._settle_with_care()

    def ridge(self) -> np.ndarray:
        """The prior precision of each amplitude, in units of the floor."""
        variance = np.mean(self.amplitudes**2, axis=1)
        return self.floor / np.maximum(variance, max(self.floor, 1e-300))

    def _set_weight(self, weight: np.ndarray) -> None:
        self.weight, self.root, self.weighted = weight, np.sqrt(weight), weight * self.values
        self.count = np.count_nonzero(weight)

    def _update_residual(self) -> None:
        self.residual = self.values - self.mean
        self.residual -= self.basis @ self.amplitudes
        self.scaled = self.residual * self.root
        self.floor = float(np.vdot(self.scaled, self.scaled)) / self.count

    def _next_modes(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        scaled = self.scaled
        count = min(count, len(scaled) - self.basis.shape[1], scaled.shape[1])
        if len(scaled) <= scaled.shape[1]:
            return leading_modes(scaled @ scaled.T, count)
        values, vectors = leading_modes(scaled.T @ scaled, count)
        return values, np.linalg.qr(scaled @ vectors)[0]

    def _add(self, vectors: np.ndarray) -> None:
        rank = self.basis.shape[1]
        vectors = np.linalg.qr(np.hstack([self.basis, vectors]))[0][:, rank:]
        self.basis = np.hstack([self.basis, vectors])
        found = vectors.T @ np.where(self.weight > 0, self.residual, 0.0)
        self.amplitudes = np.vstack([self.amplitudes, found])
        self._update_residual()

    def _resist(self, reweight: Reweight) -> None:
        """Take weight from outliers before they can pass for the next mode."""
        for _ in range(3):
            factor = reweight(self.residual * np.sqrt(self.given), self.given > 0)
            self._set_weight(self.given * factor)
            self._update_residual()
            before = self.floor
            self._settle()
            if self.floor > 0.8 * before:
                return

    def _settle_with_care(self) -> None:
        """Settle, and if that is a struggle, also from smooth shapes; keep the better fit.

        Where each spectrum covers only part of the band, the modes can twist along it and stay
        twisted. Polynomials start untwisted.
        """
        self.struggled |= self._settle() > _EASY_SWEEPS
        if self.struggled:
            rival = copy.copy(self)
            band = np.linspace(-1, 1, len(self.values))
            shapes = np.polynomial.legendre.legvander(band, self.basis.shape[1] - 1)
            rival.basis = np.linalg.qr(shapes * self.scale)[0]
            rival.mean, rival.floor = np.zeros_like(self.mean), 0.0
            rival._sweep()
            rival._settle()
            if rival.floor < self.floor:
                vars(self).update(vars(rival))

    def _settle(self) -> int:
        """Sweep until the fit stops improving, with momentum for as long as it helps."""
        earlier, run = None, 0
        for sweeps in range(1, _MOST_SWEEPS + 1):
            before, start = self.floor, (self.mean, self.basis)
            if earlier is not None:
                self._extrapolate(*earlier, run / (run + 3))
            self._sweep()
            if self.floor < (1 - _TOLERANCE) * before:
                earlier, run = start, run + 1
            elif earlier is None or (run < 3 and self.floor <= before):
                return sweeps
            else:
                earlier, run = None, 0
        return _MOST_SWEEPS

    def _extrapolate(self, mean: np.ndarray, basis: np.ndarray, stride: float) -> None:
        """Go further along the last step, which came from ``mean`` and ``basis``."""
        step = np.hstack([self.mean - mean, -basis @ (basis.T @ self.basis)])
        step -= self.basis @ (self.basis.T @ step)
        self.mean, self.basis = self.mean + stride * step[:, :1], self.basis + stride * step[:, 1:]

    def _sweep(self) -> None:
        """Solve for the amplitudes, then for the mean and basis."""
        projected = self.basis.T @ self.weighted - (self.basis * self.mean).T @ self.weight
        amplitudes = solve_normal(self.basis, self.weight, projected, self.ridge())
        pixels = amplitudes.shape[1]
        design = np.linalg.qr(np.vstack([np.ones(pixels), amplitudes]).T)[0]
        rows = solve_normal(design, self.weight.T, (self.weighted @ design).T).T
        self.mean = rows[:, :1] * design[0, 0]
        self.basis, lengths, turn = np.linalg.svd(rows[:, 1:], full_matrices=False)
        self.amplitudes = (lengths[:, None] * turn) @ design[:, 1:].T
        self._update_residual()
