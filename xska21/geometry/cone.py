"""A curved survey in comoving space. Its gridding runs on the host, in ducc0.

Every voxel is spread from its true position onto a regular grid, which is transformed and
divided by the spreading kernel: a non-uniform FFT. So regridding neither smooths nor aliases.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import ducc0
import numpy as np

from xska21.core.backend import Array, to_host
from xska21.core.errors import InputError
from xska21.core.threads import thread_count
from xska21.geometry.grid import Grid, field_radius, local_axes
from xska21.geometry.line import LineOfSight
from xska21.geometry.modes import Lattice, pairs

#: Radius, in radians, of the widest field that can be unrolled.
WIDEST_UNROLLED = math.radians(50)

_ACCURACY = 1e-3
# Left to choose this, ducc0 picks its kernel by thread count, and results vary with the workers.
_OVERSAMPLING = 1.4
_PADDING = 0.25
_MOST_MODES = 2**28
_DEEPEST_SHELL = 1.35


class Cone:
    """The voxels of a cube as points in a box.

    ``unrolled`` makes every line of sight parallel to the box's last axis, at the price of
    giving all channels of a shell the same transverse scale. Deep cubes get several shells.
    """

    per_channel = False
    filled = False

    def __init__(self, grid: Grid, line: LineOfSight, *, unrolled: bool) -> None:
        directions = grid.directions @ local_axes(grid).T
        self._line = line
        self._shells = _shells(line.distance) if unrolled else [slice(None)]
        self.scale = line.distance.copy()
        if unrolled:
            directions = _unroll(grid, directions)
            for shell in self._shells:
                self.scale[shell] = np.sqrt(np.mean(line.distance[shell] ** 2))
        self._directions = directions
        area = grid.pixel_area if np.ptp(grid.pixel_area) else grid.pixel_area[:1]
        self.cell = np.outer(line.distance**2 * line.width, area).astype(np.float32)
        self.lattice_cell = np.outer(self.scale**2 * line.width, area).astype(np.float32)
        across = grid.spacing * self.scale.max()
        voxel = np.array([across, across, line.width.max()])
        self.nyquist = np.pi / voxel
        spans = [np.ptp(self._positions(s, ends=True), axis=(0, 1)) for s in self._shells]
        self.extent = np.max(spans, axis=0) + voxel
        self._period = self.extent + np.minimum(self.extent, _PADDING * self.extent.max())
        self._idle: list[list[Any]] = []

    def limit_to(self, highest: Sequence[float]) -> None:
        """Keep only the modes up to ``highest`` along each axis: they set the cost."""
        reach = np.minimum(highest, self.nyquist) * self._period / (2 * np.pi)
        shape = [2 * max(1, int(steps)) + 1 for steps in reach]
        if math.prod(shape) > _MOST_MODES:
            raise InputError(
                f"this survey needs a box of {' x '.join(map(str, shape))} cells, over the limit of "
                f"{_MOST_MODES:,}; drop its empty pixels, or select a smaller field or band"
            )
        self.modes = Lattice(shape, self._period)

    def spectra(self, *fields: Array) -> list[np.ndarray]:
        """Tables of power for each field, and of the cross power of two."""
        hosted = [to_host(field) for field in fields]
        # Two real fields travel as one complex one, so they must be of like size.
        sizes = [float(max(field.max(), -field.min())) or 1.0 for field in hosted]
        points = np.zeros(hosted[0].shape, np.complex64)
        for part, field, size in zip((points.real, points.imag), hosted, sizes, strict=False):
            np.divide(field, size, out=part, casting="same_kind")
        with self._operators() as operators:
            tables = sum(
                self._tables(operator.nu2u(forward=True, points=points[shell].ravel()), len(fields))
                for operator, shell in zip(operators, self._shells, strict=True)
            )
        return [t * a * b for t, (a, b) in zip(np.asarray(tables), pairs(sizes), strict=True)]

    def _tables(self, transform: np.ndarray, count: int) -> np.ndarray:
        middle = transform.shape[2] // 2
        ahead = np.fft.ifftshift(transform[:, :, middle:], axes=(0, 1))[None]
        if count == 1:
            return self.modes.average(ahead, ahead)[None]
        behind = np.fft.ifftshift(transform[::-1, ::-1, middle::-1], axes=(0, 1)).conj()[None]
        parts = [(ahead + behind) * 0.5, (ahead - behind) * -0.5j]
        return np.array([self.modes.average(*pair) for pair in pairs(parts)])

    def _positions(self, shell: slice, *, ends: bool = False) -> np.ndarray:
        distance, scale = self._line.distance[shell], self.scale[shell]
        if ends:
            distance, scale = distance[[0, -1]], scale[[0, -1]]
        stretch = np.stack([scale, scale, distance], axis=-1).astype(np.float32)
        return stretch[:, None, :] * self._directions.astype(np.float32)

    @contextmanager
    def _operators(self) -> Iterator[list[Any]]:
        """The gridding operators: built once, and again only for a thread that finds none idle."""
        try:
            operators = self._idle.pop()
        except IndexError:
            operators = [
                ducc0.nufft.plan(
                    nu2u=True,
                    coord=self._positions(shell).reshape(-1, 3),
                    grid_shape=self.modes.shape,
                    epsilon=_ACCURACY,
                    sigma_min=_OVERSAMPLING - 0.01,
                    sigma_max=_OVERSAMPLING + 0.01,
                    periodicity=self._period.tolist(),
                    nthreads=thread_count(),
                )
                for shell in self._shells
            ]
        yield operators
        self._idle.append(operators)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}


def _shells(distance: np.ndarray) -> list[slice]:
    """Runs of channels, from far to near, each within a small ratio of distance."""
    depth = np.log(distance[0] / distance)
    count = math.ceil(depth[-1] / math.log(_DEEPEST_SHELL))
    cuts = np.unique(np.searchsorted(depth, np.linspace(0, depth[-1], count + 1)[:-1]))
    return [slice(start, stop) for start, stop in pairwise([*cuts, len(distance)])]


def _unroll(grid: Grid, directions: np.ndarray) -> np.ndarray:
    """Angles in an equal-area projection about the middle of the field, then a 1."""
    if field_radius(grid) > WIDEST_UNROLLED:
        raise InputError(
            f"cylindrical spectra and multipoles need a field within "
            f"{math.degrees(WIDEST_UNROLLED):.0f} degrees of its middle; drop the empty pixels, "
            "select a smaller field, or use the angular and radial spectra"
        )
    angles = directions[:, :2] * np.sqrt(2 / (1 + directions[:, 2:]))
    return np.column_stack([angles, np.ones(len(angles))])
