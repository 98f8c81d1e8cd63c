"""Telling noise from sky, by what rough maps leave of a few series."""

from dataclasses import dataclass, replace

import numpy as np

from xska21.geometry.slopes import Centres
from xska21.mapmaking.equations import Equations, Filter, Sampling
from xska21.mapmaking.series import Series, nonzero
from xska21.numerics.drifts import Drifts
from xska21.numerics.octaves import Octaves
from xska21.numerics.random import stream

#: A difference counts if it is so many times its uncertainty.
SIGNIFICANT = 4.0

_ROUNDS, _SETTLED, _TOLERANCE, _STEPS = 6, 0.7, 0.1, 40
# If a map leaves less of the noise than this, what it leaves says too little.
_LEAST_KEPT = 0.03
# One pointing model is better if it leaves this share of what the other does, in so many octaves.
_BETTER, _QUICK_OCTAVES = 0.9, 3
# The last few octaves have too few pairs to settle.
_SLOW_OCTAVES = 3


class Meter:
    """Measures `Octaves` up to half of a ``span`` of seconds."""

    def __init__(self, interval: float, span: float) -> None:
        self.interval, self._count = interval, max(1, int(span / interval + 1).bit_length() - 1)

    def of(self, series: list[Series], modes: int) -> Octaves:
        """Of each of the first columns, which are ``modes``, and of the others together."""
        total = sum(map(self._of_one, series[1:]), self._of_one(series[0]))
        return total[:modes].beside(total[modes:].pooled())

    def _of_one(self, series: Series) -> Octaves:
        mean = nonzero(series.weight.sum(axis=0) / nonzero(np.count_nonzero(series.weight, axis=0)))
        seconds = series.path.seconds
        slot = np.round((seconds - seconds[0]) / self.interval).astype(int)
        return Octaves.of(slot, series.values * np.sqrt(mean), series.weight / mean, self._count)


@dataclass(frozen=True)
class Trial:
    """Maps of ``series`` whose columns are so many ``modes``, and then some channels."""

    series: list[Series]
    modes: int
    meter: Meter
    centres: Centres

    def share_of_noise(self, total: Octaves) -> tuple[np.ndarray, np.ndarray]:
        """(octave, kind): the share of ``total`` that is not sky, or zero if it cannot be told.

        With it comes 1 for each kind that slopes fit better than level pixels, and -1 if worse.
        The first map is binned, and each later one has the noise that the last one showed.
        """
        raw, share = self.meter.of(self.series, self.modes), np.zeros(total.pairs.shape)
        white, drifts = nonzero(total.variance[0]), Drifts.none(self.modes + 1)
        for _ in range(_ROUNDS):
            left = self._noise(white, drifts)
            slopes_fit = _slopes_fit(left)
            share, before = _share(np.where(slopes_fit > 0, left[1], left[0]), raw), share
            settled = np.minimum(share, before) >= _SETTLED * np.maximum(share, before)
            if settled[:-_SLOW_OCTAVES].all() and before.any():
                break
            white, drifts = total.times(share).fit(self.meter.interval)
        return share, slopes_fit

    def _noise(self, white: np.ndarray, drifts: Drifts) -> np.ndarray:
        """What level and sloped maps leave of the data, over the share left of mock noise."""
        width = self.series[0].values.shape[1]
        kinds, third = np.minimum(np.arange(width), self.modes), np.arange(3 * width) // width
        mocks = [_mock(each, white[kinds], drifts[kinds], n) for n, each in enumerate(self.series)]
        screen, whites = (
            Filter(drifts[np.tile(kinds, 3)], sloped=third == 1),
            np.tile(white[kinds], 3),
        )
        all_three = [each.beside(each, mock) for each, mock in zip(self.series, mocks, strict=True)]
        # From a binned start, a map that stops early leaves noise in its large scales, not sky.
        left = self._less_sky(all_three, whites, replace(screen, drifts=Drifts.none(len(whites))))
        left = self._less_sky(left, whites, screen) if len(drifts.rates) else left
        *data, mock = (self.meter.of([s[third == n] for s in left], self.modes) for n in range(3))
        kept = mock.variance / nonzero(self.meter.of(mocks, self.modes).variance)
        return np.where(kept > _LEAST_KEPT, [d.variance for d in data] / nonzero(kept), np.inf)

    def _less_sky(self, series: list[Series], white: np.ndarray, screen: Filter) -> list[Series]:
        parts = [Equations.of(Sampling.of(each, white), each.values, screen) for each in series]
        maps = Equations.sum(*parts).solve(screen, self.centres, _TOLERANCE, _STEPS)
        return [replace(each, values=each.values - maps.along(each.path)) for each in series]


def _mock(series: Series, white: np.ndarray, drifts: Drifts, number: int) -> Series:
    noise = Sampling.of(series, white).mock(drifts, stream(0, "mock", number))[1]
    return replace(series, values=noise)


def _share(noise: np.ndarray, raw: Octaves) -> np.ndarray:
    """One throughout for a kind in which no octave shows sky."""
    # The variance of drifts never falls with the octave, though a few pairs may by chance.
    told = np.isfinite(noise)
    share = np.maximum.accumulate(np.where(told, noise, 0), axis=0) / nonzero(raw.variance)
    has_sky = (told & (share < np.exp(-SIGNIFICANT * raw.uncertainty))).any(axis=0)
    return np.where(has_sky, share.clip(max=1) * told, 1.0)


def _slopes_fit(left: np.ndarray) -> np.ndarray:
    level, sloped = np.nan_to_num(left[:, :_QUICK_OCTAVES], posinf=0).sum(axis=1)
    return (sloped < _BETTER * level).astype(int) - (level < _BETTER * sloped)
