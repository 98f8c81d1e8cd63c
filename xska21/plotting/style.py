"""Labels and scales that all the plots share."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from matplotlib.axis import Axis
from matplotlib.ticker import FixedLocator, NullFormatter

from xska21.core.units import parse_unit, unit_of

_SYMBOLS = {"k": "$k$", "k_perp": r"$k_\perp$", "k_par": r"$k_\parallel$", "ell": r"$\ell$"}


def with_unit(name: str, unit: u.UnitBase | str) -> str:
    """An axis label."""
    unit = parse_unit(unit)
    return name if unit == u.one else f"{name} [{unit.to_string('latex_inline')}]"


def axis_label(ds: xr.Dataset, dim: str) -> str:
    """The label of a spectrum's axis."""
    name = _SYMBOLS["k_par" if ds.attrs.get("kind") == "radial" else dim]
    return with_unit(name, ds[dim].attrs["units"])


def mark_wavenumbers(axis: Axis, low: float, high: float) -> None:
    """Round ticks that do not collide, between ``low`` and ``high`` on a logarithmic axis."""
    steps = (1, 2, 5) if high < 100 * low else (1,)
    ticks = np.outer(10.0 ** np.arange(-6, 7), steps).ravel()
    axis.set_major_locator(FixedLocator(ticks[(ticks >= low) & (ticks <= high)].tolist()))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def plain(text: object) -> str:
    """``text`` such that matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def in_millikelvin(array: xr.DataArray) -> tuple[float, u.UnitBase]:
    """The factor that turns the array's K into mK, and the unit that results."""
    unit = unit_of(array)
    bases = [u.mK if base == u.K else base for base in unit.bases]
    shown = u.CompositeUnit(1, bases, unit.powers)
    return unit.to(shown), shown


def colour_limits(values: np.ndarray) -> dict[str, Any]:
    """A colour scale that outliers do not set: diverging if the values straddle zero."""
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [1, 99]) if finite.size else (0.0, 1.0)
    if low < 0 < high and 0.2 < -low / high < 5:
        return {"vmin": -max(-low, high), "vmax": max(-low, high), "cmap": "RdBu_r"}
    return {"vmin": low, "vmax": high, "cmap": "magma"}


def each_curve(ds: xr.Dataset, along: str, name: str = "") -> Iterator[tuple[str, xr.Dataset]]:
    """The curves of a spectrum along one dimension, each with the label that tells it apart."""
    main = ds[name or ("power" if "power" in ds else "transfer")]
    others = [dim for dim in main.dims if dim != along]
    for index in product(*(range(ds.sizes[dim]) for dim in others)):
        where = dict(zip(others, index, strict=True))
        names = [f"{dim} {ds[dim].values[i]}" for dim, i in where.items()]
        yield plain(", ".join(names)), ds.isel(where)


def first_plane(ds: xr.Dataset, dims: list[Any]) -> tuple[str, xr.Dataset]:
    """The first step along each of ``dims``, and a note that says so."""
    note = "".join(f", {dim} {ds[dim].values[0]}" for dim in dims)
    return plain(note), ds.isel(dict.fromkeys(dims, 0))
