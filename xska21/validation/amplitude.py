"""The `fit_amplitude` verb."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.errors import InputError
from xska21.core.graph import part_of, solve
from xska21.core.model import kind_of
from xska21.core.options import Number
from xska21.core.units import label, unit_of
from xska21.core.verb import verb
from xska21.stats.loss import on_bins
from xska21.validation.wishart import Goodness, amplitude

_UNFIT = {
    ("noise", "included"): "still holds its noise; cross splits, or give pspec noise=",
    ("signal_loss", "uncorrected"): "has lost signal to cleaning; give pspec transfer=",
    ("signal_loss", "partly corrected"): "has lost signal to a chain; give pspec transfer=",
}


@verb("spectrum")
def fit_amplitude(
    spectrum: xr.Dataset, /, *, model: xr.Dataset, covariance: xr.Dataset, k_range: Any = None
) -> xr.Dataset:
    """The multiple of a model that fits a spectrum best, and how significant it is.

    Parameters
    ----------
    spectrum
        From `pspec`, free of noise and corrected for any cleaning. NaN bins are left out.
    model, covariance
        From `predict` and `covariance`, with the spectrum's options.
    k_range
        The least and the most wavenumber, or multipole, of the bins to fit.

    Returns
    -------
    xarray.Dataset
        The spectrum, with its ``error`` from the covariance and the fitted ``model``; and

        - ``amplitude`` and ``amplitude_error``;
        - for an HI model, ``omega_b`` and ``omega_b_error``: Ω_HI b r for galaxies, and Ω_HI b
          otherwise, at the model's own f / b;
        - ``chi2``, with Hartlap's factor, its ``dof``, and its probability to exceed, ``pte``;
        - ``significance``: the amplitude over the error that it would have with no signal.
    """
    sizes = dict(spectrum.power.sizes)
    coords = {str(name): coord.variable for name, coord in spectrum.coords.items()}
    _require_fit(spectrum, model, covariance)
    model, covariance = (
        on_bins(other, name, {str(k): n for k, n in sizes.items()}, coords)
        for name, other in (("model", model), ("covariance", covariance))
    )
    is_linear = json.loads(spectrum.attrs["estimator"]).get("cross") == "galaxies"
    solution = solve(
        _fit, spectrum[["power"]], model, covariance, _in_range(spectrum, k_range), is_linear
    )
    like, unit = spectrum.power.data, {"units": label(unit_of(spectrum.power))}
    result = spectrum.assign(
        {
            k: (tuple(sizes), part_of(solution, k, [*sizes.values()], like), unit)
            for k in ("model", "error")
        }
    )
    names = ["amplitude", "amplitude_error", "significance", "chi2", "dof", "pte"]
    names += ["omega_b", "omega_b_error"] if "omega_b" in model else []
    return result.assign(
        {
            k: ((), part_of(solution, k, [], like, int if k == "dof" else float), {"units": "1"})
            for k in names
        }
    )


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


def _in_range(spectrum: xr.Dataset, k_range: Any) -> np.ndarray:
    if k_range is None:
        return np.ones(spectrum.power.size, bool)
    least, most = Number("" if "ell" in spectrum.dims else "1 / Mpc", pair=True)(k_range, "k_range")
    k = (
        sum(spectrum[dim] ** 2 for dim in ("k", "k_perp", "k_par", "ell") if dim in spectrum.dims)
        ** 0.5
    )
    return ((k >= least) & (k <= most)).variable.set_dims(dict(spectrum.power.sizes)).values.ravel()


@dataclass(frozen=True)
class _Fit:
    model: np.ndarray
    error: np.ndarray
    amplitude: float
    amplitude_error: float
    significance: float
    chi2: float
    dof: int
    pte: float
    omega_b: float
    omega_b_error: float


def _fit(
    spectrum: xr.Dataset,
    model: xr.Dataset,
    covariance: xr.Dataset,
    wanted: np.ndarray,
    is_linear: bool,
) -> _Fit:
    spectrum, model, covariance = map(dataset_to_host, (spectrum, model, covariance))
    data, shape, error = (a.values.ravel() for a in (spectrum.power, model.power, covariance.error))
    if not len(used := np.flatnonzero(wanted & np.isfinite(data + shape) & (error > 0))):
        raise InputError("no bin in range has a measurement; widen k_range, or remove fewer modes")
    dims = (*spectrum.power.dims, *(f"{dim}_2" for dim in spectrum.power.dims))

    def matrix(name: str) -> np.ndarray:
        values = covariance.get(name, covariance.covariance).transpose(*dims).values
        return values.reshape(len(data), -1)[np.ix_(used, used)]

    samples, null = covariance.attrs["n_samples"], matrix("null_covariance")
    best, spread = amplitude(data[used], shape[used], matrix("covariance"), samples)
    goodness = Goodness.of((data - best * shape)[used], matrix("covariance"), samples, fitted=1)
    significance = np.sign(best) * np.inf
    if (null.diagonal() > 0).all():
        significance = np.divide(*amplitude(data[used], shape[used], null, samples))
    factor, slope = (
        (best, 1.0) if is_linear else (best**0.5, 0.5 / best**0.5) if best > 0 else (np.nan, np.nan)
    )
    fiducial = float(model.get("omega_b", np.nan))
    return _Fit(
        best * shape,
        error,
        best,
        spread,
        significance,
        **vars(goodness),
        omega_b=fiducial * factor,
        omega_b_error=fiducial * slope * spread,
    )
