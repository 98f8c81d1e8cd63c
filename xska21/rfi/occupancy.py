"""The `occupancy` verb."""

import xarray as xr

from xska21.core.model import WATERFALLS, good_values, layout_of
from xska21.core.verb import verb


@verb(*WATERFALLS)
def occupancy(data: xr.Dataset, /) -> xr.Dataset:
    """The share of a scan or of visibilities that is flagged or missing.

    Returns
    -------
    xarray.Dataset
        ``occupancy`` is the share of the whole. ``by_time``, ``by_frequency`` and ``by_row`` are
        those of each time, each channel, and each dish or baseline.
    """
    missing, dims = ~good_values(data), layout_of(data)[1]
    shares = {
        name: missing.mean([other for other in dims if other != dim], keep_attrs=False)
        for name, dim in zip(("by_time", "by_row", "by_frequency"), dims, strict=True)
    }
    shares["occupancy"] = shares["by_row"].mean()
    return xr.Dataset({name: share.assign_attrs(units="1") for name, share in shares.items()})
