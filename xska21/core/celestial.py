"""Pointing as files state it, turned into ICRS right ascension and declination."""

import warnings
from typing import Any

import astropy.units as u
import numpy as np

_UNIX_EPOCH_MJD, _DAY = 40587.0, 86400.0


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
    from astropy.utils import iers

    with (
        warnings.catch_warnings(action="ignore"),
        iers.conf.set_temp("auto_download", False),
        iers.conf.set_temp("auto_max_age", None),
        iers.conf.set_temp("iers_degraded_accuracy", "ignore"),
        erfa_astrom.set(ErfaAstromInterpolator(300 * u.s)),
    ):
        time = Time(_UNIX_EPOCH_MJD, seconds / _DAY, format="mjd", scale=scale)
        return to_icrs(longitude, latitude, frame, obstime=time, location=site)
