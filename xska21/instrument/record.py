"""The beam that a cube carries: ``beam_fwhm`` and, unless it is Gaussian, ``beam_shape``."""

import dataclasses
import json
from functools import lru_cache

import numpy as np
import xarray as xr

from xska21.core.coordinates import read_record, record_coordinate
from xska21.instrument.response import Response
from xska21.instrument.telescope import Telescope


def beam_coords(telescope: Telescope, frequency: np.ndarray) -> dict[str, xr.Variable]:
    """The coordinates of a cube that ``telescope`` has observed."""
    response = telescope.response(frequency)
    coords = {"beam_fwhm": xr.Variable("frequency", response.fwhm(), {"units": "deg"})}
    if response.is_gaussian:
        return coords
    options = json.dumps(dataclasses.asdict(telescope), default=np.ndarray.tolist)
    return coords | {"beam_shape": record_coordinate({"telescope": json.loads(options)})}


def with_common_beam(cube: xr.Dataset, channel: int, fwhm: float) -> xr.Dataset:
    """``cube``, labelled as having the shape of one channel's beam in all, at one width."""
    widths = xr.Variable("frequency", np.full(cube.sizes["frequency"], fwhm), {"units": "deg"})
    cube = cube.assign_coords(beam_fwhm=widths)
    if (record := read_record(cube, "beam_shape", None)) is None:
        return cube
    fixed = {"frequency": float(cube.frequency.values[channel])} | record
    return cube.assign_coords(beam_shape=record_coordinate(fixed))


def response_of(cube: xr.Dataset) -> Response | None:
    """The beam in ``cube``, if it states one. ``beam_fwhm`` has the last word on its width."""
    if "beam_fwhm" not in cube.coords:
        return None
    frequency = cube.frequency.values
    fwhm = np.broadcast_to(cube.beam_fwhm.values, frequency.shape)
    if (record := read_record(cube, "beam_shape", None)) is None:
        return Response.gaussian(frequency, fwhm)
    shaped_at = record.get("frequency", frequency) * np.ones(len(frequency))
    return _telescope(json.dumps(record["telescope"])).response(shaped_at).with_fwhm(fwhm)


@lru_cache(maxsize=8)
def _telescope(options: str) -> Telescope:
    return Telescope(**json.loads(options))
