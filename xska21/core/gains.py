"""Tables of complex gains, by which visibilities are divided."""

from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError

GAIN_DIMS = ("time", "antenna_name", "frequency", "jones")


def gains_in(source: Any) -> xr.DataArray:
    """The ``gain`` of a table or of calibrated visibilities, NaN where it is flagged."""
    gain = source.get("gain") if isinstance(source, xr.Dataset) else source
    if not isinstance(gain, xr.DataArray) or gain.dtype.kind not in "fiuc":
        raise InputError(
            "gains must be a table from xs.open, calibrated visibilities, or a complex DataArray"
        )
    if "antenna_name" not in gain.indexes:
        raise InputError("the gains do not name their antennas; give them an antenna_name axis")
    good = np.isfinite(gain)
    flag = source.get("FLAG") if isinstance(source, xr.Dataset) else gain.coords.get("FLAG")
    if flag is not None and "VISIBILITY" not in getattr(source, "data_vars", ()):
        good = good & ~flag.astype(bool)
    gain = gain.astype(np.result_type(gain.dtype, np.complex64), copy=False)
    return gain.where(good).drop_vars("FLAG", errors="ignore")
