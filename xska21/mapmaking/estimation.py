"""The spectral modes and the noise of a scan, from a sample of bounded size with the sky in it."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.waterfalls import Index
from xska21.instrument.flicker import Flicker
from xska21.mapmaking.equations import Equations, Filter, Sampling
from xska21.mapmaking.modes import Modes
from xska21.mapmaking.series import Series, nonzero
from xska21.numerics.drifts import Drifts
from xska21.numerics.octaves import Octaves
from xska21.numerics.random import stream

_SAMPLE_VALUES, _FEWEST_SERIES, _MOST_SERIES = 2**22, 4, 64
_CHANGE_VALUES, _FEWEST_CHANGES, _MOST_CHANGES = 2**19, 256, 2048
# The sky is mapped in so many channels, so many times, each only roughly.
_CHANNELS, _ROUNDS, _TOLERANCE, _STEPS = 8, 6, 0.1, 40
_SETTLED = 0.6
# If mapping leaves less of the noise than this, what is left says too little of it.
_LEAST_KEPT = 0.03
_SIGNIFICANT = 4.0
_BRIGHT_REST = 0.1


@dataclass(frozen=True)
class Sample:
    """Differences between spectra from all over a scan, and a few whole series, each ranked."""

    ranks: np.ndarray
    changes: np.ndarray
    weight: np.ndarray
    series: dict[tuple[int, ...], Series]

    @classmethod
    def of(cls, series: Series, index: Index, share: float) -> Self:
        """Of one series, which is about that ``share`` of the scan."""
        rng, times = stream(0, "changes", *index), np.flatnonzero(series.weight.any(axis=1))
        # Twice its share, in case others have none to give.
        count = min(len(times) // 2, int(np.ceil(2 * share * _change_count(series.values))))
        first, second = rng.permutation(times)[: 2 * count].reshape(2, count)
        one, other = series.weight[first], series.weight[second]
        weight = 2 * one * other / nonzero(one + other)
        changes = (series.values[first] - series.values[second]) * (weight > 0)
        # The fullest come first; then two dishes in each stretch, which see the same sky.
        fullness = -int(np.count_nonzero(series.weight)).bit_length() // 2
        rank = (fullness, index[1] // 2, *index)
        whole = {rank: series.centred().astype(np.float32)} if len(times) else {}
        return cls(rng.random(count), changes, weight, whole)

    @classmethod
    def merge(cls, *parts: Self) -> Self:
        """The best ranked of all."""
        ranks = np.concatenate([part.ranks for part in parts])
        best = ranks.argsort()[: _change_count(parts[0].changes)]
        changes = np.concatenate([part.changes for part in parts])[best]
        weight = np.concatenate([part.weight for part in parts])[best]
        series = sorted(item for part in parts for item in part.series.items())
        fitting = np.sum(np.cumsum([each.values.size for _, each in series]) <= _SAMPLE_VALUES)
        kept = series[: np.clip(fitting, _FEWEST_SERIES, _MOST_SERIES)]
        return cls(ranks[best], changes, weight, dict(kept))


def _change_count(spectra: np.ndarray) -> int:
    return int(np.clip(_CHANGE_VALUES // spectra.shape[1], _FEWEST_CHANGES, _MOST_CHANGES))


@dataclass(frozen=True)
class Noise:
    """The ``white`` variance at unit weight and the ``drifts``: of each mode, then of the rest."""

    modes: Modes
    white: np.ndarray
    drifts: Drifts
    interval: float
    #: Of a channel about its mean in a series, sky and all.
    variance: float


def estimate(sample: Sample, interval: float, most_modes: int, known: Flicker | None) -> Noise:
    """The noise, of which only the level is measured if its spectrum is ``known``."""
    if not sample.series:
        raise InputError(
            "every sample on the grid is flagged, blank, constant or of zero weight; "
            "check FLAG, WEIGHT and the pointing"
        )
    series = list(sample.series.values())
    modes = Modes.of(Block(sample.changes.T.copy(), sample.weight.T.copy()), most_modes)
    octaves, rest_is_bright = _measure(series, modes, interval)
    if rest_is_bright and len(modes) > modes.bright:
        # Gaps would carry a little of that sky into the faint modes.
        modes = modes[: modes.bright]
        octaves, _ = _measure(series, modes, interval)
    excess = octaves.variance > octaves.variance[:, -1:] * (1 + _SIGNIFICANT * octaves.uncertainty)
    kept = np.flatnonzero(excess.any(axis=0)[:-1] | (np.arange(len(modes)) < modes.bright))
    modes, octaves = modes[kept], octaves[np.append(kept, -1)]
    white, drifts = octaves.fit(interval)
    if known is not None:
        white, drifts = _of_model(known, modes, octaves, interval)
    squares = sum(float(np.sum(each.values**2, dtype=float)) for each in series)
    count = sum(np.count_nonzero(each.weight) for each in series)
    return Noise(modes, white, drifts, interval, squares / count)


def _of_model(
    flicker: Flicker, modes: Modes, measured: Octaves, interval: float
) -> tuple[np.ndarray, Drifts]:
    unit, count = np.linalg.qr(modes.shapes)[0], len(measured.pairs)
    shares = flicker.shares(unit)
    shares = np.append(shares, max(len(unit) - shares.sum(), 0) / (len(unit) - len(shares)))
    cycles = np.geomspace(2.0 ** -(count + 2), 0.5, 4096)
    model = Octaves.expected(cycles, 1 + np.outer(flicker.excess(cycles / interval), shares), count)
    white, drifts = model.fit(interval)
    return white * nonzero(measured.variance[0, -1:]) / model.variance[0, -1], drifts


def _measure(series: list[Series], modes: Modes, interval: float) -> tuple[Octaves, bool]:
    """The noise of each mode and of the rest; and whether the rest is mostly sky."""
    meter = _Meter(interval, max(each.seconds[-1] - each.seconds[0] for each in series))
    live = np.flatnonzero(np.any([each.weight.any(axis=0) for each in series], axis=0))
    chosen, few, totals = spread_over(live, _CHANNELS), [], []
    for each in series:
        amplitudes, rest = modes.part(each.astype(float))
        few.append(_joined(amplitudes, rest[chosen]))
        totals.append(meter.of(amplitudes).beside(meter.of(rest).pooled()))
    total = reduce(add, totals)
    share = _share_of_noise(few, total, meter)
    # The modes take their part of the white noise from the rest.
    whole = np.append(np.ones(len(modes)), len(live) / max(len(live) - len(modes), 1))
    return total.times(share * whole), bool(share[:, -1].min() < _BRIGHT_REST)


def spread_over(items: np.ndarray, count: int) -> np.ndarray:
    """So many of ``items``, evenly spaced, with repeats if there are too few."""
    return items[(np.arange(count) * 2 + 1) * len(items) // (2 * count)]


def _joined(first: Series, second: Series) -> Series:
    values, weight = (np.hstack([getattr(s, k) for s in (first, second)]) for k in _ARRAYS)
    return replace(first, values=values, weight=weight)


_ARRAYS = ("values", "weight")


class _Meter:
    """Measures `Octaves` up to half of a ``span`` of seconds."""

    def __init__(self, interval: float, span: float) -> None:
        self.interval, self._count = interval, max(1, int(span / interval + 1).bit_length() - 1)

    def of(self, series: Series) -> Octaves:
        mean = nonzero(series.weight.sum(axis=0) / nonzero(np.count_nonzero(series.weight, axis=0)))
        slot = np.round((series.seconds - series.seconds[0]) / self.interval).astype(int)
        return Octaves.of(slot, series.values * np.sqrt(mean), series.weight / mean, self._count)

    def of_all(self, series: list[Series], modes: int) -> Octaves:
        """Of each mode, and of the other columns together."""
        total = reduce(add, map(self.of, series))
        return total[:modes].beside(total[modes:].pooled())


def _share_of_noise(few: list[Series], total: Octaves, meter: _Meter) -> np.ndarray:
    """(octave, column): the share of the ``total`` variance that is not sky; zero if unknown.

    The first map is binned, and each later one has the noise that the last one showed. A map's
    own errors only add to what it leaves, so the least that any leaves is the best.
    """
    raw, least = meter.of_all(few, total.pairs.shape[1] - 1), np.full(total.pairs.shape, np.inf)
    share, white, drifts = 0.0, nonzero(total.variance[0]), Drifts.none(total.pairs.shape[1])
    for number in range(_ROUNDS):
        found = _noise_in(few, white, drifts, meter) / nonzero(raw.variance)
        least, before = np.minimum(least, found), share
        # Where nothing can be told, a column that showed little sky is taken to have none.
        share = np.where(least * (1 + _SIGNIFICANT * raw.uncertainty) < 1, least, 1.0)
        share = np.where(np.isinf(least), share.min(axis=0) > 0.5, share)
        if number and (share >= _SETTLED * before).all():
            break
        white, drifts = total.times(share).fit(meter.interval)
    return share


def _noise_in(few: list[Series], white: np.ndarray, drifts: Drifts, meter: _Meter) -> np.ndarray:
    """What a map leaves of the data, over the share that it leaves of mock noise."""
    modes, width = len(white) - 1, few[0].values.shape[1]
    kinds = np.minimum(np.arange(width), modes)
    mocks = [_mock(each, white[kinds], drifts[kinds], n) for n, each in enumerate(few)]
    twice = np.tile(kinds, 2)
    left = _less_sky(list(map(_joined, few, mocks)), white[twice], Filter(drifts[twice]))
    data, mock = (
        meter.of_all([each[half] for each in left], modes).variance
        for half in (slice(width), slice(width, None))
    )
    kept = mock / nonzero(meter.of_all(mocks, modes).variance)
    return np.where(kept > _LEAST_KEPT, data / nonzero(kept), np.inf)


def _mock(series: Series, white: np.ndarray, drifts: Drifts, number: int) -> Series:
    noise = Sampling.of(series, white).mock(drifts, stream(0, "mock", number))[1]
    return replace(series, values=noise)


def _less_sky(series: list[Series], white: np.ndarray, screen: Filter) -> list[Series]:
    parts = [Equations.of(Sampling.of(each, white), each.values, screen) for each in series]
    maps = Equations.sum(*parts).solve(screen, _TOLERANCE, _STEPS)
    return [replace(each, values=each.values - maps.along(each.pixel)) for each in series]
