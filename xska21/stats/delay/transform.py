"""Kernels: the delay transform of spectra with gaps, and its exact response to flat power.

A gap, or even the taper's sidelobes, would throw bright foregrounds to every delay. So each
spectrum is fitted with the prolate sequences that hold the foregrounds, and the residual in its
good channels is transformed. If the wedge is wanted, the fit is added back at its own delays: with
the gaps filled where it is well determined in them, and otherwise without.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from xska21.core.compiled import kernel
from xska21.numerics.delays import prolate_sequences
from xska21.stats.delay.band import Band

#: A delay that keeps less of its power than this is not measured.
LEAST_RESPONSE = 1e-3

# Filling must not multiply the power at any delay by more than this.
_MOST_RESPONSE = 2.0
# The fit reaches the delays where it has less power than this only through sidelobes.
_SIDELOBES = 1e-7
_RIDGE, _RATIO = 1e-12, 1.25


@dataclass(frozen=True)
class Filler:
    """How gaps are treated. Horizons are rounded up to a few levels, which share their shapes."""

    band: Band
    #: The seconds beyond the horizon that the fit holds; None for no fit.
    margin: float | None
    #: Whether delays within the wedge are wanted.
    with_wedge: bool

    def level(self, horizon: np.ndarray) -> np.ndarray:
        """That of each horizon, in seconds."""
        ratio = horizon.clip(self.band.resolution, self._longest) / self.band.resolution
        return np.ceil(np.log(ratio) / np.log(_RATIO)).astype(int)

    def shapes(self, level: int, is_whole: bool) -> np.ndarray:
        """(channel, shape): orthonormal columns. Only a spectrum with gaps needs the margin."""
        margin = 0 if is_whole else self.margin or 0
        delay = min(self.band.resolution * _RATIO**level + margin, self._longest)
        return prolate_sequences(tuple(self.band.frequency.tolist()), delay)

    def within_wedge(self, level: int) -> np.ndarray:
        """Which delays have a main lobe that reaches under every horizon of a level."""
        least = _RATIO ** (level - 1) if level else 0
        return abs(self.band.orders) < least + self.band.main_lobe

    @property
    def _longest(self) -> float:
        return self.band.size * self.band.resolution / 2


class Transform:
    """The transform of spectra that have zero outside one of some ``masks``.

    The masks are (mask, channel), and either all have gaps or none has.
    """

    def __init__(self, filler: Filler, level: int, masks: np.ndarray) -> None:
        self._taper, self._masks = filler.band.taper, masks
        #: (mask, delay): the power that comes out when a flat power of one goes in.
        self.response = np.outer(masks @ self._taper**2, np.ones(filler.band.size))
        self._shapes: np.ndarray | None = None
        # The delays at which the fit is added back, and the channels of it that are.
        self._restored, self._channels = np.zeros_like(masks), np.ones_like(masks)
        if filler.margin is None:
            return
        self._shapes = filler.shapes(level, bool(masks.all()))
        waves = fft.rfft(np.ascontiguousarray(self._shapes.T) * self._taper).view(float)
        self._roots, powers = _fits(self._shapes, waves, self._taper, masks, filler.with_wedge)
        removed, added = powers[..., abs(filler.band.orders)]
        self.response -= removed
        if not filler.with_wedge:
            return
        self._restored = added > _SIDELOBES
        loose = (self.response + added).max(axis=1) > _MOST_RESPONSE
        self._restored[loose], self._channels[loose] = filler.within_wedge(level), masks[loose]
        added[loose] = removed[loose]
        self.response += added * self._restored

    def __call__(self, spectra: np.ndarray, which: np.ndarray) -> np.ndarray:
        """(copy, spectrum, channel) to delays in the FFT's order; ``which`` gives the masks."""
        pick = which if len(self._masks) > 1 else 0
        if self._shapes is None:
            return fft.fft(spectra * self._taper, overwrite_x=True)
        amplitudes = np.concatenate([spectra.real, spectra.imag]) @ self._shapes
        if not self._masks.all():
            _solve(self._roots, which, amplitudes)
        fit = np.empty_like(spectra)
        fit.real, fit.imag = (amplitudes @ self._shapes.T).reshape(2, *spectra.shape)
        found = fft.fft((spectra - fit) * (self._taper * self._masks[pick]), overwrite_x=True)
        if self._restored.any():
            fit *= self._taper * self._channels[pick]
            np.add(found, fft.fft(fit, overwrite_x=True), found, where=self._restored[pick])
        return found

    def trust(self) -> np.ndarray:
        """The weight of each delay: less than one where its power was damped or boosted."""
        response = self.response.clip(LEAST_RESPONSE)
        return np.minimum(response, 1 / response) ** 2 * (self.response > LEAST_RESPONSE)

    def window(self, mask: int) -> np.ndarray:
        """(measured, true): the share of each |delay| in the estimate at each |delay|."""
        size = len(self._taper)
        steps = np.arange(size // 2 + 1)
        turns = np.exp(2j * np.pi * np.arange(size) / size)
        tones = turns[np.outer(steps, np.arange(size)) % size] * self._masks[mask]
        power = abs(self(tones[None], np.full(len(steps), mask))[0]) ** 2
        both_signs = (power[:, steps] + power[:, -steps]).T * np.where(2 * steps % size, 1, 0.5)
        return both_signs / both_signs.sum(axis=1, keepdims=True).clip(1e-300)


@kernel
def _fits(
    shapes: np.ndarray, waves: np.ndarray, taper: np.ndarray, masks: np.ndarray, with_added: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each mask, what makes the shapes orthonormal over it; and then their power at each delay.

    That power is of their good channels, and of all. ``waves`` is (shape, 2 × delay): the real
    and imaginary parts of their transforms.
    """
    size, count = shapes.shape
    roots = np.zeros((len(masks), count, count))
    powers = np.zeros((2, len(masks), waves.shape[1] // 2))
    turns = np.empty((size, 2))
    for n in range(size):
        turns[n, 0], turns[n, 1] = np.cos(2 * np.pi * n / size), -np.sin(2 * np.pi * n / size)
    lacking, tones = np.zeros((size + 1, count)), np.zeros((size + 1, waves.shape[1]))
    for mask in range(len(masks)):
        # The first row stays zero, so that no product is empty.
        gaps = 1
        for channel in range(size):
            if not masks[mask, channel]:
                for shape in range(count):
                    lacking[gaps, shape] = shapes[channel, shape]
                _tone(turns, channel, taper[channel], tones[gaps])
                gaps += 1
        _inverse_root(np.dot(lacking[:gaps].T, lacking[:gaps]), roots[mask])
        seen = np.dot(lacking[:gaps].T, tones[:gaps])
        for shape in range(count):
            for n in range(seen.shape[1]):
                seen[shape, n] -= waves[shape, n]
        _add_squares(np.dot(roots[mask], seen), powers[0, mask])
        if with_added:
            _add_squares(np.dot(roots[mask], waves), powers[1, mask])
    return roots, powers


@kernel
def _tone(turns: np.ndarray, channel: int, size: float, out: np.ndarray) -> None:
    place = 0
    for delay in range(len(out) // 2):
        out[2 * delay], out[2 * delay + 1] = size * turns[place, 0], size * turns[place, 1]
        place += channel if place + channel < len(turns) else channel - len(turns)


@kernel
def _inverse_root(lost: np.ndarray, root: np.ndarray) -> None:
    """The inverse of the Cholesky factor of 1 − ``lost``, which is overwritten."""
    count = len(lost)
    for i in range(count):
        lost[i, i] -= 1 + _RIDGE
        root[i, i] = 1.0
    for i in range(count):
        pivot = 1 / np.sqrt(-lost[i, i])
        row, done = lost[i], root[i]
        for k in range(count):
            row[k], done[k] = row[k] * pivot, done[k] * pivot
        for j in range(i + 1, count):
            factor, other, later = row[j], lost[j, j:], root[j]
            own = row[j:]
            for k in range(len(own)):
                other[k] += factor * own[k]
            for k in range(i + 1):
                later[k] += factor * done[k]


@kernel
def _add_squares(parts: np.ndarray, power: np.ndarray) -> None:
    for row in range(len(parts)):
        for delay in range(len(power)):
            power[delay] += parts[row, 2 * delay] ** 2 + parts[row, 2 * delay + 1] ** 2


@kernel
def _solve(roots: np.ndarray, which: np.ndarray, amplitudes: np.ndarray) -> None:
    """The normal equations of each (copy, spectrum), in place."""
    copies = np.empty((len(amplitudes), roots.shape[1]))
    for spectrum in range(len(which)):
        for copy in range(len(copies)):
            for k in range(copies.shape[1]):
                copies[copy, k] = amplitudes[copy, spectrum, k]
        root = roots[which[spectrum]]
        solved = np.dot(np.dot(copies, root.T), root)
        for copy in range(len(copies)):
            for k in range(copies.shape[1]):
                amplitudes[copy, spectrum, k] = solved[copy, k]
