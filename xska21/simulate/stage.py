"""What every simulation sets up: a design, the voxels to fill, and a realisation of its sky."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from xska21.core.backend import beside
from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.core.graph import Solution, later, made_once, shared
from xska21.core.model import as_dataset, ascending, in_order_of
from xska21.core.options import require_known
from xska21.core.provenance import with_history
from xska21.core.slabs import from_slabs, slab_sizes
from xska21.core.units import whole_number
from xska21.geometry.canvas import canvas_of
from xska21.geometry.flat import FlatGrid
from xska21.geometry.grid import grid_of
from xska21.instrument.coverage import Schedule
from xska21.simulate.design import GRID_OPTIONS, SKY_PARTS, Survey, coords_of
from xska21.simulate.presets import preset
from xska21.sky.scene import Component, Layer, Scene

# Pixels of simulated sky around a flat map, for the beam to reach into.
_MARGIN = 24


class Stage:
    """The voxels of a survey, or of the cube that it is to be ``like``, in ascending order."""

    def __init__(self, name: str | Survey, like: Any, seed: int, changes: dict[str, Any]) -> None:
        self.design, self._like = preset(name, **changes), like
        if like is not None and (clash := [key for key in GRID_OPTIONS if key in changes]):
            raise InputError(f"like= gives the grid and the cosmology; omit {clash[0]}=")
        self._given = self.design.coords() if like is None else coords_of(like, "like=")
        self.coords, self.seed = ascending(self._given), whole_number(seed, "seed", least=0)
        self.grid, self.frequency = grid_of(self.coords), self.coords.frequency.values
        canvas = canvas_of(self.grid, _MARGIN)
        self.scene = Scene(canvas, self.frequency, cosmology_of(self.coords), (self.seed, 0))
        self.slabs = slab_sizes(len(self.frequency), canvas.size)
        self.dims = ("frequency", *self.grid.dims)

    @cached_property
    def shared_scene(self) -> Solution:
        """The scene as one task's result, so that a graph holds it once."""
        return shared(self.scene)

    def schedule(self) -> Schedule:
        """The observing, once it is seen to be possible with a beam of the right width."""
        if isinstance(self.grid, FlatGrid) and self.grid.is_distorted:
            raise InputError(
                "the projection distorts this field too much for a beam to keep its width; "
                "give nside= for HEALPix, or use observe on simulate.sky"
            )
        schedule = self.design.schedule(None if self._like is None else self.grid)
        schedule.require_possible(self.grid)
        return schedule

    def layers(self) -> dict[str, Solution]:
        """For each part of the sky that has a model, the `Layer` of each of its models."""
        met: Counter[type] = Counter()
        layers = {}
        for name in SKY_PARTS:
            repeats = []
            for model in getattr(self.design, name):
                model.require(self.scene)
                repeats.append((model, met[type(model)]))
                met[type(model)] += 1
            if repeats:
                layers[name] = later(_realise, self.shared_scene, repeats)
        return layers

    def maps(self, function: Callable[..., np.ndarray], *solutions: Solution) -> da.Array:
        """A cube whose slabs are ``function(channels, *solutions)``."""
        return from_slabs(function, self.slabs, self.grid.shape, *solutions)

    def cube(self, parts: Mapping[str, da.Array]) -> xr.Dataset:
        """The ``COMPONENTS``, and their sum as ``SKY``."""
        if not parts:
            raise InputError("every part of the sky is None; keep at least one")
        first, *others = parts.values()
        # Other verbs want whole spectra, so they hold the cube anyway: it need be made only once.
        total = (self.dims, made_once(sum(others, first)), {"units": "K"})
        every = (("component", *self.dims), da.stack([*parts.values()]), {"units": "K"})
        named = self.coords.assign_coords(component=np.array(list(parts), object))
        return named.assign(SKY=total, COMPONENTS=every)

    def delivered(self, cube: xr.Dataset, chunks: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        """``cube`` in the order and on the device of ``like``, with its chunks and history."""
        cube = in_order_of(cube, self._given)
        if self._like is not None:
            sky = as_dataset(self._like).SKY
            cube = cube.transpose(..., *(dim for dim in sky.dims if dim in cube.dims))
            cube = cube.copy(data={k: beside(v.data, sky.data) for k, v in cube.data_vars.items()})
        return in_chunks(with_history(cube, xr.Dataset(), name, args, kwargs), chunks)


def in_chunks(ds: xr.Dataset, chunks: Any) -> xr.Dataset:
    """Lazy ``ds`` as it is for ``"auto"``, computed for None, or else rechunked."""
    if chunks is None:
        return ds.compute()
    if isinstance(chunks, str) and chunks == "auto":
        return ds
    if not isinstance(chunks, Mapping | int):
        raise InputError("chunks must be 'auto', None, a size, or a mapping of dimensions to sizes")
    sizes = chunks if isinstance(chunks, Mapping) else dict.fromkeys(ds.dims, chunks)
    require_known(sizes, [*map(str, ds.dims)], "dimension")
    return ds.assign(
        {
            name: values.variable.chunk({dim: sizes[dim] for dim in values.dims if dim in sizes})
            for name, values in ds.data_vars.items()
        }
    )


def drawn(layers: list[Layer], channels: slice) -> list[np.ndarray]:
    """The sum of those ``layers`` that give maps, and of those that give coefficients."""
    sums: dict[str, np.ndarray] = {}
    for layer in layers:
        sky = layer(channels)
        sums[sky.dtype.kind] = sums[sky.dtype.kind] + sky if sky.dtype.kind in sums else sky
    return list(sums.values())


def _realise(scene: Scene, repeats: list[tuple[Component, int]]) -> list[Layer]:
    """A second model of the same class gets other draws."""
    return [model.layer(replace(scene, key=(scene.key[0], n))) for model, n in repeats]
