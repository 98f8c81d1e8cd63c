"""What the methods that fit a formula to each spectrum share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import Solution
from xska21.core.model import ascending, in_order_of, pixel_dims
from xska21.core.options import Model
from xska21.core.pixels import map_pixels

#: A spectral index near that of the radio sky.
USUAL_INDEX = -2.7


@dataclass(frozen=True)
class Parametric(Model):
    """A method whose fit is maps of parameters."""

    def adapt(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``fit``, with its pixels in the order of those of ``cube``."""
        return in_order_of(ascending(fit), cube)


def pivot_of(cube: xr.Dataset) -> float:
    """The geometric middle of the band, in Hz."""
    return float(np.sqrt(cube.frequency.values.min() * cube.frequency.values.max()))


def log_frequency(cube: xr.Dataset, parameters: int) -> np.ndarray:
    """ln(ν / pivot), once the channels are seen to outnumber the ``parameters``."""
    if parameters >= (channels := cube.sizes["frequency"]):
        raise InputError(
            f"{parameters} terms leave nothing of {channels} channels; fit fewer, or select more"
        )
    return np.log(cube.frequency.values / pivot_of(cube))


def scalar(value: Any, cube: xr.Dataset, units: str = "1") -> xr.Variable:
    """A number of a fit, on the device of ``cube``."""
    return xr.Variable((), beside(np.array(value), cube.SKY.data), {"units": units})


def is_determined(good: Array, parameters: int | Array) -> Array:
    """A spectrum with no more channels than parameters is fitted exactly, and tells nothing."""
    return (good[0] * len(good) if good.all() else good.sum(axis=0, dtype=np.int32)) > parameters


def separated(
    cube: xr.Dataset,
    model: Callable[..., tuple[Array, Array]],
    *solutions: Solution,
    maps: xr.Variable,
    width: int,
) -> xr.Dataset:
    """``cube`` less the spectra that ``model(block, maps, *solutions)`` gives.

    It also gives the values that are to be kept. The other arguments are those of `map_pixels`.
    """
    dims, channels = pixel_dims(cube.SKY), cube.sizes["frequency"]
    both = map_pixels(
        cube,
        partial(_separate, model),
        *solutions,
        maps=maps.transpose(..., *dims).data,
        rows=2 * channels,
        dtype=cube.SKY.dtype,
        width=width,
    )
    halves = {"SKY": both[:channels], "FOREGROUND": both[channels:]}
    return cube.assign(
        {
            name: xr.Variable(("frequency", *dims), half).transpose(*cube.SKY.dims)
            for name, half in halves.items()
        }
    )


def _separate(model: Callable[..., tuple[Array, Array]], block: Block, *arguments: Any) -> None:
    *given, out = arguments
    spectra, kept = model(block, *given)
    if not kept.all():
        spectra = namespace(spectra).where(kept, spectra, np.nan)
    out[len(spectra) :] = spectra
    namespace(spectra).subtract(block.values, spectra, out=out[: len(spectra)])
