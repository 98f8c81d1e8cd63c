"""Lazy flags that are found once, however many passes later verbs make over the data."""

import zlib
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, to_host
from xska21.core.graph import after, solution_name
from xska21.core.model import measured


def with_flags(data: xr.Dataset, flags: xr.Variable) -> xr.Dataset:
    """Lazy flags are kept from pass to pass as compressed bits, far under 1% of the data's size.

    The data are read again once all are known. Otherwise they would wait for them in memory.
    """
    if flags.chunks is None:
        return data.assign(FLAG=flags)
    meta = flags.data._meta
    packed = flags.data.map_blocks(_packed, name=solution_name(with_flags), meta=meta)
    unpacked = flags.copy(data=packed.map_blocks(_unpacked, meta=meta))
    known = packed.to_delayed(optimize_graph=False).ravel()
    return data.assign(after(measured(data).assign(FLAG=unpacked), *known).data_vars)


def _packed(flags: Array) -> tuple[Any, ...]:
    return zlib.compress(np.packbits(to_host(flags)).tobytes(), 1), flags.shape, flags[:0].copy()


def _unpacked(packed: tuple[Any, ...]) -> Array:
    text, shape, like = packed
    bits = np.unpackbits(np.frombuffer(zlib.decompress(text), np.uint8), count=np.prod(shape))
    return beside(bits.view(bool).reshape(shape), like)
