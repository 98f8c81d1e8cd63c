"""The `make_map` verb."""

from typing import Any

import xarray as xr

from xska21.core.model import ascending, in_order_of
from xska21.core.verb import verb
from xska21.mapmaking.method import METHODS, Mapper
from xska21.mapmaking.pointing import pixels_for
from xska21.mapmaking.splitting import split_numbers, with_labels


@verb("scan")
def make_map(
    data: xr.Dataset,
    /,
    method: str | Mapper = "gls",
    *,
    like: xr.Dataset | xr.DataArray | None = None,
    pixel_size: Any = None,
    nside: int | None = None,
    splits: Any = None,
    n_splits: int | None = None,
    **options: Any,
) -> xr.Dataset:
    """Make a cube from all the dishes and stretches of a scan.

    Parameters
    ----------
    data
        A calibrated scan. Each stretch, dish and channel may still have an offset and drifts.
    method
        ``"gls"``, ``"destripe"``, ``"wiener"``, ``"bin"``, or any `~xska21.mapmaking.Mapper`.
    like, pixel_size, nside
        At most one of them: a cube whose pixels to use, the degrees in a pixel of a flat map, or
        a HEALPix resolution. By default a pixel is a quarter of the narrowest beam.
    splits
        Keep independent maps along ``split``: by ``"dish"``, by ``"time"``, or by labels along
        either or both, as the name of a coordinate, a DataArray or a list.
    n_splits
        How many, by dish or by time. Two by default.
    **options
        Options of the named method.

    Returns
    -------
    xarray.Dataset
        ``SKY``, with a mean of zero in each channel and NaN where it was not seen. ``WEIGHT`` is
        the inverse variance of its noise, but for that in the ``n_spectral_modes`` which channels
        share, whose rms is ``shared_noise``. Each channel has ``converged`` and ``iterations``.
    """
    mapper = METHODS.suited(method, options, data)
    scan = ascending(with_labels(data, splits))
    pixels = pixels_for(scan, like, pixel_size, nside)
    number, names = split_numbers(scan, splits, n_splits)
    cube = mapper.make(scan.assign_coords(split_number=number), pixels)
    cube = cube.isel(split=0) if splits is None else cube.assign_coords(split=names)
    kept = {
        name: coord.variable
        for name, coord in scan.coords.items()
        if coord.dims == ("frequency",) or name in ("cosmology", "beam_shape")
    }
    cube = cube.assign_coords(pixels.coords.variables).assign_coords(kept)
    told = {key: value for key, value in data.attrs.items() if key == "scan_cleaning"}
    return in_order_of(cube, data).assign_attrs(pixels.attrs | told, pixels="averaged")
