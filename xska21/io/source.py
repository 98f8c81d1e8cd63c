"""A cube as a file stores it, and the lazy array that reads it in standard form."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from xska21.core.model import storage_dtype

# HEALPix marks a blank pixel with -1.6375e30, in whatever precision.
_UNSEEN = -1e30
_SKY_DIMS = ("frequency", "y", "x", "cell")


class Stored(Protocol):
    """An array on disk, read by slices."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Its shape."""

    @property
    def dtype(self) -> np.dtype:
        """The type of what is read."""

    def __getitem__(self, key: tuple[slice, ...]) -> Any: ...


@dataclass(frozen=True)
class Source:
    """What one file holds. ``dims`` names the axes of ``values``; None is an axis of length one."""

    values: Stored
    dims: tuple[Hashable | None, ...]
    coords: dict[str, xr.Variable]
    unit: str | None = None
    #: As the file gives them, if it does: in Hz unless the file omits the unit, and in degrees.
    frequency: np.ndarray | None = None
    beam_fwhm: np.ndarray | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    #: The pieces in which the file is best read.
    chunks: dict[Hashable, int] = field(default_factory=dict)

    @property
    def sizes(self) -> dict[Hashable, int]:
        """The length of each dimension, in standard order; a single map has one channel."""
        stored = {"frequency": 1} | dict(zip(self.dims, self.values.shape, strict=True))
        extra = [dim for dim in self.dims if dim not in (None, *_SKY_DIMS)]
        return {dim: stored[dim] for dim in (*extra, *_SKY_DIMS) if dim in stored}

    def read(self, key: dict[Hashable, slice]) -> np.ndarray:
        """Part of the values, with the axes of `sizes`."""
        stored = np.asarray(self.values[tuple(key.get(dim, slice(None)) for dim in self.dims)])
        named = tuple(dim for dim in self.dims if dim is not None)
        unnamed = tuple(axis for axis, dim in enumerate(self.dims) if dim is None)
        return xr.Variable(named, stored.squeeze(unnamed)).set_dims(tuple(self.sizes)).values


class SlicedArray(BackendArray):
    """xarray's lazy indexing over anything that is read by slices."""

    def __init__(self, stored: Stored) -> None:
        self.stored, self.shape, self.dtype = stored, stored.shape, stored.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> np.ndarray:
        ranges = [range(size)[part] for part, size in zip(key, self.shape, strict=True)]
        spans = [r if isinstance(r, range) else range(r, r + 1) for r in ranges]
        shape = [len(r) for r in ranges if isinstance(r, range)]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        values = self.stored[tuple(slice(r.start, r.stop, r.step) for r in spans)]
        return np.asarray(values, self.dtype).reshape(shape)


def lazy_variable(dims: Sequence[Hashable], stored: Stored, attrs: dict[str, Any]) -> xr.Variable:
    """A variable that reads ``stored`` on demand."""
    return xr.Variable(dims, indexing.LazilyIndexedArray(SlicedArray(stored)), attrs)


class Channels:
    """The channels of several sources as one `Stored` array: sorted, scaled, with NaN blanks."""

    def __init__(
        self, sources: Sequence[Source], order: np.ndarray, scale: np.ndarray, zeros_are_blank: bool
    ) -> None:
        self.sources, self.scale, self.zeros_are_blank = sources, scale, zeros_are_blank
        counts = [source.sizes["frequency"] for source in sources]
        self.owner = np.repeat(np.arange(len(sources)), counts)[order]
        self.channel = np.concatenate([np.arange(count) for count in counts])[order]
        sizes = sources[0].sizes | {"frequency": len(order)}
        self.dims, self.shape = tuple(sizes), tuple(sizes.values())
        self.axis = self.dims.index("frequency")
        self.dtype = np.result_type(*(storage_dtype(source.values.dtype) for source in sources))
        # Scaling in float32 would round the foregrounds a second time.
        self.dtype = self.dtype if (scale == 1).all() else np.dtype(np.float64)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        values = self._gather(key)
        if self.zeros_are_blank and (blank := self._empty(values)).any():
            if values.shape[self.axis] < self.shape[self.axis]:
                every = (*key[: self.axis], slice(None), *key[self.axis + 1 :])
                blank = self._empty(self._gather(every))
            np.copyto(values, np.nan, where=blank)
        return values

    def _empty(self, values: np.ndarray) -> np.ndarray:
        """Spectra that hold nothing but zeros and blanks."""
        return ~(np.fmax.reduce(np.abs(values), axis=self.axis, keepdims=True) > 0)

    def _gather(self, key: tuple[slice, ...]) -> np.ndarray:
        wanted = dict(zip(self.dims, key, strict=True))
        owner, channel, scale = (
            a[wanted["frequency"]] for a in (self.owner, self.channel, self.scale)
        )
        shape = [len(range(size)[part]) for part, size in zip(key, self.shape, strict=True)]
        values = np.empty(shape, self.dtype)
        by_channel = np.moveaxis(values, self.axis, 0)
        for number in np.unique(owner):
            slots = np.flatnonzero(owner == number)
            first, last = channel[slots].min(), channel[slots].max()
            part = self.sources[number].read(wanted | {"frequency": slice(first, last + 1)})
            for slot in slots:
                by_channel[slot] = np.moveaxis(part, self.axis, 0)[channel[slot] - first]
        values[values < _UNSEEN] = np.nan
        if (scale != 1).any():
            by_channel *= scale.reshape(-1, *(1,) * (values.ndim - 1))
        return values
