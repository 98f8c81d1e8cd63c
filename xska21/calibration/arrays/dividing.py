"""Dividing visibilities by gains, and keeping a record of all that they have been divided by."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xska21.calibration.arrays.samples import has_variances
from xska21.calibration.arrays.schedule import Found, kept_once
from xska21.calibration.arrays.solutions import gain_type
from xska21.core.backend import Array, beside, namespace, on_host
from xska21.core.block import Block
from xska21.core.counts import raw_unit
from xska21.core.gains import GAIN_DIMS
from xska21.core.model import measured
from xska21.core.threads import shares
from xska21.core.units import label
from xska21.core.visibilities import pairs_of
from xska21.core.waterfalls import Tile, Tiling, map_tiles
from xska21.instrument.feeds import (
    has_leakage,
    make_powers_real,
    matrix_of,
    polarizations_of,
    terms_of,
)
from xska21.instrument.measurement import Term, with_gains

_VALUES_IN_CACHE = 2**16


class _Plan(NamedTuple):
    pairs: np.ndarray
    polarizations: list[str]
    terms: list[Term]
    has_variances: bool


def divided(
    ds: xr.Dataset,
    found: Found,
    jones: list[str],
    tiling: Tiling,
    units: str | None = None,
) -> xr.Dataset:
    """``ds`` divided by the ``gain`` that was ``found``, which then has the given ``units``.

    What was found has the antennas of `pairs_of`; a gain is NaN where it failed.
    """
    (names, *pairs), held = pairs_of(ds), polarizations_of(ds)
    plan = _Plan(np.array(pairs), held, terms_of(held, held, jones), has_variances(ds))
    outputs = {"VISIBILITY": gain_type(ds), "FLAG": np.dtype(bool)}
    outputs |= {"WEIGHT": ds.WEIGHT.dtype} if plan.has_variances else {}
    data = measured(ds).assign(gain=found.variables["gain"].transpose(*GAIN_DIMS))
    new = map_tiles(
        data, tiling, _divide, kept_once(plan, data), *found.awaited, outputs=outputs, also=["gain"]
    )
    new["VISIBILITY"].attrs = ds.VISIBILITY.attrs | {
        "units": units or ds.VISIBILITY.attrs.get("units", "1")
    }
    new["FLAG"].attrs = {"units": "1"}
    if plan.has_variances:
        new["WEIGHT"].attrs = {"units": label(raw_unit(new["VISIBILITY"].attrs["units"]) ** -2)}
    coords = {"antenna_name": names.astype(object), "jones": np.array(jones, object)}
    result = _recorded(ds, xr.Dataset(found.variables, coords)).assign(new)
    return result.assign_attrs({"gain_scale": units} if units else {})


@np.errstate(all="ignore")
def _divide(block: Block, tile: Tile, plan: _Plan, *rest: Any) -> None:
    outputs, shape = rest[-2 - plan.has_variances :], block.values.shape
    xp, is_matrix = namespace(block.values), len(plan.terms) > 1
    inverse = _inverse(tile.arrays["gain"][:, 0].swapaxes(1, 2), is_matrix)
    failed = ~xp.isfinite(inverse)
    failed = failed | failed.any(-1, keepdims=True) if is_matrix else failed
    # Values whose gains failed are flagged but kept, so that nothing is lost.
    inverse = xp.where(
        failed, beside(np.array([1, 0, 0, 1] if is_matrix else 1, "f4"), failed), inverse
    )
    arrays = [
        a if a is None else xp.broadcast_to(a, shape)
        for a in (block.values, block.weight, block.flag)
    ]
    count = math.ceil(math.prod(shape) / _VALUES_IN_CACHE) if on_host(block.values) else 1
    for times, rows in product(shares(shape[0], count), shares(shape[1], -(-count // shape[0]))):
        part = Block(*(array if array is None else array[times, rows] for array in arrays))
        own = plan._replace(pairs=plan.pairs[:, tile.rows][:, rows])
        _divide_part(
            part, inverse[times], failed[times], own, [out[times, rows] for out in outputs]
        )


def _divide_part(
    block: Block, inverse: Array, failed: Array, plan: _Plan, outputs: list[Array]
) -> None:
    values, flag, *weight = outputs
    xp, good, raw, pairs = namespace(values), block.good(), block.values, tuple(plan.pairs)
    if len(plan.terms) > 1:
        raw, good = xp.where(good, raw, 0), good.all(-1, keepdims=True)
    values[...], flag[...] = with_gains(raw, inverse, pairs, plan.terms), ~good
    make_powers_real(values, pairs, plan.polarizations)
    if failed.any():
        left, _, right = plan.terms[0]
        flag |= failed[..., left][:, pairs[0]] | failed[..., right][:, pairs[1]]
    for out in weight:
        variance = with_gains(1 / block.weight, xp.abs(inverse) ** 2, pairs, plan.terms)
        out[...] = xp.where(variance > 0, 1 / variance, 0)


def _inverse(gains: Array, is_matrix: bool) -> Array:
    if not is_matrix:
        return 1 / gains
    a, b, c, d = (gains[..., n] for n in range(4))
    return namespace(gains).stack([d, -b, -c, a], axis=-1) / (a * d - b * c)[..., None]


def _recorded(ds: xr.Dataset, new: xr.Dataset) -> xr.Dataset:
    """``ds`` with the ``new`` solutions on its antennas, and ``gain`` times any that it had."""
    old = ds.drop_vars([name for name in new.data_vars if name != "gain"], errors="ignore")
    if "antenna_name" in ds.indexes:
        places = new.indexes["antenna_name"].get_indexer([*map(str, ds.antenna_name.values)])
        new = _picked(new, "antenna_name", places, [np.nan] * len(places))
    if "jones" in ds.indexes:
        labels = sorted({*ds.jones.values, *new.jones.values})
        old, new = (_with_jones(each, labels) for each in (old, new))
    if "gain" in old:
        new = new.assign(
            gain=_product(old.gain.variable, new.gain.variable, list(new.jones.values))
        )
    return old.assign(
        {name: values for name, values in new.variables.items() if name not in old.indexes}
    )


def _with_jones(ds: xr.Dataset, labels: list[str]) -> xr.Dataset:
    """Leakages that it lacks are zero, and other gains are unknown."""
    places = ds.indexes["jones"].get_indexer(labels)
    fill = [0.0 if has_leakage([name]) else np.nan for name in labels]
    return _picked(ds, "jones", places, fill).assign_coords(jones=np.array(labels, object))


def _picked(ds: xr.Dataset, dim: str, places: np.ndarray, fill: list[float]) -> xr.Dataset:
    """The given ``places`` along ``dim``, without its labels. Those of -1 hold their ``fill``."""
    ds = ds.drop_vars(dim)
    if dim not in ds.dims or np.array_equal(places, np.arange(ds.sizes[dim])):
        return ds
    ds = ds.isel({dim: places.clip(0)})
    for name in [k for k, v in ds.items() if dim in v.dims and (places < 0).any()]:
        values = ds[name].variable
        blank = {"c": np.array(fill), "f": np.nan}.get(values.dtype.kind, False)
        kept, other = (
            xr.Variable(dim, beside(each, values.data))
            for each in (places >= 0, np.full(len(places), blank, values.dtype))
        )
        ds[name] = values.where(kept, other)
    return ds


def _product(old: xr.Variable, new: xr.Variable, jones: list[str]) -> xr.Variable:
    if has_leakage(jones) and jones == matrix_of(jones):
        total = new.isel(jones=[0, 1, 0, 1]) * old.isel(jones=[0, 0, 2, 2])
        total = total + new.isel(jones=[2, 3, 2, 3]) * old.isel(jones=[1, 1, 3, 3])
    else:
        total = new * old
    return xr.Variable(total.dims, total.data, new.attrs)
