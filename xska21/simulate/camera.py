"""Kernel: a light cone and its foregrounds through an array's uv sampling, with noise."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, irfftn, namespace, rfftn
from xska21.core.model import as_block
from xska21.core.slabs import runs_of, slab_sizes
from xska21.core.threads import in_parallel
from xska21.core.units import FWHM_PER_SIGMA
from xska21.geometry.line import channel_spacing
from xska21.geometry.modes import mirror_counts
from xska21.instrument.wedge import WedgeEdge
from xska21.numerics.random import Key, normal_rows
from xska21.simulate.uvplane import UVPlane
from xska21.simulate.voxels import Voxels


@dataclass(frozen=True)
class Camera:
    """The beam's ``fwhm`` is in radians. With no ``key`` there is no noise."""

    voxels: Voxels
    plane: UVPlane
    fwhm: np.ndarray
    sefd: np.ndarray
    wedge: WedgeEdge | None
    key: Key | None

    def images(self, box: xr.Dataset, foregrounds: Array, components: bool) -> dict[str, Array]:
        """The variables of the cube, from a box in memory and any foregrounds on its voxels."""
        signal, blank = self._signal(box)
        xp, dtype = namespace(signal), signal.dtype if foregrounds is None else np.float64
        count = 1 + components * ((foregrounds is not None) + (self.key is not None))
        shape = len(signal), *map(len, self.plane.axes)
        modes = xp.zeros((count, *shape), np.result_type(dtype, np.complex64))
        sampling, variance = np.empty(shape, dtype), np.empty(shape, np.float32)

        def fill(run: slice) -> None:
            share, beam, noise = self._responses(run)
            area = np.pi * self.fwhm[run, None, None] ** 2 / math.log(16)
            sampling[run], variance[run] = share * beam * area, (noise * beam) ** 2
            parts = [(signal[run], share)]
            parts += [] if foregrounds is None else [(foregrounds[run], share * beam)]
            parts += [] if self.key is None else [(self._white(run), noise * beam)]
            for index, (maps, factor) in enumerate(parts):
                factor = (factor / math.prod(self.plane.shape)).astype(maps.dtype)
                seen = rfftn(beside(maps, signal), stack=True) * beside(factor, signal)
                modes[index % count, run] += seen

        in_parallel(fill, runs_of(slab_sizes(len(signal), 8 * signal[0].size)))
        if self.wedge is not None:
            modes, variance = self._avoided(self.wedge, modes, variance)
        maps = irfftn(modes, self.plane.shape)
        maps = maps if blank is None else xp.where(blank, np.nan, maps)
        mean = variance.sum(axis=1, dtype=float) @ mirror_counts(self.plane.shape[1])
        return {
            "SKY": maps[0] if count == 1 else maps.sum(axis=0),
            "COMPONENTS": maps,
            "uv_sampling": beside(np.fft.fftshift(sampling, 1), maps),
            "noise_rms": beside(np.sqrt(mean / math.prod(self.plane.shape)).astype(dtype), maps),
        }

    def _signal(self, box: xr.Dataset) -> tuple[Array, Array]:
        """The box through the beam, and which voxels are mostly missing, if any cell is."""
        block = as_block(box, ("z", "y", "x"))
        xp, values, good, blank = namespace(block.values), block.values, block.good(), None
        if not good.all():
            values = xp.where(good, values, block.mean((1, 2)))
            blank = self.voxels.averaged(good.astype(np.float32)) < 0.5
        return self.voxels.smoothed(values, self.fwhm / FWHM_PER_SIGMA), blank

    def _responses(self, run: slice) -> tuple[np.ndarray, ...]:
        """As (channel, v, u): the share that the cells pass, the beam, and the noise before it."""
        frequency, width = self.voxels.frequency, channel_spacing(self.voxels.frequency)[0]
        each = zip(frequency[run], self.sefd[run], strict=True)
        share, noise = np.stack([self.plane.response(*channel, width) for channel in each], 1)
        sigma = 2 * np.pi * self.fwhm[run, None] / FWHM_PER_SIGMA
        v, u = (np.exp(-0.5 * (sigma * axis) ** 2) for axis in self.plane.axes)
        return share, v[:, :, None] * u[:, None], noise

    def _white(self, run: slice) -> np.ndarray:
        assert self.key is not None
        draws = normal_rows((*self.key, "images"), run, math.prod(self.plane.shape))
        return draws.reshape(-1, *self.plane.shape)

    def _avoided(self, edge: WedgeEdge, modes: Array, variance: np.ndarray) -> tuple[Array, Array]:
        """The modes outside the wedge, and about what is left of their ``variance``."""
        baseline = np.hypot.outer(*self.plane.axes)
        basis, kept = edge.window(self.voxels.line, 2 * np.pi * baseline.ravel())
        waves = beside(basis.astype(modes.real.dtype), modes)
        flat = modes.reshape(*modes.shape[:2], -1).view(waves.dtype)
        outside = waves @ ((waves.T @ flat) * beside(kept.repeat(2, axis=1), flat))
        share = (basis**2).astype(np.float32) @ kept
        return outside.view(modes.dtype).reshape(modes.shape), variance * share.reshape(
            variance.shape
        )
