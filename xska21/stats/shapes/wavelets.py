"""The `scattering` verb."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.graph import solve
from xska21.core.options import Number
from xska21.core.units import label, unit_of, whole_number
from xska21.core.verb import verb
from xska21.stats.shapes.harmonics import coefficients
from xska21.stats.shapes.volume import Volume, boxed, field_of, labelled

_MOST_ELL = 12
_USUAL_SCALES = 5


@verb("box", "flat")
def scattering(
    data: xr.Dataset,
    /,
    *,
    n_scales: int | None = None,
    smallest: Any = None,
    max_ell: int = 3,
    exponent: float = 1.0,
    periodic: bool | str | None = None,
    field: str | None = None,
) -> xr.Dataset:
    """Wavelet scattering coefficients of the fluctuations, with solid harmonic wavelets.

    Parameters
    ----------
    data
        A box, a light cone or a flat cube, which is gathered into one task's memory.
    n_scales
        The number of widths, each twice the last. By default as many as fit eight times into the
        box, from two to five.
    smallest
        The standard deviation of the narrowest wavelet's Gaussian, in Mpc; by default one cell.
    max_ell
        The highest order of the spherical harmonics.
    exponent
        The power to which a modulus is raised before its mean is taken.
    periodic, field
        As for `betti`.

    Returns
    -------
    xarray.Dataset
        ``first_order`` along ``ell`` and ``scale``; ``second_order`` along ``scale2`` too, NaN
        unless that is the wider; and the ``ratio`` of the second to the first.
    """
    box, volume = boxed(field_of(data, field), periodic)
    widths = _widths(volume, smallest, n_scales)
    if whole_number(max_ell, "max_ell", least=0) > _MOST_ELL:
        raise InputError(f"max_ell must be at most {_MOST_ELL}, not {max_ell}")
    exponent = Number(above=0, most=4)(exponent, "exponent")
    solution = solve(_measure, box, volume, widths, int(max_ell) + 1, exponent)
    unit, dims = label(unit_of(box.SKY) ** exponent), ("ell", "scale", "scale2")
    variables = {
        "first_order": (dims[:2], unit, float),
        "second_order": (dims, unit, float),
        "ratio": (dims, "1", float),
    }
    coords = {dim: xr.Variable(dim, widths, {"units": "Mpc"}) for dim in dims[1:]}
    coords["ell"] = xr.Variable("ell", np.arange(max_ell + 1), {"units": "1"})
    return labelled(solution, box, variables, coords).assign_attrs(
        volume.record(), exponent=exponent
    )


def _widths(volume: Volume, smallest: Any, count: int | None) -> np.ndarray:
    first = max(volume.cell) if smallest is None else Number("Mpc", above=0)(smallest, "smallest")
    if first < 0.499 * max(volume.cell):
        raise InputError(f"smallest must be at least half a cell, {max(volume.cell) / 2:.3g} Mpc")
    room = np.log2(volume.sides.min() / first) + 1e-6
    if count is None:
        count = int(np.clip(room - 2, 2, _USUAL_SCALES))
    if whole_number(count, "n_scales", least=1) > room:
        raise InputError(
            f"{count} scales from {first:.3g} Mpc outgrow half of this box; lower n_scales or "
            "smallest"
        )
    return first * 2.0 ** np.arange(count)


def _measure(
    box: xr.Dataset, volume: Volume, widths: np.ndarray, orders: int, exponent: float
) -> SimpleNamespace:
    field, known = volume.fluctuations(box)
    first, second = coefficients(field, known, volume, widths.tolist(), orders, exponent)
    ratio = second / np.where(first > 0, first, np.nan)[..., None]
    return SimpleNamespace(first_order=first, second_order=second, ratio=ratio)
