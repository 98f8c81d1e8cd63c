"""Preconditioned conjugate gradients, for many systems at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xska21.core.backend import namespace

# Rounding leaves about this share of the first residual's square.
_ROUNDING = 1e-24


@dataclass(frozen=True)
class Solved:
    """The solutions as columns; and for each, the steps that it took and whether they sufficed."""

    values: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray


def conjugate_gradients(
    product: Callable[[np.ndarray], np.ndarray],
    right: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
    goal: np.ndarray | float,
    most: int,
) -> Solved:
    """Solve ``product(x) = right``, where each column has its own semi-definite matrix.

    A column stops when its residual times its preconditioned residual is under its ``goal``, so
    what it becomes does not depend on the others. From then on ``product`` gets zeros for it.
    """
    xp = namespace(right)
    values, residual, iterations = xp.zeros_like(right), right.copy(), xp.zeros(right.shape[1], int)
    direction = precondition(residual)
    size = _dot(residual, direction)
    goal = xp.maximum(goal, _ROUNDING * size)
    for _ in range(most):
        if not (active := size > goal).any():
            break
        image = product(direction * active)
        step = _ratio(size, _dot(direction, image), active)
        values += step * direction
        residual -= step * image
        guess = precondition(residual)
        size, previous = _dot(residual, guess), size
        direction = guess + _ratio(size, previous, active) * direction
        iterations += active
    return Solved(values, iterations, size <= goal)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if first.shape[1] == 1:
        return (first.T @ second)[0]
    return namespace(first).einsum("ij,ij->j", first, second)


def _ratio(above: np.ndarray, below: np.ndarray, active: np.ndarray) -> np.ndarray:
    return above / namespace(above).where(active & (below > 0), below, np.inf)
