"""The `fit_amplitude` verb."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.graph import part_of, solve
from xska21.core.units import label, unit_of
from xska21.core.verb import verb
from xska21.numerics.wishart import Goodness, amplitude
from xska21.stats.comparison import (
    comparable,
    in_range,
    is_linear,
    matrix_of,
    omega_b_of,
    used_bins,
)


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
    model, covariance = comparable(spectrum, model, covariance)
    wanted = in_range(spectrum, k_range)
    solution = solve(_fit, spectrum[["power"]], model, covariance, wanted, is_linear(spectrum))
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
    linear: bool,
) -> _Fit:
    spectrum, model, covariance = map(dataset_to_host, (spectrum, model, covariance))
    data, shape, error = (a.values.ravel() for a in (spectrum.power, model.power, covariance.error))
    used = used_bins(spectrum, model, covariance, wanted)
    full, null = (matrix_of(covariance, name, used) for name in ("covariance", "null_covariance"))
    samples = covariance.attrs["n_samples"]
    best, spread = amplitude(data[used], shape[used], full, samples)
    goodness = Goodness.of((data - best * shape)[used], full, samples, fitted=1)
    significance = np.sign(best) * np.inf
    if (null.diagonal() > 0).all():
        significance = np.divide(*amplitude(data[used], shape[used], null, samples))
    return _Fit(
        best * shape,
        error,
        best,
        spread,
        significance,
        **vars(goodness),
        **omega_b_of(model, best, spread, linear),
    )
