"""The sky and the beam of a forward model. Nothing moves, so every phasor is found once."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.interpolate import CubicSpline

from xska21.core.backend import Array
from xska21.core.errors import InputError
from xska21.core.graph import computed
from xska21.core.visibilities import with_uvw
from xska21.geometry.frames import to_angles
from xska21.inference.priors import LogNormal, Normal
from xska21.instrument import measurement
from xska21.instrument.beam import SPEED_OF_LIGHT
from xska21.instrument.emitters import Pixels, Points
from xska21.instrument.feeds import from_stokes, polarizations_of, share_of
from xska21.instrument.patterns import REACH
from xska21.instrument.prediction import Observer
from xska21.instrument.response import Response

LAYOUT = {
    "flux": (("source",), "Jy"),
    "spectral_index": (("source",), "1"),
    "pixel_factor": (("pixel",), "1"),
    "pixel_index": (("pixel",), "1"),
    "beam_width": ((), "1"),
    "beam_index": ((), "1"),
}

_MOST_PHASORS = 2**26
# In beam widths.
_STEP = 1 / 128
_SKY_WIDTH, _BEAM_WIDTH = 0.2, 0.1


class Beam(NamedTuple):
    """Each emitter's ``angle`` from the axis, as (time, 1, emitter), and the ``fwhm`` in radians.

    A shape that is not Gaussian has the ``pieces`` of a cubic spline: (power, step, frequency).
    """

    angle: Array
    fwhm: Array
    ratio: Array
    pieces: Array
    applies: Array

    def response(self, xp: Any, width: Array, index: Array) -> Array:
        """(time, frequency, emitter)."""
        fwhm = measurement.power_law(width * self.fwhm, index, self.ratio)[:, None]
        if self.pieces is None:
            return xp.where(self.applies, measurement.gaussian_beam(self.angle, fwhm), 1)
        place = xp.minimum(self.angle / fwhm, REACH)
        step = xp.minimum((place / _STEP).astype(int), self.pieces.shape[1] - 1)
        found = 0.0
        for piece in xp.asarray(self.pieces)[:, step, xp.arange(len(fwhm))[:, None]]:
            found = found * (place - step * _STEP) + piece
        return xp.where(self.applies, found, 1)


class View(NamedTuple):
    """Sources and then pixels, which are all emitters.

    The ``phasors`` are (time, frequency, baseline, emitter), and zero for what is not seen.
    ``spectra`` are (frequency, kind, emitter), and ``mixing`` takes kinds to correlations.
    """

    phasors: Array
    spectra: Array
    ratio: Array
    mixing: Array
    beam: Beam | None

    def visibilities(self, xp: Any, given: dict[str, Array]) -> Array:
        """(time, baseline, frequency, polarization), before any gains."""
        level, index = (
            xp.concatenate([given[name] for name in names if name in given])
            for names in (("flux", "pixel_factor"), ("spectral_index", "pixel_index"))
        )
        flux = measurement.power_law(level, index, self.ratio)
        if self.beam is not None:
            flux = flux * self.beam.response(xp, given["beam_width"], given["beam_index"])
        found = measurement.sum_sources(self.phasors, self.spectra * flux[..., None, :])
        return xp.swapaxes(found @ self.mixing, 1, 2)


@dataclass(frozen=True)
class _Emitters:
    """One part of a sky. ``spectra`` has a (frequency, emitter) table for each row of mixing."""

    directions: np.ndarray
    spectra: dict[tuple[complex, ...], np.ndarray]
    reference: np.ndarray
    #: In wavelengths: the longest baseline that sees it.
    finest: float = np.inf
    apparent: bool = False

    @classmethod
    def of_points(cls, sky: Points, ds: xr.Dataset) -> Self:
        shares = sky.flux / np.where(sky.flux[0] == 0, 1, sky.flux[0])
        shares[0], rows = 1, from_stokes(polarizations_of(ds))[sky.lit]
        ones = np.ones((ds.sizes["frequency"], 1))
        spectra = {
            tuple(row): ones * each for row, each in zip(rows, shares, strict=True) if row.any()
        }
        return cls(sky.directions, spectra, sky.reference)

    @classmethod
    def of_pixels(cls, sky: Pixels, ds: xr.Dataset) -> Self:
        flux = sky.values * sky.scale[:, None] * sky.area
        lit, row = flux.any(axis=0), tuple(share_of(sky.polarization, polarizations_of(ds)))
        reference = np.full(lit.sum(), ds.frequency.values.mean())
        return cls(sky.directions[lit], {row: flux[:, lit]}, reference, sky.finest, sky.apparent)


@dataclass(frozen=True)
class Sky:
    """The parts of a sky model, with the default ``priors`` and the ``coords`` of each emitter."""

    emitters: list[_Emitters]
    priors: dict[str, Any]
    coords: dict[str, Any]

    @classmethod
    def of(cls, parts: list[xr.Dataset], ds: xr.Dataset) -> Self:
        """From `parts_of` a sky, for `described` visibilities."""
        points = [Points.of(computed(part)) for part in parts if "SKY" not in part]
        sources = [_Emitters.of_points(each, ds) for each in points]
        pixels = [_Emitters.of_pixels(Pixels.of(computed(p)), ds) for p in parts if "SKY" in p]
        sources, pixels = ([e for e in group if len(e.directions)] for group in (sources, pixels))
        priors, coords = dict[str, Any](), {}
        if not (count := sum(len(each.directions) for each in sources + pixels)):
            raise InputError("the sky model is empty; give it a source, or a pixel that is not 0")
        if count * ds.VISIBILITY.size // ds.sizes["polarization"] > _MOST_PHASORS:
            raise InputError(
                f"times × baselines × channels × sources and pixels is over {_MOST_PHASORS:,}; "
                "average the data, or subtract the sources that need no fit"
            )
        if sources:
            flux = np.concatenate([each.flux[0] for each in points])
            index = np.concatenate([each.index for each in points])
            signed = Normal(flux, _SKY_WIDTH * np.abs(flux))
            priors["flux"] = LogNormal(flux, _SKY_WIDTH) if (flux > 0).all() else signed
            priors["spectral_index"] = Normal(index, _SKY_WIDTH)
        if pixels:
            priors |= {"pixel_factor": LogNormal(1, _SKY_WIDTH), "pixel_index": 0.0}
        if "beam_fwhm" in ds.coords:
            priors |= {"beam_width": LogNormal(1, _BEAM_WIDTH), "beam_index": 0.0}
        for dim, group in (("source", sources), ("pixel", pixels)):
            angles = to_angles(np.vstack([each.directions for each in group])) if group else ()
            for name, values in zip(("ra", "dec"), angles, strict=False):
                coords[f"{dim}_{name}"] = xr.Variable(dim, values, {"units": "deg"})
        return cls(sources + pixels, priors, coords)

    def view(self, ds: xr.Dataset) -> View:
        """As visibilities in memory see it."""
        observer, frequency = Observer.of(ds), ds.frequency.values

        def joined(name: str) -> np.ndarray:
            own = (np.resize(getattr(each, name), len(each.directions)) for each in self.emitters)
            return np.concatenate([*own])

        directions = np.vstack([each.directions for each in self.emitters])
        sizes = {dim: ds.sizes[dim] for dim in ("time", "baseline_id")} | {"uvw_label": 3}
        uvw = np.nan_to_num(with_uvw(ds).UVW.variable.set_dims(sizes).values.astype(float))
        offsets, spans = observer.aim.offsets(directions), np.hypot(uvw[..., :1], uvw[..., 1:2])
        seen = spans <= joined("finest") * SPEED_OF_LIGHT / frequency[-1]
        seen &= observer.aim.is_up(directions)[:, None]
        # A drift scan has n in place of n − 1.
        cosines = offsets + np.array([0, 0, not observer.aim.tracks])
        phasors = np.empty((len(uvw), len(frequency), *seen.shape[1:]), complex)
        for channel, phasor in enumerate(measurement.phasors(uvw, cosines, frequency)):
            phasors[:, channel] = phasor * seen
        rows = [*{row: None for each in self.emitters for row in each.spectra}]
        tables = [
            [
                each.spectra.get(row, np.outer(0 * frequency, each.reference))
                for each in self.emitters
            ]
            for row in rows
        ]
        spectra = np.stack([np.hstack(each) for each in tables], axis=1)
        beam = (
            _beam(observer.beam, offsets, frequency, ~joined("apparent")) if observer.beam else None
        )
        return View(
            phasors, spectra, frequency[:, None] / joined("reference"), np.array(rows), beam
        )


def _beam(beam: Response, offsets: np.ndarray, frequency: np.ndarray, applies: np.ndarray) -> Beam:
    angle, pieces = 2 * np.arcsin(np.linalg.norm(offsets, axis=-1) / 2), None
    if not beam.is_gaussian:
        places = np.arange(0, REACH + _STEP / 2, _STEP)
        profiles = beam.pattern.profile(np.tile(places, (len(frequency), 1)), beam.frequency)
        pieces = CubicSpline(places, profiles.T, bc_type="clamped").c
    ratio = frequency / frequency.mean()
    return Beam(angle[:, None], np.radians(beam.fwhm()), ratio, pieces, applies)
