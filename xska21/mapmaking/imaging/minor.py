"""Kernels: CLEAN's minor cycle, as a matching pursuit over places, scales and spectral terms.

Everything is whitened, so a score is the flux of the point source that would explain as much,
and has the noise of a pixel. The terms are those of Rau & Cornwell (2011), A&A 532, A71.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.fft

from xska21.core.compiled import kernel
from xska21.core.threads import thread_count
from xska21.core.units import FWHM_PER_SIGMA
from xska21.mapmaking.imaging.beams import convolved

# Clark's (1980) cycle follows only so many of the brightest pixels.
_MOST_PIXELS = 4096
# In its own FWHMs: how far a component keeps from the edge, over which smoothing wraps.
_MARGIN = 1.25
# A scale is left out if the array sees less than this share of what a filled aperture would.
_LEAST_SEEN = 0.05
# The handicap of each larger scale, without which close pairs would be taken for one source.
_BIAS = 0.93


class Scale:
    """Gaussian components whose FWHM is ``beams`` times that of the beam, ``width`` pixels."""

    def __init__(self, beams: float, width: np.ndarray, sampling: np.ndarray) -> None:
        self._sampling, self.beams, self._fwhm = sampling, beams, beams * width
        self.shape = sampling.shape[2] // 2, sampling.shape[3] - 1
        rows, columns = (part**2 for part in self._factors(2))
        columns[1:-1] *= 2
        self._normal = (rows @ (sampling @ columns)[..., None])[..., 0] / (
            4 * math.prod(self.shape)
        )
        margins = np.ceil(_MARGIN * self._fwhm).astype(int)
        self.inside = tuple(slice(m, n - m) for m, n in zip(margins, self.shape, strict=True))

    def is_useful(self) -> bool:
        """Whether the array sees it, and the map holds it."""
        seen = np.linalg.eigvalsh(self._normal)[0] * (1 + 2 * self.beams**2)
        return seen > _LEAST_SEEN and all(run.stop > run.start for run in self.inside)

    def _factors(self, padding: int) -> list[np.ndarray]:
        rows, columns = np.multiply(self.shape, padding)
        waves = np.fft.fftfreq(rows), np.fft.rfftfreq(columns)
        powers = [
            2 * (np.pi * k * fwhm / FWHM_PER_SIGMA) ** 2
            for k, fwhm in zip(waves, self._fwhm, strict=True)
        ]
        # Far tails are cut off, since arithmetic on subnormal numbers is slow.
        return [np.where(p < 18, np.exp(-p), 0).astype(self._sampling.dtype) for p in powers]

    @cached_property
    def _window(self) -> np.ndarray:
        return np.outer(*self._factors(1))

    @cached_property
    def _whiten(self) -> np.ndarray:
        return np.linalg.inv(np.linalg.cholesky(self._normal)).astype(self._sampling.dtype)

    @cached_property
    def psf(self) -> np.ndarray:
        """(term, term, offset): what a whitened component takes from each whitened score."""
        sampling = self._sampling * np.outer(*self._factors(2)) ** 2
        sampling = np.einsum(
            "ia,abvu,jb->ijvu", self._whiten, sampling, self._whiten, optimize=True
        )
        wide = scipy.fft.irfft2(sampling, workers=thread_count())
        return scipy.fft.fftshift(wide, (2, 3)).reshape(*wide.shape[:2], -1)

    def _smoothed(self, spectra: np.ndarray) -> np.ndarray:
        return scipy.fft.irfft2(spectra * self._window, self.shape, workers=thread_count())

    def matched(self, residual: np.ndarray, spectra: Any) -> np.ndarray:
        """The whitened amplitudes at each pixel, given the residual and its transform."""
        return _mixed(self._whiten, self._smoothed(spectra) if self.beams else residual)

    def model(self, amplitudes: np.ndarray) -> np.ndarray:
        """The images of the terms, from whitened amplitudes."""
        images = _mixed(self._whiten.T, amplitudes)
        return self._smoothed(scipy.fft.rfft2(images)) if self.beams else images


def _mixed(matrix: np.ndarray, images: np.ndarray) -> np.ndarray:
    return images * matrix[0, 0] if len(matrix) == 1 else np.tensordot(matrix, images, 1)


class Pursuit:
    """The ``residual`` and ``model`` of each term, as components are moved from one to the other.

    ``used`` marks, for each scale, the pixels that have had a component.
    """

    def __init__(
        self,
        residual: np.ndarray,
        sampling: np.ndarray,
        scales: list[Scale],
        used: np.ndarray | None,
    ) -> None:
        self.residual, self.sampling, self.scales = residual, sampling, scales
        self.model = np.zeros_like(residual)
        self._highest, self._highest_open = np.full((2, len(scales)), np.inf)
        self.used = (
            np.zeros((len(scales), *residual.shape[1:]), bool) if used is None else used.copy()
        )

    def look(self, shallow: float, deep: float) -> float:
        """Find the best scale, and return its peak; zero if no score is over its limit.

        The limit is ``deep`` where there are components already, and ``shallow`` elsewhere.
        """
        # Peaks hardly ever rise, so a scale that was under the best last time need not be seen.
        last = np.where(self._highest > shallow, self._highest, self._highest_open)
        hopes, best, spectra = np.multiply(last, _BIAS ** np.arange(len(last))), 0.0, None
        for number in np.argsort(-hopes, kind="stable"):
            if best > hopes[number]:
                break
            scale = self.scales[number]
            if scale.beams and spectra is None:
                spectra = scipy.fft.rfft2(self.residual, workers=thread_count())
            amplitudes = scale.matched(self.residual, spectra)
            places, scores = self._open(number, amplitudes, shallow, deep)
            if (peak := float(self._highest_open[number]) * _BIAS**number) > best:
                best, self._best = peak, (number, amplitudes, places, scores)
        return best

    def _open(
        self, number: Any, amplitudes: np.ndarray, shallow: float, deep: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pixels of one scale that are over their limits, and their scores."""
        inside, single = self.scales[number].inside, len(amplitudes) == 1
        scores = np.abs(amplitudes[0]) if single else np.linalg.norm(amplitudes, axis=0)
        over = self.used[number] & (scores > deep)
        over[inside] |= scores[inside] > shallow
        places = np.flatnonzero(over)
        found = scores.ravel()[places]
        self._highest[number], self._highest_open[number] = (
            scores[inside].max(),
            found.max(initial=0),
        )
        return places, found

    def take(self, share: float, floor: float, gain: float, most: int) -> int:
        """Clean at the best scale down to a ``share`` of its peak; return the iterations."""
        number, amplitudes, places, scores = self._best
        limit = min(max(share * scores.max(), floor), (1 - gain / 2) * scores.max())
        if np.count_nonzero(scores > limit) > _MOST_PIXELS:
            limit = np.partition(scores, -_MOST_PIXELS)[-_MOST_PIXELS] * (1 - 1e-6)
        places, scale = places[scores > limit], self.scales[number]
        rows, columns = np.divmod(places, scale.shape[1])
        values = np.ascontiguousarray(amplitudes[:, rows, columns])
        taken, offsets = np.zeros_like(values), rows * 2 * scale.shape[1] + columns
        middle = (2 * scale.shape[0] + 1) * scale.shape[1]
        count = _pursue(values, offsets, scale.psf, middle, gain, float(limit), most, taken)
        images = np.zeros_like(amplitudes)
        images[:, rows, columns] = taken
        self.used[number, rows, columns] |= taken.any(axis=0)
        images = scale.model(images)
        self.model += images
        self.residual = self.residual - convolved(images, self.sampling)
        return count


@kernel
def _pursue(
    values: np.ndarray,
    offsets: np.ndarray,
    psf: np.ndarray,
    middle: int,
    gain: float,
    limit: float,
    most: int,
    taken: np.ndarray,
) -> int:
    terms, count = values.shape
    step = np.empty(terms, values.dtype)
    for iteration in range(most):
        peak, best = 0, 0.0
        for pixel in range(count):
            square = values[0, pixel] ** 2
            for term in range(1, terms):
                square += values[term, pixel] ** 2
            if square > best:
                peak, best = pixel, square
        if best <= limit * limit:
            return iteration
        for term in range(terms):
            step[term] = gain * values[term, peak]
            taken[term, peak] += step[term]
        start = middle - offsets[peak]
        for term in range(terms):
            for other in range(terms):
                row, response, size = values[term], psf[term, other], step[other]
                for pixel in range(count):
                    row[pixel] -= size * response[np.uint64(start + offsets[pixel])]
    return most
