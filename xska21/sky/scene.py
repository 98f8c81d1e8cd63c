"""What a model of the sky is drawn on, and what it must provide."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from xska21.core.options import Model
from xska21.geometry.canvas import Canvas
from xska21.geometry.frames import frame_name
from xska21.geometry.line import channel_spacing
from xska21.numerics.random import Key, normal_rows

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

#: From some channels to their sky in K: maps of the whole canvas, or complex coefficients.
Layer: TypeAlias = Callable[[slice], np.ndarray]


@dataclass(frozen=True)
class Scene:
    """A canvas, ascending channels, a cosmology, and the start of every random draw's key."""

    canvas: Canvas
    frequency: np.ndarray
    cosmology: "FLRW"
    key: Key

    @property
    def width(self) -> np.ndarray:
        """Of each channel, in Hz."""
        return channel_spacing(self.frequency)

    @property
    def frame(self) -> str | None:
        """The frame of the canvas's directions, if it is stated."""
        return frame_name(self.canvas.grid.frame)

    def gaussian_fields(self, purpose: Key, numbers: slice, power: np.ndarray) -> np.ndarray:
        """Coefficients of some of an endless set of maps that have ``power`` at each multipole."""
        draws = normal_rows((*self.key, *purpose), numbers, 2 * len(self.canvas.ring))
        root = np.sqrt(np.where(self.canvas.multipole > 0, power, 0))[self.canvas.ring]
        return self.canvas.from_white(draws.view(np.complex64) * root)


@dataclass(frozen=True)
class Component(Model):
    """A part of the sky. Subclass it, as a frozen dataclass, to simulate one of your own."""

    def require(self, scene: Scene) -> None:
        """Raise `~xska21.InputError` if the model does not hold in ``scene``. It must be quick."""

    def layer(self, scene: Scene) -> Layer:
        """One realisation. It is called once; what it returns, for each slab, on any worker."""
        raise NotImplementedError


@dataclass(frozen=True)
class Mixture:
    """A `Layer` in which each channel is a sum of the same few ``fields``, and a constant.

    ``spectra`` is (channel, field), and ``mean`` is the first coefficient's own spectrum.
    """

    spectra: np.ndarray
    fields: np.ndarray
    mean: np.ndarray | None = None

    def __call__(self, channels: slice) -> np.ndarray:
        """The maps or coefficients of some channels."""
        total = (self.spectra[channels] @ self.fields.view(np.float64)).view(self.fields.dtype)
        if self.mean is not None:
            total[:, 0] += self.mean[channels]
        return total


def series_terms(x: np.ndarray, power: float = 1.0) -> np.ndarray:
    """(x, n): xⁿ / n!^``power``, for as many n as it takes for the last to be negligible."""
    terms = [np.ones(len(x))]
    while np.abs(terms[-1]).max() > 1e-10:
        terms.append(terms[-1] * x / len(terms) ** power)
    return np.column_stack(terms)
