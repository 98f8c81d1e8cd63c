"""An interferometer's images of a light cone, made in the uv plane without visibilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import getitem
from typing import Annotated, Any

import astropy.units as u
import numpy as np
import xarray as xr
from dask.base import is_dask_collection
from scipy.spatial.distance import pdist

from xska21.core.backend import Array, beside
from xska21.core.coordinates import flat_coords
from xska21.core.errors import InputError
from xska21.core.graph import array_of, computed, solve
from xska21.core.model import LAYOUTS, measured
from xska21.core.options import Model, Number, Switch, field_names, options_for, require_known
from xska21.core.units import label, unit_of
from xska21.instrument.beam import SPEED_OF_LIGHT
from xska21.instrument.interferometer import ARRAY_OPTIONS, load_array
from xska21.instrument.wedge import edge_of
from xska21.numerics.random import Key
from xska21.simulate.camera import Camera
from xska21.simulate.cubes import sky as true_sky
from xska21.simulate.design import SKY_PARTS
from xska21.simulate.tracks import Observation
from xska21.simulate.uvplane import UVPlane
from xska21.simulate.voxels import Voxels

_DIMS, _SLICES = LAYOUTS["flat"][1], ("z", "y", "x")
_TRUTH = ("neutral_fraction", "density")


@dataclass(frozen=True)
class Tomography(Model):
    """How an interferometer images a light cone.

    Parameters
    ----------
    hours, track
        The whole time on the field, and the hours about its transit on each day.
    centre
        The field's right ascension and declination; by default it passes overhead.
    taper
        The resolution is a Gaussian of λ / ``taper``, in metres; or that of the longest baseline.
    min_baseline, max_baseline
        Limits on the length of the baselines that are kept, in metres.
    channel_width
        In Hz; by default that of the widest slice.
    foregrounds
        True for synchrotron, free-free emission and point sources; or a mapping from any of
        those parts, or ``leakage``, to its model or None.
    wedge
        Remove the modes of the foreground wedge, as if foregrounds had been avoided: True for the
        horizon's, an angle, or the options of a `~xska21.instrument.WedgeEdge`.
    components
        Also give ``COMPONENTS``: the signal, foregrounds and noise, each as it is observed.
    """

    hours: Annotated[float, Number("h", above=0)] = 1000.0
    track: Annotated[float, Number("h", above=0, most=24)] = 6.0
    centre: Any = None
    taper: Annotated[float, Number("m", above=0)] = 2000.0
    min_baseline: Annotated[float, Number("m", least=0)] = 0.0
    max_baseline: Annotated[float | None, Number("m", above=0)] = None
    channel_width: Annotated[float | None, Number("Hz", above=0)] = None
    foregrounds: Any = False
    wedge: Annotated[Any | None, lambda v, _: None if v is False else edge_of(v)] = None
    components: Switch = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.foregrounds, bool | Mapping):
            raise InputError("foregrounds must be true, false, or a mapping of parts to models")
        if self.wedge and self.foregrounds is not False:
            raise InputError(
                "wedge= stands for foregrounds that were avoided; give one or the other, or use "
                "clean('wedge') on the result"
            )


def imaged(box: xr.Dataset, telescope: Any, key: Key, noise: bool, options: Any) -> xr.Dataset:
    """What `~xska21.observe` gives for a box whose axes ascend."""
    require_known(options, [*field_names(Tomography), *ARRAY_OPTIONS], "option for a light cone")
    how = Tomography(**options_for(Tomography, options))
    array = load_array(telescope, **{k: options[k] for k in ARRAY_OPTIONS if k in options})
    voxels, unit = Voxels.of(box, how.channel_width), unit_of(box.SKY)
    track = Observation(
        tuple(voxels.frequency),
        n_times=1,
        interval=3600 * min(how.track, how.hours),
        **{k: getattr(how, k) for k in ("hours", "centre", "min_baseline", "max_baseline")},
    )
    taper = min(how.taper, how.max_baseline or np.inf, pdist(array.layout.positions).max())
    plane, fwhm = UVPlane.of(array, track, voxels, taper), SPEED_OF_LIGHT / voxels.frequency / taper
    sefd = array.sensitivity(voxels.frequency) * u.K.to(unit)
    camera = Camera(voxels, plane, fwhm, sefd, how.wedge, key if noise else None)
    cube = _labels(box, camera, track.field(array))
    bright = None if how.foregrounds is False else _foregrounds(cube, how.foregrounds, box, key)
    images, like = solve(camera.images, measured(box), bright, how.components), box.SKY.data
    parts = ["hi", *["foregrounds"] * (bright is not None), *["noise"] * bool(noise)]
    cube = cube.assign_coords(component=np.array(parts, object))
    dtype = like.dtype if bright is None else float

    def variable(name: str, dims: tuple[str, ...], units: str) -> xr.Variable:
        shape = [cube.sizes[dim] for dim in dims]
        data = array_of(solve(getitem, images, name), shape, like, dtype)
        return xr.Variable(dims, data, {"units": units})

    found = {
        "SKY": variable("SKY", _DIMS, label(unit)),
        "noise_rms": variable("noise_rms", _DIMS[:1], label(unit)),
        "uv_sampling": variable("uv_sampling", ("frequency", "v", "u"), "sr"),
    }
    if how.components:
        found["COMPONENTS"] = variable("COMPONENTS", ("component", *_DIMS), label(unit))
    for name in ("beam_major", "beam_minor"):
        found[name] = xr.Variable("frequency", beside(np.degrees(fwhm), like), {"units": "deg"})
    for name in (name for name in _TRUTH if name in box and box[name].ndim == 3):
        values = box[name].variable.transpose(*_SLICES).data
        values = values.astype(np.result_type(values.dtype, np.float32))
        mean = array_of(solve(voxels.averaged, values), found["SKY"].shape, values)
        found[name] = xr.Variable(_DIMS, mean, {"units": "1"})
    cube = cube.assign(found).drop_vars([] if how.components else "component")
    return cube.assign_attrs(
        {"telescope": array.name} | ({"avoided": "wedge"} if how.wedge else {})
    )


def _labels(box: xr.Dataset, camera: Camera, centre: tuple[float, float]) -> xr.Dataset:
    voxels, (v, u) = camera.voxels, camera.plane.axes
    cards = {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "CRVAL1": centre[0], "CRVAL2": centre[1]}
    scalars = {k: c.variable for k, c in box.coords.items() if not c.ndim and k != "redshift"}
    coords = flat_coords(np.degrees(voxels.angles(1)), np.degrees(voxels.angles(0)), cards)
    axes = {"frequency": (voxels.frequency, "Hz"), "v": (np.sort(v), "1"), "u": (u, "1")}
    coords |= {dim: xr.Variable(dim, at, {"units": unit}) for dim, (at, unit) in axes.items()}
    return xr.Dataset(coords=scalars | coords)


def _foregrounds(cube: xr.Dataset, parts: Any, box: xr.Dataset, key: Key) -> Array:
    """On the voxels of ``cube``, in the unit of ``box``, and as lazy as it is."""
    parts = {} if parts is True else parts
    require_known(parts, SKY_PARTS[1:], "foreground")
    blank = np.broadcast_to(0.0, [cube.sizes[dim] for dim in _DIMS])
    # Splits of one universe share their foregrounds, and realizations do not.
    seed = int(key[0]) + int(box.coords.get("seed", 0))
    models = dict.fromkeys(("hi", "leakage", "cmb")) | dict(parts)
    drawn = true_sky(like=cube.assign(SKY=(_DIMS, blank)), seed=seed, **models)
    sky = drawn.SKY.data * u.K.to(unit_of(box.SKY))
    return sky if is_dask_collection(box.SKY) else computed(sky)
