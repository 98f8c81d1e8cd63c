"""The `observe` verb."""

from functools import partial
from typing import Any

import astropy.units as u
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.backend import Array, beside, dataset_to_host
from xska21.core.errors import InputError
from xska21.core.graph import later, solve
from xska21.core.model import CUBES, ascending, in_order_of, kind_of, labels_of
from xska21.core.slabs import from_slabs, slab_sizes
from xska21.core.units import label, unit_of, whole_number
from xska21.core.verb import verb
from xska21.geometry.canvas import Harmonic, surface_for
from xska21.geometry.grid import Grid, grid_of
from xska21.instrument.blurring import blur, maps_of, see_with_gaps
from xska21.instrument.convolution import View, Windows
from xska21.instrument.coverage import Coverage, Schedule
from xska21.instrument.interferometer import is_array
from xska21.instrument.presets import is_file_name
from xska21.instrument.record import beam_coords
from xska21.instrument.response import Response
from xska21.instrument.systematics import Systematics
from xska21.instrument.telescope import Telescope
from xska21.numerics.random import Key
from xska21.simulate.arrays import observed
from xska21.simulate.design import GRID_OPTIONS, SKY_PARTS, Survey
from xska21.simulate.noise import Radiometer
from xska21.simulate.presets import PRESETS, preset
from xska21.simulate.receiver import Optics, Receiver
from xska21.simulate.recording import record
from xska21.simulate.scans import pass_count, split_effects
from xska21.simulate.timeline import Timeline
from xska21.simulate.tomography import imaged


@verb(*CUBES, "box")
def observe(
    sky: xr.Dataset,
    /,
    telescope: Any = None,
    *,
    seed: int = 0,
    noise: bool = True,
    scan: bool = False,
    **changes: Any,
) -> xr.Dataset:
    """See a true sky through a telescope: its beam, its scanning and its noise.

    Near an edge or a gap, each value is a mean over the part of the beam that has data.

    Parameters
    ----------
    sky
        A flat or HEALPix cube that has no beam; or a light cone, or a box at a redshift.
    telescope
        A preset's name or a `~xska21.simulate.Survey`, which also give the hours; or a
        `~xska21.instrument.Telescope` or TOML file, which observes for 100. By default, the
        first preset that receives every channel. An interferometer, such as ``"ska-low-aa4"``,
        gives the visibilities of a cube, with the options of `~xska21.simulate.visibilities`. It
        gives images of a box, with those of `~xska21.simulate.Tomography`, and AA4 by default.
    seed
        For the noise. Each step along a further dimension, such as ``split``, gets its own.
    noise
        Whether to add the radiometer noise that ``WEIGHT`` describes.
    scan
        Return time-ordered data, as `~xska21.simulate.scan` does, and take its options too.
        Samples that point away from the data are NaN.
    **changes
        ``hours``, ``strategy`` and any other option of a survey's observing. The strategy is
        ``"uniform"`` by default, and ``"raster"`` for a scan.

    Returns
    -------
    xarray.Dataset
        The observed cube with its beam and ``WEIGHT``, and NaN where the sky is missing or never
        visited. ``COMPONENTS``, if it has them, are observed too, and gain the noise. Images of
        a box are labelled as `make_map` labels them, and hold its true ``neutral_fraction``.
    """
    if "beam_fwhm" in sky.coords:
        raise InputError("the cube has a beam already; if it is negligible, drop beam_fwhm")
    if not unit_of(sky.SKY).is_equivalent(u.K):
        raise InputError("observe needs a sky in K or mK; set the units of SKY")
    ds, key = ascending(sky), (whole_number(seed, "seed", least=0), labels_of(sky))
    of_array = changes | ({"scan": scan} if scan else {})
    if kind_of(ds) == "box":
        if telescope is not None and not is_array(telescope):
            raise InputError("only an interferometer observes a box; use one, as 'ska-low-aa4'")
        return imaged(ds, "ska-low-aa4" if telescope is None else telescope, key, noise, of_array)
    if is_array(telescope):
        return observed(sky, telescope, key, noise, of_array)
    if not scan:
        design = _design(telescope, ds, {"strategy": "uniform"}, changes)
        return in_order_of(_Observation(ds, design, key).cube(noise), sky)
    passes = pass_count(changes.pop("passes", None), changes)
    effects, changes = split_effects(changes.pop("systematics", True), changes)
    observation = _Observation(ds, _design(telescope, ds, {}, changes), key)
    return in_order_of(observation.scan(effects, passes, noise), sky)


def _design(
    telescope: Any, sky: xr.Dataset, defaults: dict[str, Any], changes: dict[str, Any]
) -> Survey:
    if clash := [key for key in (*GRID_OPTIONS, *SKY_PARTS) if key in changes]:
        raise InputError(f"observe takes the sky and its grid from the cube; omit {clash[0]}=")
    if telescope is None:
        telescope = _first_to_receive(sky.frequency.values)
    if isinstance(telescope, Telescope) or is_file_name(telescope):
        telescope = preset("meerklass-l", telescope=telescope, hours=Survey.hours)
    elif isinstance(telescope, Survey):
        defaults = {}
    return preset(telescope, **defaults | changes)


def _first_to_receive(frequency: np.ndarray) -> str:
    for name, design in PRESETS.items():
        if design.telescope.dish_weights(frequency).any(axis=0).all():
            return name
    raise InputError("no preset receives all of these channels; give a telescope that does")


class _Observation:
    """A survey's observing of a sky whose axes ascend."""

    def __init__(self, sky: xr.Dataset, design: Survey, key: Key) -> None:
        self._sky, self._key, self._grid = sky, key, grid_of(sky)
        self._frequency, self._telescope = sky.frequency.values, design.telescope
        self._response = design.telescope.response(self._frequency)
        self._surface = surface_for(self._grid, self._response.reach, self._response.highest)
        self._schedule: Schedule = design.schedule(self._grid)
        self._schedule.require_possible(self._grid)
        self._slabs = slab_sizes(len(self._frequency), len(self._grid.pixel_area))
        self._lazy, self._unit = is_dask_collection(sky.SKY), unit_of(sky.SKY)

    def cube(self, noise: bool) -> xr.Dataset:
        """The observed cube."""
        plan = partial(self._schedule.coverage, self._grid, self._surface)
        coverage = (later if self._lazy else solve)(plan, not self._response.is_round)
        kernel = partial(_windows, self._response)
        ds = blur(self._sky, self._grid, self._surface, kernel, solve(_view, coverage))
        blank, scale = self._maps(_blank, coverage), u.K.to(self._unit)
        added = blank - 1
        # A lone channel has no width, and so no noise level; it can still be seen through a beam.
        if noise or len(self._frequency) > 1:
            radiometer = Radiometer.of(self._telescope, self._frequency, self._key)
            weight = self._maps(radiometer.weight, coverage) / scale**2
            ds["WEIGHT"] = (weight.dims, weight.data, {"units": label(self._unit**-2)})
            added = self._maps(radiometer.noise, coverage) * scale if noise else added
        total = (ds.SKY.variable + added).astype(ds.SKY.dtype)
        ds["SKY"] = (total.dims, total.data, {"units": label(self._unit)})
        if "COMPONENTS" in ds and "noise" not in ds.component:
            ds = _with_components(ds, blank, added if noise else None)
        ds = ds.assign_coords(beam_coords(self._telescope, self._frequency))
        return ds.assign_attrs(telescope=self._telescope.name)

    def _maps(self, function: Any, coverage: Any) -> xr.Variable:
        sky, shape = self._sky.SKY, self._grid.shape
        if self._lazy:
            maps = from_slabs(function, self._slabs, shape, coverage)
        else:
            maps = function(slice(0, len(self._frequency)), coverage).reshape(-1, *shape)
        variable = xr.Variable(("frequency", *self._grid.dims), beside(maps, sky.data))
        return variable.transpose(*sky.dims)

    def scan(self, effects: Systematics, passes: int | None, noise: bool) -> xr.Dataset:
        """The time-ordered data, in K."""
        line = Timeline.of(self._schedule, passes, self._frequency, self._slabs)
        scale, chunks = self._unit.to(u.K), (self._slabs, *self._grid.shape)
        maps = maps_of(dataset_to_host(self._sky), self._grid)
        blocks = [da.asarray(m * scale).rechunk(chunks).to_delayed(False).ravel() for m in maps]
        optics = Optics(self._grid, self._surface, partial(_see, self._grid))
        receiver = Receiver(line, optics, effects, noise, self._key)
        ds = record(receiver, _flattened, list(zip(*blocks, strict=True)))
        scalars = {k: v.variable for k, v in self._sky.coords.items() if not v.ndim}
        ds = ds.assign_coords({k: v for k, v in scalars.items() if k != "projection"})
        ds = ds if self._lazy else ds.compute()
        return ds.copy(
            data={k: beside(v.data, self._sky.SKY.data) for k, v in ds.data_vars.items()}
        )


def _with_components(ds: xr.Dataset, blank: xr.Variable, noise: xr.Variable | None) -> xr.Dataset:
    parts, names = ds.COMPONENTS.variable * blank, list(ds.component.values)
    if noise is not None:
        extra = noise.where(ds.SKY.variable.notnull()).set_dims(parts.dims)
        parts, names = xr.Variable.concat([parts, extra], "component"), [*names, "noise"]
    rest = ds.drop_dims("component").assign_coords(component=np.array(names, object))
    return rest.assign(COMPONENTS=(parts.dims, parts.data, ds.COMPONENTS.attrs))


def _windows(response: Response, channels: slice, wavenumber: np.ndarray) -> Windows:
    return response[channels].windows(wavenumber)


def _view(coverage: Coverage) -> View:
    return coverage.view


def _blank(channels: slice, coverage: Coverage) -> np.ndarray:
    return np.tile(coverage.blank, (channels.stop - channels.start, 1))


def _flattened(_: slice, *maps: np.ndarray) -> list[np.ndarray]:
    return [slab.reshape(len(slab), -1) for slab in maps]


def _see(grid: Grid, surface: Harmonic, maps: list[Array], windows: Windows, view: View) -> Array:
    pixel = grid.locate(view.directions)
    seen = see_with_gaps(surface, windows, view, grid.whole_sky, *maps)
    return np.where((pixel >= 0) & np.isfinite(maps[0][:, pixel]), seen, np.nan)
