"""The `flag` verb."""

from typing import Any

import xarray as xr

from xska21.core.model import CUBES
from xska21.core.verb import verb
from xska21.rfi.method import METHODS, Flagger


@verb(*CUBES)
def flag(data: xr.Dataset, /, method: str | Flagger = "outliers", **options: Any) -> xr.Dataset:
    """Find bad data, and add them to ``FLAG``. No value is changed, and no flag is cleared.

    Parameters
    ----------
    data
        A flat or HEALPix cube.
    method
        A method's name, or any `~xska21.rfi.Flagger`. The default, `~xska21.rfi.Outliers`,
        finds bad channels, pixels and voxels that hide under the foregrounds.
    **options
        Options of the named method, such as ``threshold``.
    """
    flagged = METHODS.resolve(method, options).flag(data)
    return flagged.assign(FLAG=(flagged.FLAG.dims, flagged.FLAG.data, {"units": "1"}))
