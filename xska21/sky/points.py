"""Lists of point sources, for an interferometer to see or to be calibrated on."""

from typing import Any

import numpy as np
import xarray as xr

from xska21.core.celestial import local_axes
from xska21.core.errors import InputError
from xska21.core.units import checked_frequency, in_units
from xska21.geometry.frames import to_angles
from xska21.numerics.random import Key, stream
from xska21.sky.sources import flux_moment

_UNITS = {"ra": "deg", "dec": "deg", "spectral_index": "", "reference_frequency": "Hz"}
_COUNTS_FREQUENCY, _FAINTEST, _BRIGHTEST = 1.4e9, 1e-5, 3.0
_INDEX, _INDEX_SCATTER = -0.7, 0.2


def point_sources(
    ra: Any,
    dec: Any,
    flux: Any,
    *,
    spectral_index: Any = 0.0,
    reference_frequency: Any = 150e6,
    q: Any = None,
    u: Any = None,
    v: Any = None,
) -> xr.Dataset:
    """A sky model of point sources, along ``source``. Each argument has one value, or one each.

    Parameters
    ----------
    ra, dec
        ICRS degrees.
    flux
        Stokes I in Jy at the ``reference_frequency``.
    spectral_index
        α in S ∝ ν^α, for every Stokes parameter.
    q, u, v
        The other Stokes parameters, in Jy.
    """
    given = {"ra": ra, "dec": dec, "flux": flux, "spectral_index": spectral_index}
    given |= {"reference_frequency": reference_frequency}
    polarised = {"flux_q": q, "flux_u": u, "flux_v": v}
    given |= {name: value for name, value in polarised.items() if value is not None}
    columns = {k: np.atleast_1d(in_units(v, _UNITS.get(k, "Jy"), k)) for k, v in given.items()}
    count = max(map(len, columns.values()))
    for name, column in columns.items():
        if column.shape not in ((1,), (count,)) or not np.isfinite(column).all():
            raise InputError(
                f"{name} must be finite: one value, or one for each of {count} sources"
            )
    if (np.abs(columns["dec"]) > 90).any():
        raise InputError("a declination lies outside ±90 degrees; are ra and dec swapped?")
    checked_frequency(np.unique(columns["reference_frequency"]))
    return xr.Dataset(
        {
            name: ("source", column * np.ones(count), {"units": _UNITS.get(name, "Jy") or "1"})
            for name, column in columns.items()
        }
    )


def brightest_sources(
    centre: tuple[float, float], radius: float, count: int, key: Key
) -> xr.Dataset:
    """The brightest within ``radius`` degrees, in order, drawn from the counts at 1.4 GHz."""
    depth = 1 - np.cos(np.radians(radius))
    levels, fainter = flux_moment(_FAINTEST, _BRIGHTEST, 0)
    brighter = 2 * np.pi * depth * (fainter[-1] - fainter)
    rank = stream(*key, "flux").standard_exponential(count).cumsum()
    index = stream(*key, "index").normal(_INDEX, _INDEX_SCATTER, count)
    flux = np.interp(rank, brighter[::-1], levels[::-1]) * (150e6 / _COUNTS_FREQUENCY) ** _INDEX
    share, turn = stream(*key, "place").random((count, 2)).T
    up = 1 - depth * share
    ring = np.sqrt(1 - up**2) * np.exp(2j * np.pi * turn)
    directions = np.column_stack([ring.real, ring.imag, up]) @ local_axes(*centre)
    return point_sources(*to_angles(directions), flux, spectral_index=index)
