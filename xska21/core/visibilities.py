"""The antennas, site and phase centre of visibilities, which all live in coordinates.

A source in the direction (l, m, n) from the phase centre, with l to the east, gives
V = S exp(+2πi (u l + v m + w (n − 1)) / λ) with the ``UVW`` that the data hold. A drift scan
is not phased at all: its ``UVW`` are east, north and up, and it has n in place of n − 1.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xska21.core.backend import Array, to_host
from xska21.core.celestial import local_axes, sidereal_time
from xska21.core.errors import InputError
from xska21.core.graph import Solution, solve
from xska21.core.timing import seconds_of, stretches

#: Along ``baseline_id``. A visibility is g₁ V g₂*.
PAIR = ("baseline_antenna1_name", "baseline_antenna2_name")
#: Along ``antenna_name``, in metres from the site.
POSITION = ("antenna_east", "antenna_north", "antenna_up")
#: Geodetic degrees, degrees and metres.
SITE = ("site_longitude", "site_latitude", "site_height")
#: ICRS degrees: scalars, or along ``time``. A drift scan has none.
PHASE_CENTRE = ("phase_ra", "phase_dec")

_TIMES_FOR_SIGN = 5
_TILE_VALUES = 2**19


class Pairs(NamedTuple):
    """The sorted ``names`` of the antennas, and which of them each baseline joins."""

    names: np.ndarray
    first: np.ndarray
    second: np.ndarray


def pairs_of(ds: xr.Dataset) -> Pairs:
    """The antennas that have a baseline in ``ds``."""
    _require(ds, PAIR, "the antennas of each baseline")
    labels = np.array([ds[key].values.tolist() for key in PAIR], str)
    names, index = np.unique(labels, return_inverse=True)
    return Pairs(names, *index.reshape(2, -1))


def antenna_positions(ds: xr.Dataset) -> np.ndarray:
    """(antenna, 3) metres east, north and up, in the order of `pairs_of`."""
    _require(ds, ("antenna_name", *POSITION), "the positions of the antennas")
    names = pairs_of(ds).names
    rows = ds.indexes["antenna_name"].astype(str).get_indexer(names)
    if (rows < 0).any():
        raise InputError(f"antenna {names[rows.argmin()]} has baselines but no position; add it")
    return np.stack([ds[key].values[rows] for key in POSITION], axis=-1)


def baseline_vectors(ds: xr.Dataset) -> np.ndarray:
    """(baseline, 3) metres east, north and up, from the first antenna to the second."""
    positions, (_, first, second) = antenna_positions(ds), pairs_of(ds)
    return positions[second] - positions[first]


def site_of(ds: xr.Dataset) -> tuple[float, ...]:
    """Longitude and latitude in degrees, and height in metres."""
    _require(ds, SITE, "the site")
    return tuple(float(ds[key]) for key in SITE)


def tracks(ds: xr.Dataset) -> bool:
    """Whether the data are phased to a centre, and so are no drift scan."""
    return set(PHASE_CENTRE) <= ds.variables.keys()


def phase_centre(ds: xr.Dataset) -> tuple[float, float] | None:
    """The one phase centre in ICRS degrees, or None for a drift scan."""
    if not tracks(ds):
        return None
    ra, dec = (np.unique(ds[key].values) for key in PHASE_CENTRE)
    if len(ra) > 1 or len(dec) > 1:
        raise InputError("the visibilities have several phase centres; select the times of one")
    return float(ra[0]), float(dec[0])


def pointings(ds: xr.Dataset) -> list[slice]:
    """The `stretches` of ascending times, cut wherever the phase centre changes."""
    starts = {run.start for run in stretches(ds)}
    for key in set(PHASE_CENTRE) & ds.variables.keys():
        starts.update((np.flatnonzero(np.diff(np.ravel(ds[key]))) + 1).tolist())
    return [slice(*run) for run in pairwise([*sorted(starts), ds.sizes["time"]])]


def tile_shape(ds: xr.Dataset) -> tuple[int, int]:
    """Times and baselines of whole spectra, about as many of each: verbs work along either."""
    spectra = max(1, _TILE_VALUES // ds.sizes["frequency"])
    times = min(ds.sizes["time"], max(math.isqrt(spectra), spectra // ds.sizes["baseline_id"]))
    return times, spectra // times


def with_uvw(ds: xr.Dataset) -> xr.Dataset:
    """``ds``, once it is seen to have ``UVW``, with its components in that order."""
    _require(ds, ("UVW",), "the baselines")
    labels = ds.indexes.get("uvw_label")
    return ds if labels is None or "".join(labels) == "uvw" else ds.sel(uvw_label=list("uvw"))


def uvw_sign(ds: xr.Dataset) -> Solution:
    """+1 if ``UVW`` runs from the first antenna to the second, and −1 if the other way.

    It is found from a few times: at once for data in memory, and otherwise as a solution to
    pass to a kernel. What `xska21.open` reads from another program always has +1.
    """
    part = with_uvw(ds).isel(time=spread_times(ds, _TIMES_FOR_SIGN))
    held = part.UVW.variable.set_dims(("time", "baseline_id", "uvw_label")).data
    return solve(_agreement, held, rough_axes(part), baseline_vectors(ds))


def spread_times(ds: xr.Dataset, count: int) -> np.ndarray:
    """The places of at most ``count`` times, spread evenly from the earliest to the latest."""
    order = seconds_of(ds).argsort()
    return np.unique(order[np.linspace(0, len(order) - 1, count).round().astype(int)])


def rough_axes(ds: xr.Dataset) -> np.ndarray:
    """(time, 3, 3) from east, north and up to u, v and w, without precession."""
    if not tracks(ds):
        return np.broadcast_to(np.eye(3), (ds.sizes["time"], 3, 3))
    longitude, latitude, _ = site_of(ds)
    zenith = local_axes(sidereal_time(seconds_of(ds), longitude), latitude)
    return local_axes(*(ds[key].values for key in PHASE_CENTRE)) @ zenith.swapaxes(1, 2)


def _agreement(held: Array, axes: np.ndarray, vectors: np.ndarray) -> int:
    return -1 if np.nansum(to_host(held) * (vectors @ axes.swapaxes(1, 2))) < 0 else 1


def antenna_coords(names: np.ndarray, geocentric: np.ndarray, site: Any) -> dict[str, xr.Variable]:
    """The coordinates of antennas at (antenna, 3) ITRS metres from astropy's ``site``."""
    place = site.lon.deg, site.lat.deg, site.height.to_value("m")
    local = local_axes(*place[:2]) @ geocentric.T
    return {
        "antenna_name": xr.Variable("antenna_name", np.asarray(names, object)),
        **{
            key: xr.Variable("antenna_name", local[i], {"units": "m"})
            for i, key in enumerate(POSITION)
        },
        **{
            key: xr.Variable((), float(value), {"units": unit})
            for key, value, unit in zip(SITE, place, ("deg", "deg", "m"), strict=True)
        },
    }


def _require(ds: xr.Dataset, names: tuple[str, ...], what: str) -> None:
    if lacking := [name for name in names if name not in ds.variables]:
        raise InputError(
            f"the visibilities do not give {what} ({', '.join(lacking)}); pass the whole Dataset "
            "from xs.open, or the whole tree from xarray-ms"
        )
