"""What the verbs that take a maps spectrum need to know of it."""

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.geometry.line import LineOfSight
from xska21.stats.maps.spectrum import MATRIX


def checked_maps(spectrum: xr.Dataset, verb: str) -> xr.Dataset:
    """``spectrum`` with its axes in order, and its covariances on the lags that were selected."""
    if spectrum.attrs.get("kind") != "maps" or "covariance" not in spectrum:
        raise InputError(f"{verb} needs the whole Dataset that pspec('maps') returned")
    if "converted" in spectrum.attrs:
        raise InputError(f"this spectrum is converted; call {verb} first, and convert the result")
    if not set(MATRIX) <= set(spectrum.dims) or not spectrum.sizes["ell"]:
        raise InputError(f"{verb} needs ell and lag as dimensions; select ranges of them")
    spectrum = spectrum.sortby([*MATRIX]).transpose(*MATRIX)
    lags, others = spectrum.lag.values, spectrum.lag_2.values
    if len(lags) < 2 or not np.array_equal(lags, others[: len(lags)]) or lags[0] != 0:
        raise InputError(f"{verb} needs every lag from zero up; select only the largest away")
    return spectrum.isel(lag_2=slice(len(lags)))


def band_of(spectrum: xr.Dataset) -> tuple[np.ndarray, LineOfSight]:
    """Every channel of the band that was measured, and their line of sight."""
    low, high = (spectrum.attrs[f"{end}_frequency"] for end in ("lowest", "highest"))
    frequency = np.linspace(low, high, round((high - low) / spectrum.lag.values[1]) + 1)
    band = spectrum.drop_dims([*MATRIX]).assign_coords(frequency=frequency)
    return frequency, LineOfSight.of(band)
