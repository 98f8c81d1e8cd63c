"""What pyuvdata's objects say of the array and the sky, in our terms."""

from typing import Any

import numpy as np
import xarray as xr

from xska21.core.celestial import UNIX_EPOCH_JD, to_icrs
from xska21.core.options import require_known
from xska21.core.visibilities import antenna_coords
from xska21.io.fits_header import STOKES

#: Our units by pyuvdata's names for them.
UNITS = {"uncalib": "1", "Jy": "Jy", "K str": "K sr"}
#: The keyword that keeps the unit of weights, which these formats take for counts of samples.
WEIGHT_UNIT = "XSKAWGT"

_DAY = 86400.0


def seconds_from(julian_date: np.ndarray) -> np.ndarray:
    """Unix seconds."""
    return (julian_date - UNIX_EPOCH_JD) * _DAY


def julian_date(seconds: np.ndarray) -> np.ndarray:
    """Undoes `seconds_from`."""
    return seconds / _DAY + UNIX_EPOCH_JD


def labels_from(codes: Any) -> tuple[str, ...]:
    """Polarisations by their AIPS codes."""
    return tuple(STOKES[int(code)] for code in codes)


def codes_from(labels: np.ndarray) -> np.ndarray:
    """Undoes `labels_from`."""
    codes = {label: code for code, label in STOKES.items()}
    require_known(labels.tolist(), codes, "polarization")
    return np.array([codes[label] for label in labels])


def array_of(holder: Any) -> xr.Dataset:
    """Every antenna of the telescope of a UVData, UVCal or UVFlag, with the attributes."""
    telescope = holder.telescope
    numbers = np.asarray(telescope.antenna_numbers, int)
    names = np.array([str(name).strip() for name in telescope.antenna_names], object)
    _, index, counts = np.unique(names, return_inverse=True, return_counts=True)
    names = np.where(counts[index] > 1, names + "-" + numbers.astype(str).astype(object), names)
    coords: dict[str, Any] = {"antenna_name": names, "antenna_number": ("antenna_name", numbers)}
    if telescope.location is not None and np.shape(telescope.antenna_positions) == (len(names), 3):
        coords |= antenna_coords(names, telescope.antenna_positions, telescope.location)
    if np.shape(diameters := telescope.antenna_diameters) == names.shape:
        coords["antenna_diameter"] = ("antenna_name", diameters.astype(float), {"units": "m"})
    attrs = {
        "telescope_name": telescope.name,
        "x_orientation": telescope.get_x_orientation_from_feeds(),
        "pol_convention": getattr(holder, "pol_convention", None),
        "history": holder.history,
    }
    return xr.Dataset(coords=coords, attrs={k: str(v) for k, v in attrs.items() if v})


def places_of(numbers: np.ndarray, array: xr.Dataset) -> np.ndarray:
    """Where antennas lie along ``antenna_name``, by their numbers."""
    known = array.antenna_number.values
    if lacking := np.setdiff1d(numbers, known).tolist():
        raise ValueError(f"antenna {lacking[0]} has data but is not in the table of antennas")
    order = known.argsort()
    return order[np.searchsorted(known, numbers, sorter=order)]


def centres_of(data: Any) -> np.ndarray:
    """(row, 2) ICRS degrees of a UVData's phase centres; NaN where it is not phased."""
    centres = np.full((data.Nblts, 2), np.nan)
    for number, entry in data.phase_center_catalog.items():
        rows = data.phase_center_id_array == number
        if entry["cat_type"] == "sidereal":
            centres[rows] = _sidereal(entry)
        elif rows.any() and entry["cat_type"] != "unprojected":
            centres[rows] = _moving(data, rows)
    return centres


def _sidereal(entry: dict[str, Any]) -> np.ndarray:
    frame, epoch = entry["cat_frame"] or "icrs", entry["cat_epoch"]
    era = {"fk5": "J", "fk4": "B"}.get(frame)
    options = {"equinox": f"{era}{epoch}"} if era and epoch else {}
    return to_icrs(np.degrees(entry["cat_lon"]), np.degrees(entry["cat_lat"]), frame, **options)


def _moving(data: Any, rows: np.ndarray) -> np.ndarray:
    from pyuvdata.utils.phasing import transform_app_to_icrs

    dates, first, index = np.unique(data.time_array[rows], True, True)
    found = transform_app_to_icrs(
        time_array=dates,
        app_ra=data.phase_center_app_ra[rows][first],
        app_dec=data.phase_center_app_dec[rows][first],
        telescope_loc=data.telescope.location,
    )
    return np.degrees(found).T[index]
