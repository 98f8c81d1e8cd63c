"""The `inpaint` verb."""

from typing import Any

import xarray as xr

from xska21.core.model import CUBES, WATERFALLS, ascending, good_values, in_order_of, layout_of
from xska21.core.verb import verb
from xska21.rfi.method import INPAINTERS, Inpainter


@verb(*CUBES, *WATERFALLS)
def inpaint(data: xr.Dataset, /, method: str | Inpainter = "dpss", **options: Any) -> xr.Dataset:
    """Fill the gaps in each spectrum with its smooth part. No good value is changed.

    Parameters
    ----------
    data
        A cube, a scan or visibilities.
    method
        A method's name, ``"dpss"`` or ``"gp"``, or any `~xska21.rfi.Inpainter`.
    **options
        Options of the named method, such as ``delay``.

    Returns
    -------
    xarray.Dataset
        ``INPAINTED`` is True where a value was filled, and ``FLAG`` where it is still missing:
        at the edges of the band, and in gaps too wide to fill. Together they are all that was.
    """
    main = data[layout_of(data)[0]]
    found = INPAINTERS.suited(method, options, data).inpaint(ascending(data))
    names = [name for name in (main.name, "WEIGHT", "INPAINTED") if name in found]
    new = in_order_of(found[names], data).transpose(*main.dims, ...).variables
    filled = new["INPAINTED"]
    marks = {
        "FLAG": ~(good_values(data).variable | filled),
        "INPAINTED": filled | data.INPAINTED.variable if "INPAINTED" in data else filled,
    }
    return data.assign(
        {name: (new[name].dims, new[name].data, data[name].attrs) for name in names[:-1]}
        | {name: (mark.dims, mark.data, {"units": "1"}) for name, mark in marks.items()}
    )
