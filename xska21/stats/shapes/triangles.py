"""Which triangles a bispectrum measures: for each side, the shells that it lies in."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.options import Number, require_known
from xska21.core.units import in_units, whole_number
from xska21.geometry.bands import Reach, bin_edges
from xska21.stats.shapes.volume import Volume

Shape: TypeAlias = Literal["all", "equilateral", "isosceles", "squeezed", "folded", "angle"]
#: The lower and upper edge of a side's shells, along a last dimension ``edge``.
Side: TypeAlias = xr.Variable

WAVENUMBER = "1 / Mpc"

_MOST_SHELLS = 128
_OPTIONS = {"angle": ("k1", "k2", "angles", "width"), "squeezed": ("bins", "k3", "width")}


def sides_of(
    shape: str, volume: Volume, options: Mapping[str, Any]
) -> tuple[list[Side], dict[str, xr.Variable]]:
    """The three sides, and any coordinate of theirs that is not a wavenumber."""
    require_known([shape], get_args(Shape), "shape of triangle")
    taken = _OPTIONS.get(shape, ("bins",))
    if wrong := [k for k, value in options.items() if value is not None and k not in taken]:
        raise InputError(f"the shape {shape!r} takes {', '.join(taken)}, and not {wrong[0]}")
    fundamental = 2 * np.pi / volume.sides.prod() ** (1 / 3)
    width = 2 * fundamental if options["width"] is None else _wavenumber(options, "width")
    if shape == "angle":
        return _against_angle(options, width)
    k = _bins(options["bins"], volume, fundamental)
    if shape == "all":
        return [xr.Variable((dim, "edge"), k.data) for dim in ("k1", "k2", "k3")], {}
    if shape == "isosceles":
        return [k, k, xr.Variable(("k3", "edge"), k.data)], {}
    if shape == "squeezed":
        shortest = fundamental + width / 2 if options["k3"] is None else _wavenumber(options, "k3")
        return [k, k, _around(shortest, width)], {}
    return [k, k / 2, k / 2] if shape == "folded" else [k, k, k], {}


def _wavenumber(options: Mapping[str, Any], name: str) -> float:
    return Number(WAVENUMBER, above=0)(options[name], name)


def _around(middle: Any, width: float, dims: tuple[str, ...] = ()) -> Side:
    return xr.Variable((*dims, "edge"), np.add.outer(middle, [-width / 2, width / 2]).clip(0))


def _bins(bins: Any, volume: Volume, fundamental: float) -> Side:
    """A count gives even bins, since a shell's width blurs the shapes of its triangles."""
    reach = Reach(2 * np.pi / volume.sides.max(), fundamental, np.pi / max(volume.cell))
    edges = bin_edges(bins, reach, WAVENUMBER, 12)
    if not np.ndim(bins):
        edges = np.linspace(edges[0], edges[-1], len(edges))
    if len(edges) > _MOST_SHELLS + 1:
        raise InputError(f"a bispectrum has at most {_MOST_SHELLS} bins; give fewer")
    return xr.Variable(("k", "edge"), np.column_stack([edges[:-1], edges[1:]]))


def _against_angle(
    options: Mapping[str, Any], width: float
) -> tuple[list[Side], dict[str, xr.Variable]]:
    if options["k1"] is None:
        raise InputError("the shape 'angle' needs k1= in 1/Mpc, and k2= if that differs")
    k1 = _wavenumber(options, "k1")
    k2 = k1 if options["k2"] is None else _wavenumber(options, "k2")
    angles = 18 if options["angles"] is None else options["angles"]
    if not np.ndim(angles) and not hasattr(angles, "unit"):
        count = min(whole_number(angles, "a count of angles", least=1), _MOST_SHELLS + 1)
        angles = np.linspace(0, 180, count, endpoint=False)
    angles = np.atleast_1d(in_units(angles, "deg", "angles"))
    if angles.ndim > 1 or not 0 < len(angles) <= _MOST_SHELLS or not (abs(angles - 90) <= 90).all():
        raise InputError(f"angles must be 1 to {_MOST_SHELLS} values from 0 to 180 degrees")
    k3 = np.abs(k1 + k2 * np.exp(1j * np.radians(angles)))
    sides = [_around(k1, width), _around(k2, width), _around(k3, width, ("angle",))]
    return sides, {"angle": xr.Variable("angle", angles, {"units": "deg"})}
