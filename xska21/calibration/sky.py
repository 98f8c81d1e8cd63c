"""Calibration against a model of the sky."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import astropy.units as u
import numpy as np
import xarray as xr
from dask.base import is_dask_collection
from scipy.interpolate import CubicSpline

from xska21.calibration.intervals import Intervals, Steps
from xska21.calibration.method import METHODS
from xska21.calibration.record import has_variances
from xska21.calibration.regression import Design, Moments, fit, moments, summed
from xska21.calibration.scatter import pointing
from xska21.core.backend import dataset_to_host
from xska21.core.block import Block
from xska21.core.diode import CALIBRATED
from xska21.core.errors import InputError
from xska21.core.graph import later, solve
from xska21.core.model import (
    CUBES,
    Kind,
    as_dataset,
    ascending,
    checked,
    extra_dims,
    good_values,
    measured,
)
from xska21.core.options import Model, Whole
from xska21.core.timing import stretches
from xska21.core.units import unit_of
from xska21.core.waterfalls import Tile
from xska21.geometry.canvas import surface_for
from xska21.geometry.grid import grid_of
from xska21.geometry.interpolation import Interpolator
from xska21.instrument.blurring import blur
from xska21.instrument.convolution import View
from xska21.instrument.record import response_of
from xska21.instrument.response import Response


@METHODS.register("sky")
@dataclass(frozen=True)
class Sky(Model):
    """Fit smooth gain, receiver and ground terms so that the scan follows a model of the sky.

    In each stretch of time, a dish has a bandpass × a smooth drift, a constant receiver
    temperature, and ground that follows ``elevation`` and ``azimuth``. The last two are
    subtracted, and returned as ``receiver_temperature``, which has the ground's mean, and
    ``ground_temperature``.

    Parameters
    ----------
    sky
        A flat or HEALPix cube whose channels span the scan's. One that states no beam is seen
        through the scan's. It is held in memory, with the scan's channels.
    degree
        Of the polynomial that undoes the drift.
    bandpass
        Whether to fit it, and so the scale, from how the model changes along the scan. That is
        far noisier than a diode, so by default it is fitted only if nothing has set the scale:
        an earlier step, or a diode of stated temperature.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("scan",)

    sky: Any = None
    degree: Annotated[int, Whole()] = 5
    bandpass: bool | None = None

    def calibrate(self, data: xr.Dataset) -> xr.Dataset:
        """The sky in ``data``, in K."""
        intervals = Intervals(data, stretches(data), pointed=True)
        rescale = CALIBRATED not in data.SPECTRUM.attrs if self.bandpass is None else self.bandpass
        cube, design = self._cube(data), Design(self.degree, rescale, True, has_variances(data))
        beam = None if "beam_fwhm" in cube.coords else response_of(data)
        maps = (later if is_dask_collection(data) else solve)(
            _Maps, cube, data.frequency.values, beam
        )
        found = intervals.solved(Steps(_moments, summed, fit), design, maps, options=[design])
        return intervals.applied(found, ["receiver_temperature", "ground_temperature"])

    def _cube(self, scan: xr.Dataset) -> xr.Dataset:
        if not isinstance(self.sky, xr.Dataset | xr.DataArray):
            raise InputError("give sky= as a flat or HEALPix cube; see xs.open and xs.cube")
        cube = measured(checked(as_dataset(self.sky), "sky=", CUBES))
        if extra := extra_dims(cube):
            raise InputError(f"sky= has a {extra[0]} dimension; select along it")
        if not unit_of(cube.SKY).is_equivalent(u.K):
            raise InputError("sky= must be in K or mK; set the units of SKY")
        theirs, ours = np.sort(cube.frequency.values), scan.frequency.values
        if ours[0] < theirs[0] * (1 - 1e-9) or ours[-1] > theirs[-1] * (1 + 1e-9):
            raise InputError(
                f"sky= spans {theirs[0] / 1e6:g} to {theirs[-1] / 1e6:g} MHz, and the scan "
                f"{ours[0] / 1e6:g} to {ours[-1] / 1e6:g} MHz; select channels that it covers"
            )
        return dataset_to_host(cube)


class _Maps:
    """The model as the dishes see it, in K and in the scan's channels."""

    def __init__(self, cube: xr.Dataset, frequency: np.ndarray, beam: Response | None) -> None:
        cube = _in_channels(ascending(cube), frequency)
        grid = grid_of(cube)
        if beam is not None:
            surface = surface_for(grid, beam.reach, beam.highest)
            cube = blur(cube, grid, surface, lambda run, k: {0: beam[run].window(k)}, View())
        maps = cube.SKY.transpose(*grid.dims, "frequency").values.reshape(-1, len(frequency))
        self._maps, self._between = np.ascontiguousarray(maps), Interpolator(grid)

    def along(self, tile: Tile) -> np.ndarray:
        return self._between(self._maps, pointing(tile))


def _in_channels(cube: xr.Dataset, frequency: np.ndarray) -> xr.Dataset:
    sky = cube.SKY.where(good_values(cube)).astype(float).transpose("frequency", ...)
    found, theirs = sky.sel(frequency=frequency, method="nearest"), cube.frequency.values
    if not np.allclose(found.frequency.values, frequency, rtol=1e-9):
        shares = CubicSpline(np.log(theirs), np.eye(len(theirs)))(np.log(frequency))
        found = found.copy(data=np.tensordot(shares, sky.values, 1))
    found = (found * unit_of(cube.SKY).to(u.K)).assign_attrs(units="K")
    return xr.Dataset({"SKY": found.assign_coords(frequency=frequency)}, attrs=cube.attrs)


def _moments(block: Block, tile: Tile, design: Design, maps: _Maps) -> Moments | None:
    return moments(block, tile, design, maps.along(tile))
