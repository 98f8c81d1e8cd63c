"""The cosmology that travels with the data. astropy's is slow to import, so it waits."""

import json
from functools import cache
from typing import TYPE_CHECKING, Any

import astropy.units as u
import xarray as xr

from xska21.core.coordinates import read_record, record_coordinate
from xska21.core.errors import InputError

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

DEFAULT = "Planck18"

# What astropy keeps in ``meta``, and the linear spectrum needs.
_PRIMORDIAL = ("n", "sigma8")


def cosmology_coords(cosmology: "str | FLRW") -> dict[str, xr.Variable]:
    """The coordinate that carries an astropy cosmology, or the name of a built-in one."""
    is_default = isinstance(cosmology, str) and cosmology == DEFAULT
    return {"cosmology": record_coordinate(DEFAULT if is_default else _record(cosmology))}


def cosmology_of(ds: xr.Dataset) -> "FLRW":
    """The cosmology of ``ds``."""
    return _build(json.dumps(read_record(ds, "cosmology", DEFAULT)))


def _record(cosmology: "str | FLRW") -> Any:
    from astropy import cosmology as models

    if isinstance(cosmology, str):
        cosmology = _build(json.dumps(cosmology))
    if not isinstance(cosmology, models.FLRW) or abs(cosmology.Ok0) > 1e-4:
        raise InputError("cosmology must be a spatially flat astropy cosmology, or the name of one")
    primordial = {key: float(cosmology.meta[key]) for key in _PRIMORDIAL if key in cosmology.meta}
    for name in models.available:
        known = getattr(models, name)
        if cosmology.is_equivalent(known) and primordial.items() <= known.meta.items():
            return name
    values = {
        k: u.Quantity(v).value.tolist() for k, v in cosmology.parameters.items() if v is not None
    }
    record = {"class": type(cosmology).__name__, **values}
    record |= {"meta": primordial} if primordial else {}
    _build(json.dumps(record))
    return record


@cache
def _build(text: str) -> "FLRW":
    from astropy import cosmology as models

    record = json.loads(text)
    if record in models.available:
        return getattr(models, record)
    cls = getattr(models, record.pop("class"), None) if isinstance(record, dict) else None
    if not (isinstance(cls, type) and issubclass(cls, models.FLRW)):
        raise InputError(
            f"the cosmology {text} is not one of astropy's; use one of its classes, "
            f"or {', '.join(models.available)}"
        )
    return cls(**record)
