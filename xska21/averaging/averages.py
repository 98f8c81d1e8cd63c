"""The `average` verb."""

from typing import Any

import xarray as xr

from xska21.averaging.methods import METHODS, Averager
from xska21.core.model import ascending
from xska21.core.verb import verb
from xska21.core.visibilities import with_uvw


@verb("visibilities", whole=lambda _: ["polarization"])
def average(
    data: xr.Dataset, /, method: str | Averager = "redundant", **options: Any
) -> xr.Dataset:
    """Weighted means of visibilities. A missing value counts for nothing.

    Parameters
    ----------
    data
        Visibilities. Without ``WEIGHT``, every good value has a weight of one.
    method
        ``"redundant"``, ``"lst"``, ``"time"`` or ``"frequency"``, or any
        `~xska21.averaging.Averager`.
    **options
        Options of the named method, such as ``width``.

    Returns
    -------
    xarray.Dataset
        ``VISIBILITY``, the sum of the weights in ``WEIGHT``, ``FLAG`` where that is zero, and the
        mean ``UVW``. Times and frequencies ascend. Other variables are left behind.
    """
    result = METHODS.suited(method, options, data).average(ascending(with_uvw(data)))
    order = data.VISIBILITY.dims
    return result.assign({k: v.variable.transpose(*order) for k, v in result.items() if k != "UVW"})
