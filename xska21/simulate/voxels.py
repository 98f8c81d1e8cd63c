"""A light cone as it lies on the sky: even pixels in angle, and even channels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace
from xska21.core.coordinates import even_step
from xska21.core.cosmology import cosmology_of
from xska21.core.epochs import is_light_cone, periodic_axes, redshift_coords
from xska21.core.errors import InputError
from xska21.core.threads import over_runs
from xska21.core.units import REST_FREQUENCY
from xska21.geometry.line import LineOfSight, redshift_at
from xska21.numerics.resampling import band_limited, overlaps

_MOST_CHANNELS = 2**14


@dataclass(frozen=True)
class Voxels:
    """The field is that of the farthest channel, so no part of the box is seen twice."""

    frequency: np.ndarray
    line: LineOfSight
    #: Of each channel, in slices of the box.
    edges: np.ndarray
    #: Rows and columns, which are even; and the radians in a pixel.
    shape: tuple[int, int]
    pixel: float
    #: Along y and x: the box's cells, the Mpc in each, and whether it wraps round.
    sides: tuple[tuple[int, float, bool], ...]
    slices: int

    @classmethod
    def of(cls, box: xr.Dataset, channel_width: float | None) -> Self:
        """For a box whose axes ascend. By default a channel is as wide as the widest slice."""
        centres, count = REST_FREQUENCY / (1 + _redshifts(box)), box.sizes["z"]
        padded = np.pad(centres, 1, "reflect", reflect_type="odd")
        faces, order = (padded[1:] + padded[:-1]) / 2, np.sign(centres[-1] - centres[0]).astype(int)
        width = channel_width or float(np.abs(np.diff(faces)).max())
        if not 2 <= (channels := math.floor(np.ptp(faces) / width + 1e-9)) <= _MOST_CHANNELS:
            raise InputError(
                f"channel_width gives {channels:,} channels, and must give from 2 to "
                f"{_MOST_CHANNELS:,}; the box spans {np.ptp(faces):.3g} Hz"
            )
        limits = (faces[0] + faces[-1]) / 2 + width * (np.arange(channels + 1) - channels / 2)
        edges = np.interp(limits, faces[::order], np.arange(count + 1)[::order])
        frequency = (limits[1:] + limits[:-1]) / 2
        line = LineOfSight.at(frequency, np.full(channels, width), cosmology_of(box))
        sides = tuple(
            (box.sizes[dim], even_step(box[dim].values, dim), wraps)
            for dim, wraps in zip("yx", periodic_axes(box)[1::-1], strict=True)
        )
        cell = min(side[1] for side in sides)
        rows, columns = (2 * math.floor(n * step / cell / 2 + 1e-6) for n, step, _ in sides)
        return cls(frequency, line, edges, (rows, columns), cell / line.distance[0], sides, count)

    def angles(self, axis: int) -> np.ndarray:
        """Radians from the middle of the field to each pixel, along y (0) or x (1)."""
        return self.pixel * (np.arange(self.shape[axis]) + 0.5 - self.shape[axis] / 2)

    def smoothed(self, values: Array, sigma: np.ndarray) -> Array:
        """The (z, y, x) ``values`` through a Gaussian beam of ``sigma`` radians in each channel."""

        def across(channel: int, axis: int) -> np.ndarray:
            (count, step, wraps), distance = self.sides[axis], self.line.distance[channel]
            places, width = self.angles(axis) * distance / step, sigma[channel] * distance / step
            return band_limited(
                places + count / 2, count, lambda k: np.exp(-0.5 * (k * width) ** 2), periodic=wraps
            )

        return self._resampled(values, self._through_channels, across)

    def averaged(self, values: Array) -> Array:
        """The mean of the (z, y, x) ``values`` within each voxel."""

        def across(channel: int, axis: int) -> np.ndarray:
            count, step, _ = self.sides[axis]
            size, length = self.shape[axis], self.pixel * self.line.distance[channel] / step
            return overlaps((np.arange(size + 1) - size / 2) * length + count / 2, count) / length

        along = overlaps(self.edges, self.slices) / np.abs(np.diff(self.edges))[:, None]
        return self._resampled(values, along, across)

    @cached_property
    def _through_channels(self) -> np.ndarray:
        places, widths = (self.edges[1:] + self.edges[:-1]) / 2, np.diff(self.edges) / (2 * np.pi)
        return band_limited(
            places, self.slices, lambda k: np.sinc(np.outer(widths, k)), periodic=False
        )

    def _resampled(
        self, values: Array, along: np.ndarray, across: Callable[[int, int], np.ndarray]
    ) -> Array:
        def near(matrix: np.ndarray) -> Array:
            return beside(matrix.astype(values.dtype), values)

        planes = (near(along) @ values.reshape(self.slices, -1)).reshape(-1, *values.shape[1:])
        maps = namespace(values).empty((len(planes), *self.shape), values.dtype)

        def fill(run: slice) -> None:
            for channel in range(run.start, run.stop):
                rows = near(across(channel, 0))
                columns = rows if self.sides[0] == self.sides[1] else near(across(channel, 1))
                maps[channel] = rows @ planes[channel] @ columns.T

        over_runs(fill, len(maps), maps[0].size)
        return maps


def _redshifts(box: xr.Dataset) -> np.ndarray:
    """Of each slice. A box at one redshift has its middle there."""
    if "redshift" not in box.coords:
        raise InputError("the box has no redshift; give xs.box one, or one for each slice")
    step, given = even_step(box.z.values, "z"), box.redshift.values
    redshift = redshift_coords(given, box.sizes["z"])["redshift"].values
    if is_light_cone(box):
        return redshift
    cosmology, offsets = cosmology_of(box), np.arange(box.sizes["z"]) - (box.sizes["z"] - 1) / 2
    distance = cosmology.comoving_distance(redshift).value + step * offsets
    return redshift_coords(redshift_at(distance, cosmology), len(distance))["redshift"].values
