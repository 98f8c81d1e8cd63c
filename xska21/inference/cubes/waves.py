"""Standing waves in a flat cube, and how each is seen. Arrays are (pixel or its wave, channel).

Cosines mirror the field at its faces, which would double the variance there. So they fill a larger
block than the cube, whose margins have no data.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.fft
import xarray as xr

from xska21.core.backend import Array, beside
from xska21.core.slabs import runs_of
from xska21.geometry.cone import shells
from xska21.geometry.flat import FlatGrid
from xska21.geometry.line import LineOfSight
from xska21.instrument.record import response_of

# A wave that the beam damps more is out of any survey's reach.
_FAINTEST = 1e-6
_BEAM_STEPS = 512
# Each margin is this share of its side, and two cells; across the sky, also so many beam widths.
_MARGIN_ALONG, _MARGIN_ACROSS, _MARGIN_BEAMS = 1 / 12, 1 / 64, 0.5


@dataclass(frozen=True)
class Waves:
    """Orthonormal matrices from waves to rows, columns and channels, with a ``gain`` between."""

    rows: Array
    columns: Array
    along: Array
    #: The beam, times the root of the mean voxel's volume over each channel's.
    gain: Array
    #: On the host: each wave's multipole and its k in 1/Mpc; and the runs that ``along`` mixes.
    multipole: np.ndarray
    k: np.ndarray
    shells: list[slice]
    #: Of the mean voxel, in Mpc³.
    volume: float

    @classmethod
    def of(cls, cube: xr.Dataset) -> tuple[Self, tuple[np.ndarray, ...]]:
        """For a cube whose axes ascend; and the index of its voxels in the block."""
        grid, line, response = FlatGrid(cube), LineOfSight.of(cube), response_of(cube)
        grid.require_even()
        blur = _MARGIN_BEAMS * np.radians(response.fwhm().max() if response else 0) / grid.sides
        margins = np.rint(2 + _MARGIN_ACROSS * np.array(grid.shape) + blur).astype(int)
        shape = np.array(grid.shape) + 2 * np.minimum(margins, grid.shape)
        places = (
            np.arange(n) + (whole - n) // 2 for n, whole in zip(grid.shape, shape, strict=True)
        )
        pixels = np.ravel_multi_index(np.ix_(*places), tuple(shape)).ravel()
        steps = zip(shape, grid.sides, strict=True)
        multipole = np.hypot.outer(
            *(np.pi * np.arange(n) / (n * side) for n, side in steps)
        ).ravel()
        channels, distance, width, runs = _slices(line)
        along = np.zeros((len(width),) * 2)
        k_par = np.concatenate([_fill(along, run, width[run]) for run in runs])
        k = np.hypot(np.outer(multipole, 1 / (distance @ along**2)), k_par)
        volumes = grid.sides.prod() * distance**2 * width
        gain = np.tile(np.sqrt(volumes.mean() / volumes), (len(multipole), 1))
        if response:
            table = np.linspace(0, multipole.max(), _BEAM_STEPS)
            for channel, window in zip(channels, response.window(table), strict=True):
                gain[:, channel] *= np.interp(multipole, table, window)
        rows, columns = (scipy.fft.idct(np.eye(n), axis=0, norm="ortho") for n in shape)
        gain = np.where(np.abs(gain) < _FAINTEST, _FAINTEST, gain)
        waves = cls(rows, columns, along, gain, multipole, k, runs, float(volumes.mean()))
        return waves, np.ix_(pixels, channels)

    def beside(self, like: Array) -> Self:
        """With the type and on the device of ``like``."""
        names = ("rows", "columns", "along", "gain")
        return replace(
            self, **{k: beside(getattr(self, k).astype(like.dtype), like) for k in names}
        )

    def seen(self, amplitudes: Array) -> Array:
        """The voxels of these waves, through the beam."""
        spectra = amplitudes @ self.along.T
        spectra *= self.gain
        return self._across(self.rows, self.columns, spectra)

    def gathered(self, voxels: Array, extra: Array = None) -> Array:
        """The transpose of `seen`. An ``extra`` joins in before the channels are mixed."""
        spectra = self.to_waves(voxels)
        spectra *= self.gain
        if extra is not None:
            spectra += extra
        return spectra @ self.along

    def to_waves(self, maps: Array) -> Array:
        """The waves across the sky of each column."""
        return self._across(self.rows.T, self.columns.T, maps)

    @staticmethod
    def _across(rows: Array, columns: Array, values: Array) -> Array:
        turned = (rows @ values.reshape(len(rows), -1)).reshape(len(rows), len(columns), -1)
        return (columns @ turned).reshape(values.shape)


def _slices(line: LineOfSight) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[slice]]:
    """Each channel's slice; each slice's distance and width; and the slices of each shell."""
    channels, lattices, start = [], [], 0
    for run in shells(line.distance):
        index = line.index[run].astype(int)
        margin = 2 + round(_MARGIN_ALONG * np.ptp(index))
        channels.append(start + margin + index - index[0])
        whole = np.arange(index[0] - margin, index[-1] + margin + 1)
        lattices.append(whole.clip(index[0], index[-1]))
        start += len(whole)
    distance, width = (
        np.interp(np.concatenate(lattices), line.index, values)
        for values in (line.distance, line.width)
    )
    return np.concatenate(channels), distance, width, runs_of([*map(len, lattices)])


def _fill(along: np.ndarray, run: slice, width: np.ndarray) -> np.ndarray:
    """Put in the cosines at the true distances of one shell's channels, and give their k∥."""
    k = np.pi * np.arange(len(width)) / width.sum()
    cosines = np.cos(np.outer(np.cumsum(width) - width / 2, k))
    along[run, run] = np.linalg.qr(np.sqrt(width)[:, None] * cosines)[0]
    return k
