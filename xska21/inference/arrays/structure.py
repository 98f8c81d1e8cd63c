"""Calibration by least spectral structure.

Foregrounds reach no further in delay than a baseline's own length. The gains are those that leave
least beyond it, whatever the sky and the beam. Each baseline's foreground is linear, and is solved
for exactly at every step, so L-BFGS moves only the gains.

References
----------
Ewall-Wice et al. (2022), ApJ 938, 151.
"""

from typing import Any

import numpy as np
import xarray as xr
from scipy.sparse.linalg import LinearOperator

from xska21.core.backend import Array
from xska21.core.errors import InputError
from xska21.core.options import Number
from xska21.core.provenance import with_history
from xska21.core.visibilities import baseline_vectors
from xska21.inference.arrays.observed import Observed, described, through_gains
from xska21.inference.gradients.descent import descend
from xska21.inference.gradients.extra import compiled, library
from xska21.inference.gradients.targets import Target
from xska21.inference.optima import Curvature, labelled_optimum
from xska21.inference.priors import Normal
from xska21.inference.spaces import Space
from xska21.instrument.beam import SPEED_OF_LIGHT
from xska21.numerics.delays import prolate_root

# The foregrounds' prior over their own variance: so wide that it does not pull on the gains.
_LOOSE = 100.0
_MOST_TERMS, _SAMPLED = 2**27, 64


def least_structure(
    visibilities: xr.Dataset, /, *, buffer: Any = 2e-8, width: float = 0.03, noise: Any = None
) -> xr.Dataset:
    """Gains that make the foregrounds smooth, with no model of the sky. It runs at once.

    Parameters
    ----------
    visibilities
        Flagged data with no large delays left, as after `~xska21.calibrate`. One gain serves all
        their times.
    buffer
        Seconds past each baseline's horizon delay that foregrounds and the beam may reach.
    width
        The prior rms of each gain's amplitude, and of its phase in radians, in each channel.
    noise
        The rms of a visibility, if ``WEIGHT`` is not an inverse variance.

    Returns
    -------
    xarray.Dataset
        ``gain``, for ``calibrate(gains=)``, whose logarithm averages to zero over the band;
        ``converged``; and ``chi_squared_before`` and ``chi_squared``, for each visibility.
    """
    library("jax")
    ds, spread = described(visibilities, "least_structure"), Number(above=0, most=1)(width, "width")
    delays = np.linalg.norm(baseline_vectors(ds), axis=1) / SPEED_OF_LIGHT
    shapes = _shapes(ds, delays + Number("s", least=0, most=1e-5)(buffer, "buffer"))
    data = Observed.of(ds, noise)
    power = np.sum(data.weight * np.abs(data.values) ** 2, axis=2)
    ridge = data.weight.sum(axis=2) / (_LOOSE * power).clip(1e-300) + (power == 0)
    given = data.values, data.weight, shapes, ridge, data.wiring
    shape = len(data.names), ds.sizes["frequency"], len(data.jones), 2
    space = Space.of({"logarithm": Normal(np.zeros(shape), spread)})
    start = np.zeros(space.size)
    optimum = descend(
        Target(_log_likelihood, given, space), start, root=_root(data, shapes, ridge, spread)
    )
    best = labelled_optimum(space, optimum)
    table = data.table(_gains(np, best.logarithm.values)).assign(converged=best.converged)
    before = compiled(_call)(_log_likelihood, space.values(start), *given)
    for name, level in (("chi_squared_before", before), ("chi_squared", optimum.log_likelihood)):
        table[name] = ((), -level / np.count_nonzero(data.weight), {"units": "1"})
    call = {"buffer": buffer, "width": width, "noise": noise}
    return with_history(table.assign_attrs(best.attrs), ds, "inference.least_structure", [], call)


def _shapes(ds: xr.Dataset, delays: np.ndarray) -> np.ndarray:
    """(baseline, frequency, mode): the root of each foreground's correlation, padded with zeros."""
    frequency = ds.frequency.values
    if len(frequency) < 2 or delays.min() * 2 * np.median(np.diff(frequency)) >= 1:
        raise InputError("foregrounds fill every delay of these channels; use narrower ones")
    # To the next nanosecond, so that like baselines share their shapes.
    delays, which = np.unique(np.ceil(delays * 1e9) / 1e9, return_inverse=True)
    count = prolate_root(frequency, delays[-1]).shape[1] + 1
    if ds.VISIBILITY.size * count > _MOST_TERMS:
        raise InputError(
            f"visibilities × foreground modes is over {_MOST_TERMS:,}; "
            "average in time, or leave out the longest baselines"
        )
    roots = [prolate_root(frequency, delay)[:, :count] for delay in delays]
    return np.array([np.pad(root, ((0, 0), (0, count - root.shape[1]))) for root in roots])[which]


def _root(data: Observed, shapes: np.ndarray, ridge: np.ndarray, width: float) -> LinearOperator:
    """That of an average antenna's covariance along the band, were the other gains known."""
    count, total = shapes.shape[1], np.zeros((shapes.shape[1],) * 2)
    spectra = np.argwhere(data.weight.any(axis=2))
    chosen = spectra[np.linspace(0, len(spectra) - 1, _SAMPLED).astype(int)]
    for time, row, column in chosen:
        values, weight = (each[time, row, :, column] for each in (data.values, data.weight))
        weighed = shapes[row] * weight[:, None]
        normal = shapes[row].T @ weighed + ridge[time, row, column] * np.eye(shapes.shape[2])
        left = np.diag(weight) - weighed @ np.linalg.solve(normal, weighed.T)
        total += (values.conj()[:, None] * left * values).real
    total *= 4 * width**2 * len(spectra) / (_SAMPLED * len(data.names) * len(data.jones))
    level = np.eye(count) - 1 / count
    curvature = Curvature.of(np.eye(count) + level @ total @ level)
    root = (curvature.ways * curvature.strengths**-0.5) @ curvature.ways.T

    def times(z: np.ndarray) -> np.ndarray:
        return (root @ z.reshape(len(data.names), count, -1)).ravel()

    return LinearOperator(
        (2 * count * len(data.names) * len(data.jones),) * 2, times, times, dtype=float
    )


def _gains(xp: Any, logarithm: Array) -> Array:
    found = logarithm @ xp.asarray([1, 1j])
    return xp.exp(found - found.mean(axis=1, keepdims=True))


def _log_likelihood(
    given: dict[str, Array], values: Array, weight: Array, shapes: Array, ridge: Array, wiring: Any
) -> Array:
    jax, xp = library("jax"), library("jax.numpy")
    product = through_gains(
        xp.ones(values.shape[1:], complex), _gains(xp, given["logarithm"]), wiring
    )
    # At their own best values, the foregrounds add nothing to the gradient.
    fixed = jax.lax.stop_gradient(product)
    normal = xp.einsum("tbfp,bfm,bfn->tbpmn", weight * xp.abs(fixed) ** 2, shapes, shapes)
    normal += ridge[..., None, None] * xp.eye(shapes.shape[-1])
    right = weight * values * fixed.conj()
    right = xp.einsum("tbfpc,bfm->tbpmc", xp.stack([right.real, right.imag], axis=-1), shapes)
    amplitudes = library("jax.scipy.linalg").cho_solve((xp.linalg.cholesky(normal), True), right)
    foreground = xp.einsum("tbpmc,bfm->tbfpc", amplitudes, shapes) @ xp.asarray([1, 1j])
    residual = values - product * foreground
    misfit = xp.sum(weight * (residual.real**2 + residual.imag**2))
    return -misfit - xp.sum(ridge[..., None, None] * amplitudes**2)


def _call(function: Any, *args: Any) -> Array:
    return function(*args)
