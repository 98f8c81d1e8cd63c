"""The cells of a periodic box and their Fourier modes, in single precision."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from xska21.core.backend import Array, beside, irfftn, rfftn
from xska21.geometry.modes import unsigned_index


class Mesh:
    """A grid of ``shape`` cells with ``sides`` in Mpc, whose arrays lie beside ``like``."""

    def __init__(self, shape: Sequence[int], sides: Sequence[float], like: Array) -> None:
        self.shape, self.sides, self.like = tuple(shape), tuple(sides), like
        self.count = math.prod(shape)
        self.steps = tuple(side / count for side, count in zip(sides, shape, strict=True))
        self.cell_volume = math.prod(self.steps)
        x, y, z = zip(shape, self.steps, strict=True)
        cycles = np.ix_(np.fft.fftfreq(*x), np.fft.fftfreq(*y), np.fft.rfftfreq(*z))
        #: The wavenumbers along each axis, on the host, shaped to broadcast over the modes.
        self.k = [2 * np.pi * axis for axis in cycles]

    def placed(self, values: np.ndarray | float) -> Array:
        """``values`` in single precision, on the mesh's device."""
        single = np.complex64 if np.iscomplexobj(values) else np.float32
        return beside(np.asarray(values, single), self.like)

    def modes(self, field: Array) -> Array:
        """The modes whose `field` is ``field``."""
        modes = rfftn(field)
        modes *= 1 / self.count
        return modes

    def field(self, modes: Array) -> Array:
        """The sum of ``modes``, which may be overwritten."""
        return irfftn(modes, self.shape)

    def even(self, function: Callable[..., np.ndarray]) -> Array:
        """``function(kx, ky, kz)`` at every mode. It is even in each, so one octant is enough."""
        halves = [abs(k.ravel()[: n // 2 + 1]) for k, n in zip(self.k, self.shape, strict=True)]
        octant = self.placed(function(*np.ix_(*halves)))
        return octant[unsigned_index(self.shape[0])][:, unsigned_index(self.shape[1])]

    @cached_property
    def k_squared(self) -> Array:
        """At every mode."""
        x, y, z = (self.placed(k**2) for k in self.k)
        return x + y + z

    @cached_property
    def gradient(self) -> list[Array]:
        """The factor i k of each axis; zero at Nyquist's wave, whose slope no cell samples."""
        return [
            self.placed(1j * np.where(np.isclose(abs(k) * step, np.pi), 0, k))
            for k, step in zip(self.k, self.steps, strict=True)
        ]

    def over_k_squared(self, modes: Array) -> Array:
        """``modes`` / k², without their mean."""
        inverse = 1 / self.k_squared.clip(1e-20, None)
        inverse[0, 0, 0] = 0
        return modes * inverse

    def low_pass(self, modes: Array, cut: float) -> Array:
        """The field of the ``modes`` up to the wavenumber ``cut``."""
        return self.field(modes * (self.k_squared <= cut**2))
