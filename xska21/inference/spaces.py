"""Named parameters as one vector x, in which every prior has about unit variance."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from xska21.core.backend import Array
from xska21.core.errors import InputError
from xska21.inference.priors import Standard, standard_of

#: Each parameter's name and shape, in order.
Shapes: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
#: Each parameter's dimensions and unit.
Layout: TypeAlias = Mapping[str, tuple[tuple[str, ...], str]]


class Axes(NamedTuple):
    """The ``priors`` of every number, and its ``place`` in x: −1 if it is held.

    The other arrays run along x.
    """

    priors: Standard
    place: Array
    stiffness: Array
    low: Array
    high: Array

    def flat(self, xp: Any, x: Array) -> Array:
        """Every number, in NumPy or JAX."""
        offset, scale, is_log, *_ = self.priors
        raw = offset + scale * xp.concatenate([x, xp.zeros(1)])[self.place]
        return xp.where(is_log, xp.exp(xp.where(is_log, raw, 0)), raw)


def named(shapes: Shapes, flat: Array) -> dict[str, Array]:
    """The parameters, from every number."""
    found, start = {}, 0
    for name, shape in shapes:
        found[name] = flat[start : (start := start + math.prod(shape))].reshape(shape)
    return found


@dataclass(frozen=True)
class Space:
    """Parameters with their priors, and the labels of their results."""

    shapes: Shapes
    axes: Axes
    layout: Layout
    coords: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        priors: Mapping[str, Any],
        layout: Layout | None = None,
        sizes: Mapping[str, int] | None = None,
        coords: Mapping[str, Any] | None = None,
    ) -> Self:
        """A parameter that is not in the ``layout`` has no unit, and the shape of its prior."""
        shapes, forms, labels = [], [], {}
        for name, prior in priors.items():
            dims, unit = (layout or {}).get(name, (None, "1"))
            form = standard_of(prior, unit, name)
            shape = np.shape(form.offset) if dims is None else tuple((sizes or {})[d] for d in dims)
            try:
                forms.append([np.broadcast_to(part, shape).ravel() for part in form])
            except ValueError:
                raise InputError(f"the prior of {name} must be one value, or {shape}") from None
            shapes.append((name, shape))
            labels[name] = dims or tuple(f"{name}_dim_{n}" for n in range(len(shape))), unit
        every = Standard(*map(np.concatenate, zip(*forms, strict=True)))
        free = every.scale > 0
        place = np.where(free, np.cumsum(free) - 1, -1)
        limits = (_standardised(every, limit) for limit in (every.least, every.most))
        axes = Axes(every, place, every.stiffness[free], *limits)
        return cls(tuple(shapes), axes, labels, coords or {})

    @property
    def size(self) -> int:
        """How many numbers are free."""
        return len(self.axes.low)

    @property
    def free(self) -> list[str]:
        """The parameters of which any number is free."""
        return [name for name, own in named(self.shapes, self.axes.place >= 0).items() if own.any()]

    def names(self, *, free: bool = True) -> list[str]:
        """Of each number that is free, or else held, such as ``flux[3]``."""
        every = [
            f"{name}{[*index] or ''}" for name, shape in self.shapes for index in np.ndindex(shape)
        ]
        return [name for name, n in zip(every, self.axes.place, strict=True) if (n >= 0) == free]

    def values(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters, which rounding does not take past their limits."""
        priors = self.axes.priors
        return named(self.shapes, self.axes.flat(np, x).clip(priors.least, priors.most))

    def errors(self, x: np.ndarray, widths: np.ndarray) -> dict[str, np.ndarray]:
        """Those of the parameters, from small ``widths`` of x."""
        priors = self.axes.priors
        slope = priors.scale * np.where(priors.is_log, self.axes.flat(np, x), 1)
        return named(self.shapes, slope * np.r_[widths, 0][self.axes.place])

    def point(self, given: Mapping[str, Any]) -> np.ndarray:
        """The x that is nearest to some parameters, with the rest at the middle of their priors."""
        middle = self.values(np.zeros(self.size))
        flat = [np.broadcast_to(given.get(k, v), v.shape).ravel() for k, v in middle.items()]
        return _standardised(self.axes.priors, np.concatenate(flat)).clip(*self.axes[3:])


def _standardised(priors: Standard, values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        raw = np.where(priors.is_log, np.log(values.clip(0)), values)
    free = priors.scale > 0
    return (raw - priors.offset)[free] / priors.scale[free]
