"""What the coordinates of visibilities say of an array: its baselines, beam and pointing."""

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.core.backend import to_host
from xska21.core.errors import InputError
from xska21.core.units import in_units, parse_unit
from xska21.core.visibilities import PAIR, POSITION, antenna_positions, baseline_vectors, pairs_of
from xska21.instrument.beam import dish_fwhm
from xska21.instrument.record import response_of
from xska21.instrument.response import Response

# In primary beams. A drift this far to either side takes 5% from the power.
_STEADY = 0.25
# In metres up. The unused rows of a Measurement Set's table put antennas there.
_EARTH_CENTRE = -6.3e6


def flux_unit(ds: xr.Dataset) -> u.UnitBase:
    """The unit of the visibilities, which are uncalibrated unless they say otherwise."""
    return parse_unit(ds.VISIBILITY.attrs.get("units", "1"))


def baseline_lengths(ds: xr.Dataset) -> np.ndarray:
    """In metres, from the positions of the antennas or else from a ``UVW`` that is in memory."""
    if {*PAIR, *POSITION} <= ds.variables.keys() or "UVW" not in ds or ds.UVW.chunks:
        (_, first, second), unused = pairs_of(ds), antenna_positions(ds)[:, 2] < _EARTH_CENTRE
        return np.linalg.norm(baseline_vectors(ds), axis=-1) * ~(unused[first] | unused[second])
    uvw = to_host(ds.UVW.variable.set_dims(("time", "baseline_id", "uvw_label")).data)
    return np.nan_to_num(np.linalg.norm(uvw, axis=-1)).max(axis=0)


def cross_lengths(ds: xr.Dataset) -> np.ndarray:
    """`baseline_lengths` without the autocorrelations."""
    lengths = baseline_lengths(ds)
    if not (lengths > 0).any():
        raise InputError("the data hold only autocorrelations; select some cross-correlations too")
    return lengths[lengths > 0]


def primary_fwhm(ds: xr.Dataset) -> np.ndarray | None:
    """Degrees in each channel, from ``beam_fwhm`` or else ``antenna_diameter``, if there is one."""
    frequency = ds.frequency.values
    if "beam_fwhm" in ds.coords:
        fwhm = in_units(ds.beam_fwhm, "deg", "beam_fwhm")
        if fwhm.shape not in ((), frequency.shape) or not np.all(fwhm > 0):
            raise InputError("beam_fwhm must be positive: one width, or one for each channel")
        return fwhm * np.ones(len(frequency))
    sizes = in_units(ds.coords.get("antenna_diameter", []), "m", "antenna_diameter")
    return dish_fwhm(frequency, np.median(sizes[sizes > 0])) if (sizes > 0).any() else None


def primary_response(cube: xr.Dataset) -> Response | None:
    """The primary beam that a dirty cube has on record, if it has one."""
    names = [name for name in ("beam_fwhm", "beam_shape") if f"primary_{name}" in cube.coords]
    coords = {name: cube[f"primary_{name}"].variable for name in names}
    return response_of(xr.Dataset(coords=coords | {"frequency": cube.frequency.variable}))


def middle_pointing(axes: np.ndarray) -> np.ndarray:
    """The mean direction of w, from (time, 3, 3) axes."""
    towards = axes[:, 2].mean(axis=0)
    return towards / np.linalg.norm(towards)


def is_steady(axes: np.ndarray, fwhm: np.ndarray) -> bool:
    """Whether the array points so nearly one way that its primary beam can be taken as fixed."""
    drift = np.linalg.norm(axes[:, 2] - middle_pointing(axes), axis=-1).max()
    return bool(np.degrees(drift) <= _STEADY * fwhm.min())
