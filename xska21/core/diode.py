"""When a scan's noise diode is in its data."""

import xarray as xr

from xska21.core.model import layout_of

#: The attribute of ``SPECTRUM`` that says that the diode is no longer in it.
CALIBRATED = "calibrated"


def diode_on(ds: xr.Dataset) -> xr.Variable:
    """Where the diode fires, unless calibration has taken it out."""
    if "noise_diode" not in ds.variables or CALIBRATED in ds[layout_of(ds)[0]].attrs:
        return xr.Variable((), False)
    return ds.noise_diode.variable.compute().astype(bool)
