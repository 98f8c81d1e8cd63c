"""The samples of one dish over one run of time, on the host."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xska21.core.backend import to_host
from xska21.core.block import Block
from xska21.core.waterfalls import Tile
from xska21.mapmaking.path import Path

#: The coordinates that a `Series` needs of its tile.
LABELS = ("split_number", "pixel", "offset_u", "offset_v")
# So many equal values in a row are no longer chance.
_STUCK = 8
_FEWEST_STEPS, _MOST_STEPS = 64, 2048


@dataclass(frozen=True)
class Series:
    """Values and weights as (time, column), both zero where missing."""

    path: Path
    values: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, block: Block, tile: Tile, split: int | None = None) -> Self:
        """The spectra on the grid, of one split or of any. This is the copy from a device."""
        labels = (tile.labels[name][:, 0, 0] for name in ("time", *LABELS))
        seconds, number, pixel, *offsets = np.broadcast_arrays(*labels)
        wanted = (pixel >= 0) & (number >= 0 if split is None else number == split)
        values, weight = on_host(block, wanted)
        if not (useful := weight.any(axis=1)).all():
            wanted[wanted], values, weight = useful, values[useful], weight[useful]
        offset = np.ascontiguousarray(np.array(offsets)[:, wanted])
        return cls(Path(seconds[wanted] - seconds[0], pixel[wanted], offset), values, weight)

    def __getitem__(self, columns: slice | np.ndarray) -> Self:
        return replace(self, values=self.values[:, columns], weight=self.weight[:, columns])

    def beside(self, *others: Self) -> Self:
        """With the columns of ``others`` after its own."""
        values = np.hstack([each.values for each in (self, *others)])
        return type(self)(self.path, values, np.hstack([each.weight for each in (self, *others)]))

    def centred(self) -> Self:
        """Less the weighted mean of each column."""
        mean = np.einsum("ij,ij->j", self.values, self.weight) / nonzero(self.weight.sum(axis=0))
        return replace(self, values=(self.values - mean) * (self.weight > 0))

    def weighed(self) -> Self:
        """With each column weighted by the usual size of its steps, which are mostly noise."""
        every = 1 + len(self.values) // _MOST_STEPS
        later, earlier = (self.values[n:][: len(self.values) - 1 : every] for n in (1, 0))
        both = ((self.weight[1:] > 0) & (self.weight[:-1] > 0))[::every]
        steps = np.where(both & (later != earlier), np.abs(later - earlier), np.inf)
        count = np.isfinite(steps).sum(axis=0)
        if not count.any():
            return self
        medians = np.take_along_axis(np.sort(steps, axis=0), count[None] // 2, axis=0)[0]
        medians[count < _FEWEST_STEPS] = np.median(medians[count > 0])
        return replace(self, weight=self.weight / medians**2)

    def astype(self, dtype: type) -> Self:
        """With its values and weights in another precision."""
        return replace(self, values=self.values.astype(dtype), weight=self.weight.astype(dtype))


def on_host(block: Block, times: np.ndarray, dish: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Float64 values and weights of one dish at some ``times``, both zero where missing.

    So is a channel that never changes, and a zero among values that are mostly not: a receiver
    that works gives neither.
    """
    arrays = (block.values, block.weight, block.flag)
    block = Block(*(None if a is None else _rows(to_host(a)[:, dish], times) for a in arrays))
    good = block.good()
    values, count = np.where(good, block.values, np.float64(0)), good.sum(axis=0)
    filled = values != 0
    good &= filled | (2 * filled.sum(axis=0) <= count)
    highest = values.max(axis=0, where=good, initial=-np.inf)
    good &= (highest > values.min(axis=0, where=good, initial=np.inf)) | (count < _STUCK)
    values *= good
    weight = good if block.weight is None else np.where(good, block.weight, 0)
    return values, weight.astype(float, copy=False)


def _rows(array: np.ndarray, times: np.ndarray) -> np.ndarray:
    return array if times.all() or len(array) < len(times) else array[times]


def nonzero(divisor: np.ndarray) -> np.ndarray:
    """``divisor`` with ones for its zeros, where what it divides is zero too."""
    return np.where(divisor != 0, divisor, 1)
