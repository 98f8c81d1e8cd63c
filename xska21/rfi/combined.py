"""Flagging what is too faint in any one dish or baseline."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xska21.core.backend import Array
from xska21.core.model import layout_of
from xska21.rfi.method import METHODS
from xska21.rfi.thresholds import SumThreshold
from xska21.rfi.tiles import Waterfall, over_waterfalls

# Scores travel as bytes: they are small, and their sum does not depend on its order.
_STEPS_PER_SIGMA, _MOST, _FLAGGED, _MISSING = 16, 100, 127, -128
_CERTAIN, _BIN = 1e6, 8
# Partial sums are twelve times the size of one row's scores, so each takes many rows.
_ROWS = 16


@METHODS.register("combined")
@dataclass(frozen=True)
class Combined(SumThreshold):
    """`SumThreshold` on each dish or baseline, and then on the sum of what that leaves in all.

    In n of them it finds what is √n times fainter. It also searches the sum in bins of 8 channels,
    for faint patches such as satellites leave. Whatever it finds in the sum is flagged in all, as
    is whatever it finds in half of them, and at least two.
    """

    def flag(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` with a ``FLAG`` for every value."""
        main, dims = layout_of(data)
        own = over_waterfalls(data, self._find_and_score, score=np.int8)
        score = own["score"].chunk({dims[1]: _ROWS}) if own["score"].chunks else own["score"]
        total = data[[main]].isel({dims[1]: [0]}).assign({main: (dims, _summed(score.data))})
        shared = over_waterfalls(total, self._find_in_sum)["FLAG"]
        return data.assign(FLAG=own["FLAG"] | shared.squeeze(dims[1]))

    def _find_and_score(self, waterfall: Waterfall) -> tuple[np.ndarray, ...]:
        score, flags = waterfall.scored(self._detect)
        coded = np.rint(_STEPS_PER_SIGMA * score).clip(-_MOST, _MOST).astype(np.int8)
        coded[np.isnan(score)] = _MISSING
        coded[flags & ~np.isnan(waterfall.values.real)] = _FLAGGED
        return self._widened(score, flags), coded

    def _find_in_sum(self, waterfall: Waterfall) -> tuple[np.ndarray, ...]:
        score = waterfall.values
        flags = self._detect(score, score == _CERTAIN)
        is_kept, starts = ~(flags | np.isnan(score)), range(0, len(score), _BIN)
        sums = np.add.reduceat(np.where(is_kept, score, 0), starts)
        binned = sums / np.sqrt(np.add.reduceat(is_kept, starts, dtype=np.float32))
        flags |= self._detect(binned, np.isnan(binned)).repeat(_BIN, axis=0)[: len(score)]
        return (self._widened(score, flags),)


def _summed(coded: Array) -> Array:
    """The score of all the rows together; both have axes (time, row, frequency)."""
    is_kept = (coded != _FLAGGED) & (coded != _MISSING)
    total, kept, votes = (
        terms.sum(axis=1, dtype=np.int32, keepdims=True)
        for terms in (coded * is_kept, is_kept, coded == _FLAGGED)
    )
    # The quarter keeps a sum from being zero, which would read as lost data.
    score = ((total + 0.25) / (_STEPS_PER_SIGMA * np.maximum(kept, 1) ** 0.5)).astype(np.float32)
    is_common = (votes >= kept) & (votes >= 2)
    return np.where(is_common, np.float32(_CERTAIN), score)
