"""The methods of `deconvolve`. They differ only in their scales and their spectral terms."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from xska21.core.errors import InputError
from xska21.core.options import Model, Number, Positive, Whole
from xska21.core.registry import Registry
from xska21.core.units import in_units
from xska21.mapmaking.imaging.minor import Pursuit, Scale

_SCALES = (0.0, 2.0, 4.0, 8.0, 16.0, 32.0)
# One round cleans down to this share of its peak: with one scale, and with several.
_ROUND = {False: 0.15, True: 0.45}
# Minor cycles go this far under a threshold, so that the next major cycle finds it met.
_OVERSHOOT = 0.85
# What is never cleaned, over the first peak; and the rise in the peak that shows divergence.
_FAINTEST, _DIVERGED = 1e-5, 2.0
_RMS_PER_MEDIAN, _NOISE_PIXELS = 1.4826, 2**15


@dataclass(frozen=True)
class Residual:
    """Some planes, none empty, in flux per beam."""

    images: np.ndarray
    #: The transforms of their PSFs on twice the field, in the order of ``numpy.fft.rfft2``.
    sampling: np.ndarray
    frequency: np.ndarray
    weight: np.ndarray
    #: The FWHM of the beam in pixels, along y and x.
    width: np.ndarray


@dataclass(frozen=True)
class Progress:
    """How far the cleaning of those planes has come. ``model`` is the flux in each pixel."""

    model: np.ndarray
    iterations: int = 0
    converged: bool = False
    #: The method's own.
    memory: Any = None


@runtime_checkable
class Deconvolver(Protocol):
    """A way to find a model of the sky. It sees all the channels if ``joined``, or else one."""

    joined: ClassVar[bool]

    def improve(self, residual: Residual, progress: Progress, depth: float) -> Progress:
        """The progress once the peak is down to a share ``depth``; with 1, only the verdict.

        It is finished when it adds no ``iterations``.
        """


#: The methods that `deconvolve` knows by name.
DECONVOLVERS: Registry[Deconvolver] = Registry("deconvolve", Deconvolver)


def _flux(value: Any, name: str) -> float:
    per_beam = "beam" in str(getattr(value, "unit", value))
    return Number("Jy / beam" if per_beam else "Jy", above=0)(value, name)


def _scales(value: Any, name: str) -> tuple[float, ...]:
    sizes = np.unique(in_units(value, "", name))
    if not len(sizes) or not np.all((sizes >= 0) & np.isfinite(sizes)):
        raise InputError(f"{name} must be widths in beams, none negative, as in (0, 2, 6)")
    return tuple(sizes.tolist())


@DECONVOLVERS.register("hogbom")
@dataclass(frozen=True, kw_only=True)
class Hogbom(Model):
    """Point components in each channel on its own (Högbom 1974).

    Parameters
    ----------
    sigma
        Clean every peak over so many times the residual's robust rms, and then the same pixels
        down to that rms.
    threshold
        In place of that, the Jy/beam at which to stop.
    gain
        The share of a peak that one iteration takes.
    max_iterations
        For each channel, or for all if they are cleaned together.
    """

    joined: ClassVar[bool] = False

    sigma: Positive = 5.0
    threshold: Annotated[float | None, _flux] = None
    gain: Annotated[float, Number(above=0, most=1)] = 0.1
    max_iterations: Annotated[int, Whole(0)] = 100_000

    def widths(self) -> tuple[float, ...]:
        """Of the components, in beams."""
        return (0.0,)

    def spectra(self, residual: Residual) -> np.ndarray:
        """(plane, term): the shapes that a component's spectrum may take."""
        return np.ones((1, 1))

    def improve(self, residual: Residual, progress: Progress, depth: float) -> Progress:
        """The progress once the peak is down to a share ``depth``, or to the threshold."""
        first, lowest, used = progress.memory or (0.0, np.inf, None)
        pursuit, shapes = self._pursuit(residual, used)
        peak = pursuit.look(*(limits := self._limits(pursuit, first)))
        start, first, floor, count = peak, first or peak, depth * peak, progress.iterations
        while floor < peak < _DIVERGED * lowest and count < self.max_iterations:
            share, least = _ROUND[len(pursuit.scales) > 1], max(floor, limits[1]) * _OVERSHOOT
            lowest = min(lowest, max(peak, limits[0]))
            count += pursuit.take(share, least, self.gain, self.max_iterations - count)
            peak = pursuit.look(*(limits := self._limits(pursuit, first)))
        if count == progress.iterations:
            return replace(progress, converged=not peak)
        model = progress.model + np.tensordot(shapes, pursuit.model, 1)
        return Progress(model, count, not peak, (first, max(lowest, start), pursuit.used))

    def _pursuit(self, residual: Residual, used: np.ndarray | None) -> tuple[Pursuit, np.ndarray]:
        root = np.sqrt(residual.weight / residual.weight.sum())[:, None]
        shapes = np.linalg.qr(root * self.spectra(residual))[0] / root
        duals, shapes = (a.astype(residual.images.dtype) for a in (shapes * root**2, shapes))
        sampling = np.tensordot(duals.T[:, None] * shapes.T, residual.sampling, 1)
        scales = [Scale(beams, residual.width, sampling) for beams in self.widths()]
        scales = [scale for scale in scales if not scale.beams or scale.is_useful()]
        if not scales:
            raise InputError("the array sees none of the scales in this map; add 0 to scales=")
        return Pursuit(np.tensordot(duals.T, residual.images, 1), sampling, scales, used), shapes

    def _limits(self, pursuit: Pursuit, first: float) -> tuple[float, float]:
        """For a new component, and for one that there is already."""
        if self.threshold is not None:
            return self.threshold, self.threshold
        image = pursuit.residual[0]
        step = math.ceil(math.sqrt(image.size / _NOISE_PIXELS))
        rms = _RMS_PER_MEDIAN * float(np.median(np.abs(image[::step, ::step])))
        deep = min(math.sqrt(len(pursuit.residual)), self.sigma)
        return max(self.sigma * rms, _FAINTEST * first), max(deep * rms, _FAINTEST * first)


@DECONVOLVERS.register("multiscale")
@dataclass(frozen=True, kw_only=True)
class MultiScale(Hogbom):
    """Gaussian components of several widths (Cornwell 2008), with the options of `Hogbom`.

    Parameters
    ----------
    scales
        Their FWHMs in beams. Those that the array hardly sees, or the map cannot hold, are dropped.
    """

    scales: Annotated[tuple[float, ...], _scales] = _SCALES

    def widths(self) -> tuple[float, ...]:
        """Of the components, in beams."""
        return self.scales


@DECONVOLVERS.register("multifrequency")
@dataclass(frozen=True, kw_only=True)
class MultiFrequency(MultiScale):
    """All channels together, with smooth spectra; it has the options of `MultiScale`.

    Thresholds apply to the weighted mean of the channels. What is not smooth stays in the residual.

    Parameters
    ----------
    terms
        Of each component's polynomial in the logarithm of frequency.
    """

    joined: ClassVar[bool] = True

    terms: Annotated[int, Whole(1)] = 3

    def spectra(self, residual: Residual) -> np.ndarray:
        """(plane, term): the shapes that a component's spectrum may take."""
        along = np.log(residual.frequency / residual.frequency.mean())
        along /= np.abs(along).max() or 1.0
        return np.polynomial.legendre.legvander(along, min(self.terms, len(along)) - 1)
