"""Kernels of the Tapered Gridded Estimator, whose beam and taper are Gaussians.

With the beam exp(−θ²/θ₀²) and the taper exp(−θ²/f²θ₀²), every sum over visibilities is the
transform of an image under a Gaussian. That includes the normalisation M: the product of the two
kernels is again a Gaussian, so M is the gridded weights times themselves, smoothed.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.fft
import scipy.linalg
from scipy import ndimage

from xska21.geometry.bands import bin_index
from xska21.geometry.gridding import Field, grid
from xska21.geometry.planes import Samples, Sums
from xska21.stats.maps.lags import delay_form, lag_covariance, lag_sums, pair_sums

_ACCURACY = 1e-7
# A lag is lost if its distinct pairs are less than this share of a channel's pairs with itself.
_FEWEST_PAIRS = 1e-3


@dataclass(frozen=True)
class Measurement:
    """The variables of a maps spectrum."""

    power: np.ndarray
    error: np.ndarray
    drift: np.ndarray
    covariance: np.ndarray
    faint_covariance: np.ndarray
    mode_count: np.ndarray
    bright_shapes: np.ndarray
    effective_ell: np.ndarray
    beam_window: np.ndarray
    pair_count: np.ndarray
    mean_frequency: float


@dataclass(frozen=True)
class _Gridded:
    """(split, channel, cell) over half the plane, and (channel, cell) for what follows."""

    values: np.ndarray
    weights: np.ndarray
    #: What each visibility gives with itself, and what it gives to M.
    own_power: np.ndarray
    own_norm: np.ndarray
    #: M for each channel with itself, which includes that.
    norm: np.ndarray


@dataclass(frozen=True)
class Taper:
    """``width`` is θ₀ in each channel, and ``kelvin`` takes its visibilities to K sr."""

    field: Field
    frequency: np.ndarray
    places: np.ndarray
    width: np.ndarray
    fraction: float
    kelvin: np.ndarray
    edges: np.ndarray
    crossed: bool

    def images(self, samples: Samples) -> list[np.ndarray]:
        """Of the visibilities and their weights; and unless times are crossed, of the squares."""
        weight = samples.weight.astype(float)
        parts = [weight * samples.values, weight]
        parts += [] if self.crossed else [np.abs(part) ** 2 for part in parts]
        rows = samples.uvw, samples.frequency
        return [grid(*rows, part, self.field, accuracy=_ACCURACY, w_term=False) for part in parts]

    def _multipoles(self) -> tuple[np.ndarray, np.ndarray]:
        """Which cells are in one half of the plane, and the multipole of those."""
        u = np.fft.fftfreq(self.field.shape[0], self.field.step[0])
        half = (u > 0) | ((u == 0) & (u[:, None] > 0))
        return half, 2 * np.pi * np.hypot(u, u[:, None])[half]

    def _spread(self, image: np.ndarray, square: float) -> np.ndarray:
        """Each sample and its mirror, convolved with the transform of exp(−θ² / ``square``)."""
        north, east = (np.exp(-(axis**2) / square) for axis in self.field.cosines())
        return scipy.fft.fft2(np.fft.ifftshift(image * north * east)) * 2 * self.field.step[0] ** 2

    def _smoothed(self, plane: np.ndarray, width: float) -> np.ndarray:
        cell = 1 / (self.field.shape[0] * self.field.step[0])
        sigma = 0.5 / (np.pi * self.fraction * width * math.hypot(1, self.fraction) * cell)
        return ndimage.gaussian_filter(plane, sigma, mode="wrap", truncate=6)

    def _constant(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (1 + self.fraction**-2) / (np.pi * (first**2 + second**2))

    def _channel(self, sums: Sums, n: int, half: np.ndarray) -> list[np.ndarray]:
        beam, taper = self.width[n] ** 2, (self.fraction * self.width[n]) ** 2
        values = [self._spread(image, taper)[half] * self.kelvin[n] for image in sums[0][:, n]]
        weights = np.array([self._spread(image, beam + taper).real for image in sums[1][:, n]])
        weights *= np.pi * beam * taper / (beam + taper)
        norm = self._smoothed(weights[0] * weights[-1], self.width[n])[half]
        own = [0 * norm] * 2
        if not self.crossed:
            own = [
                self._spread(s[0, n], 2 * taper).real[half] * np.pi * taper / 2 for s in sums[2:]
            ]
        return [
            np.array(values),
            weights[:, half],
            own[0] * self.kelvin[n] ** 2,
            own[1] * np.pi * beam / 2,
            norm * self._constant(self.width[n], self.width[n]),
        ]

    def measure(self, sums: Sums) -> Measurement:
        """The spectrum, from the sums of `images`."""
        half, ell = self._multipoles()
        channels = [self._channel(sums, n, half) for n in range(len(self.width))]
        gridded = _Gridded(*(np.stack(parts, axis=-2) for parts in zip(*channels, strict=True)))
        index, depth = bin_index(ell, self.edges), gridded.norm.sum(axis=1).clip(0)
        bins = [self._bin(gridded, index == n, half, ell) for n in range(len(self.edges) - 1)]
        power, covariance, modes, mean = map(np.array, zip(*bins, strict=True))
        error = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2).clip(0))
        return Measurement(
            *(power, error, np.zeros(power.shape), covariance, covariance),
            *(modes.round(6), np.zeros(len(modes)), mean, np.ones(len(modes))),
            pair_sums(self._on_lattice(np.diag(depth > 0)).diagonal()),
            np.average(self.frequency, weights=depth + 1e-300),
        )

    def _on_lattice(self, matrix: np.ndarray) -> np.ndarray:
        whole = np.zeros((self.places[-1] + 1,) * 2)
        whole[np.ix_(self.places, self.places)] = (matrix * 1.0 + matrix.T) / 2
        return whole

    def _bin(
        self, gridded: _Gridded, inside: np.ndarray, half: np.ndarray, ell: np.ndarray
    ) -> tuple:
        """The power at each lag, its covariance, the number of modes and their mean multipole."""
        lags, cells = self.places[-1] + 1, np.flatnonzero(inside)
        depth = (gridded.norm[:, cells] - gridded.own_norm[:, cells]).mean(axis=0).clip(0)
        if not depth.sum() > 1e-9 * gridded.norm.mean(axis=0).max():
            return np.full(lags, np.nan), np.full((lags, lags), np.nan), 0.0, np.nan
        # Deep cells count alike, as suits the signal; shallow ones by their depth, as suits noise.
        weight = 1 / (depth + depth.mean())
        first, second = (gridded.values[n][:, cells] * np.sqrt(weight) for n in (0, -1))
        own, own_norm, norm = (
            a[:, cells] @ weight for a in (gridded.own_power, gridded.own_norm, gridded.norm)
        )
        product = self._on_lattice((first @ second.conj().T).real - np.diag(own))
        matrix = self._on_lattice(
            self._norm(gridded, cells, weight, half, norm) - np.diag(own_norm)
        )
        pairs = lag_sums(matrix)
        pairs = np.where(pairs > _FEWEST_PAIRS * norm.mean(), pairs, np.nan)
        power, share = lag_sums(product) / pairs, weight * depth
        field = self.field.shape[0] * self.field.step[0]
        modes = 2 * np.pi * (self.fraction * self.width.mean() / field) ** 2
        modes *= share.sum() ** 2 / (share @ share)
        noise = np.sum(np.abs(first - second) ** 2, axis=1) / 2 if self.crossed else own
        # The beam, as well as the taper, ties the signal's modes together.
        signal = scipy.linalg.toeplitz(np.nan_to_num(power)) * matrix * math.hypot(1, self.fraction)
        total = np.abs(delay_form(signal + self._on_lattice(np.diag(noise)))) ** 2
        total = (total + np.abs(delay_form(signal)) ** 2) / 2 if self.crossed else total
        covariance = 2 / modes * lag_covariance(total, lags) / np.outer(pairs, pairs)
        return power, covariance, modes / (1 + self.fraction**2), share @ ell[cells] / share.sum()

    def _norm(
        self,
        gridded: _Gridded,
        cells: np.ndarray,
        weight: np.ndarray,
        half: np.ndarray,
        own: np.ndarray,
    ) -> np.ndarray:
        """M between channels. It is smoothed as at mid-band, and scaled to its ``own`` diagonal."""
        plane, given = np.zeros(half.shape), np.zeros(half.sum())
        given[cells] = weight
        plane[half] = given
        plane += np.roll(plane[::-1, ::-1], 1, (0, 1))
        spread = self._smoothed(plane, self.width.mean())[half]
        near = np.flatnonzero(spread)
        matrix = (gridded.weights[0][:, near] * spread[near]) @ gridded.weights[-1][:, near].T
        matrix *= self._constant(self.width[:, None], self.width)
        root = np.sqrt(own.clip(0) / np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf))
        return matrix * np.outer(root, root)
