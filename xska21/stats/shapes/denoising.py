"""A Wiener filter that a stack of maps designs for itself.

Thermal noise is independent from slice to slice and the signal is not. So second differences
measure the noise at each scale across the sky, whatever the beam and the uv coverage.
"""

from collections.abc import Sequence

import numpy as np
import scipy.fft
import scipy.special

from xska21.core.threads import thread_count

_RINGS, _BANDS = 16, 20
# Power passes the filter once noise alone would reach it this seldom.
_CHANCE = 1e-3


class Denoiser:
    """For (slice, y, x) maps with no mean. Cosine transforms keep opposite faces apart.

    ``present`` is the share of each slice that was measured.
    """

    def __init__(self, maps: np.ndarray, present: np.ndarray) -> None:
        self._shape = count, ny, nx = maps.shape
        planes = scipy.fft.dctn(maps, axes=(1, 2), norm="ortho", workers=thread_count())
        planes = planes.reshape(count, -1)
        self._rings = _hats(np.hypot.outer(np.arange(ny) / ny, np.arange(nx) / nx).ravel(), _RINGS)
        self._rings[0] = 0
        self._in_ring = self._rings.sum(axis=0).clip(1e-9)
        bend = np.diff(planes, 2, axis=0)
        bend = np.square(bend, out=bend) @ self._rings / (6 * self._in_ring)
        # A bridged slice has no noise of its own, so the noise there is that of slices nearby.
        whole = np.minimum.reduce([present[:-2], present[1:-1], present[2:]])
        whole = np.flatnonzero(whole >= 0.8 * np.minimum(whole.max(), np.median(present)))
        self._noise = np.array([np.interp(np.arange(count), whole + 1, n) for n in bend[whole].T]).T
        self._modes = scipy.fft.dct(planes, axis=0, norm="ortho", workers=thread_count())

    def filtered(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The filtered maps, the variance of the noise in each, and its independent values."""
        count = self._shape[0]
        bands = _hats(np.arange(count) / count, _BANDS)
        number = np.outer(bands.sum(axis=0).clip(1e-9), self._in_ring)
        power = bands.T @ (np.square(self._modes) @ self._rings) / number
        noise = self._noise.mean(axis=0)
        excess = power - noise * scipy.special.chdtri(number.clip(1), _CHANCE) / number.clip(1)
        gain = bands @ (excess.clip(0) / (excess.clip(0) + noise).clip(1e-30)).astype(np.float32)
        modes = (gain @ self._rings.T).reshape(self._shape)
        passed = np.einsum("ijk,ijk->jk", modes, modes) / count
        weights = gain**2 * noise
        samples = (weights @ self._in_ring).sum() ** 2 / (
            (weights**2 @ self._in_ring).sum() + 1e-60
        )
        modes *= self._modes.reshape(self._shape)
        maps = scipy.fft.idctn(modes, norm="ortho", overwrite_x=True, workers=thread_count())
        return maps, self._noise_through(passed), float(samples) / count

    def noise_in_gaussian(self, widths: Sequence[float]) -> np.ndarray:
        """The variance of each slice's noise, if smoothed by so many cells along each axis."""
        z, y, x = (
            np.exp(-((np.pi * width * np.arange(size) / size) ** 2))
            for width, size in zip(widths, self._shape, strict=True)
        )
        return self._noise_through(z.mean() * np.outer(y, x))

    def _noise_through(self, passed: np.ndarray) -> np.ndarray:
        return self._noise @ (passed.ravel() @ self._rings) / passed.size


def _hats(k: np.ndarray, count: int) -> np.ndarray:
    """(mode, band): overlapping bands that add up to one, and are narrowest at low ``k``."""
    places = np.sqrt(k / k.max())[:, None] * (count - 1)
    return (1 - np.abs(places - np.arange(count))).clip(0).astype(np.float32)
