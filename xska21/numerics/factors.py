"""Weighted least squares for both factors of a low-rank matrix, at a fixed rank."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from xska21.numerics.projection import normal_matrices, solve_normal

_TOLERANCE = 3e-3
_EASY_SWEEPS = 6
_MOST_NEWTON_STEPS = 40
_MOST_INNER_STEPS = 60


class Target:
    """The values to fit, (channel, pixel), and their weights."""

    def __init__(self, values: np.ndarray, weight: np.ndarray) -> None:
        self.values, self.weight, self.weighted = values, weight, weight * values
        self.root, self.count = np.sqrt(weight), int(np.count_nonzero(weight)) or 1


@dataclass(frozen=True)
class Factors:
    """``target.values ≈ mean + basis @ amplitudes``, with an orthonormal basis."""

    target: Target
    mean: np.ndarray
    basis: np.ndarray
    amplitudes: np.ndarray

    @classmethod
    def from_basis(
        cls, target: Target, mean: np.ndarray, basis: np.ndarray, ridge: np.ndarray | float = 0.0
    ) -> Self:
        """With the amplitudes that fit best."""
        projected = basis.T @ target.weighted - (basis * mean).T @ target.weight
        return cls(target, mean, basis, solve_normal(basis, target.weight, projected, ridge))

    @property
    def rank(self) -> int:
        """The number of modes."""
        return self.basis.shape[1]

    @cached_property
    def residual(self) -> np.ndarray:
        """The values less the model, even where they have no weight."""
        model = np.hstack([self.mean, self.basis]) @ self._sources
        return np.subtract(self.target.values, model, out=model)

    @cached_property
    def floor(self) -> float:
        """The mean weighted square of the residual."""
        scaled = self.residual * self.target.root
        return float(np.vdot(scaled, scaled)) / self.target.count

    @property
    def ridge(self) -> np.ndarray:
        """The prior precision of each amplitude, in units of the floor."""
        return self.floor / np.maximum(np.mean(self.amplitudes**2, axis=1), self.floor or 1e-300)

    @cached_property
    def _sources(self) -> np.ndarray:
        return np.vstack([np.ones(self.amplitudes.shape[1]), self.amplitudes])

    def settled(self) -> tuple["Factors", bool]:
        """The result of a few sweeps of alternating least squares, and whether they sufficed."""
        best = self
        for _ in range(_EASY_SWEEPS):
            swept = Factors.from_basis(self.target, best.mean, best.basis, best.ridge)._new_rows()
            if swept.floor >= (1 - _TOLERANCE) * best.floor:
                return min(best, swept, key=lambda factors: factors.floor), True
            best = swept
        return best, False

    def polished(self) -> "Factors":
        """The result of damped Gauss-Newton steps on the basis, the amplitudes being projected out.

        Alternation crawls where parts of the band share few spectra, since the modes of each part
        must then turn together with their amplitudes. These steps turn both at once.
        """
        best, damping = Factors.from_basis(self.target, self.mean, self.basis), 1e-3
        for _ in range(_MOST_NEWTON_STEPS):
            trial = best._newton_step(damping)
            gain = 1 - trial.floor / (best.floor or 1.0)
            best = trial if gain > 0 else best
            if abs(gain) < _TOLERANCE / 10 and damping <= 1e-8:
                break
            damping = max(damping / 30, 1e-12) if gain > -_TOLERANCE / 10 else damping * 100
            if damping > 1:
                break
        return best._new_rows()

    def _new_rows(self) -> "Factors":
        """With the mean and basis that fit best."""
        design = np.linalg.qr(self._sources.T)[0]
        rows = solve_normal(design, self.target.weight.T, (self.target.weighted @ design).T).T
        return self._from_rows(rows, design)

    def _from_rows(self, rows: np.ndarray, design: np.ndarray) -> "Factors":
        """The model ``rows @ design.T``, where the first column of ``design`` is constant."""
        basis, lengths, turn = np.linalg.svd(rows[:, 1:], full_matrices=False)
        amplitudes = (lengths[:, None] * turn) @ design[:, 1:].T
        return Factors(self.target, rows[:, :1] * design[0, 0], basis, amplitudes)

    def _newton_step(self, damping: float) -> "Factors":
        weight, basis = self.target.weight, self.basis
        design, triangle = np.linalg.qr(self._sources.T)
        by_pixel = np.linalg.inv(normal_matrices(basis, weight))
        by_channel = normal_matrices(design, weight.T)
        inverse, shape = np.linalg.inv(by_channel), by_channel.shape[:2]

        def curvature(flat: np.ndarray) -> np.ndarray:
            step = flat.reshape(shape)
            absorbed = by_pixel @ (basis.T @ (weight * (step @ design.T))).T[:, :, None]
            own = (1 + damping) * (by_channel @ step[:, :, None])[:, :, 0]
            return (own - (weight * (basis @ absorbed[:, :, 0].T)) @ design).ravel()

        def precondition(flat: np.ndarray) -> np.ndarray:
            return (inverse @ flat.reshape(*shape, 1)).ravel()

        gradient = ((weight * self.residual) @ design).ravel()
        operator, guide = (
            LinearOperator((gradient.size,) * 2, f, dtype=float) for f in (curvature, precondition)
        )
        step = cg(operator, gradient, M=guide, rtol=1e-4, maxiter=_MOST_INNER_STEPS)[0]
        rows = np.hstack([self.mean, basis]) @ triangle.T + step.reshape(shape)
        moved = self._from_rows(rows, design)
        return Factors.from_basis(self.target, moved.mean, moved.basis)
