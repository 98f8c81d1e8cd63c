"""Fitting each spectrum with a curved power law, plus power laws of fixed index.

All such spectra are smooth, so their values at a few nodes say all about them. A spectrum is
reduced to those once, and the iteration then costs the same for any number of channels. The
shapes are nearly degenerate, so they meet only in Gram-Schmidt, never in normal equations.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Self

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from xska21.core.backend import Array, beside, namespace
from xska21.core.block import Block
from xska21.numerics.primitives import weigh
from xska21.numerics.projection import normal_matrices

# Spectra are interpolated between nodes once this power of frequency is taken out.
_FLATTENING = -1.5
_RIDGE = 1e-13
_TINY = 1e-300
# A fit has converged once the next step would lower χ² by less than this.
_TOLERANCE = 1e-4
# Excesses of χ² over the best smooth curve: one that noise explains, and one that it cannot.
_USUAL_COST, _DOUBTFUL_COST = 15.0, 30.0
# The prior of A, in units of the spectrum's rms. Without it, noise draws some fits to where the
# curved law equals a fixed one, and their amplitudes are huge and cancel.
_AMPLITUDE_SPREAD = 3.0
# Other values of β and c to start from, in units of the prior.
_RESTARTS = ((-1.2, 0), (0.7, -0.4), (0.7, 0.4), (1.1, -0.6), (1.7, -0.2), (0, -1), (0, 1))


@dataclass(frozen=True)
class PowerLaws:
    """A exp(βx + cx²) + Σ F exp(γx), for each ``fixed`` γ. ``x`` runs from -h to h.

    ``center`` and ``spread`` are the Gaussian prior of β and c. A spread of zero holds c.
    """

    x: np.ndarray
    fixed: tuple[float, ...]
    center: tuple[float, float]
    spread: tuple[float, float]

    @property
    def free(self) -> int:
        """How many of β and c are fitted."""
        return 1 + (self.spread[1] > 0)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return 1 + self.free + len(self.fixed)

    @cached_property
    def nodes(self) -> np.ndarray:
        """Enough values of x to interpolate the spectra to a part in 10⁹."""
        reach = self.x.max()
        size = next(n for n in count(6) if (1.5 * reach) ** n < 1e-9 * math.factorial(n))
        return reach * legendre.leggauss(size + 2)[0]

    @cached_property
    def design(self) -> np.ndarray:
        """The matrix that takes values at the nodes to values in the channels."""
        at_channels, at_nodes = (
            legendre.legvander(x / self.x.max(), len(self.nodes) - 1)
            * np.exp(_FLATTENING * x)[:, None]
            for x in (self.x, self.nodes)
        )
        return at_channels @ np.linalg.inv(at_nodes)


@dataclass(frozen=True)
class Reduced:
    """Spectra for which χ² of node values m is ``floor + |target - rootᵀ m|²``.

    The last axis of each array is the pixel; ``root`` may have one for all. The prior of A adds
    ``(restraint × A)²``.
    """

    model: PowerLaws
    root: Array
    target: Array
    floor: Array
    freedom: Array
    restraint: Array

    @classmethod
    def of(cls, block: Block, good: Array, model: PowerLaws) -> Self:
        """From the ``good`` values of a block."""
        xp, design = namespace(good), beside(model.design, good)
        weight, weighted = weigh(block.values, good, block.weight, np.zeros(len(good)))
        total = (weighted * xp.where(good, block.values, 0.0)).sum(axis=0)
        weight = weight[:, :1] if block.is_plain() and good.all() else weight
        level = weight.sum(axis=0) / len(model.nodes)
        normal = normal_matrices(design, weight, _RIDGE, xp.where(level > 0, level, 1.0))
        root = xp.ascontiguousarray(xp.linalg.cholesky(normal).transpose(1, 2, 0))
        target = _substitute(root, design.T @ weighted)
        floor = xp.maximum(total - _dot(target, target), _RIDGE * total + _TINY)
        freedom = xp.maximum(good.sum(axis=0) - model.size, 1)
        mean_square = _ratio(total, weight.sum(axis=0))
        restraint = xp.sqrt(_ratio(floor / freedom, mean_square)) / _AMPLITUDE_SPREAD
        return cls(model, root, target, floor, freedom, restraint)

    def __getitem__(self, pixels: Array) -> Self:
        root = self.root if self.root.shape[-1] == 1 else self.root[..., pixels]
        parts = (a[..., pixels] for a in (self.target, self.floor, self.freedom, self.restraint))
        return type(self)(self.model, root, *parts)

    def whitened(self, values: Array) -> Array:
        """``rootᵀ values``."""
        if self.root.shape[-1] == 1:
            return self.root[:, :, 0].T @ values
        return namespace(values).einsum("jip,jp->ip", self.root, values)

    @cached_property
    def fixed(self) -> list[Array]:
        """The whitened shapes of fixed index."""
        shapes = np.exp(np.multiply.outer(self.model.fixed, self.model.nodes))[:, :, None]
        return [(self.root * beside(shape, self.root)[:, None]).sum(axis=0) for shape in shapes]

    def curved(self, slopes: Array) -> list[Array]:
        """The whitened curved power law, and its derivatives by the free ``slopes``, β and c."""
        x = beside(self.model.nodes, slopes)[:, None]
        shape = namespace(x).exp((slopes[0] + slopes[1] * x) * x)
        return [self.whitened(shape * x**power) for power in range(1 + self.model.free)]


@dataclass(frozen=True)
class PowerLawFit:
    """For each pixel: β and c, their errors, and A and each F.

    A fit is ``doubtful`` if some other smooth curve would fit much better.
    """

    slopes: Array
    errors: Array
    amplitudes: Array
    converged: Array
    doubtful: Array


def fit_power_laws(spectra: Reduced, iterations: int) -> PowerLawFit:
    """The most probable parameters, with the noise level unknown.

    The curved law can mimic a fixed one, which makes false minima. So a spectrum that is fitted
    worse than some other smooth curve would fit it starts again from elsewhere.
    """
    xp, model = namespace(spectra.target), spectra.model
    best = _descend(spectra, model.center, iterations)
    for offset in _RESTARTS:
        doubtful = xp.flatnonzero(best.cost > _USUAL_COST)
        if not len(doubtful):
            break
        start = np.add(model.center, np.multiply(offset, model.spread))
        rival = _descend(spectra[doubtful], start, iterations)
        best.take(doubtful, rival, rival.cost < best.cost[doubtful] - 1)
    # Along a curved valley steps can crawl on, with nothing left to fit but noise.
    converged = (best.promise <= _TOLERANCE) | (best.cost < _USUAL_COST)
    amplitudes = _amplitudes(spectra, best)
    return PowerLawFit(best.slopes, best.errors, amplitudes, converged, best.cost > _DOUBTFUL_COST)


def _descend(spectra: Reduced, start: ArrayLike, iterations: int) -> "_Trial":
    """Gauss-Newton in β and c, with the amplitudes projected out."""
    xp, pixels = namespace(spectra.target), spectra.target.shape[1]
    slopes = beside(np.array(start)[:, None], spectra.target) * xp.ones(pixels)
    best, length = _Trial.at(spectra, slopes), xp.ones(pixels)
    for _ in range(iterations):
        active = xp.flatnonzero(best.promise * length > _TOLERANCE)
        if not len(active):
            break
        moved = best.slopes[:, active] + length[active] * best.step[:, active]
        trial = _Trial.at(spectra if len(active) == pixels else spectra[active], moved)
        # The gain beside the promised one says how far along its step the minimum lay.
        promised = best.promise[active] * length[active] * (2 - length[active])
        gain = (best.cost[active] - trial.cost) / promised
        best.take(active, trial, gain > 0)
        factor = xp.where(gain > 0.5, 2.0, xp.where(gain > 0, 0.6, 0.25))
        length[active] = xp.minimum(length[active] * factor, 1.0)
    return replace(best, promise=best.promise * length)


def tangent_fit(spectra: Reduced, slopes: Array) -> Array:
    """The best spectra among the model at ``slopes`` and its derivatives: a linear filter.

    Where the slopes are NaN, it is the best of all the smooth spectra that the nodes describe.
    """
    known = namespace(slopes).isfinite(slopes[0])
    curved = spectra.curved(namespace(slopes).where(known, slopes, _FLATTENING))
    fitted = spectra.target - known * _less(spectra.target, _orthonormal([*spectra.fixed, *curved]))
    upper = spectra.root.transpose(1, 0, 2)
    values = _substitute(upper[::-1, ::-1], fitted[::-1])[::-1]
    return beside(spectra.model.design, values) @ namespace(values).ascontiguousarray(values)


@dataclass(frozen=True)
class _Trial:
    """At ``slopes``: -2 ln(posterior), the next ``step``, and the fall that it ``promise``s."""

    slopes: Array
    amplitude: Array
    cost: Array
    step: Array
    promise: Array
    errors: Array

    @classmethod
    def at(cls, spectra: Reduced, slopes: Array) -> Self:
        xp, model = namespace(slopes), spectra.model
        shape, *derivatives = map(_with_prior_row, spectra.curved(slopes))
        shape[-1] = spectra.restraint
        basis = _orthonormal([*map(_with_prior_row, spectra.fixed), shape])
        rest = _less(_with_prior_row(spectra.target), basis[:-1])
        amplitude = _ratio(_dot(basis[-1], rest), _dot(basis[-1], shape))
        rest = _less(rest, basis[-1:])
        misfit = _dot(rest, rest)
        precision = spectra.freedom / (spectra.floor + misfit)
        # In units of the prior, whose precision is then the identity.
        spread = beside(np.array(model.spread)[:, None], slopes)
        offset = _ratio(slopes - beside(np.array(model.center)[:, None], slopes), spread)
        u, v = (_less(derivatives[n], basis) * (amplitude * spread[n]) for n in (0, -1))
        uu, uv, vv = (precision * _dot(*pair) for pair in ((u, u), (u, v), (v, v)))
        pull = precision * xp.stack([_dot(u, rest), _dot(v, rest)]) - offset
        determinant = 1 + uu + vv + xp.maximum(uu * vv - uv**2, 0.0)
        variance = xp.stack([1 + vv, 1 + uu]) / determinant
        step = variance * pull - uv / determinant * pull[::-1]
        cost = spectra.freedom * xp.log1p(misfit / spectra.floor) + _dot(offset, offset)
        limited = step / xp.maximum(xp.sqrt(_dot(step, step)), 1.0)
        return cls(
            slopes, amplitude, cost, limited * spread, _dot(limited, pull), variance**0.5 * spread
        )

    def take(self, pixels: Array, other: Self, better: Array) -> None:
        """Adopt ``other``, a trial of the given ``pixels``, where it is ``better``."""
        for kept, new in zip(vars(self).values(), vars(other).values(), strict=True):
            kept[..., pixels[better]] = new[..., better]


def _amplitudes(spectra: Reduced, best: _Trial) -> Array:
    rest = spectra.target - best.amplitude * spectra.curved(best.slopes)[0]
    found: list[Array] = []
    for shape, unit in zip(spectra.fixed[::-1], _orthonormal(spectra.fixed)[::-1], strict=True):
        found.insert(0, _ratio(_dot(unit, rest), _dot(unit, shape)))
        rest = rest - found[0] * shape
    return namespace(rest).stack([best.amplitude, *found])


def _with_prior_row(vector: Array) -> Array:
    xp = namespace(vector)
    return xp.vstack([vector, xp.zeros_like(vector[:1])])


def _dot(first: Array, second: Array) -> Array:
    return (first * second).sum(axis=0)


def _ratio(above: Array, below: Array) -> Array:
    return above / namespace(below).where(below == 0, np.inf, below)


def _less(vector: Array, basis: list[Array]) -> Array:
    """``vector`` without its parts along an orthonormal ``basis``."""
    for unit in basis:
        vector = vector - unit * _dot(unit, vector)
    return vector


def _orthonormal(vectors: list[Array]) -> list[Array]:
    basis: list[Array] = []
    for vector in vectors:
        # One pass leaves rounding that is large beside what is left of a nearly parallel shape.
        vector = _less(_less(vector, basis), basis)
        basis.append(_ratio(vector, _dot(vector, vector) ** 0.5))
    return basis


def _substitute(lower: Array, values: Array) -> Array:
    """The solution of a lower triangular system in each pixel."""
    found = values.copy()
    for row in range(len(found)):
        found[row] = (found[row] - _dot(lower[row, :row], found[:row])) / lower[row, row]
    return found
