"""The cells of a periodic box and their Fourier modes, in single precision."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import ducc0
import numpy as np

from xska21.core.backend import Array, beside, irfftn, on_host, rfftn
from xska21.core.compiled import kernel
from xska21.core.threads import thread_count
from xska21.geometry.modes import unsigned_index

_WORTH_THREADS = 2**17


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

    def low_passes(self, modes: Array, cuts: Sequence[float]) -> Iterator[Array]:
        """The field of the ``modes`` up to each wavenumber of ``cuts``; each may reuse the last."""
        if not on_host(modes):
            yield from (self.field(modes * (self.k_squared <= cut**2)) for cut in cuts)
            return
        # Most modes are zero at most cuts, and rows of zeros need no transform.
        work, field = np.empty_like(modes), np.empty(self.shape, np.float32)
        threads = thread_count() if self.count > _WORTH_THREADS else 1
        for cut in cuts:
            _keep_within(modes, self.k_squared, np.float32(cut**2), work)
            up, along = (np.count_nonzero((k >= 0) & (k <= cut * 1.001)) for k in self.k[1:])
            held = work[..., :along]
            is_sparse = 2 * up < self.shape[1]
            for rows in (held[:, :up], held[:, -up:]) if is_sparse else (held,):
                ducc0.fft.c2c(rows, [0], False, out=rows, nthreads=threads)
            ducc0.fft.c2c(held, [1], False, out=held, nthreads=threads)
            yield ducc0.fft.c2r(work, [2], self.shape[2], False, out=field, nthreads=threads)


@kernel
def _keep_within(modes: np.ndarray, k_squared: np.ndarray, most: float, out: np.ndarray) -> None:
    out[...] = 0
    for i in range(modes.shape[0]):
        for j in range(modes.shape[1]):
            for k in range(modes.shape[2]):
                if k_squared[i, j, k] > most:
                    break
                out[i, j, k] = modes[i, j, k]
