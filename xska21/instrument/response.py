"""The beam that is in a map: the mean of several dishes' beams, in each channel."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xska21.core.units import FWHM_PER_SIGMA
from xska21.instrument.patterns import HIGHEST, PATTERNS, Gaussian, Pattern

# An ellipse is sampled at these angles, which give its harmonics up to the sixth.
_ANGLES = (np.arange(4) + 0.5) * np.pi / 8
# Waves that a Gaussian beam damps by 10⁻¹⁰.
_HIGHEST_GAUSSIAN = 6.8 * FWHM_PER_SIGMA


@dataclass(frozen=True)
class Response:
    """Beams of one ``pattern`` and several widths, each with its share of a channel's map.

    ``widths`` is (channel, member, 2), the vertical and horizontal FWHM in degrees, and ``shares``
    is (channel, member). ``frequency`` picks the shape from a pattern that has several.
    """

    pattern: Pattern
    frequency: np.ndarray
    widths: np.ndarray
    shares: np.ndarray

    @classmethod
    def gaussian(cls, frequency: np.ndarray, fwhm: np.ndarray) -> Self:
        """Round Gaussian beams."""
        widths = fwhm[:, None, None] * np.ones(2)
        return cls(PATTERNS["gaussian"], frequency, widths, np.ones((len(fwhm), 1)))

    def __getitem__(self, channels: slice | np.ndarray) -> Self:
        parts = (self.frequency, self.widths, self.shares)
        return type(self)(self.pattern, *(part[channels] for part in parts))

    def with_fwhm(self, fwhm: np.ndarray) -> Self:
        """The same shape at other widths."""
        return replace(self, widths=self.widths * (fwhm / self.fwhm())[:, None, None])

    @property
    def is_round(self) -> bool:
        """Whether the beam is the same however it is turned."""
        return bool((self.widths[..., 0] == self.widths[..., 1]).all())

    @property
    def is_gaussian(self) -> bool:
        """Whether its FWHM says all that there is to say."""
        return isinstance(self.pattern, Gaussian) and self._is_single

    @property
    def _is_single(self) -> bool:
        return self.is_round and self.widths.shape[1] == 1

    @property
    def reach(self) -> float:
        """The angle, in radians, within which nearly all of every beam lies."""
        return float(np.radians(self.widths.max())) * (3 if self.is_gaussian else 8)

    @property
    def highest(self) -> float:
        """The wavenumber past which no beam passes anything."""
        top = _HIGHEST_GAUSSIAN if isinstance(self.pattern, Gaussian) else HIGHEST
        return top / max(float(np.radians(self.widths.min())), 1e-12)

    def fwhm(self) -> np.ndarray:
        """The width in degrees at which the mean over all turns falls to half."""
        if self._is_single:
            return self.widths[:, 0, 0]
        low, high = self.widths.min(axis=(1, 2)) / 2, self.widths.max(axis=(1, 2)) / 2
        half = self.profile(np.zeros((len(low), 1)), _ANGLES)[:, 0] / 2
        for _ in range(36):
            middle = (low + high) / 2
            inside = self.profile(middle[:, None], _ANGLES).mean(axis=1) > half
            low, high = np.where(inside, middle, low), np.where(inside, high, middle)
        return low + high

    def profile(self, angle: np.ndarray, turn: np.ndarray) -> np.ndarray:
        """(channel, point): the response per steradian at ``angle`` degrees from the axis.

        ``turn`` is the way to each point, in radians from the vertical.
        """
        total = np.zeros(1)
        for share, (tall, wide) in zip(self.shares.T, self.widths.transpose(1, 2, 0), strict=True):
            u = angle * np.hypot(np.cos(turn) / tall[:, None], np.sin(turn) / wide[:, None])
            area = self.pattern.solid_angle(self.frequency) * np.radians(tall) * np.radians(wide)
            total = total + self.pattern.profile(u, self.frequency) * (share / area)[:, None]
        return total

    def window(self, wavenumber: np.ndarray) -> np.ndarray:
        """(channel, wavenumber): the factor on each wave, as a mean over all turns."""
        return self.windows(wavenumber)[0]

    def windows(self, wavenumber: np.ndarray) -> dict[int, np.ndarray]:
        """The window as Σ B_m cos mφ, where φ is the angle of a wave from the vertical."""
        if self.is_round:
            return {0: self._along(wavenumber, 0.0)}
        samples = np.array([self._along(wavenumber, angle) for angle in _ANGLES])
        return {
            order: np.tensordot(np.cos(order * _ANGLES) / (2 if order else 4), samples, 1)
            for order in (0, 2, 4)
        }

    def _along(self, wavenumber: np.ndarray, angle: float) -> np.ndarray:
        widths = np.radians(np.hypot(*(self.widths * [np.cos(angle), np.sin(angle)]).T))
        return np.sum(
            [
                self.pattern.window(width[:, None] * wavenumber, self.frequency) * share[:, None]
                for width, share in zip(widths, self.shares.T, strict=True)
            ],
            axis=0,
        )
