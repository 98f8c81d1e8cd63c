"""Flagging interference that comes and goes with a fixed period."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.fft
import scipy.ndimage
import xarray as xr

from xska21.core.model import WATERFALLS, Kind
from xska21.core.options import Model
from xska21.core.timing import sampling_interval
from xska21.rfi.method import METHODS, Threshold
from xska21.rfi.robust import median
from xska21.rfi.tiles import Waterfall, over_waterfalls

_WIDTHS = (1, 4, 16)
_CLIP, _FEWEST_CYCLES, _FEWEST_TIMES = 5.0, 8, 32
# The power of a further harmonic over that of noise, once there is known to be a first.
_OVERTONE = 7.0


@METHODS.register("harmonic")
@dataclass(frozen=True)
class Harmonic(Model):
    """Flag the times at which a periodic transmitter is on, though no pulse of it stands out.

    The background is removed as for `SumThreshold`. Each channel, and each run of 4 and of 16, is
    then transformed along time; its sharp peaks are transformed back, and their crests flagged.

    Parameters
    ----------
    threshold
        The significance that a peak needs, in standard deviations.

    References
    ----------
    Maan, van Leeuwen & Vohl (2021), A&A 650, A80.
    """

    kinds: ClassVar[tuple[Kind, ...]] = WATERFALLS
    threshold: Threshold = 6.0

    def flag(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` with a ``FLAG`` for every value."""
        return data.assign(over_waterfalls(data, self._find))

    def _find(self, waterfall: Waterfall) -> tuple[np.ndarray, ...]:
        flags, seconds = np.zeros(waterfall.values.shape, bool), waterfall.seconds
        if len(np.unique(seconds)) < _FEWEST_TIMES:
            return (flags,)
        steps = np.rint((seconds - seconds[0]) / sampling_interval(seconds)).astype(int)
        score = np.nan_to_num(waterfall.scored(_outliers)[0].clip(-_CLIP, _CLIP))
        for width in _WIDTHS:
            sums = np.add.reduceat(score * ~flags.any(axis=1)[:, None], range(0, len(score), width))
            flags |= _crests(sums, steps, self.threshold).repeat(width, axis=0)[: len(score)]
        return (flags,)


def _outliers(score: np.ndarray, _: np.ndarray) -> np.ndarray:
    return np.abs(score) > _CLIP


def _crests(rows: np.ndarray, steps: np.ndarray, threshold: float) -> np.ndarray:
    """Where the periodic part of each row, sampled at ``steps``, is in the upper half of its range."""
    even = np.zeros((len(rows), scipy.fft.next_fast_len(2 * steps[-1] + 2)), np.float32)
    even[:, steps] = rows
    waves = scipy.fft.rfft(even)
    contrast = _over_noise(np.abs(waves) ** 2)
    contrast[:, : 2 * _FEWEST_CYCLES] = 0
    periodic = contrast.max(axis=1) > -math.log(math.erfc(threshold / 2**0.5) / 2 + 1e-300)
    peaks = scipy.ndimage.binary_dilation(contrast[periodic] > _OVERTONE, np.ones((1, 3)))
    wave = scipy.fft.irfft(waves[periodic] * peaks, even.shape[1])[:, steps]
    crests = np.zeros(rows.shape, bool)
    crests[periodic] = wave > np.percentile(wave, [1, 99], axis=1).mean(axis=0)[:, None]
    return crests


def _over_noise(power: np.ndarray) -> np.ndarray:
    """The noise may be red, so it is measured by octaves; but it is at least that of the whole."""
    edges = _FEWEST_CYCLES * 2 ** np.arange(
        1, max(power.shape[1] // _FEWEST_CYCLES, 2).bit_length() - 1
    )
    least = median(power)
    octaves = np.split(power, edges, axis=1)
    contrast = [part / np.maximum(median(part), least)[:, None] for part in octaves]
    return np.nan_to_num(math.log(2) * np.concatenate(contrast, axis=1))
