"""What all the methods for scans share: their options, and the labels of their maps."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
import xarray as xr

from xska21.core.graph import part_of
from xska21.core.model import Kind
from xska21.core.options import Model, Number, Whole
from xska21.core.units import label, unit_of
from xska21.geometry.grid import grid_of
from xska21.geometry.slopes import Centres
from xska21.instrument.flicker import Flicker
from xska21.mapmaking.equations import Filter
from xska21.mapmaking.estimation import Noise, estimate
from xska21.mapmaking.passes import Passes
from xska21.mapmaking.pointing import in_every_split
from xska21.mapmaking.sample import Sample
from xska21.mapmaking.solving import Plan, solve_common, solve_slab

_PIXELS_PER_BEAM = 1.5
# Each field of a slab: its variable, number of axes, type, and the power of the data's unit.
_FIELDS = {
    "sky": ("SKY", 2, float, 1),
    "weight": ("WEIGHT", 2, float, -2),
    "converged": ("converged", 1, bool, 0),
    "iterations": ("iterations", 1, int, 0),
    "shared_noise": ("shared_noise", 0, float, 1),
    "n_modes": ("n_spectral_modes", 0, int, 0),
    "n_patches": ("n_patches", 0, int, 0),
}


@dataclass(frozen=True, kw_only=True)
class ScanMapper(Model, ABC):
    """A method for scans, which is defined by its filter in time.

    Parameters
    ----------
    max_modes
        The most spectral modes to map apart from the channels. With 0 each channel is mapped
        alone, and flags that differ between channels then make foregrounds rough.
    tolerance
        Conjugate gradients stop when their residual is this share of the noise.
    max_iterations
        Or after so many steps, and then ``converged`` is False and ``WEIGHT`` is zero.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("scan",)
    #: Whether data that have no weights get them from their scatter.
    weighs: ClassVar[bool] = True

    max_modes: Annotated[int, Whole()] = 20
    tolerance: Annotated[float, Number(above=0, most=1)] = 1e-4
    max_iterations: Annotated[int, Whole(1)] = 20_000

    @abstractmethod
    def filter(self, noise: Noise, resolved: bool) -> Filter:
        """For each mode, and then for the rest; ``resolved`` if a beam spans several pixels."""

    def known_noise(self) -> Flicker | None:
        """The spectrum of the noise, if it is not to be measured."""
        return None

    def plan(self, sample: Sample, centres: Centres, interval: float, beam: float) -> Plan:
        """How to map the scan that ``sample`` is from, whose beam is so many radians wide."""
        noise = estimate(sample, centres, interval, self.max_modes, self.known_noise())
        screen = self.filter(noise, beam >= _PIXELS_PER_BEAM * centres.spacing)
        return Plan(noise, screen, centres, self.tolerance, self.max_iterations)

    def make(self, data: xr.Dataset, pixels: xr.Dataset) -> xr.Dataset:
        """The maps of each split, with their weights and how they converged."""
        passes, grid = Passes(data, pixels, self.plan, self.weighs), grid_of(pixels)
        of_slab = partial(
            solve_slab, passes.places, math.prod(grid.shape), in_every_split(passes.scan)
        )
        splits = range(int(data.split_number.max()) + 1)
        solved = [passes.solved(split, solve_common, of_slab) for split in splits]
        cube = xr.Dataset()
        for field, (name, axes, dtype, power) in _FIELDS.items():
            dims = ("split", "frequency", *grid.dims)[: 1 + axes if axes < 2 else None]
            sizes = [(run.stop - run.start, *grid.shape)[: len(dims) - 1] for run in passes.slabs]
            part = partial(part_of, name=field, like=data.SPECTRUM.data, dtype=dtype)
            rows = [[part(s, shape=n) for s, n in zip(row, sizes, strict=True)] for row in solved]
            array = np.stack([np.concatenate(row) if axes else row[0] for row in rows])
            cube[name] = dims, array, {"units": label(unit_of(data.SPECTRUM) ** power)}
        # So that no later verb takes an unfinished map for data.
        cube["WEIGHT"] = cube.WEIGHT.copy(data=(cube.WEIGHT * cube.converged).data)
        return cube
