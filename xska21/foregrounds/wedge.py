"""Foreground avoidance, as a filter."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import part_of, solve
from xska21.core.model import CUBES, Kind, ascending, in_order_of
from xska21.core.options import Number
from xska21.core.slabs import map_slabs
from xska21.core.spectra import map_spectra
from xska21.foregrounds.method import METHODS
from xska21.geometry.canvas import Canvas, canvas_of
from xska21.geometry.grid import grid_of
from xska21.geometry.line import LineOfSight, channel_spacing
from xska21.instrument.wedge import WedgeEdge
from xska21.numerics.delays import delay_basis
from xska21.numerics.filling import with_bright_part
from xska21.numerics.lowrank import weight_profiles
from xska21.numerics.sampling import sample_spectra

_NOTHING_LEFT = (
    "the wedge covers every mode of this cube; give a smaller angle= or buffer=, "
    "or use more or narrower channels"
)
# `with_bright_part` cannot continue a channel from fewer.
_FEWEST_PIXELS = 3
_LAYOUT = {
    "delay_basis": ("frequency", "delay_mode"),
    "kept_multipole": ("delay_mode",),
    "channel_weight": ("frequency",),
}


@METHODS.register("wedge")
@dataclass(frozen=True)
class Wedge(WedgeEdge):
    """Remove power laws, and from each angular mode every delay that lies within the wedge.

    The waves are fitted on the channels present, so neither the band's ends nor its gaps ring.
    The wedge is that of the lowest channel, where it is widest.

    Parameters
    ----------
    angle
        How far from the pointing a source may be, in degrees; by default, at the horizon.
    buffer
        A margin in k∥, in 1/Mpc.
    tolerance
        The share of a wave's amplitude that may be left. A smaller one costs more of the window.
    """

    kinds: ClassVar[tuple[Kind, ...]] = CUBES

    tolerance: Annotated[float, Number(least=1e-10, most=0.1)] = 1e-6

    def fit(self, cube: xr.Dataset) -> xr.Dataset:
        """Spectral modes in order of delay, and the multipole up to which each is kept."""
        ds = ascending(cube)
        frequency, wavenumber = ds.frequency.values, canvas_of(grid_of(ds)).wavenumber
        buffer = self.buffer_delay(LineOfSight.of(ds)).max()
        delay = wavenumber * self.delay_per_multipole(frequency).max() + buffer
        nyquist = 0.5 / channel_spacing(frequency).min()
        if delay[1] >= nyquist:
            raise InputError(_NOTHING_LEFT)
        reach = _Reach(frequency, wavenumber, delay.clip(max=nyquist), self.tolerance)
        modes, like = solve(_modes, reach, sample_spectra(ds)), ds.SKY.data
        variables = {
            name: (dims, part_of(modes, name, frequency.shape * len(dims), like), {"units": "1"})
            for name, dims in _LAYOUT.items()
        }
        coords = {"frequency": ds.frequency.variable, "delay_mode": np.arange(len(frequency)) + 1}
        return in_order_of(xr.Dataset(variables, coords), cube)

    def adapt(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """The fit holds nothing but a cube's gaps and weights, so it is made anew."""
        return self.fit(cube)

    def separate(self, cube: xr.Dataset, fit: xr.Dataset) -> xr.Dataset:
        """``cube`` with the wedge moved from ``SKY`` to ``FOREGROUND``."""
        ds = ascending(cube)
        grid, modes = grid_of(ds), solve(_modes_of, ascending(fit[[*_LAYOUT]]))
        dims, parts = ("frequency", *grid.dims), with_bright_part(ds)
        filled = parts.SKY.where(np.isfinite(parts.SKY), parts.get("BRIGHT", np.nan))
        # From here to the way back, the frequency axis runs over the modes.
        amplitudes = map_spectra(filled.to_dataset(), _to_modes, modes, outputs={"SKY": float})
        maps = amplitudes.SKY.transpose(*dims).data
        kept = map_slabs(partial(_low_pass, canvas_of(grid)), [maps], modes)
        back = map_spectra(
            amplitudes.assign(SKY=(dims, kept)), _to_channels, modes, outputs={"SKY": ds.SKY.dtype}
        )
        residual = back.SKY.variable.transpose(*ds.SKY.dims).where(np.isfinite(parts.SKY.variable))
        separated = ds.assign(SKY=residual, FOREGROUND=ds.SKY.variable - residual)
        return in_order_of(separated, cube)


@dataclass(frozen=True)
class _Reach:
    """The ascending channels; and the ``delay`` of the wedge's edge at each ``wavenumber``."""

    frequency: np.ndarray
    wavenumber: np.ndarray
    delay: np.ndarray
    tolerance: float


@dataclass(frozen=True)
class _Modes:
    """The basis is orthonormal under the weights. A mode that is removed whole is kept to -1."""

    delay_basis: np.ndarray
    kept_multipole: np.ndarray
    channel_weight: np.ndarray


def _modes(reach: _Reach, sample: Block) -> _Modes:
    counts = (sample.weight > 0).sum(axis=1)
    weight = weight_profiles(sample.weight)[0] * (counts >= min(_FEWEST_PIXELS, counts.max()))
    live = np.flatnonzero(weight)
    if len(live) < 2:
        raise InputError(_NOTHING_LEFT)
    shapes, needed = delay_basis(tuple(reach.frequency[live]), reach.delay[-1], reach.tolerance)
    rings = np.searchsorted(reach.delay, needed * (1 + 1e-12), "right")
    if rings.max() < 2:
        raise InputError(_NOTHING_LEFT)
    # Halfway between two rings, where rounding cannot move either across the limit.
    limits = np.r_[
        -1, -1, (reach.wavenumber[1:-1] + reach.wavenumber[2:]) / 2, reach.wavenumber[-1]
    ]
    basis, kept = np.zeros((len(weight),) * 2), np.full(len(weight), -1.0)
    root = np.sqrt(weight[live])[:, None]
    vectors, factor = np.linalg.qr(shapes * root)
    basis[live, : len(live)] = vectors * np.sign(factor.diagonal()) / root
    kept[: len(live)] = limits[rings]
    return _Modes(basis, kept, weight)


def _modes_of(fit: xr.Dataset) -> _Modes:
    return _Modes(*(to_host(fit[k].variable.transpose(*dims).data) for k, dims in _LAYOUT.items()))


def _to_modes(block: Block, modes: _Modes, amplitudes: Array) -> None:
    """A spectrum that still has a gap is NaN throughout."""
    xp, kept = namespace(block.values), modes.kept_multipole > 0
    values = xp.where(beside(modes.channel_weight[:, None] > 0, block.values), block.values, 0)
    dual = modes.delay_basis.T * modes.channel_weight * kept[:, None]
    amplitudes[...] = beside(dual, values) @ values


def _low_pass(canvas: Canvas, run: slice, modes: _Modes, maps: Array) -> Array:
    xp, limits = namespace(maps), modes.kept_multipole[run]
    cut = np.flatnonzero((limits > 0) & (limits < canvas.wavenumber[-1]))
    if not len(cut):
        return maps
    maps, good = maps.copy(), xp.isfinite(maps[cut])
    coefficients = canvas.analyse_field(xp.where(good, maps[cut], 0.0))
    coefficients *= beside(canvas.wavenumber[canvas.ring] < limits[cut, None], coefficients)
    maps[cut] = xp.where(good, canvas.read(coefficients), np.nan)
    return maps


def _to_channels(block: Block, modes: _Modes, residual: Array) -> None:
    basis = np.where(modes.channel_weight[:, None] > 0, modes.delay_basis, np.nan)
    residual[...] = beside(basis, block.values) @ block.values
