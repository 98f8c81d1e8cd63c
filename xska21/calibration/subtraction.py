"""The `subtract` verb."""

from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from xska21.calibration.arrays.polarized import on_ascending_axes
from xska21.calibration.arrays.solutions import gain_type
from xska21.core.backend import Array, namespace
from xska21.core.block import Block
from xska21.core.counts import raw_unit
from xska21.core.errors import InputError
from xska21.core.verb import verb
from xska21.core.visibilities import with_uvw
from xska21.core.waterfalls import Tile, Tiling, map_tiles
from xska21.instrument.emitters import parts_of
from xska21.instrument.feeds import polarizations_of
from xska21.instrument.prediction import Predictor, predictor, tile_sizes


@verb("visibilities", whole=lambda _: ["polarization"])
def subtract(data: xr.Dataset, /, sky: Any = None) -> xr.Dataset:
    """Take the visibilities of a sky model from calibrated ones.

    Cable reflections multiply the sky, so ``calibrate("reflections")`` removes those.

    Parameters
    ----------
    data
        Visibilities in Jy.
    sky
        Sources from `~xska21.sky.point_sources`, a cube in K, Jy/sr or Jy/pixel, or a list of
        those. It is seen through the data's ``beam_fwhm``; if they have none, its fluxes are
        taken to be apparent ones, as those of a deconvolved cube's ``MODEL`` always are.

    Returns
    -------
    xarray.Dataset
        The residual ``VISIBILITY``, with ``WEIGHT`` as it was. ``FLAG`` gains any missing values.
    """
    parts = parts_of(sky, np.sort(data.frequency.values))
    unit = raw_unit(data.VISIBILITY.attrs.get("units", "Jy"))
    if not unit.is_equivalent(u.Jy):
        raise InputError("the visibilities are not in Jy; calibrate them first, or set their units")
    return on_ascending_axes(lambda ds: _subtracted(ds, parts, u.Jy.to(unit)), data)


def _subtracted(ds: xr.Dataset, parts: list[xr.Dataset], scale: float) -> xr.Dataset:
    tiling = Tiling.of(ds, [slice(0, ds.sizes["time"])], **tile_sizes(ds, parts))
    outputs = {"VISIBILITY": gain_type(ds), "FLAG": np.dtype(bool)}
    given = predictor(ds, parts), polarizations_of(ds), scale
    found = map_tiles(with_uvw(ds), tiling, _subtract, *given, outputs=outputs, also=["UVW"])
    found["VISIBILITY"].attrs = {"units": "Jy"} | ds.VISIBILITY.attrs
    found["FLAG"].attrs = {"units": "1"}
    return ds.assign(found)


@np.errstate(invalid="ignore", over="ignore")
def _subtract(
    block: Block,
    tile: Tile,
    sky: Predictor,
    names: list[str],
    scale: float,
    out: Array,
    flag: Array,
) -> None:
    model = sky(tile, names)
    out[...] = block.values - (model if scale == 1 else scale * model)
    flag[...] = ~block.passes(namespace(out).isfinite(out))
