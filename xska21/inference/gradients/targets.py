"""A posterior as JAX sees it: fixed code, and arrays that may change without compiling again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from xska21.core.backend import Array
from xska21.core.errors import InputError
from xska21.inference.gradients.extra import library
from xska21.inference.spaces import Axes, Shapes, Space, named


class Code(NamedTuple):
    """``function(parameters, *data)`` is the logarithm of the likelihood."""

    function: Callable[..., Array]
    shapes: Shapes

    def misfit(self, axes: Axes, data: tuple[Any, ...], x: Array) -> Array:
        """Minus the logarithm of the posterior's density in x."""
        xp = library("jax.numpy")
        found = self.function(named(self.shapes, axes.flat(xp, x)), *data)
        if xp.ndim(found) or xp.iscomplexobj(found):
            raise InputError("the log-likelihood must be one real number; sum over the data")
        return xp.sum(axes.stiffness * x**2) / 2 - found


@dataclass(frozen=True)
class Target:
    """A likelihood, the arrays that it takes after the parameters, and their space."""

    function: Callable[..., Array]
    data: tuple[Any, ...]
    space: Space

    def __post_init__(self) -> None:
        if not self.space.size:
            raise InputError("every parameter is held; give one of them a prior that has a width")

    @property
    def code(self) -> Code:
        """The part that is compiled."""
        return Code(self.function, self.space.shapes)
