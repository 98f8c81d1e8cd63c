"""The normal equations Pᵀ F P m = Pᵀ F d of some columns: channels, modes or mock noise.

P points, and the filter F is zero at missing samples, so m is unbiased whatever F is. The data
enter only on the right, which is the size of the maps. The left needs just pointing and weights.
"""

import zlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from xska21.core.compiled import kernel
from xska21.geometry.slopes import Centres, Slopes
from xska21.mapmaking.path import Path, slots_of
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
    none. ``prior`` is the inverse variance of the sky in a pixel. In the columns that are
    ``sloped``, the sky is a plane across each pixel; in the others it is level. Those two are
    for all columns, or for each.
    """

    drifts: Drifts
    baseline: float | None = np.inf
    prior: Any = 0.0
    sloped: Any = False

    def __getitem__(self, columns: slice | np.ndarray) -> Self:
        prior, sloped = (x[columns] if np.ndim(x) else x for x in (self.prior, self.sloped))
        return type(self)(self.drifts[columns], self.baseline, prior, sloped)

    def apply(self, values: np.ndarray, ratio: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """F times ``values``, which it overwrites, for weights in the given ``ratio``."""
        if self.baseline is None:
            return self.drifts.weigh(values, ratio, seconds)
        if not (number := self.baselines(seconds))[-1]:
            return self.drifts.plus(0.0, FREE).weigh(values, ratio, seconds)
        # On a clock that ticks once for each baseline, this term forgets all at each tick.
        return self.drifts.plus(1e3, FREE).weigh(values, ratio, number)

    def baselines(self, seconds: np.ndarray) -> np.ndarray:
        """The number of the baseline at each time. They are of equal length."""
        span = (seconds[-1] - seconds[0]) * (1 + 1e-9)
        count = round(span / (self.baseline or np.inf))
        return np.floor((seconds - seconds[0]) * (count / span if count else 0))


@dataclass(frozen=True)
class Sampling:
    """A `Series` without its values. Its weights are ``scale`` times their `ratio`."""

    path: Path
    scale: np.ndarray
    packed: bytes

    @classmethod
    def of(cls, series: Series, white: np.ndarray | float) -> Self:
        """With weights that are true, if the ``white`` variance at unit weight is."""
        good = series.weight > 0
        mean = series.weight.sum(axis=0) / nonzero(good.sum(axis=0))
        ratio = (series.weight / nonzero(mean)).astype(np.float32).clip(_RATIOS[1], _RATIOS[-1])
        codes = (np.log2(ratio) * _STEPS + (_UNITY + 0.5)).astype(np.uint8) * good
        return cls(series.path, mean / white, zlib.compress(codes.tobytes(), 1))

    def ratio(self, columns: np.ndarray | None = None) -> np.ndarray:
        """(time, column), and zero where a value is missing."""
        codes = np.frombuffer(zlib.decompress(self.packed), np.uint8)
        codes = codes.reshape(len(self.path.pixel), len(self.scale))
        return _look_up(_RATIOS, codes, np.arange(len(self.scale)) if columns is None else columns)

    def mock(self, drifts: Drifts, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A draw of its white noise, and one of all its noise."""
        ratio, rms = self.ratio(), nonzero(self.scale) ** -0.5
        white = rng.standard_normal(ratio.shape, np.float32) / np.sqrt(nonzero(ratio)) * rms
        return white, white + drifts.draw(rng, self.path.seconds) * rms


@dataclass(frozen=True)
class Maps:
    """(pixel, column) maps on the ascending ``pixels``; ``hits`` sums the weights in each."""

    pixels: np.ndarray
    hits: np.ndarray
    solved: Solved
    slopes: Slopes | None

    @property
    def planes(self) -> np.ndarray:
        """The values, and any slopes."""
        return _planes(self.solved.values, self.slopes)

    def along(self, path: Path) -> np.ndarray:
        """What a dish on ``path`` would see."""
        return path.seen(self.planes, slots_of(self.pixels))


@dataclass(frozen=True)
class Equations:
    """Planes of the ``right`` side on the ascending ``pixels`` seen, and what gives the left."""

    pixels: np.ndarray
    right: np.ndarray
    samplings: list[Sampling]

    @classmethod
    def of(cls, sampling: Sampling, values: np.ndarray, screen: Filter) -> Self:
        """Those of one series."""
        path, pixels = sampling.path, np.unique(sampling.path.pixel)
        right = np.zeros((3 if np.any(screen.sloped) else 1, len(pixels), values.shape[1]))
        filtered = screen.apply(np.array(values, order="C"), sampling.ratio(), path.seconds)
        path.add_to(right, slots_of(pixels), filtered, sampling.scale)
        return cls(pixels, right, [sampling])

    @classmethod
    def sum(cls, *parts: Self) -> Self:
        """Those of all the series together."""
        pixels = np.unique(np.concatenate([part.pixels for part in parts]))
        right = np.zeros((len(parts[0].right), len(pixels), parts[0].right.shape[2]))
        for part in parts:
            right[:, pixels.searchsorted(part.pixels)] += part.right
        return cls(pixels, right, [each for part in parts for each in part.samplings])

    def solve(self, screen: Filter, centres: Centres, tolerance: float, most: int) -> Maps:
        """The maps, to within a ``tolerance`` of their noise. Offsets leave their means at zero."""
        slot, hits = slots_of(self.pixels), np.zeros(self.right.shape[1:])
        for each in self.samplings:
            each.path.add_to(hits[None], slot, each.ratio(), each.scale)
        slopes = None
        if np.any(screen.sloped):
            slopes = Slopes(centres[self.pixels], (hits > 0) & screen.sloped)
        right, variance = _folded(self.right, slopes), (hits > 0) / nonzero(hits + screen.prior)
        size = np.minimum(np.sum(right**2 * variance, axis=0), np.count_nonzero(hits, axis=0))
        product = partial(self._left, screen, slopes, slot)
        solved = conjugate_gradients(product, right, variance.__mul__, tolerance**2 * size, most)
        if screen.baseline is not None:
            solved = replace(solved, values=less_mean(solved.values, hits) * (hits > 0))
        return Maps(self.pixels, hits, solved, slopes)

    def _left(
        self, screen: Filter, slopes: Slopes | None, slot: np.ndarray, maps: np.ndarray
    ) -> np.ndarray:
        # Columns that have converged are zero, and are not filtered.
        busy, planes = np.flatnonzero(maps.any(axis=0)), _planes(maps, slopes)
        some, sums, narrowed = planes.take(busy, axis=2), np.zeros_like(planes), screen[busy]
        some = some if np.any(narrowed.sloped) else some[:1]
        total = np.zeros_like(some)
        for each in self.samplings:
            path = each.path
            filtered = narrowed.apply(path.seen(some, slot), each.ratio(busy), path.seconds)
            path.add_to(total, slot, filtered, each.scale[busy])
        sums[: len(total), :, busy] = total
        return _folded(sums, slopes) + screen.prior * maps


def _planes(maps: np.ndarray, slopes: Slopes | None) -> np.ndarray:
    return maps[None] if slopes is None else np.concatenate([maps[None], slopes.of(maps)])


def _folded(planes: np.ndarray, slopes: Slopes | None) -> np.ndarray:
    """The transpose of `_planes`."""
    return planes[0] if slopes is None else planes[0] + slopes.transposed(planes[1:])


def less_mean(maps: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(pixel, column) maps less their weighted means."""
    return maps - np.sum(maps * weight, axis=0) / nonzero(weight.sum(axis=0))


@kernel
def _look_up(table: np.ndarray, codes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    out = np.empty((len(codes), len(columns)))
    for t in range(len(codes)):
        for i in range(len(columns)):
            out[t, i] = table[codes[t, np.uint64(columns[i])]]
    return out
