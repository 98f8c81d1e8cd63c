"""Kernels: the gain that makes data follow a known temperature, by linear least squares.

In each channel, c(t) d = B (known + Σ T_j h_j(t)). The inverse drift c is a polynomial that all
channels share, and the first of the local terms h is constant. Putting c beside the data makes
every unknown linear, so one pass over the data is enough.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from xska21.calibration.applying import Product
from xska21.calibration.scatter import median, per_time, relative_noise, spectra_at
from xska21.calibration.smoothness import bandpass, orthonormal, smooth_spectrum
from xska21.core.backend import to_host
from xska21.core.block import Block
from xska21.core.waterfalls import Tile

# Drifts and ground terms hold this far beyond the fitted times, as a share of their span.
_REACH = 0.1
_LEAST_SIGNIFICANCE = 50.0


@dataclass(frozen=True)
class Design:
    """The ``degree`` of the drift; and whether to fit a ``bandpass``, and the ``local`` terms.

    A fit fails unless the known temperature reaches ``least``.
    """

    degree: int
    bandpass: bool
    local: bool
    has_variances: bool
    least: float = -np.inf

    def drifts(self, tile: Tile) -> np.ndarray:
        """(time, term)."""
        return legvander(per_time(tile, "across"), self.degree)

    def locals(self, tile: Tile) -> np.ndarray:
        """(time, term): a constant, then the shapes of the ground's spill and of the air mass."""
        up, around = (np.radians(per_time(tile, name)) for name in ("elevation", "azimuth"))
        air = 1 / np.sin(up).clip(0.05)
        shapes = [np.cos(up), np.cos(up) ** 2, air, np.cos(around), np.sin(around)]
        return np.column_stack([np.ones(len(up)), *(shapes if self.local else [])])


@dataclass(frozen=True)
class Moments:
    """Weighted products of [local terms, known, data × drift terms], as (channel, term, term).

    ``limits`` are the first and the last time in them, as ``across``; and ``peak`` is the
    highest known temperature.
    """

    gram: np.ndarray
    limits: tuple[float, float]
    peak: float


def summed(parts: list[Moments]) -> Moments:
    """Those of consecutive tiles together."""
    limits = parts[0].limits[0], parts[-1].limits[1]
    return Moments(np.sum([p.gram for p in parts], axis=0), limits, max(p.peak for p in parts))


@np.errstate(all="ignore")
def moments(block: Block, tile: Tile, design: Design, known: np.ndarray) -> Moments | None:
    """Those of one tile; None if none of its good values has a ``known`` temperature."""
    values = spectra_at(block, np.arange(len(known)))
    if design.has_variances:
        weight = to_host(block.weight)[:, 0].astype(float)
    else:
        weight = np.outer(relative_noise(block, tile), median(np.abs(values), 0)) ** -2
    good = np.isfinite(values + known)
    if not good.any():
        return None
    weight, known, values = (np.where(good, array, 0) for array in (weight, known, values))
    one = np.ones((len(good), 1))
    groups = [(one, design.locals(tile)), (known, one), (values, design.drifts(tile))]
    across = per_time(tile, "across")[good.any(axis=1)]
    return Moments(_gram(weight, groups), (across[0], across[-1]), known.max())


def _gram(weight: np.ndarray, groups: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each group of terms is one (time, channel) array × each of some functions of time."""
    blocks: dict[tuple[int, int], np.ndarray] = {}
    for i, (first, left) in enumerate(groups):
        weighted = weight * first
        for j, (second, right) in enumerate(groups[i:], i):
            pairs = left[:, :, None] * right[:, None]
            blocks[i, j] = np.tensordot(weighted * second, pairs, (0, 0))
            blocks[j, i] = blocks[i, j].mT
    return np.block([[blocks[i, j] for j in range(len(groups))] for i in range(len(groups))])


@dataclass(frozen=True)
class Fit:
    """The coefficients of the inverse drift, the bandpass, and each local term's spectrum in K."""

    design: Design
    limits: tuple[float, float]
    inverse: np.ndarray
    bandpass: np.ndarray
    local: np.ndarray
    #: Rows that make the local terms orthonormal, so that all but the first have no mean.
    mixing: np.ndarray

    def terms(self, tile: Tile) -> dict[str, Product]:
        """The gain, the receiver and the ground in one tile."""
        drift, shapes = 1 / (self.design.drifts(tile) @ self.inverse), self.design.locals(tile)
        if self.design.local:
            beyond = np.abs(per_time(tile, "across") - np.mean(self.limits))
            drift[(beyond > (0.5 + _REACH) * np.ptp(self.limits)) | (drift <= 0)] = np.nan
        shapes = shapes @ self.mixing.T
        return {
            "gain": Product(drift[:, None], self.bandpass[None]),
            "receiver_temperature": Product(shapes[:, :1], self.local[:1]),
            "ground_temperature": Product(shapes[:, 1:], self.local[1:]),
        }


@np.errstate(all="ignore")
def fit(design: Design, whole: Moments | None) -> Fit | None:
    """The solution for one dish in one stretch, if there is one."""
    if whole is None or whole.peak < design.least:
        return None
    gram = whole.gram
    count = gram.shape[1] - design.degree - 2
    mixing = orthonormal(gram[:, :count, :count].sum(axis=0) / gram[:, 0, 0].sum())
    local, cross = mixing @ gram[:, :count, :count] @ mixing.T, mixing @ gram[:, :count, count:]
    total = local[:, 0, 0]
    ridge = np.where(total > 0, 1e-13 * total, 1)[:, None, None] * np.eye(len(mixing))
    slopes = np.linalg.solve(local + ridge, cross)
    rest = gram[:, count:, count:] - cross.mT @ slopes
    inverse = _inverse_drift(rest, gram[:, count + 1, count + 1 :].sum(axis=0))
    gains = _bandpass(rest, inverse, gram[:, count, count]) if design.bandpass else total / total
    spectra = (slopes[..., 1:] @ inverse / gains[:, None] - slopes[..., 0]).T
    return Fit(design, whole.limits, inverse, gains, _smoothed(spectra, local, gains), mixing)


def _bandpass(rest: np.ndarray, inverse: np.ndarray, power: np.ndarray) -> np.ndarray:
    # What is left of a constant temperature is rounding.
    information = np.where(rest[:, 0, 0] > 1e-11 * power, rest[:, 0, 0], 0)
    return bandpass(rest[:, 0, 1:] @ inverse / information, information, _LEAST_SIGNIFICANCE)


def _inverse_drift(rest: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The polynomial of unit mean that leaves least, once each channel's bandpass is fitted."""
    explained = rest[:, 1:, :1] * rest[:, :1, 1:] / rest[:, :1, :1]
    misfit = (rest[:, 1:, 1:] - np.where(rest[:, :1, :1] > 0, explained, 0)).sum(axis=0)
    inverse = np.linalg.lstsq(misfit + 1e-13 * mean[0] * np.eye(len(mean)), mean, 1e-14)[0]
    return inverse * mean[0] / (inverse @ mean)


def _smoothed(spectra: np.ndarray, local: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The ground made smooth along the band, so that it takes no HI; and the constant to suit."""
    weights = np.nan_to_num(np.diagonal(local, axis1=1, axis2=2).T * gains**2)
    smooth = spectra.copy()
    for term in range(1, len(spectra)):
        smooth[term] = smooth_spectrum(spectra[term], weights[term])[0]
    smooth[0] += np.sum(local[:, 0].T * (spectra - smooth), axis=0) / local[:, 0, 0]
    return smooth
