"""The `betti` and `minkowski` verbs."""

from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.verb import verb
from xska21.stats.shapes.cubical import betti_numbers, minkowski_sums
from xska21.stats.shapes.regions import Regions, regions_of
from xska21.stats.shapes.volume import labelled

_FUNCTIONALS = {"volume": "1", "surface": "1 / Mpc", "curvature": "1 / Mpc2", "euler": "1 / Mpc3"}


@verb("box", "flat")
def betti(
    data: xr.Dataset,
    /,
    threshold: Any = None,
    *,
    periodic: bool | str | None = None,
    sigma: Any = None,
    below: bool = False,
    field: str | None = None,
    connectivity: Literal[6, 26] = 26,
) -> xr.Dataset:
    """The numbers of parts, tunnels and cavities of the cells above a threshold.

    Parameters
    ----------
    data
        A box, a light cone or a flat cube, which is gathered into one task's memory.
    threshold
        One value or a list, in the field's unit. With neither this nor ``sigma``, the cells are
        those that `segment` finds to be ionised.
    periodic
        Whether the box wraps round, or the axes that do, as ``"xy"``. By default a box does, a
        light cone does across the sky, and a cube does not.
    sigma
        Thresholds in standard deviations from the mean, which on a light cone is each slice's.
    below
        Whether to measure the other side of the threshold.
    field
        The variable to measure, in place of ``SKY``. Of ``"neutral_fraction"`` the default is
        the cells below one half.
    connectivity
        26 if cells that share an edge or a corner touch; 6 if they must share a face.

    Returns
    -------
    xarray.Dataset
        ``betti`` along ``order``, from 0 to 2, and along any list of thresholds.
    """
    box, regions = regions_of(data, threshold, sigma, below, field, periodic)
    solution = solve(_betti, box, regions, is_diagonal(connectivity))
    coords = regions.coords() | {"order": xr.Variable("order", [0, 1, 2], {"units": "1"})}
    result = labelled(solution, box, {"betti": ((*regions.dims, "order"), "1", int)}, coords)
    return result.assign_attrs(regions.record(), connectivity=connectivity)


@verb("box", "flat")
def minkowski(
    data: xr.Dataset,
    /,
    threshold: Any = None,
    *,
    periodic: bool | str | None = None,
    sigma: Any = None,
    below: bool = False,
    field: str | None = None,
    connectivity: Literal[6, 26] = 26,
) -> xr.Dataset:
    """The Minkowski functionals of the cells above a threshold. The options are those of `betti`.

    Returns
    -------
    xarray.Dataset
        The ``volume``, the area of the ``surface``, its integrated mean ``curvature``, and the
        ``euler`` characteristic, each divided by the ``sampled_volume``. The edge of the data is
        no part of the surface.
    """
    box, regions = regions_of(data, threshold, sigma, below, field, periodic)
    solution = solve(_minkowski, box, regions, is_diagonal(connectivity))
    variables = {name: (regions.dims, unit, float) for name, unit in _FUNCTIONALS.items()}
    variables["sampled_volume"] = ((), "Mpc3", float)
    result = labelled(solution, box, variables, regions.coords())
    return result.assign_attrs(regions.record(), connectivity=connectivity)


def is_diagonal(connectivity: Any) -> bool:
    """Whether cells touch at edges and corners."""
    if np.ndim(connectivity) or connectivity not in (6, 26):
        raise InputError(f"connectivity must be 6 or 26 neighbours, not {connectivity!r}")
    return bool(connectivity == 26)


def _betti(box: xr.Dataset, regions: Regions, diagonal: bool) -> SimpleNamespace:
    levels = regions.levels(box)[0]
    return SimpleNamespace(betti=betti_numbers(levels, regions.sets, diagonal=diagonal))


def _minkowski(box: xr.Dataset, regions: Regions, diagonal: bool) -> SimpleNamespace:
    levels, known = regions.levels(box)
    size, sums = minkowski_sums(levels, known, regions.sets, regions.volume.cell, diagonal=diagonal)
    densities = dict(zip(_FUNCTIONALS, sums / (size or np.nan), strict=True))
    return SimpleNamespace(sampled_volume=size, **densities)
