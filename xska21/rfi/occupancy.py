"""The `occupancy` verb."""

from typing import Any

import xarray as xr

from xska21.core.model import WATERFALLS, good_values, layout_of, measured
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
    dims = layout_of(data)[1]
    missing = ~good_values(data).transpose(*dims).data
    shares: dict[str, Any] = {"occupancy": ((), missing.sum() / missing.size)}
    for axis, name in enumerate(("by_time", "by_row", "by_frequency")):
        counts = missing.sum(axis=tuple({0, 1, 2} - {axis}))
        shares[name] = dims[axis], counts / (missing.size // len(counts))
    result = xr.Dataset({name: (*share, {"units": "1"}) for name, share in shares.items()})
    return result.assign_coords(measured(data).coords)
