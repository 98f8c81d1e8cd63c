"""Isotropic wavelets, as a ladder of low-pass windows. A band is the step between two rungs.

So the bands of a map add up to it exactly, however inexact its harmonic transform may be.

References
----------
Starck et al. (2006), A&A 446, 1191; Basak & Delabrouille (2012), MNRAS 419, 1163.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xska21.geometry.canvas import Canvas, canvas_of
from xska21.geometry.grid import Grid


def starlet(k: np.ndarray, level: int) -> np.ndarray:
    """What [1, 4, 6, 4, 1] / 16, spread twice as wide at each level, does to a wave along it."""
    k = k.clip(max=1) / 2
    return (np.sinc(2**level * k) / np.sinc(k)) ** 4


def needlet(k: np.ndarray, level: int) -> np.ndarray:
    """The summed squares of the cosine needlets that peak at 2 ** -(level + 1), and below it."""
    return np.cos(np.pi / 2 * (2 ** (level + 1) * k - 1).clip(0, 1)) ** 2


#: Each takes wavenumbers in units of the Nyquist one, and a level from 1 up.
WAVELETS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "starlet": starlet,
    "needlet": needlet,
}


@dataclass(frozen=True)
class Ladder:
    """A wavelet with so many detail ``scales`` on a grid. One more, the coarse, holds the rest."""

    wavelet: str
    scales: int
    grid: Grid

    @cached_property
    def canvas(self) -> Canvas:
        """The surface on which it acts."""
        return canvas_of(self.grid, min(2 ** (self.scales + 2), max(self.grid.shape)))

    @cached_property
    def lowpass(self) -> np.ndarray:
        """(rung, wavenumber), from all of the map down to the coarse scale."""
        k = self.canvas.wavenumber * self.grid.spacing / np.pi
        rungs = [WAVELETS[self.wavelet](k, level) for level in range(1, self.scales + 1)]
        return np.array([np.ones_like(k), *rungs])

    @property
    def bands(self) -> np.ndarray:
        """(scale, wavenumber), finest first."""
        return -np.diff(self.lowpass, axis=0, append=0)

    def white_variance(self, power: int = 2) -> np.ndarray:
        """The share of white noise in each band, with what is finer than the canvas's waves."""
        bands = self.bands**power
        finest = bands[:, -1]
        return finest + (bands - finest[:, None]) @ self.canvas.density * self.canvas.pixel_area

    @property
    def modes_per_pixel(self) -> np.ndarray:
        """The number of independent values that one pixel of each band is worth."""
        return self.white_variance(2) ** 2 / self.white_variance(4)
