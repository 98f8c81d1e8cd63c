"""The turning Earth and the sky: pointing in ICRS, sidereal time, and local axes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import astropy.units as u
import erfa
import numpy as np

_UNIX_EPOCH_MJD, _DAY = 40587.0, 86400.0
#: The Julian date from which Unix seconds count.
UNIX_EPOCH_JD = 2440587.5


def to_icrs(longitude: Any, latitude: Any, frame: str, **attributes: Any) -> np.ndarray:
    """(2, ...) degrees, from degrees in one of astropy's frames."""
    from astropy.coordinates import SkyCoord

    found = SkyCoord(longitude * u.deg, latitude * u.deg, frame=frame, **attributes).icrs
    return np.array([found.ra.deg, found.dec.deg])


def of_date_to_icrs(
    longitude: Any, latitude: Any, frame: str, seconds: Any, site: Any, scale: str = "utc"
) -> np.ndarray:
    """`to_icrs` for a frame that turns with the date, such as ``altaz``. Refraction is left out.

    ``seconds`` count from 1970. Past the end of astropy's own tables of the Earth's rotation,
    which are never downloaded, the error is up to 15″.
    """
    from astropy.coordinates.erfa_astrom import ErfaAstromInterpolator, erfa_astrom
    from astropy.time import Time

    with offline(), erfa_astrom.set(ErfaAstromInterpolator(300 * u.s)):
        time = Time(_UNIX_EPOCH_MJD, seconds / _DAY, format="mjd", scale=scale)
        return to_icrs(longitude, latitude, frame, obstime=time, location=site)


@contextmanager
def offline() -> Iterator[None]:
    """Astropy makes do, in silence, with its own tables of the Earth's rotation."""
    from astropy.utils import iers

    with (
        warnings.catch_warnings(action="ignore"),
        iers.conf.set_temp("auto_download", False),
        iers.conf.set_temp("auto_max_age", None),
        iers.conf.set_temp("iers_degraded_accuracy", "ignore"),
    ):
        yield


def sidereal_time(seconds: np.ndarray, longitude: float) -> np.ndarray:
    """Local apparent sidereal time in degrees. UTC stands for UT1, which it is within 0.9 s of."""
    days = seconds / _DAY
    return (np.degrees(erfa.gst00b(UNIX_EPOCH_JD, days)) + longitude) % 360


def local_axes(longitude: Any, latitude: Any) -> np.ndarray:
    """(..., 3, 3): the unit vectors east, north and up at a place on a sphere, as rows."""
    longitude, latitude = np.broadcast_arrays(np.radians(longitude), np.radians(latitude))
    up = erfa.s2c(longitude, latitude)
    east = erfa.s2c(longitude + np.pi / 2, 0.0)
    return np.stack([east, np.cross(up, east), up], axis=-2)
