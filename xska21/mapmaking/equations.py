"""The normal equations Pᵀ F P m = Pᵀ F d of some columns: channels, modes or mock noise.

P points, and the filter F is zero at missing samples, so m is unbiased whatever F is. The data
enter only on the right, which is the size of the maps. The left needs just pointing and weights.
"""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xska21.core.compiled import kernel
from xska21.mapmaking.series import Series, nonzero
from xska21.numerics.conjugate import Solved, conjugate_gradients
from xska21.numerics.drifts import FREE, Drifts

# A weight is kept as one byte: its ratio to the mean in its column, in eighths of an octave.
_STEPS, _UNITY = 8, 184
_RATIOS = np.r_[0, 2 ** ((np.arange(1, 256) - _UNITY) / _STEPS)]


@dataclass(frozen=True)
class Filter:
    """The inverse covariance of white noise and ``drifts``, as far as a method believes in them.

    Each ``baseline`` of so many seconds has a free offset: infinity for one in all, and None for
    none. ``prior`` is the inverse variance of the sky in a pixel.
    """

    drifts: Drifts
    baseline: float | None = np.inf
    prior: float = 0.0

    def __getitem__(self, columns: slice | np.ndarray) -> Self:
        return replace(self, drifts=self.drifts[columns])

    def apply(self, values: np.ndarray, ratio: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """F times ``values``, which it overwrites, for weights in the given ``ratio``."""
        if self.baseline is None:
            return self.drifts.weigh(values, ratio, seconds)
        span = (seconds[-1] - seconds[0]) * (1 + 1e-9)
        if (count := round(span / self.baseline)) < 2:
            return self.drifts.plus(0.0, FREE).weigh(values, ratio, seconds)
        # On a clock that ticks once for each baseline, this term forgets all at each tick.
        clock = (seconds - seconds[0]) * count // span
        return self.drifts.plus(1e3, FREE).weigh(values, ratio, clock)


@dataclass(frozen=True)
class Sampling:
    """A `Series` without its values. Its weights are ``scale`` times their `ratio`."""

    seconds: np.ndarray
    pixel: np.ndarray
    scale: np.ndarray
    packed: bytes

    @classmethod
    def of(cls, series: Series, white: np.ndarray | float) -> Self:
        """With weights that are true, if the ``white`` variance at unit weight is."""
        good = series.weight > 0
        mean = series.weight.sum(axis=0) / nonzero(good.sum(axis=0))
        ratio = (series.weight / nonzero(mean)).astype(np.float32).clip(_RATIOS[1], _RATIOS[-1])
        codes = (np.log2(ratio) * _STEPS + (_UNITY + 0.5)).astype(np.uint8) * good
        return cls(series.seconds, series.pixel, mean / white, zlib.compress(codes.tobytes(), 1))

    def ratio(self) -> np.ndarray:
        """(time, column), and zero where a value is missing."""
        codes = np.frombuffer(zlib.decompress(self.packed), np.uint8)
        return _look_up(_RATIOS, codes).reshape(len(self.pixel), len(self.scale))

    def mock(self, drifts: Drifts, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A draw of its white noise, and one of all its noise."""
        ratio, rms = self.ratio(), nonzero(self.scale) ** -0.5
        white = rng.standard_normal(ratio.shape, np.float32) / np.sqrt(nonzero(ratio)) * rms
        return white, white + drifts.draw(rng, self.seconds) * rms


@dataclass(frozen=True)
class Maps:
    """(pixel, column) values on the ascending ``pixels``; and the white noise's inverse variance."""

    pixels: np.ndarray
    hits: np.ndarray
    solved: Solved

    def along(self, pixel: np.ndarray) -> np.ndarray:
        """The values that a dish would see in each ``pixel``."""
        return self.solved.values[np.searchsorted(self.pixels, pixel)]


@dataclass(frozen=True)
class Equations:
    """The ``right`` side on the ascending ``pixels`` that were seen, and what gives the left."""

    pixels: np.ndarray
    right: np.ndarray
    samplings: list[Sampling]

    @classmethod
    def of(cls, sampling: Sampling, values: np.ndarray, screen: Filter) -> Self:
        """Those of one series."""
        pixels, place = np.unique(sampling.pixel, return_inverse=True)
        right = np.zeros((len(pixels), values.shape[1]))
        filtered = screen.apply(np.array(values, order="C"), sampling.ratio(), sampling.seconds)
        _scatter(filtered, sampling.scale, place, right)
        return cls(pixels, right, [sampling])

    @classmethod
    def sum(cls, *parts: Self) -> Self:
        """Those of all the series together."""
        pixels = np.unique(np.concatenate([part.pixels for part in parts]))
        right = np.zeros((len(pixels), parts[0].right.shape[1]))
        for part in parts:
            _scatter(part.right, np.ones(right.shape[1]), pixels.searchsorted(part.pixels), right)
        return cls(pixels, right, [each for part in parts for each in part.samplings])

    def solve(self, screen: Filter, tolerance: float, most: int) -> Maps:
        """The maps, to within a ``tolerance`` of their noise. Offsets leave their means at zero."""
        slot = np.zeros(self.pixels[-1] + 1, np.int32)
        slot[self.pixels] = np.arange(len(self.pixels))
        hits = np.zeros_like(self.right)
        for each in self.samplings:
            _scatter(each.ratio(), each.scale, slot[each.pixel], hits)

        def product(maps: np.ndarray) -> np.ndarray:
            out = screen.prior * maps
            for each in self.samplings:
                place = slot[each.pixel]
                filtered = screen.apply(maps.take(place, axis=0), each.ratio(), each.seconds)
                _scatter(filtered, each.scale, place, out)
            return out

        variance = (hits > 0) / nonzero(hits + screen.prior)
        size = np.minimum(np.sum(self.right**2 * variance, axis=0), np.count_nonzero(hits, axis=0))
        solved = conjugate_gradients(
            product, self.right, variance.__mul__, tolerance**2 * size, most
        )
        if screen.baseline is not None:
            solved = replace(solved, values=less_mean(solved.values, hits))
        return Maps(self.pixels, hits, solved)


def less_mean(maps: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """(pixel, column) maps with a weighted mean of zero, and zero where they have no weight."""
    return (maps - np.sum(maps * hits, axis=0) / nonzero(hits.sum(axis=0))) * (hits > 0)


@kernel
def _look_up(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    out = np.empty(len(codes))
    for i in range(len(codes)):
        out[i] = table[codes[i]]
    return out


@kernel
def _scatter(values: np.ndarray, scale: np.ndarray, place: np.ndarray, out: np.ndarray) -> None:
    for t in range(len(place)):
        row = place[t]
        for i in range(len(scale)):
            out[row, i] += scale[i] * values[t, i]
