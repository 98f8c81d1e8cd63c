"""Sources whose spectra are seen through a different beam in each channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace
from xska21.core.graph import Solution, solve
from xska21.core.slabs import map_slabs, sum_slabs
from xska21.geometry.canvas import Harmonic, surface_for
from xska21.geometry.grid import grid_of
from xska21.instrument.response import Response
from xska21.numerics.projection import SpectralModel, normal_matrices


@dataclass(frozen=True)
class Blend:
    """The model H(ν, ℓ) A(ν) S(ℓ, m) of whole maps. Their sums over channels give S.

    The H of the finest wave is applied pixel by pixel, and only the change from it as waves. So
    finer detail is modelled too, and an inexact transform errs in that change alone.
    """

    surface: Harmonic
    beam: Response
    model: SpectralModel
    #: The beams all level out at this response, past which nothing is deconvolved.
    regularisation: float

    @cached_property
    def _windows(self) -> np.ndarray:
        windows = np.hypot(self.beam.window(self.surface.wavenumber) / self.regularisation, 1.0)
        return windows / windows.max(axis=0)

    def _spread(self, channels: slice, like: Array) -> Array:
        return beside(self._windows[channels], like)[:, beside(self.surface.ring, like)]

    def sums(self, channels: slice, maps: Array, waves: Array) -> tuple[Array, Array]:
        """What some channels add to Aᵀ H X: in pixels for the finest H, and in waves."""
        dual = self.model.dual[:, channels]
        finest = beside(dual * self._windows[channels, -1], maps)
        return finest @ maps, _mixed(beside(dual, maps), waves * self._spread(channels, maps))

    def sources(self, finest: Array, waves: Array) -> tuple[Array, Array, Array]:
        """From the whole `sums`: S for the finest H, in pixels and in waves; and S itself."""
        weight = self.model.channel_weight[:, None] * self._windows**2
        inverse = beside(np.linalg.inv(normal_matrices(self.model.basis, weight)), waves)
        ring, sharp = beside(self.surface.ring, waves), namespace(waves).zeros_like(waves)
        for column in range(len(waves)):
            sharp += inverse[:, :, column].T[:, ring] * waves[column]
        finest = inverse[-1] @ finest
        return finest, self.surface.analyse_field(finest) if len(finest) else sharp, sharp

    def residual(self, channels: slice, sources: tuple[Array, Array, Array], maps: Array) -> Array:
        """``maps`` less the model."""
        mixing, (pixels, waves, sharp) = self.model.basis[channels], sources
        finest = beside(mixing * self._windows[channels, -1:], maps)
        if np.isinf(self.regularisation):
            return maps - finest @ pixels
        change = _mixed(beside(mixing, maps), sharp) * self._spread(channels, maps)
        return maps - finest @ pixels - self.surface.read(change - _mixed(finest, waves))


def _mixed(matrix: Array, waves: Array) -> Array:
    """A real matrix times complex rows, at half the cost of a complex product."""
    return (matrix @ namespace(waves).ascontiguousarray(waves).view(float)).view(complex)


def less_sources(
    cube: xr.Dataset, beam: Response, model: Solution, regularisations: Sequence[float]
) -> list[xr.Variable]:
    """What the model leaves of an ascending, filled cube, under each regularisation."""
    grid = grid_of(cube)
    dims, surface = ("frequency", *grid.dims), surface_for(grid, beam.reach, beam.highest)
    maps = cube.SKY.variable.transpose(*dims).data
    blends = solve(_blends, surface, beam, model, regularisations)
    sources = solve(_sources, blends, sum_slabs(_sums, [maps], blends))
    return [
        xr.Variable(dims, map_slabs(partial(_left, n), [maps], blends, sources))
        for n in range(len(regularisations))
    ]


def _blends(
    surface: Harmonic, beam: Response, model: SpectralModel, regularisations: Sequence[float]
) -> list[Blend]:
    return [Blend(surface, beam, model, each) for each in regularisations]


def _centred(maps: Array) -> Array:
    return maps - namespace(maps).nanmean(maps, axis=1, keepdims=True)


def _sums(channels: slice, blends: list[Blend], maps: Array) -> tuple[Array, ...]:
    xp = namespace(maps)
    maps = xp.where(xp.isfinite(maps), _centred(maps), 0.0)
    waves = blends[0].surface.analyse_field(maps)
    return tuple(part for blend in blends for part in blend.sums(channels, maps, waves))


def _sources(blends: list[Blend], sums: tuple[Array, ...]) -> list[tuple[Array, Array, Array]]:
    return [blend.sources(*sums[2 * n : 2 * n + 2]) for n, blend in enumerate(blends)]


def _left(n: int, channels: slice, blends: list[Blend], sources: list[Any], maps: Array) -> Array:
    return blends[n].residual(channels, sources[n], _centred(maps))
