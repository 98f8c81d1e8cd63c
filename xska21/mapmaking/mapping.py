"""The `make_map` verb."""

from typing import Any

import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import WATERFALLS, ascending, kind_of
from xska21.core.verb import verb
from xska21.mapmaking.imaging.fields import field_for
from xska21.mapmaking.method import METHODS, Mapper, mapped
from xska21.mapmaking.pointing import pixels_for
from xska21.mapmaking.splitting import split_numbers, with_labels


@verb(*WATERFALLS)
def make_map(
    data: xr.Dataset,
    /,
    method: str | Mapper | None = None,
    *,
    like: xr.Dataset | xr.DataArray | None = None,
    pixel_size: Any = None,
    size: int | None = None,
    nside: int | None = None,
    splits: Any = None,
    n_splits: int | None = None,
    **options: Any,
) -> xr.Dataset:
    """Make a cube from all the dishes and stretches of a scan, or from visibilities.

    Parameters
    ----------
    data
        A calibrated scan, in which each stretch, dish and channel may still have an offset and
        drifts; or calibrated visibilities.
    method
        For a scan, ``"gls"`` (the default), ``"destripe"``, ``"wiener"`` or ``"bin"``; for
        visibilities, ``"dirty"``; or any `~xska21.mapmaking.Mapper`.
    like, pixel_size, nside
        At most one of them: a cube whose pixels to use, the degrees in a pixel of a flat map, or
        a HEALPix resolution. By default a pixel is a quarter of the narrowest beam, or a third of
        the finest fringe. Visibilities give only flat maps.
    size
        For visibilities, the pixels along a side. By default they span two primary beams.
    splits
        Keep independent maps along ``split``: by ``"dish"``, by ``"time"``, or by labels along
        either or both, as the name of a coordinate, a DataArray or a list. Visibilities are
        split into interleaved times, or by labels along time or baselines.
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
        Visibilities give the dirty ``SKY`` and its ``PSF``: see `~xska21.mapmaking.Dirty`.
    """
    is_scan = kind_of(data) == "scan"
    usual = "gls" if is_scan else "dirty"
    mapper = METHODS.suited(usual if method is None else method, options, data)
    ds = ascending(with_labels(data, splits))
    if (size if is_scan else nside) is not None:
        raise InputError(
            "size= is for visibilities and nside= for scans; give pixel_size= or like="
        )
    if is_scan:
        pixels = pixels_for(ds, like, pixel_size, nside)
    else:
        pixels = field_for(ds, like, pixel_size, size, getattr(mapper, "uv_range", None))
    number, names = split_numbers(ds, splits, n_splits)
    cube = mapper.make(ds.assign_coords(split_number=number), pixels)
    cube = cube.isel(split=0) if splits is None else cube.assign_coords(split=names)
    return mapped(cube, pixels, data)
