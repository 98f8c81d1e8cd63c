"""The `stokes` verb."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import good_values
from xska21.core.options import require_known
from xska21.core.verb import verb

# The factor on each correlation, for linear feeds and for circular ones.
_RECIPES: dict[str, list[dict[str, complex]]] = {
    "I": [{"XX": 0.5, "YY": 0.5}, {"RR": 0.5, "LL": 0.5}],
    "Q": [{"XX": 0.5, "YY": -0.5}, {"RL": 0.5, "LR": 0.5}],
    "U": [{"XY": 0.5, "YX": 0.5}, {"RL": -0.5j, "LR": 0.5j}],
    "V": [{"XY": -0.5j, "YX": 0.5j}, {"RR": 0.5, "LL": -0.5}],
}


@verb("visibilities", whole=lambda _: ["polarization"])
def stokes(data: xr.Dataset, /, parameters: str | Sequence[str] | None = None) -> xr.Dataset:
    """Pseudo-Stokes visibilities, such as I = (XX + YY) / 2. Calibrate first.

    No leakage or parallactic angle is corrected. Data whose ``pol_convention`` is ``"sum"`` have
    I = XX + YY, and come out with the same flux.

    Parameters
    ----------
    data
        Visibilities of linear or circular feeds; any that are pseudo-Stokes already pass through.
    parameters
        Some of ``"IQUV"``; by default, all that the data can give.

    Returns
    -------
    xarray.Dataset
        The parameters along ``polarization``. Each is missing where either of its terms is, and
        ``WEIGHT`` is the inverse of its variance.
    """
    if "polarization" not in data.coords:
        raise InputError("the visibilities have no polarization coordinate; give them one")
    held = [str(label) for label in np.ravel(data.polarization)]
    scale = 2 if data.attrs.get("pol_convention") == "sum" else 1
    recipes: dict[str, Any] = {
        name: {label: scale * factor for label, factor in terms.items()}
        for name, choices in _RECIPES.items()
        for terms in choices
        if terms.keys() <= set(held)
    } | {name: {name: 1.0} for name in _RECIPES if name in held}
    wanted = [k for k in _RECIPES if k in recipes] if parameters is None else list(parameters)
    require_known(wanted, _RECIPES, "Stokes parameter")
    if lacking := [name for name in wanted or "I" if name not in recipes or not wanted]:
        raise InputError(f"{lacking[0]} cannot be made from {', '.join(held)}; select both terms")
    whole = (
        data.VISIBILITY.dims
        if "polarization" in data.dims
        else (*data.VISIBILITY.dims, "polarization")
    )
    parts = [_combined(data, held, recipes[name]) for name in wanted]
    units = {name: data[name].attrs for name in ("VISIBILITY", "WEIGHT") if name in data}
    others = data.drop_dims("polarization", errors="ignore").drop_vars(
        "polarization", errors="ignore"
    )
    result = others.assign_coords(polarization=np.array(wanted, object))
    for name, *steps in zip(("VISIBILITY", "WEIGHT", "FLAG"), *parts, strict=True):
        joined = xr.Variable.concat(steps, "polarization").transpose(*whole)
        result[name] = (whole, joined.data, {"units": "1"} | units.get(name, {}))
    return result.assign_attrs({"pol_convention": "avg"} if scale == 2 else {})


def _combined(data: xr.Dataset, held: list[str], terms: dict[str, complex]) -> list[xr.Variable]:
    """Σ factor × term, the inverse of its variance, and its flags."""
    dtype = np.result_type(data.VISIBILITY.dtype, np.complex64)
    values, variances, goods = [], [], []
    for label, factor in terms.items():
        term = data.isel(polarization=held.index(label), missing_dims="ignore")
        goods.append(good := good_values(term).variable)
        weight = term.WEIGHT.variable if "WEIGHT" in term else good.astype(np.float32)
        values.append(factor * term.VISIBILITY.variable.where(good).astype(dtype, copy=False))
        variances.append(abs(factor) ** 2 / weight.where(good, 1))
    good = goods[0] & goods[-1]
    weight = (1 / sum(variances[1:], variances[0])).where(good, 0)
    return [sum(values[1:], values[0]).astype(dtype, copy=False), weight, ~good]
