"""What every fit of a model to a measured spectrum checks and selects."""

import json
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import kind_of
from xska21.core.options import Number
from xska21.core.units import unit_of
from xska21.stats.loss import on_bins

_UNFIT = {
    ("noise", "included"): "still holds its noise; cross splits, or give pspec noise=",
    ("signal_loss", "uncorrected"): "has lost signal to cleaning; give pspec transfer=",
    ("signal_loss", "partly corrected"): "has lost signal to a chain; give pspec transfer=",
}


def comparable(spectrum: xr.Dataset, model: Any, covariance: Any) -> tuple[xr.Dataset, xr.Dataset]:
    """The model and the covariance in the spectrum's order, once they are seen to suit it."""
    _require_fit(spectrum, model, covariance)
    sizes = {str(dim): size for dim, size in spectrum.power.sizes.items()}
    coords = {str(name): coord.variable for name, coord in spectrum.coords.items()}
    return on_bins(model, "model", sizes, coords), on_bins(covariance, "covariance", sizes, coords)


def _require_fit(spectrum: xr.Dataset, model: Any, covariance: Any) -> None:
    is_modelled = getattr(model, "attrs", {}).get("signal_loss") == "modelled"
    if is_modelled and "correction" in spectrum.attrs:
        raise InputError("the loss is both corrected and in the model; give pspec transfer=False")
    for (name, state), fault in _UNFIT.items():
        if spectrum.attrs.get(name) == state and not (is_modelled and name == "signal_loss"):
            raise InputError(f"the spectrum {fault}")
    for name, other, kind, maker in (
        ("model", model, "spectrum", "predict"),
        ("covariance", covariance, "covariance", "covariance"),
    ):
        if not isinstance(other, xr.Dataset) or kind_of(other) != kind:
            raise InputError(f"{name}= needs the Dataset that {maker} returned")
        if "converted" in other.attrs or "converted" in spectrum.attrs:
            raise InputError("fit first, and convert the result")
        if any(other.attrs.get(key) != spectrum.attrs.get(key) for key in ("estimator", "grid")):
            raise InputError(f"{name}= was made for other data or options; give it the spectrum's")
    if covariance.attrs["corrected"] != (spectrum.attrs.get("signal_loss") == "corrected"):
        raise InputError("give covariance the same transfer= as the spectrum")
    if not unit_of(model.power) == unit_of(covariance.error) == unit_of(spectrum.power):
        raise InputError(
            "the spectrum, model and covariance differ in unit; make them from one cube"
        )


def in_range(spectrum: xr.Dataset, k_range: Any) -> np.ndarray:
    """Whether each bin, in flat order, lies in ``k_range``."""
    if k_range is None:
        return np.ones(spectrum.power.size, bool)
    least, most = Number("" if "ell" in spectrum.dims else "1 / Mpc", pair=True)(k_range, "k_range")
    k = (
        sum(spectrum[dim] ** 2 for dim in ("k", "k_perp", "k_par", "ell") if dim in spectrum.dims)
        ** 0.5
    )
    return ((k >= least) & (k <= most)).variable.set_dims(dict(spectrum.power.sizes)).values.ravel()


def used_bins(
    spectrum: xr.Dataset, model: xr.Dataset, covariance: xr.Dataset, wanted: np.ndarray
) -> np.ndarray:
    """The places of the ``wanted`` bins that have a measurement, from data on the host."""
    data, shape, error = (a.values.ravel() for a in (spectrum.power, model.power, covariance.error))
    if not len(used := np.flatnonzero(wanted & np.isfinite(data + shape) & (error > 0))):
        raise InputError("no bin in range has a measurement; widen k_range, or remove fewer modes")
    return used


def matrix_of(covariance: xr.Dataset, name: str, used: np.ndarray) -> np.ndarray:
    """The matrix ``name`` of the ``used`` bins; or the covariance, if there is no such matrix."""
    dims = (*covariance.error.dims, *(f"{dim}_2" for dim in covariance.error.dims))
    values = covariance.get(name, covariance.covariance).transpose(*dims).values
    return values.reshape(covariance.error.size, -1)[np.ix_(used, used)]


def is_linear(spectrum: xr.Dataset) -> bool:
    """Whether the spectrum has one factor of Ω_HI, as with galaxies, and not two."""
    return json.loads(spectrum.attrs["estimator"]).get("cross") == "galaxies"


def omega_b_of(model: xr.Dataset, best: float, error: float, linear: bool) -> dict[str, Any]:
    """Ω_HI b r and its error, from those of the multiple of a ``model``."""
    factor, slope = (
        (best, 1.0) if linear else (best**0.5, 0.5 / best**0.5) if best > 0 else (np.nan, np.nan)
    )
    fiducial = float(model.get("omega_b", np.nan))
    return {"omega_b": fiducial * factor, "omega_b_error": fiducial * slope * error}
