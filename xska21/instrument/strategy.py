"""How a telescope moves over its field. Directions are equatorial; times are Unix seconds."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from xska21.core.errors import InputError
from xska21.core.options import Model, Number, Whole, by_name
from xska21.geometry.frames import to_angles, to_vectors
from xska21.instrument.telescope import Telescope
from xska21.numerics.random import stream

_START = 1798761600.0  # 2027-01-01 00:00 UTC
_J2000 = 946728000.0
_TURN_AT_J2000, _SIDEREAL_DAY = 0.7790572732640, 86400 / 1.00273781191135448
_USUAL_ELEVATION, _HEADROOM = 45.0, 3.0

Speed: TypeAlias = Annotated[float, Number("deg / s", above=0)]


@dataclass(frozen=True)
class Field:
    """A range of right ascension, which may pass 360°, and one of declination."""

    ra: tuple[float, float]
    dec: tuple[float, float]

    @classmethod
    def around(cls, directions: np.ndarray, spacing: float) -> Self:
        """The smallest field that holds pixels ``spacing`` radians apart."""
        ra, dec = to_angles(directions)
        ra, half = np.unique(ra), np.degrees(spacing) / 2
        gaps = np.diff(ra, append=ra[0] + 360)
        margin = min(gaps.max() / 2, half / np.cos(np.radians(np.abs(dec).min())))
        start = ra[(gaps.argmax() + 1) % len(ra)] - margin
        return cls(
            (start, start + 360 - gaps.max() + 2 * margin),
            (max(dec.min() - half, -90), min(dec.max() + half, 90)),
        )

    @property
    def width(self) -> float:
        """Degrees of right ascension."""
        return self.ra[1] - self.ra[0]


@dataclass(frozen=True)
class Track:
    """One pass over the field: rising times, and unit vectors to the pointing at each."""

    time: np.ndarray
    direction: np.ndarray

    def __getitem__(self, samples: slice | np.ndarray) -> Self:
        return type(self)(self.time[samples], self.direction[samples])


@runtime_checkable
class Strategy(Protocol):
    """A way of scanning."""

    def passes(self, telescope: Telescope, field: Field, interval: float) -> Iterator[Track]:
        """Endless passes, in order of time, each sampled at multiples of ``interval`` seconds."""


def sidereal_angle(time: Any, telescope: Telescope) -> Any:
    """The right ascension that is on the meridian, in degrees; precession is left out."""
    return 360 * ((_TURN_AT_J2000 + (time - _J2000) / _SIDEREAL_DAY) % 1) + telescope.longitude


def zenith_at(time: np.ndarray, telescope: Telescope) -> np.ndarray:
    """Unit vectors to the zenith."""
    return to_vectors(sidereal_angle(time, telescope), telescope.latitude)


def require_rising(telescope: Telescope, declinations: Any) -> float:
    """The elevation that all ``declinations`` reach, once the dishes are seen to reach it too."""
    worst = max(declinations, key=lambda dec: abs(dec - telescope.latitude))
    highest = 90 - abs(worst - telescope.latitude)
    if highest <= telescope.lowest_elevation:
        limit = "" if highest <= 0 else f" above its limit of {telescope.lowest_elevation:g}°"
        raise InputError(
            f"declination {worst:.1f}° never rises{limit} for {telescope.name}, at latitude "
            f"{telescope.latitude:.1f}°; move the field, or choose another telescope"
        )
    return highest


def _times(
    after: float, start: float, span: float, telescope: Telescope, interval: float
) -> np.ndarray:
    """Samples from when the sidereal angle is next ``start``, until it has grown by ``span``."""
    wait = (start - sidereal_angle(after, telescope)) % 360
    first, last = (after + angle / 360 * _SIDEREAL_DAY for angle in (wait, wait + span))
    return np.arange(first // interval + 1, last // interval + 2) * interval


def _folded(distance: np.ndarray, limits: Any) -> np.ndarray:
    """Where a point is that has gone ``distance`` to and fro between ``limits``."""
    span = limits[1] - limits[0]
    return limits[1] - np.abs(distance % (2 * span) - span)


@dataclass(frozen=True)
class Raster(Model):
    """Sweeps in azimuth at one elevation, as the field rises and as it sets, by turns.

    Parameters
    ----------
    elevation
        In degrees. By default 45, or the nearest at which the whole field can be swept.
    speed
        Degrees on the sky per second.
    schedule
        Seeds where in its sweep each pass starts.
    """

    elevation: Annotated[float | None, Number("deg", above=0, most=89)] = None
    speed: Speed = 5 / 60
    schedule: Annotated[int, Whole()] = 0

    def passes(self, telescope: Telescope, field: Field, interval: float) -> Iterator[Track]:
        """Endless passes; each lasts until the whole field has drifted through the sweep."""
        elevation = self._elevation(telescope, field)
        up, site = np.radians([elevation, telescope.latitude])
        sines = (np.sin(np.radians(field.dec)) - np.sin(site) * np.sin(up)) / np.cos(site)
        limits = np.sort(np.degrees(np.arccos((sines / np.cos(up)).clip(-1, 1))))
        # The sky that is crossed is this many degrees of right ascension east of the meridian.
        lead = to_angles(
            _from_horizon(np.linspace(limits[0], limits[1], 33), elevation, telescope, 0.0)
        )[0]
        span, after = min(field.width + np.ptp(lead), 360), _START
        for number in itertools.count():
            side = -1 if number % 2 else 1
            time = _times(after, field.ra[0] - (side * lead).max(), span, telescope, interval)
            start = stream(self.schedule, "raster", number).uniform(0, 2 * np.ptp(limits))
            azimuth = side * _folded(start + (time - time[0]) * self.speed / np.cos(up), limits)
            angle, after = sidereal_angle(time, telescope), time[-1]
            yield Track(time, _from_horizon(azimuth, elevation, telescope, angle))

    def _elevation(self, telescope: Telescope, field: Field) -> float:
        highest = require_rising(telescope, field.dec)
        circling = max(abs(dec + telescope.latitude) for dec in field.dec) - 90
        lowest = max(circling, telescope.lowest_elevation)
        if lowest >= highest:
            raise InputError(
                "no one elevation crosses the whole field, which comes too near the pole; "
                "use strategy='random'"
            )
        if self.elevation is None:
            room = min(_HEADROOM, (highest - lowest) / 2)
            return float(np.clip(_USUAL_ELEVATION, lowest + room, highest - room))
        if not lowest <= self.elevation <= highest:
            fault = "never rises to" if self.elevation > highest else "cannot be swept at"
            raise InputError(
                f"the whole field {fault} elevation {self.elevation:g}° for {telescope.name}; "
                f"choose one from {lowest:.1f}° to {highest:.1f}°"
            )
        return self.elevation


def _from_horizon(
    azimuth: np.ndarray, elevation: float, telescope: Telescope, sidereal: Any
) -> np.ndarray:
    north, east, up = np.moveaxis(to_vectors(azimuth, elevation), -1, 0)
    site, turn = np.radians(telescope.latitude), np.radians(sidereal)
    meridian, cos, sin = up * np.cos(site) - north * np.sin(site), np.cos(turn), np.sin(turn)
    pole = up * np.sin(site) + north * np.cos(site)
    return np.stack([meridian * cos - east * sin, meridian * sin + east * cos, pole], axis=-1)


@dataclass(frozen=True)
class Random(Model):
    """Straight slews of random length and heading, while the field crosses the meridian.

    Parameters
    ----------
    speed
        Degrees on the sky per second, at the middle of the field.
    schedule
        Seeds the slews.
    """

    speed: Speed = 5 / 60
    schedule: Annotated[int, Whole()] = 0

    def passes(self, telescope: Telescope, field: Field, interval: float) -> Iterator[Track]:
        """Endless passes of four hours or the field's width; they pause while too low."""
        require_rising(telescope, field.dec)
        span, after = max(field.width, 60), _START
        squeeze = np.cos(np.radians(np.mean(field.dec)))
        sides = np.array([field.width * squeeze, np.ptp(field.dec)])
        for number in itertools.count():
            time = _times(after, np.mean(field.ra) - span / 2, span, telescope, interval)
            rng = stream(self.schedule, "random", number)
            east, north = _wander((time - time[0]) * self.speed, sides, rng)
            ra, dec = _folded(east / squeeze, field.ra), _folded(north, field.dec)
            track, after = Track(time, to_vectors(ra, dec)), time[-1]
            height = np.sum(track.direction * zenith_at(time, telescope), axis=-1)
            if (high := height >= np.sin(np.radians(telescope.lowest_elevation))).any():
                yield track[high]


def _wander(distance: np.ndarray, sides: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """A walk on the plane, which covers a rectangle evenly once it is folded into it."""
    shortest = sides.min() / 4
    lengths = rng.uniform(shortest, 4 * shortest, int(distance[-1] / shortest) + 1)
    start = rng.uniform(0, 2 * sides) @ [1, 1j]
    corners = np.cumsum([start, *(lengths * np.exp(2j * np.pi * rng.random(len(lengths))))])
    place = np.interp(distance, np.cumsum([0, *lengths]), corners)
    return [place.real, place.imag]


@dataclass(frozen=True)
class Uniform(Model):
    """No scanning: every pixel gets the same time per solid angle, seen as it transits."""


STRATEGIES: dict[str, type[Model]] = {"raster": Raster, "random": Random, "uniform": Uniform}


def as_strategy(value: Any, name: str) -> Any:
    """The strategy that a name or an instance stands for."""
    return value if isinstance(value, Strategy | Uniform) else by_name(value, STRATEGIES, name)()
