"""The `lbfgs` and `nuts` functions."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xska21.core.errors import InputError
from xska21.core.options import require_known
from xska21.core.provenance import with_history
from xska21.inference.gradients.descent import descend
from xska21.inference.gradients.hamiltonian import NUTS
from xska21.inference.gradients.targets import Target
from xska21.inference.optima import Optimum, labelled_optimum
from xska21.inference.spaces import Space

_TAKEN = ("chain", "draw", "parameter", "status", "correlation", "converged", "log_likelihood")


def lbfgs(
    log_likelihood: Callable[..., Any],
    /,
    priors: Mapping[str, Any],
    *,
    args: tuple[Any, ...] = (),
    start: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """The most probable parameters of any likelihood, by L-BFGS. It runs at once.

    Parameters
    ----------
    log_likelihood
        A function, in JAX, of a dict of the parameters and then of ``args``.
    priors
        For each parameter: a `Uniform`, `LogUniform`, `Normal` or `LogNormal`; a tuple of limits;
        or a number, at which it is held. Arrays in a prior give the parameter their shape.
    args
        Arrays, or trees of them. New ones of the same shapes need no compiling.
    start
        Where some parameters begin; by default, at the middle of their priors.

    Returns
    -------
    xarray.Dataset
        Each parameter and its ``_error``, from the curvature; ``log_likelihood`` and
        ``converged``; and the ``status`` and ``correlation`` of each free number.
    """
    return _fitted("lbfgs", log_likelihood, priors, args, start, {})[2]


def nuts(
    log_likelihood: Callable[..., Any],
    /,
    priors: Mapping[str, Any],
    *,
    args: tuple[Any, ...] = (),
    start: Mapping[str, Any] | None = None,
    **options: Any,
) -> xr.DataTree:
    """The posterior of any likelihood, about the mode that `lbfgs` finds. It runs at once.

    Parameters
    ----------
    log_likelihood, priors, args, start
        As for `lbfgs`.
    **options
        Those of `NUTS`, such as ``draws``, ``seed`` and ``checkpoint``.

    Returns
    -------
    xarray.DataTree
        ``posterior``, ``sample_stats``, ``diagnostics`` and ``converged``; and ``best_fit``.
    """
    chains = NUTS.of(options)
    return chains.sample(*_fitted("nuts", log_likelihood, priors, args, start, options))


def _fitted(
    verb: str, function: Any, priors: Any, args: Any, start: Any, options: Mapping[str, Any]
) -> tuple[Target, Optimum, xr.Dataset]:
    if not callable(function) or not isinstance(args, tuple):
        raise InputError(f"{verb} needs a function of the parameters, and args= as a tuple")
    if not isinstance(priors, Mapping) or not priors:
        raise InputError("priors must name each parameter, as {'slope': (0, 1)}")
    if wrong := [name for name in priors if not isinstance(name, str) or name in _TAKEN]:
        raise InputError(f"a parameter cannot be called {wrong[0]!r}; choose another name")
    require_known(start := start or {}, priors, "parameter")
    function = function if isinstance(function, Hashable) else partial(function)
    target = Target(function, args, Space.of(priors))
    optimum = descend(target, target.space.point({k: np.asarray(v) for k, v in start.items()}))
    best, call = labelled_optimum(target.space, optimum), [function, priors]
    return target, optimum, with_history(best, xr.Dataset(), f"inference.{verb}", call, options)
