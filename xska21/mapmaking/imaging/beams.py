"""Kernels: the point-spread function, its transform, and the Gaussian that fits its main lobe."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.fft
from scipy import ndimage

from xska21.core.threads import thread_count

_LOBE, _LEAST_NEIGHBOUR = 0.35, 0.02
_MOST_FITS = 16
# The steepest and the flattest that a beam's width can be against frequency.
_INDICES = (-1.25, 0.25)


def convolved(images: np.ndarray, sampling: np.ndarray) -> np.ndarray:
    """(n, y, x) images through an (m, n) matrix of PSFs, each given as its `sampling_of`."""
    (rows, columns), threads = images.shape[1:], {"workers": thread_count()}
    spectra = scipy.fft.fft(scipy.fft.rfft(images, 2 * columns, **threads), 2 * rows, 1, **threads)
    mixed = sampling[:, 0] * spectra[0]
    for number in range(1, len(images)):
        mixed += sampling[:, number] * spectra[number]
    kept = scipy.fft.ifft(mixed, axis=1, overwrite_x=True, **threads)[:, :rows]
    return scipy.fft.irfft(kept, **threads)[..., :columns]


def sampling_of(psf: np.ndarray) -> np.ndarray:
    """The transform of symmetric PSFs that peak in their middle pixel."""
    shifted = scipy.fft.ifftshift(psf, (-2, -1))
    return np.ascontiguousarray(scipy.fft.rfft2(shifted, workers=thread_count()).real)


def psf_of(sampling: np.ndarray) -> np.ndarray:
    """The middle quarter of the PSF behind one `sampling_of`."""
    wide = scipy.fft.irfft2(sampling, workers=thread_count())
    return wide[np.ix_(*(np.arange(size // 2) - size // 4 for size in wide.shape))]


@dataclass(frozen=True)
class Gaussians:
    """Each plane's FWHMs in radians; and the major axis's angle from y towards x."""

    major: np.ndarray
    minor: np.ndarray
    angle: float

    @classmethod
    def fitted(cls, psf: np.ndarray, frequency: np.ndarray, step: tuple[float, float]) -> Self:
        """One shape for the PSFs (..., plane, y, x), whose size is a power law in frequency.

        Sizes that were fitted one by one would put ripples into the spectra of foregrounds.
        """
        live = np.argwhere(psf[..., psf.shape[-2] // 2, psf.shape[-1] // 2] > 0)
        if not len(live):
            return cls(np.nan * frequency, np.nan * frequency, np.nan)
        live = live[:: math.ceil(len(live) / _MOST_FITS)]
        forms = np.array([_form(psf[tuple(place)], step) for place in live])
        sizes, along = np.linalg.det(forms) ** -0.25, np.log(frequency / frequency[0])
        x, y = (v - v.mean() for v in (along[live[:, -1]], np.log(sizes)))
        index = np.clip(x @ y / (x @ x), *_INDICES) if np.ptp(x) else -1.0
        size = np.exp(np.log(sizes).mean() + index * (along - along[live[:, -1]].mean()))
        values, vectors = np.linalg.eigh(np.mean(forms * sizes[:, None, None] ** 2, axis=0))
        stretch = (values[1] / values[0]) ** 0.25
        return cls(size * stretch, size / stretch, math.atan2(*vectors[::-1, 0]) % math.pi)

    @property
    def area(self) -> np.ndarray:
        """In steradians."""
        return np.pi * self.major * self.minor / math.log(16)

    def image(self, plane: int, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """One of them, with a peak of 1, at offsets in radians."""
        along = (y * math.cos(self.angle) + x * math.sin(self.angle)) / self.major[plane]
        across = (x * math.cos(self.angle) - y * math.sin(self.angle)) / self.minor[plane]
        return np.exp(-np.minimum(math.log(16) * (along**2 + across**2), 60))


def _form(psf: np.ndarray, step: tuple[float, float]) -> np.ndarray:
    """The matrix Q for which 16^(−xᵀQx) is nearest to the main lobe."""
    row, column = (size // 2 for size in psf.shape)
    regions = ndimage.label(psf > _LOBE * psf[row, column])[0]
    lobe = regions == regions[row, column]
    lobe[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = True
    y, x = ((np.argwhere(lobe) - [row, column]) * step).T
    values = np.maximum(psf[lobe] / psf[row, column], _LEAST_NEIGHBOUR).astype(float)
    design = np.transpose([y * y, 2 * x * y, x * x] * values)
    a, b, c = np.linalg.lstsq(design, -values * np.log(values) / math.log(16))[0]
    sizes, vectors = np.linalg.eigh([[a, b], [b, c]])
    # A line of antennas has no width across it.
    return vectors * np.maximum(sizes, max(np.multiply(psf.shape, step)) ** -2) @ vectors.T
