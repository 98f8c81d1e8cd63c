"""A survey's time on the sky: sample by sample, and summed in each pixel."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from xska21.core.errors import InputError
from xska21.geometry.canvas import Harmonic
from xska21.geometry.frames import frame_name, rotated, to_angles
from xska21.geometry.grid import Grid
from xska21.instrument.convolution import TURNING_ORDERS, View, turns_of
from xska21.instrument.strategy import Field, Strategy, Track, Uniform, require_rising, zenith_at
from xska21.instrument.telescope import Telescope

_MOST_SAMPLES = 2**28


@dataclass(frozen=True)
class Coverage:
    """The seconds that each dish spends on each pixel, and how its beam is turned there."""

    seconds: np.ndarray
    view: View

    @property
    def blank(self) -> np.ndarray:
        """NaN for each pixel that is never visited, and 1 for the others."""
        return np.where(self.seconds > 0, 1.0, np.nan)


@dataclass(frozen=True)
class Schedule:
    """``hours`` of observing a field, in samples ``interval`` seconds long."""

    telescope: Telescope
    strategy: Strategy | Uniform
    field: Field
    hours: float
    interval: float

    def require_possible(self, grid: Grid) -> None:
        """Raise now, and not in the middle of a computation, if the field cannot be observed."""
        if not isinstance(self.strategy, Uniform):
            next(self.tracks())
        elif frame_name(grid.frame):
            require_rising(self.telescope, [np.clip(self.telescope.latitude, *self.field.dec)])

    def tracks(self, passes: int | None = None) -> Iterator[Track]:
        """So many passes, or else as many as fill the hours; the last of those is cut short."""
        if isinstance(self.strategy, Uniform):
            raise InputError("a uniform survey has no track; give strategy='raster' or 'random'")
        every = self.strategy.passes(self.telescope, self.field, self.interval)
        if passes is not None:
            yield from itertools.islice(every, passes)
            return
        left = max(1, round(self.hours * 3600 / self.interval))
        if left > _MOST_SAMPLES:
            raise InputError(
                f"{self.hours:g} hours are {left:,} samples, over the limit of {_MOST_SAMPLES:,}; "
                "lengthen interval=, or use strategy='uniform'"
            )
        for track in every:
            yield track[:left]
            if (left := left - len(track.time)) <= 0:
                return

    def coverage(self, grid: Grid, surface: Harmonic, turning: bool) -> Coverage:
        """The time in each pixel and, if the beam is ``turning``, its mean turn."""
        frame, pixels = frame_name(grid.frame), len(grid.pixel_area)
        if isinstance(self.strategy, Uniform):
            pole = np.broadcast_to(rotated(np.array([0.0, 0, 1]), "icrs", frame), (pixels, 3))
            turns = turns_of(surface.heading(grid.directions, pole)) if turning else {}
            seconds = self.hours * 3600 * grid.pixel_area / grid.pixel_area.sum()
            return Coverage(seconds, View(turns=turns))
        hits = np.zeros(pixels)
        sums = {order: np.zeros(pixels, complex) for order in TURNING_ORDERS if turning}
        for track in self.tracks():
            pixel = grid.locate(rotated(track.direction, "icrs", frame))
            track, pixel = track[pixel >= 0], pixel[pixel >= 0]
            np.add.at(hits, pixel, 1.0)
            if turning:
                for order, turn in turns_of(surface.heading(*self.aims(track, grid))).items():
                    np.add.at(sums[order], pixel, turn)
        turns = {order: total / np.maximum(hits, 1) for order, total in sums.items()}
        return Coverage(hits * self.interval, View(turns=turns))

    def aims(self, track: Track, grid: Grid) -> list[np.ndarray]:
        """The pointing and the zenith at each sample, in the frame of ``grid``."""
        pair = track.direction, zenith_at(track.time, self.telescope)
        return [rotated(vectors, "icrs", frame_name(grid.frame)) for vectors in pair]


def field_of(grid: Grid) -> Field:
    """The field that holds every pixel. A grid that does not state its frame is equatorial."""
    return Field.around(rotated(grid.directions, frame_name(grid.frame), "icrs"), grid.spacing)


def horizon_angles(track: Track, telescope: Telescope) -> tuple[np.ndarray, np.ndarray]:
    """Azimuth, from north through east, and elevation at each sample, in degrees."""
    up = zenith_at(track.time, telescope)
    turn = np.arctan2(up[:, 1], up[:, 0])
    east = np.stack([-np.sin(turn), np.cos(turn), 0 * turn], axis=-1)
    axes = np.stack([np.cross(up, east), east, up], axis=1)
    return to_angles((axes @ track.direction[:, :, None])[:, :, 0])
