"""What kernels see of a cube: plain arrays, and the one definition of "missing"."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xska21.core.backend import Array, namespace


@dataclass(frozen=True)
class Block:
    """Values with their weights and flags, which broadcast against them.

    In a block of spectra every array has axes (frequency, pixel), and ``position`` numbers the
    pixels in a way that depends on neither chunks nor axis order.
    """

    values: Array
    weight: Array = None
    flag: Array = None
    position: Any = None

    def good(self) -> Array:
        """True where the value is finite, unflagged and has positive, finite weight."""
        return self.passes(namespace(self.values).isfinite(self.values))

    def passes(self, good: Array) -> Array:
        """``good``, less what the flags and weights rule out."""
        if self.flag is not None:
            good = good & ~self.flag
        if self.weight is not None:
            good = good & ((self.weight > 0) & (self.weight < np.inf))
        return good

    def weights(self) -> Array:
        """The float64 weight of every value: zero where it is missing."""
        good = self.good()
        if self.weight is None:
            return good.astype(np.float64)
        return namespace(good).where(good, self.weight.astype(np.float64, copy=False), 0.0)

    def is_plain(self) -> bool:
        """Whether nothing is flagged and no weight varies from pixel to pixel. NaNs may remain."""
        if self.flag is not None and self.flag.any():
            return False
        weight = self.weight
        return weight is None or (
            weight.shape[-1] == 1 and bool(((weight > 0) & (weight < np.inf)).all())
        )

    def __getitem__(self, pixels: slice | Array) -> Self:
        """The given pixels; a slice of them keeps its positions."""

        def pick(array: Array | None) -> Array | None:
            if array is None or array.shape[-1] < self.values.shape[-1]:
                return array
            return array[..., pixels]

        position = pick(self.position) if isinstance(pixels, slice) else None
        return type(self)(pick(self.values), pick(self.weight), pick(self.flag), position)

    def mean(self, axes: tuple[int, ...]) -> Array:
        """The weighted mean of the good values over ``axes``, which are kept; zero with none."""
        xp, weights = namespace(self.values), self.weights()
        total = (xp.where(weights > 0, self.values, 0) * weights).sum(axes, keepdims=True)
        count = xp.maximum(weights.sum(axes, keepdims=True), np.finfo(float).tiny)
        return (total / count).astype(self.values.dtype)
