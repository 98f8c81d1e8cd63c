"""L-BFGS within the limits of the priors, in coordinates that the curvature makes round."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize

from xska21.core.backend import Array
from xska21.core.errors import InputError
from xska21.inference.gradients.extra import compiled, double_precision, library
from xska21.inference.gradients.targets import Code, Target
from xska21.inference.optima import Curvature, Optimum
from xska21.inference.spaces import Axes

_MOST_FOR_CURVATURE = 2000
_ROUNDS, _STEPS_WHEN_ROUND, _STEPS = 20, 100, 500
# In the logarithm of the posterior: a round that gains less has moved by under 0.05 σ.
_SETTLED = 1e-3
_STEEPEST, _BARRIER = 0.1, 1e12


def descend(target: Target, start: np.ndarray, *, root: Any = None) -> Optimum:
    """The nearest mode. Each round starts afresh from the last one's result.

    With no limits, an operator that is roughly a ``root`` of the covariance may stand for it.
    """
    with double_precision():
        given = library("jax").device_put((target.space.axes, target.data))
    slope, bend = (partial(compiled(f), target.code, *given) for f in (_slope, _bend))
    x, axes, (level, gradient) = start, target.space.axes, slope(start)
    if not (np.isfinite(level) and np.isfinite(gradient).all()):
        raise InputError("the log-likelihood or its gradient is not finite at the start; move that")
    limited, is_small = np.isfinite(axes.low) | np.isfinite(axes.high), root is None
    if is_small and len(x) > _MOST_FOR_CURVATURE:
        root, is_small = sparse.eye_array(len(x)), False
    curvature, converged, steps = None, False, _STEPS_WHEN_ROUND if is_small else _STEPS
    for _ in range(_ROUNDS):
        if is_small:
            curvature = Curvature.of(np.nan_to_num([bend(x, way) for way in np.eye(len(x))]))
            root = curvature.root(limited)
        x, gain, steepest = _round(slope, axes, x, level, root, steps)
        level = level - gain
        if gain < _SETTLED:
            converged = steepest < _STEEPEST or not is_small
            break
    return Optimum(x, curvature, float(axes.stiffness @ x**2 / 2 - level), bool(converged))


def _slope(code: Code, axes: Axes, data: tuple[Any, ...], x: Array) -> tuple[Array, Array]:
    return library("jax").value_and_grad(partial(code.misfit, axes, data))(x)


def _bend(code: Code, axes: Axes, data: tuple[Any, ...], x: Array, way: Array) -> Array:
    jax = library("jax")
    return jax.jvp(jax.grad(partial(code.misfit, axes, data)), (x,), (way,))[1]


def _round(
    slope: Callable[..., Any], axes: Axes, x: np.ndarray, level: float, root: Any, steps: int
) -> tuple[np.ndarray, float, float]:
    """Where it ends, by how much the misfit fell, and the steepest way that is left open."""

    def misfit(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = slope((x + root @ z).clip(axes.low, axes.high))
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return _BARRIER, 0 * z
        return float(value - level), root.T @ gradient

    scale = root.diagonal() if isinstance(root, np.ndarray) else 1
    low, high = (axes.low - x) / scale, (axes.high - x) / scale
    options = {"maxiter": steps, "maxcor": 20, "ftol": 1e-12, "gtol": 1e-4}
    found = minimize(
        misfit, 0 * x, jac=True, method="L-BFGS-B", bounds=Bounds(low, high), options=options
    )
    steepest = np.abs((found.x - found.jac).clip(low, high) - found.x).max()
    return (x + root @ found.x).clip(axes.low, axes.high), -found.fun, steepest
