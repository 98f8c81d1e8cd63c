"""Periodic boxes at one redshift."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core import constructors
from xska21.core.backend import irfftn
from xska21.core.cosmology import DEFAULT, cosmology_coords, cosmology_of
from xska21.core.errors import InputError
from xska21.core.options import Number
from xska21.core.provenance import with_history
from xska21.core.threads import in_parallel, over_runs
from xska21.core.units import in_units, whole_number
from xska21.geometry.modes import mirror_counts, unsigned_index
from xska21.numerics.random import normal_rows, stream
from xska21.sky.hi import HI
from xska21.sky.lognormal import Octant, exponentiate
from xska21.sky.projection import Power
from xska21.sky.signal import Signal

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

_MOST_CELLS = 2**31


def box(
    shape: int | tuple[int, int, int],
    /,
    *,
    size: Any,
    signal: Any = None,
    redshift: float = 0.4,
    lognormal: bool | None = None,
    seed: int = 0,
    cosmology: "str | FLRW" = DEFAULT,
) -> xr.Dataset:
    """A periodic box with a given spectrum. It is made at once, in memory.

    Parameters
    ----------
    shape, size
        The cells along each side, and its length in Mpc: one number or three.
    signal
        `~xska21.sky.HI`, the default, gives the temperature at ``redshift``, with ``z`` as the
        line of sight. A function P(k) or P(k, μ) in Mpc³ gives the overdensity.
    redshift
        For an HI model.
    lognormal
        False for a Gaussian field. By default it is lognormal, unless an HI model says not.
    seed, cosmology
        As for `survey` and `~xska21.cube`.
    """
    cells, sides = cell_counts(shape), in_units(size, "Mpc", "size")
    if sides.shape not in ((), (3,)) or not (np.isfinite(sides) & (sides > 0)).all():
        raise InputError("size must be one positive length or three, in Mpc")
    z = np.array(Number(least=0)(redshift, "redshift"))
    universe = cosmology_of(xr.Dataset(coords=cosmology_coords(cosmology)))
    draw = partial(_density, cells, sides * np.ones(3), z, seed)
    model = HI() if signal is None else signal
    if isinstance(model, HI):
        model = model if lognormal is None else replace(model, lognormal=lognormal)
        field = draw(partial(model.clustering, cosmology=universe), model.lognormal)
        sources = np.prod(sides / cells) / max(float(model.shot_power(z, universe)), 1e-9)
        _light_up(field, model, sources, float(model.mean_temperature(z, universe)), seed)
    else:
        field = draw(Signal.of(model, u.one, universe), lognormal is not False)
        field -= 1
    units = "K" if isinstance(model, HI) else ""
    ds = constructors.box(field, size=sides, units=units, cosmology=cosmology)
    options = {"size": size, "signal": signal, "redshift": redshift, "lognormal": lognormal}
    return with_history(ds, xr.Dataset(), "simulate.box", [shape], options | {"seed": seed})


def cell_counts(shape: Any) -> list[int]:
    """The cells along each side of a box, from one number or three."""
    if np.shape(shape) not in ((), (3,)):
        raise InputError("shape must be one number of cells or three")
    cells = [whole_number(count, "shape", least=2) for count in np.broadcast_to(shape, 3)]
    if math.prod(cells) > _MOST_CELLS:
        raise InputError(f"{math.prod(cells):,} cells are over the limit of {_MOST_CELLS:,}")
    return cells


def _density(
    shape: list[int], sides: np.ndarray, z: np.ndarray, seed: int, power: Power, lognormal: bool
) -> np.ndarray:
    """1 + δ. The spectrum is even along each axis, so it is worked out on one octant."""
    axes = [2 * np.pi / side * np.arange(n // 2 + 1) for n, side in zip(shape, sides, strict=True)]
    kx, ky, kz = np.ix_(*axes)
    k = np.sqrt(kx**2 + ky**2 + kz**2)
    k[0, 0, 0] = k[0, 0, 1]
    octant = power(k, kz / k, z) * (math.prod(shape) / sides.prod())
    octant[0, 0, 0] = 0
    lattice = Octant(shape)
    if lognormal:
        octant = lattice.gaussian(octant)
    field = irfftn(
        _modes(np.sqrt(octant / (mirror_counts(shape[2]) * math.prod(shape))), shape, seed), shape
    )
    if not lognormal:
        return np.add(field, 1, out=field)
    variance = lattice.variance(octant)
    over_runs(lambda run: exponentiate(field[run], variance), len(field), field[0].size)
    return field


def _modes(amplitude: np.ndarray, shape: list[int], seed: int) -> np.ndarray:
    modes = np.empty((*shape[:2], amplitude.shape[2]), complex)
    rows, columns = map(unsigned_index, shape[:2])

    def fill(x: int) -> None:
        draws = normal_rows((seed, "box"), slice(x, x + 1), 2 * modes[0].size).view(np.complex64)
        np.multiply(
            draws.reshape(modes[0].shape), amplitude[rows[x]].take(columns, 0), out=modes[x]
        )

    in_parallel(fill, range(len(modes)))
    return modes


def _light_up(density: np.ndarray, model: HI, sources: float, mean: float, seed: int) -> None:
    def fill(x: int) -> None:
        density[x] = mean * model.brightness(density[x], sources, stream(seed, "shot noise", x))

    in_parallel(fill, range(len(density)))
