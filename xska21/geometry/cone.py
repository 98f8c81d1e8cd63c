"""A curved survey in comoving space. Its gridding runs on the host, in ducc0.

Every voxel is spread from its true position onto a regular grid, which is transformed and
divided by the spreading kernel: a non-uniform FFT. So regridding neither smooths nor aliases.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import ducc0
import numpy as np
from numpy.polynomial import chebyshev

from xska21.core.backend import Array, beside, to_host
from xska21.core.errors import InputError
from xska21.geometry.grid import Grid, field_radius, local_axes
from xska21.geometry.line import LineOfSight
from xska21.geometry.modes import Lattice, pairs

#: Radius, in radians, of the widest field that can be unrolled.
WIDEST_UNROLLED = math.radians(50)

_ACCURACY = 1e-3
# Left to choose, ducc0 may take a grid of five times the memory, for little gain.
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
        self._directions = _unroll(grid, directions) if unrolled else directions
        self._distance, self._unrolled = line.distance, unrolled
        self._shells = shells(line.distance) if unrolled else [slice(None)]
        #: For each channel, the length across the sky that one radian stands for.
        self.scale = line.distance.copy()
        if unrolled:
            for shell in self._shells:
                self.scale[shell] = np.sqrt(np.mean(line.distance[shell] ** 2))
        area = grid.pixel_area if np.ptp(grid.pixel_area) else grid.pixel_area[:1]
        self._area, self._width = area.astype(np.float32), line.width
        across = grid.spacing * self.scale.max()
        voxel = np.array([across, across, line.width.max()])
        self.nyquist = np.pi / voxel
        ends = [self._positions(s, line.distance[s][[0, -1]]) for s in self._shells]
        self.extent = np.max([np.ptp(end, axis=(0, 1)) for end in ends], axis=0) + voxel
        self._period = self.extent + np.minimum(self.extent, _PADDING * self.extent.max())
        self._idle: list[list[Any]] = []

    @property
    def cell(self) -> np.ndarray:
        """The comoving volume of each voxel."""
        return np.outer((self._distance**2 * self._width).astype(np.float32), self._area)

    @property
    def lattice_cell(self) -> np.ndarray:
        """The volume of each voxel in the box."""
        return np.outer((self.scale**2 * self._width).astype(np.float32), self._area)

    def limit_to(self, highest: np.ndarray) -> None:
        """Keep only the modes up to ``highest`` along each axis: they set the cost."""
        highest = np.minimum(highest, self.nyquist)
        shape = [2 * max(1, int(steps)) + 1 for steps in highest * self._period / (2 * np.pi)]
        if math.prod(shape) > _MOST_MODES:
            raise InputError(
                f"this survey needs a box of {' x '.join(map(str, shape))} cells, over the limit "
                f"of {_MOST_MODES:,}; drop its empty pixels, or select a smaller field or band"
            )
        self.modes = Lattice(shape, self._period)
        highest = np.pi * np.array(shape) / self._period
        radial = highest[2] if self._unrolled else (np.abs(self._directions) @ highest).max()
        self._layers = [_layers(self._distance[shell], radial) for shell in self._shells]

    def spectra(self, *fields: Array) -> list[np.ndarray]:
        """Tables of power for each field, and of the cross power of two."""
        total = np.zeros((len(pairs(fields)), 1, len(self.modes.count)))
        with self._operators() as operators:
            for operator, shell, (_, gather) in zip(
                operators, self._shells, self._layers, strict=True
            ):
                parts = [field[shell] for field in fields]
                if gather is not None:
                    parts = [beside(gather.astype(part.dtype), part) @ part for part in parts]
                points, sizes = _packed([to_host(part) for part in parts])
                tables = self._tables(operator.nu2u(forward=True, points=points), len(fields))
                total += tables * np.prod(pairs(sizes), axis=1)[:, None, None]
        return list(total)

    def draw(self, table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A field of waves with random phases, whose power is exactly ``table``."""
        modes = self.modes
        kx, ky, kz = (
            np.abs(np.arange(size) - size // 2) * 2 * np.pi / length
            for size, length in zip(modes.shape, self._period, strict=True)
        )
        ring = np.searchsorted(modes.k_perp, np.hypot.outer(kx, ky) * (1 - 1e-9))
        power = table.reshape(len(modes.k_perp), -1)[
            :, np.searchsorted(modes.k_par, kz * (1 - 1e-9))
        ]
        turns = rng.random(modes.shape)
        waves = np.exp(2j * np.pi * (turns - turns[::-1, ::-1, ::-1]))
        waves = (waves * np.sqrt(power[ring] / modes.volume)).astype(np.complex64)
        with self._operators() as operators:
            layers = [op.u2nu(forward=False, grid=waves).real for op in operators]
        layers = [layer.reshape(-1, len(self._directions)) for layer in layers]
        each = zip(layers, self._layers, strict=True)
        return np.vstack([layer if to is None else to.T @ layer for layer, (_, to) in each])

    def _tables(self, transform: np.ndarray, count: int) -> np.ndarray:
        middle = transform.shape[2] // 2
        ahead = np.fft.ifftshift(transform[:, :, middle:], axes=(0, 1))[None]
        if count == 1:
            return self.modes.average(ahead, ahead)[None]
        behind = np.fft.ifftshift(transform[::-1, ::-1, middle::-1], axes=(0, 1)).conj()[None]
        parts = [(ahead + behind) * 0.5, (ahead - behind) * -0.5j]
        return np.array([self.modes.average(*pair) for pair in pairs(parts)])

    def _positions(self, shell: slice, distance: np.ndarray) -> np.ndarray:
        """Points at each ``distance`` along every line of sight of a shell."""
        scale = np.full(len(distance), self.scale[shell][0]) if self._unrolled else distance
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
                    coord=self._positions(shell, distance).reshape(-1, 3),
                    grid_shape=self.modes.shape,
                    epsilon=_ACCURACY,
                    sigma_min=_OVERSAMPLING - 0.01,
                    sigma_max=_OVERSAMPLING + 0.01,
                    periodicity=self._period.tolist(),
                    nthreads=1,  # more would add up in an order that varies from run to run
                )
                for shell, (distance, _) in zip(self._shells, self._layers, strict=True)
            ]
        yield operators
        self._idle.append(operators)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}


def _layers(distance: np.ndarray, wavenumber: float) -> tuple[np.ndarray, np.ndarray | None]:
    """Fewer distances that stand in for the channels, and the matrix that moves values to them.

    Along a line of sight, a wave of up to ``wavenumber`` is a polynomial to within the accuracy
    of the gridding. So values can be moved to its Chebyshev nodes without changing any sum.
    """
    middle, half = (distance.max() + distance.min()) / 2, np.ptp(distance) / 2
    count = math.ceil(wavenumber * half + 4 * np.cbrt(wavenumber * half) + 2)
    if count > 0.75 * len(distance):
        return distance, None
    nodes = chebyshev.chebpts1(count)
    at_nodes, at_channels = (
        chebyshev.chebvander(x, count - 1) for x in (nodes, (distance - middle) / half)
    )
    return middle + half * nodes, np.linalg.solve(at_nodes.T, at_channels.T)


def _packed(fields: list[np.ndarray]) -> tuple[np.ndarray, list[float]]:
    """Two real fields as one complex one, each divided by its size so that neither drowns."""
    sizes = [float(max(field.max(), -field.min())) or 1.0 for field in fields]
    points = np.zeros(fields[0].shape, np.complex64)
    for part, field, size in zip((points.real, points.imag), fields, sizes, strict=False):
        np.divide(field, size, out=part, casting="same_kind")
    return points.ravel(), sizes


def shells(distance: np.ndarray) -> list[slice]:
    """Runs of channels, from far to near, each within a small ratio of distance."""
    depth = np.log(distance[0] / distance)
    count = math.ceil(depth[-1] / math.log(_DEEPEST_SHELL))
    cuts = np.unique(np.searchsorted(depth, np.linspace(0, depth[-1], count + 1)[:-1]))
    return [slice(start, stop) for start, stop in pairwise([*cuts, len(distance)])]


def _unroll(grid: Grid, directions: np.ndarray) -> np.ndarray:
    """Angles in an equal-area projection about the middle of the field, then a 1."""
    if field_radius(grid) > WIDEST_UNROLLED:
        raise InputError(
            f"cylindrical spectra, multipoles and cuts need a field within "
            f"{math.degrees(WIDEST_UNROLLED):.0f} degrees of its middle; drop the empty pixels, "
            "select a smaller field, or use the angular and radial spectra"
        )
    angles = directions[:, :2] * np.sqrt(2 / (1 + directions[:, 2:]))
    return np.column_stack([angles, np.ones(len(angles))])
