"""Between visibilities and images, by ducc0's w-gridder (Arras et al. 2021, A&A 646, A58).

It runs on the host: both functions copy their arguments there, and return NumPy arrays. Images
have axes (y, x), with x to the east, and V = Σ S exp(+2πi (u l + v m + w (n − 1)) / λ).
"""

from dataclasses import dataclass
from typing import Any

import ducc0
import numpy as np
from scipy.constants import speed_of_light

from xska21.core.backend import Array, to_host
from xska21.core.threads import thread_count

#: Single precision can be no more accurate than this.
FINEST_SINGLE = 2e-5

_FEWEST_PIXELS = 32


@dataclass(frozen=True, eq=False)
class Field:
    """Pixels in direction cosines, each pair as (y, x). Pixel ``shape // 2`` is at ``centre``."""

    shape: tuple[int, int]
    step: tuple[float, float]
    centre: tuple[float, float] = (0.0, 0.0)
    #: For a grid that is only roughly so, the (l, m, n − 1) of each pixel. That is slower.
    points: np.ndarray | None = None

    def doubled(self) -> "Field":
        """Every offset between two of its pixels."""
        return Field((2 * self.shape[0], 2 * self.shape[1]), self.step)

    def cosines(self) -> tuple[np.ndarray, np.ndarray]:
        """The m of each row as a column, and the l of each column."""
        north, east = (
            centre + step * (np.arange(size) - size // 2)
            for size, step, centre in zip(self.shape, self.step, self.centre, strict=True)
        )
        return north[:, None], east


def grid(
    uvw: Array,
    frequency: Array,
    values: Array,
    field: Field,
    *,
    weight: Array = None,
    accuracy: float = 1e-6,
    w_term: bool = True,
) -> np.ndarray:
    """The real part of Σ weight V exp(−2πi (u l + v m + w (n − 1)) / λ) in each pixel.

    ``uvw`` is (row, 3) in metres; ``values`` and ``weight`` are (row, frequency), and values of
    zero cost nothing. The image is in single precision if they are and ``accuracy`` allows.
    """
    values = _at_precision(values, np.complex64, accuracy)
    real = values.real.dtype
    if field.points is not None:
        values = (values if weight is None else values * to_host(weight)).ravel()
        image = _scattered(values, _waves(uvw, frequency), field.points, accuracy, forward=True)
        return image.real.astype(real).reshape(field.shape)
    shape, inner = _padding(field)
    image = ducc0.wgridder.vis2dirty(
        vis=values,
        wgt=None if weight is None else np.ascontiguousarray(to_host(weight), real),
        dirty=np.empty(shape, real),
        **_shared(uvw, frequency, field, accuracy, w_term),
    )
    return image[inner]


def degrid(
    uvw: Array,
    frequency: Array,
    image: Array,
    field: Field,
    *,
    accuracy: float = 1e-6,
    w_term: bool = True,
) -> np.ndarray:
    """The (row, frequency) visibilities of an image of the flux in each pixel: `grid`'s adjoint."""
    image = _at_precision(image, np.float32, accuracy)
    if field.points is not None:
        waves = _waves(uvw, frequency)
        values = _scattered(image.ravel(), field.points, waves, accuracy, forward=False)
        return values.reshape(len(uvw), -1)
    shape, inner = _padding(field)
    if shape != image.shape:
        image, given = np.zeros(shape, image.dtype), image
        image[inner] = given
    return ducc0.wgridder.dirty2vis(dirty=image, **_shared(uvw, frequency, field, accuracy, w_term))


def _waves(uvw: Array, frequency: Array) -> np.ndarray:
    """(sample, 3) radians of phase for each unit of direction cosine."""
    wavenumber = 2 * np.pi * np.atleast_1d(frequency)[:, None] / speed_of_light
    return (to_host(uvw)[:, None] * wavenumber).reshape(-1, 3)


def _scattered(
    values: np.ndarray, given: np.ndarray, wanted: np.ndarray, accuracy: float, *, forward: bool
) -> np.ndarray:
    return ducc0.nufft.experimental.nu2nu(
        points_in=values.astype(complex),
        coord_in=given,
        coord_out=wanted,
        forward=forward,
        epsilon=accuracy,
        nthreads=thread_count(),
    )


def _at_precision(array: Array, single: type, accuracy: float) -> np.ndarray:
    coarse = accuracy >= FINEST_SINGLE and np.can_cast(array.dtype, single)
    return np.ascontiguousarray(to_host(array), single if coarse else np.result_type(single, float))


def _padding(field: Field) -> tuple[tuple[int, ...], tuple[slice, ...]]:
    """A shape that ducc0 takes, and where the field lies in it."""
    shape = tuple(max(size + size % 2, _FEWEST_PIXELS) for size in field.shape)
    starts = (whole // 2 - size // 2 for whole, size in zip(shape, field.shape, strict=True))
    return shape, tuple(slice(s, s + size) for s, size in zip(starts, field.shape, strict=True))


def _shared(
    uvw: Array, frequency: Array, field: Field, accuracy: float, w_term: bool
) -> dict[str, Any]:
    # ducc0's first axis is our y, and its u and v have the opposite sign to ours.
    return {
        "uvw": to_host(uvw) @ np.array([[0.0, -1, 0], [-1, 0, 0], [0, 0, 1]]),
        "freq": np.ascontiguousarray(np.atleast_1d(frequency), float),
        "pixsize_x": field.step[0],
        "pixsize_y": field.step[1],
        "center_x": field.centre[0],
        "center_y": field.centre[1],
        "epsilon": accuracy,
        "do_wgridding": w_term,
        "divide_by_n": False,
        "nthreads": thread_count(),
    }
