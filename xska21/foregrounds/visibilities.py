"""Cleaning visibilities: each spectrum on its own, by a filter that suits its baseline."""

import json
import math
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import Array, beside, namespace
from xska21.core.block import Block
from xska21.core.errors import InputError
from xska21.core.graph import Solution, later, solve
from xska21.core.model import ascending, in_order_of
from xska21.core.units import label
from xska21.core.visibilities import with_uvw
from xska21.core.waterfalls import Tile, Tiling, map_tiles
from xska21.foregrounds.gpr import GPR
from xska21.foregrounds.method import METHODS
from xska21.foregrounds.visibilities_gpr import Fits, gpr_fits
from xska21.foregrounds.visibilities_wedge import Reach, Waves
from xska21.foregrounds.wedge import Wedge
from xska21.instrument.aperture import baseline_lengths, cross_lengths, flux_unit
from xska21.numerics.delays import delay_basis

_TILE_VALUES = 2**19


def clean_visibilities(data: xr.Dataset, method: Any, options: dict[str, Any]) -> xr.Dataset:
    """``data`` with the residual as ``VISIBILITY``, and with ``FOREGROUND``.

    Autocorrelations, which say how much noise there is, are left as they are.
    """
    method = method if isinstance(method, list | tuple) else METHODS.resolve(method, options)
    if not isinstance(method, Wedge | GPR):
        raise InputError("visibilities are cleaned by 'wedge' or 'gpr'; for others, make_map first")
    ds = ascending(data)
    ds = ds.assign_coords(length=("baseline_id", baseline_lengths(ds)))
    solution, also = _filter(ds, method)
    ds = with_uvw(ds) if also else ds
    rows = math.ceil(_TILE_VALUES / ds.sizes["frequency"])
    times = math.ceil(rows / ds.sizes["baseline_id"])
    tiling = Tiling.of(ds, [slice(0, ds.sizes["time"])], times=times, rows=rows)
    outputs = dict.fromkeys(("VISIBILITY", "FOREGROUND"), np.result_type(ds.VISIBILITY.dtype, 1j))
    found = map_tiles(
        ds, tiling, _clean_tile, solution, outputs=outputs, labels=["length"], also=also
    )
    new = in_order_of(xr.Dataset(found), data).transpose(*data.VISIBILITY.dims)
    if "FOREGROUND" in data:
        new["FOREGROUND"] = new.FOREGROUND.variable + data.FOREGROUND.variable
    units = {"units": label(flux_unit(data))}
    cleaned = data.assign({name: (new[name].dims, new[name].data, units) for name in outputs})
    records = [*json.loads(data.attrs.get("cleaning", "[]")), METHODS.describe(method)]
    return cleaned.assign_attrs(cleaning=json.dumps(records))


def _filter(ds: xr.Dataset, method: Wedge | GPR) -> tuple[Solution, list[str]]:
    """What finds the smooth part of each spectrum, and the further variables that it reads."""
    edge = method if isinstance(method, Wedge) else Wedge()
    reach, lengths = Reach.of(ds, edge), cross_lengths(ds)
    if edge is method and reach(lengths.min(), 0) >= reach.nyquist:
        raise InputError(
            "the wedge covers every delay of every baseline; give a smaller angle= or buffer=, "
            "or use narrower channels"
        )
    run, frequency = later if ds.VISIBILITY.chunks else solve, tuple(ds.frequency.values)
    basis = run(delay_basis, frequency, reach.most(lengths.max()), edge.tolerance)
    if isinstance(method, GPR):
        return gpr_fits(ds, method, reach, basis), []
    return solve(Waves, reach, basis), ["UVW"] if reach.per_w else []


def _clean_tile(block: Block, tile: Tile, known: Waves | Fits, *out: Array) -> None:
    xp, shape = namespace(block.values), block.values.shape
    weight = xp.broadcast_to(block.weights(), shape).reshape(-1, shape[2])
    values = xp.where(weight > 0, block.values.reshape(weight.shape), 0).astype(np.complex128)
    lengths = np.broadcast_to(tile.labels["length"][..., 0], shape[:2]).ravel()
    smooth = known.smooth_part(values, weight, lengths, tile)
    smooth[beside(np.flatnonzero(lengths == 0), smooth)] = 0
    smooth = xp.where(weight > 0, smooth, np.nan)
    out[0][...], out[1][...] = (values - smooth).reshape(shape), smooth.reshape(shape)
