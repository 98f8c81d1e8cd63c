"""The `smooth` verb."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import CUBES, ascending, in_order_of
from xska21.core.options import Number
from xska21.core.verb import verb
from xska21.geometry.canvas import surface_for
from xska21.geometry.grid import grid_of
from xska21.instrument.blurring import blur
from xska21.instrument.convolution import View, Windows
from xska21.instrument.record import response_of, with_common_beam
from xska21.instrument.response import Response

# An aperture passes nothing beyond some wavenumber, so the kernel is free there. It keeps the
# value that it has at about this response, since a sharp cut would ring across the map.
_LEAST_RESPONSE = 1e-3


@verb(*CUBES)
def smooth(cube: xr.Dataset, /, fwhm: Any = None) -> xr.Dataset:
    """Bring every channel to the same resolution.

    The common beam has the shape of the cube's widest one: Gaussian, unless ``beam_shape`` says
    otherwise. Near an edge or a gap, each value is a mean over the part of the kernel that has
    data.

    Parameters
    ----------
    cube
        A flat or HEALPix cube. If it states no beam, it is taken to have none.
    fwhm
        The common width in degrees; by default, that of the widest channel.

    Returns
    -------
    xarray.Dataset
        The cube with its new ``beam_fwhm``, and NaN where data are missing. Its noise is no
        longer white, so ``WEIGHT`` loses its unit, and is only a relative weight.
    """
    ds = ascending(cube)
    own, frequency = response_of(ds), ds.frequency.values
    if own is None and fwhm is None:
        raise InputError("the cube states no beam; give it beam_fwhm, or give fwhm= to add one")
    widths = np.zeros(len(frequency)) if own is None else ds.beam_fwhm.values
    widest = int(widths.argmax())
    fwhm = widths[widest] if fwhm is None else Number("deg", above=0)(fwhm, "fwhm")
    if fwhm < widths[widest] * (1 - 1e-9):
        raise InputError(
            f"the beam is already {widths[widest]:.4g} degrees wide at "
            f"{frequency[widest] / 1e6:g} MHz; smoothing cannot narrow it to {fwhm:.4g}"
        )
    kernel: _Difference | _Ratio
    if own is None or own.is_gaussian:
        kernel = _Difference(Response.gaussian(frequency, np.sqrt((fwhm**2 - widths**2).clip(0))))
    else:
        kernel = _Ratio(own[widest : widest + 1].with_fwhm(np.array([fwhm])), own)
    grid = grid_of(ds)
    surface = surface_for(grid, kernel.beam.reach, kernel.beam.highest)
    ds = blur(ds, grid, surface, kernel, View())
    return in_order_of(_marked(with_common_beam(ds, widest, fwhm)), cube)


@dataclass(frozen=True)
class _Difference:
    """From one Gaussian to another, which is by a third."""

    beam: Response

    def __call__(self, channels: slice, wavenumber: np.ndarray) -> Windows:
        return self.beam[channels].windows(wavenumber)


@dataclass(frozen=True)
class _Ratio:
    """From each channel's ``own`` beam to the common one."""

    beam: Response
    own: Response

    def __call__(self, channels: slice, wavenumber: np.ndarray) -> Windows:
        common, own = self.beam.window(wavenumber), self.own[channels].window(wavenumber)
        power = own**2 + _LEAST_RESPONSE**2
        near_cut = (_LEAST_RESPONSE / power) ** 4 * own**3
        beyond = np.sum(near_cut * common, axis=1) / np.sum(near_cut * own, axis=1)
        return {0: (common * own + _LEAST_RESPONSE**2 * beyond[:, None]) / power}


def _marked(cube: xr.Dataset) -> xr.Dataset:
    """``cube`` without the claims that smoothing has made false."""
    if "WEIGHT" in cube:
        cube = cube.assign(WEIGHT=cube.WEIGHT.assign_attrs(units="1"))
    if "cleaning" not in cube.attrs:
        return cube
    steps = [step | {"grid": "smoothed"} for step in json.loads(cube.attrs["cleaning"])]
    record = {"cleaning": json.dumps(steps)}
    return cube.assign(SKY=cube.SKY.assign_attrs(record)).assign_attrs(record)
