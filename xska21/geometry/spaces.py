"""The ways of taking samples of a field to its modes."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from xska21.core.backend import Array, beside, namespace, rfftn, to_host
from xska21.core.threads import in_parallel, shares
from xska21.geometry.grid import Grid
from xska21.geometry.modes import Lattice, Modes, pairs

_MAP_VALUES = 2**21


class Space(Protocol):
    """Fields are (frequency, pixel) arrays, or the (x, y, z) array of a box."""

    @property
    def modes(self) -> Modes:
        """The modes that `spectra` tabulates."""

    @property
    def cell(self) -> np.ndarray:
        """The volume, area or length that each sample stands for."""

    @property
    def lattice_cell(self) -> np.ndarray:
        """`cell` as the modes see it, where the space distorts distances."""

    #: Whether every channel has a spectrum of its own.
    per_channel: bool
    #: Whether the samples fill the domain of the modes, so that even weights make no window.
    filled: bool

    def spectra(self, *fields: Array) -> list[np.ndarray]:
        """Host tables of (Σ field × mode)²: one for one field; for two, then their cross."""


class PeriodicBox:
    """A box, by FFT."""

    per_channel = False
    filled = True

    def __init__(self, shape: Sequence[int], lengths: Sequence[float]) -> None:
        self.modes = Lattice(shape, lengths)
        self.cell = self.lattice_cell = np.full((1, 1, 1), self.modes.volume / math.prod(shape))

    def spectra(self, *fields: Array) -> list[np.ndarray]:
        """Tables of power for each field, and of the cross power of two."""
        transforms = [rfftn(field)[None] for field in fields]
        return [self.modes.average(*pair) for pair in pairs(transforms)]


class Maps:
    """Each channel's map, by the grid's own harmonics."""

    per_channel = True

    def __init__(self, grid: Grid) -> None:
        self.grid, self.modes, self.filled = grid, grid.modes, grid.whole_sky
        self.cell = self.lattice_cell = np.full((1, 1), grid.pixel_area.mean())

    def spectra(self, *fields: Array) -> list[np.ndarray]:
        """Tables of power for each channel of each field, and of the cross power of two."""
        groups = shares(len(fields[0]), max(2, fields[0].size // _MAP_VALUES))
        parts = in_parallel(lambda group: self.grid.spectra(*(f[group] for f in fields)), groups)
        return [np.concatenate(tables) for tables in zip(*parts, strict=True)]


class Sightlines:
    """Each pixel's spectrum, transformed at the true distances of its channels and summed."""

    per_channel = False

    def __init__(self, distance: np.ndarray, width: np.ndarray, period: float, size: int) -> None:
        self.modes = Lattice((1, 1, size), (1.0, 1.0, period))
        self.cell = self.lattice_cell = width[:, None]
        self.filled = size == len(distance) and math.isclose(width.sum(), period)
        phase = np.outer(self.modes.k_par, distance)
        self._waves = np.stack([np.cos(phase), np.sin(phase)])

    def spectra(self, *fields: Array) -> list[np.ndarray]:
        """Tables of power for each field, and of the cross power of two."""
        waves = beside(self._waves, fields[0])

        def table(first: Array, second: Array) -> np.ndarray:
            if first.shape[1] < len(first):
                products = (waves @ first) * (waves @ second)
                return to_host(products.sum(axis=(0, 2)))[None]
            # With many sightlines, their covariance is cheaper than their transforms.
            runs = shares(first.shape[1])
            gram = sum(in_parallel(lambda run: first[:, run] @ second[:, run].T, runs))
            return to_host(namespace(waves).sum((waves @ gram) * waves, axis=(0, 2)))[None]

        return [table(*pair) for pair in pairs([f.astype(np.float64, copy=False) for f in fields])]
