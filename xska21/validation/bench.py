"""An analysis in memory, ready to be run on other values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import Array, namespace
from xska21.core.errors import InputError
from xska21.core.model import as_dataset, ascending, extra_dims, measured
from xska21.foregrounds.steps import repeat_of, residual_after
from xska21.stats.pairing import Pairing
from xska21.stats.plan import Plan
from xska21.stats.setup import Setup
from xska21.stats.spectrometer import Spectrometer

Chain = Callable[[xr.Dataset], xr.Dataset]


@dataclass(frozen=True)
class Recipe:
    """``methods`` pairs each cleaning's method with its record; the fits come apart, being lazy."""

    setup: Setup
    pairing: Pairing
    through: Chain | None
    methods: list[tuple[Any, dict[str, Any]]]


class Bench:
    """The chain from ``source`` to ``result``; with no source, it is the result's own cleaning.

    ``data`` are the source's values. Their axes are ``dims``: any splits, and then the plan's.
    """

    def __init__(
        self,
        recipe: Recipe,
        plan: Plan | None,
        source: xr.Dataset | None,
        result: xr.Dataset,
        *fits: xr.Dataset,
    ) -> None:
        self.plan, self.pairing, self._recipe = plan or recipe.setup.plan(), recipe.pairing, recipe
        self.result, self._uncleaned = measured(result), _uncleaned(result)
        self.source = self._uncleaned if source is None else source
        self.dims = (*map(str, extra_dims(self.source)), *self.plan.dims)
        self.data = self.source.SKY.variable.transpose(*self.dims).data
        self.data = namespace(self.data).ascontiguousarray(self.data, float)
        self._part, fields = part_in(self.source, result), self.pairing.fields(self.result)
        self.meter = Spectrometer(recipe.setup, self.plan, fields, self.pairing.pairs(len(fields)))
        self._fits = [
            [fit.isel({self.pairing.dim: number}, missing_dims="ignore") for fit in fits]
            for number in range(len(self.pairing.steps(result)))
        ]

    def as_source(self, values: Array) -> xr.Dataset:
        """The source, holding other values."""
        return self.source.assign(SKY=(self.dims, values, self.source.SKY.attrs))

    def run(self, values: Array) -> list[Array]:
        """What the chain makes of other values: one array for each split that it leaves."""
        cube, recipe = self.as_source(values), self._recipe
        if recipe.through is not None:
            cubes = self.pairing.steps(ascending(as_dataset(recipe.through(cube))).compute())
            return [self._values(cube) for cube in cubes]
        steps = [
            [repeat_of(*method, fit) for method, fit in zip(recipe.methods, fits, strict=True)]
            for fits in self._fits
        ]
        pairs = zip(self.pairing.steps(cube), steps, strict=True)
        return [self._values(residual_after(*pair)) for pair in pairs]

    def filtered(self, added: Array | float) -> list[Array]:
        """Each split of the result with something ``added`` before its own fit is taken away."""
        outputs = []
        for cube, fits in zip(self.pairing.steps(self._uncleaned), self._fits, strict=True):
            cube = cube.assign(SKY=(self.plan.dims, self._values(cube) + added))
            for (method, _), fit in zip(self._recipe.methods, fits, strict=True):
                cube = measured(method.separate(cube, fit))
            outputs.append(self._values(cube))
        return outputs

    def _values(self, cube: xr.Dataset) -> Array:
        return cube.SKY.variable.transpose(*self.plan.dims).data

    def cropped(self, maps: np.ndarray) -> np.ndarray:
        """The result's part of host maps of the source, given as (channel, pixel)."""
        cube = xr.Variable(self.plan.dims, maps.reshape(self.data.shape[-len(self.plan.dims) :]))
        return cube.isel(self._part).data


def _uncleaned(result: xr.Dataset) -> xr.Dataset:
    if "FOREGROUND" not in result:
        return measured(result)
    # The residual is NaN wherever the cleaning found data missing. Flags added since then belong
    # to the spectrum alone.
    sky = result.SKY.variable.astype(float) + result.FOREGROUND.variable
    cube = measured(result).drop_vars("FLAG", errors="ignore")
    return cube.assign(SKY=(sky.dims, sky.data, result.SKY.attrs))


def part_in(source: xr.Dataset, result: xr.Dataset) -> dict[str, np.ndarray]:
    """Where the voxels of ``result`` lie in ``source``, along each dimension that was cut."""
    index = {}
    for dim in (dim for dim in ("frequency", "y", "x", "cell") if dim in result.dims):
        name = "cell_ids" if dim == "cell" else dim
        if name not in source.coords or not np.isin(result[name], source[name]).all():
            raise InputError(f"the chain changes {name}; it may select voxels, but not regrid them")
        if result.sizes[dim] < source.sizes[dim]:
            index[dim] = np.searchsorted(source[name].values, result[name].values)
    return index
