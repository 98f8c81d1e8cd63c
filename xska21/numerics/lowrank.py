"""A low-rank model of a sample of spectra in which any pattern of values may be missing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.numerics.eigen import count_bright_modes, leading_modes
from xska21.numerics.factors import Factors, Target
from xska21.numerics.projection import SpectralModel

_LOOK_AHEAD = 12
# A residual this far below the data holds no further mode: float32 rounds more coarsely.
_ROUNDING = 1e-9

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


def typical_weight(weight: np.ndarray) -> float:
    """The median of the weights that are not zero; 1 if they all are."""
    return float(np.median(weight[weight > 0])) if weight.any() else 1.0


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
    sample: Block, *, rank: int | None = None, reweight: Reweight | None = None
) -> SampleFit:
    """The mean and bright modes of ``sample``: all that stand out, and no fewer than ``rank``.

    Zeros in the gaps of a bright mode look like further modes. So the model grows from the
    brightest down, and is settled before the next ones are sought.
    """
    channel_weight, pixel_weight = weight_profiles(sample.weight)
    counts = (sample.weight > 0).sum(axis=1)
    live = counts > min((rank or 0) + 2, counts.max() - 1)
    freedom = min(live.sum(), counts.max() - 1)
    if counts.max() < 2:
        raise InputError("one pixel cannot tell foregrounds from signal; select more of them")
    if rank and rank >= freedom:
        raise InputError(
            f"{rank} modes leave nothing of {live.sum()} unflagged channels and "
            f"{counts.max()} pixels; ask for fewer"
        )
    root = np.sqrt(channel_weight[live])[:, None]
    typical = typical_weight(pixel_weight)
    target = Target(sample.values[live] * root, sample.weight[live] / (root**2 * typical))
    factors = _Growth(target, root, reweight).run(rank, max(rank or 0, freedom // 2))
    rows = np.zeros((len(live), 1 + factors.rank))
    rows[live] = np.hstack([factors.mean, factors.basis]) / root
    model = SpectralModel(rows[:, 0].copy(), rows[:, 1:], channel_weight * live, factors.ridge)
    residual = None if reweight is None else factors.residual / root
    return SampleFit(model, typical, np.sqrt(factors.floor), int(counts.max()), residual)


class _Growth:
    """Adds modes to a fit. ``scale`` is the factor by which each channel has been multiplied."""

    def __init__(self, target: Target, scale: np.ndarray, reweight: Reweight | None) -> None:
        self.target, self.scale, self.reweight = target, scale, reweight
        even = np.allclose(target.weight, target.weight[0], rtol=1e-6, atol=0)
        self.complete = even and reweight is None
        #: Whether the gaps have been seen to leave parts of the band only weakly tied together.
        self.awkward = False

    def run(self, asked: int | None, most: int) -> Factors:
        """Grow until the residual holds no bright mode."""
        target = self.target
        rounding = _ROUNDING**2 * float(np.vdot(target.weighted, target.values)) / target.count
        mean = (target.weighted.sum(axis=1) / target.weight.sum(axis=1))[:, None]
        fit = Factors(target, mean, mean[:, :0], target.values[:0])
        while True:
            if self.reweight is not None and fit.floor > rounding:
                fit = self._resist(fit, self.reweight)
            # Modes past those asked for improve the filling of gaps only where it is well defined.
            if fit.rank >= (asked if self.awkward and asked is not None else most):
                return fit
            if fit.floor <= rounding:
                return fit
            owed = (asked or 0) - fit.rank
            values, vectors = _next_modes(fit, max(owed, _LOOK_AHEAD) + 4)
            bright = count_bright_modes(values, min(_LOOK_AHEAD, most - fit.rank))
            wanted = max(bright, owed, int(not self.complete and _is_in_pieces(fit, values[0])))
            if wanted <= 0:
                return fit
            if self.complete:
                fit = _with_modes(fit, vectors[:, :wanted])
                if bright < _LOOK_AHEAD:
                    return fit
            else:
                alike = int((values > values[0] / 3).sum())
                count = 1 if self.awkward else min(wanted, alike, 1 + fit.rank // 3)
                fit = self._settle(_with_modes(fit, vectors[:, :count]))

    def _settle(self, fit: Factors) -> Factors:
        """Where gaps are awkward, modes can twist along the band; polynomials start untwisted."""
        fit, sufficed = fit.settled()
        self.awkward |= not sufficed
        if not self.awkward:
            return fit
        band = np.linspace(-1, 1, len(fit.basis))
        shapes = np.linalg.qr(np.polynomial.legendre.legvander(band, fit.rank - 1) * self.scale)[0]
        rival = Factors.from_basis(fit.target, 0 * fit.mean, shapes).settled()[0]
        return min(fit, fit.polished(), rival.polished(), key=lambda factors: factors.floor)

    def _resist(self, fit: Factors, reweight: Reweight) -> Factors:
        """Take weight from outliers before they can pass for the next mode."""
        given = self.target
        for _ in range(3):
            factor = reweight(fit.residual * given.root, given.weight > 0)
            start = replace(fit, target=Target(given.values, given.weight * factor))
            fit = start.settled()[0]
            if fit.floor > 0.8 * start.floor:
                break
        return fit


def _next_modes(fit: Factors, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading eigenvalues and spectral shapes of the residual, with zeros in its gaps."""
    scaled = fit.residual * fit.target.root
    count = min(count, len(scaled) - fit.rank, scaled.shape[1])
    if len(scaled) <= scaled.shape[1]:
        return leading_modes(scaled @ scaled.T, count)
    values, vectors = leading_modes(scaled.T @ scaled, count)
    return values, np.linalg.qr(scaled @ vectors)[0]


def _is_in_pieces(fit: Factors, eigenvalue: float) -> bool:
    """Wide gaps break one bright mode into several alike, which would pass for a floor."""
    target = fit.target
    share = eigenvalue / (fit.floor * target.count)
    return share > max(0.25 * target.count / target.values.size, 4 / len(target.values))


def _with_modes(fit: Factors, vectors: np.ndarray) -> Factors:
    vectors = np.linalg.qr(np.hstack([fit.basis, vectors]))[0][:, fit.rank :]
    found = vectors.T @ np.where(fit.target.weight > 0, fit.residual, 0.0)
    return replace(
        fit, basis=np.hstack([fit.basis, vectors]), amplitudes=np.vstack([fit.amplitudes, found])
    )
