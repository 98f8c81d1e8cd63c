"""Flagging what stands out from the background of a scan or of visibilities."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import xarray as xr

from xska21.core.model import WATERFALLS, Kind
from xska21.core.options import Model, Number
from xska21.rfi import detectors
from xska21.rfi.method import METHODS, Threshold
from xska21.rfi.robust import transposed
from xska21.rfi.tiles import Waterfall, over_waterfalls

_LONGEST, _WIDEST = 1024, 64


@METHODS.register("sumthreshold")
@dataclass(frozen=True)
class SumThreshold(Model):
    """Flag runs in time or frequency whose mean stands out from the background.

    The background is fitted three times, each without what the last one showed. Runs are up to
    1024 samples long or 64 channels wide. The scale-invariant rank operator then widens the flags.

    Parameters
    ----------
    threshold
        The significance that a run of any length needs, in standard deviations of its mean.
    dilation
        A run is flagged whole if no more than this share of it was left unflagged.

    References
    ----------
    Offringa et al. (2010), MNRAS 405, 155; Offringa, van de Gronde & Roerdink (2012), A&A 539, A95.
    """

    kinds: ClassVar[tuple[Kind, ...]] = WATERFALLS
    threshold: Threshold = 5.0
    dilation: Annotated[float, Number(least=0, most=0.5)] = 0.1

    def flag(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` with a ``FLAG`` for every value."""
        return data.assign(over_waterfalls(data, self._find))

    def _find(self, waterfall: Waterfall) -> tuple[np.ndarray, ...]:
        return (self._widened(*waterfall.scored(self._detect)),)

    def _search(self, score: np.ndarray, flags: np.ndarray, limits: np.ndarray) -> None:
        detectors.sum_threshold(score, flags, limits)

    def _detect(self, score: np.ndarray, suspects: np.ndarray) -> np.ndarray:
        along = self.threshold * detectors.scatter_of_means(score, suspects, _LONGEST)
        across = self.threshold * detectors.scatter_of_means(score.T, suspects.T, _WIDEST)
        flags = np.zeros(score.shape[::-1], bool)
        self._search(transposed(score), flags, across)
        flags = transposed(flags)
        self._search(score, flags, along)
        return flags

    def _widened(self, score: np.ndarray, flags: np.ndarray) -> np.ndarray:
        return detectors.widened(flags, np.isnan(score), self.dilation)


@METHODS.register("cusum")
@dataclass(frozen=True)
class CUSUM(SumThreshold):
    """As `SumThreshold`, but a cumulative sum finds where each run starts and stops.

    It tries runs of every length, and so its ``threshold`` is a little higher.

    References
    ----------
    Baan, Fridman & Millenaar (2004), AJ 128, 933.
    """

    threshold: Threshold = 5.5

    def _search(self, score: np.ndarray, flags: np.ndarray, limits: np.ndarray) -> None:
        detectors.cusum(score, flags, limits)
