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
from xska21.rfi.fitting import outliers
from xska21.rfi.method import METHODS, Threshold
from xska21.rfi.robust import median, transposed
from xska21.rfi.tiles import Waterfall, over_waterfalls

_WIDTHS = (1, 4, 16)
_CLIP, _FEWEST_CYCLES, _FEWEST_TIMES, _FEWEST_ROWS = 5.0, 8, 32, 8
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
        flags: np.ndarray = np.zeros(waterfall.values.shape, bool)
        if len(waterfall.firing) < _FEWEST_TIMES:
            return (flags,)
        score = np.nan_to_num(waterfall.scored(outliers)[0].clip(-_CLIP, _CLIP))
        for width in _WIDTHS:
            sums = np.add.reduceat(
                score * ~flags.any(axis=1, keepdims=True), range(0, len(score), width)
            )
            flags |= _crests(sums, self.threshold).repeat(width, axis=0)[: len(score)]
        return (flags,)


def _crests(rows: np.ndarray, threshold: float) -> np.ndarray:
    """Where the periodic part of each row is in the upper half of its range."""
    size = rows.shape[1]
    padded = scipy.fft.next_fast_len(2 * size, real=True)
    waves = scipy.fft.rfft(rows, padded)
    contrast = _over_noise(np.abs(waves) ** 2)
    contrast[:, : 2 * _FEWEST_CYCLES] = 0
    periodic = contrast.max(axis=1) > -math.log(math.erfc(threshold / 2**0.5) / 2 + 1e-300)
    peaks = scipy.ndimage.binary_dilation(contrast[periodic] > _OVERTONE, np.ones((1, 3)))
    wave = scipy.fft.irfft(waves[periodic] * peaks, padded)[:, :size]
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
    joined = np.nan_to_num(np.concatenate(contrast, axis=1))
    # What most of the band shares is the sky: the beat of fringes, or the sweep of a raster.
    shared = median(transposed(joined)) if len(power) >= _FEWEST_ROWS else 1.0
    return math.log(2) * joined / np.maximum(shared, 1)
