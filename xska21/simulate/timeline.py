"""The samples of a simulated scan, and the tiles in which its arrays are made."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from xska21.core.graph import Solution
from xska21.core.slabs import from_tiles
from xska21.geometry.frames import bearing, to_angles
from xska21.geometry.line import channel_spacing
from xska21.instrument.coverage import Schedule, horizon_angles
from xska21.instrument.response import Response
from xska21.instrument.strategy import Track, zenith_at


@dataclass(frozen=True)
class Timeline:
    """All passes as one ``track``, with their ``lengths``; ascending channels, in ``slabs``."""

    schedule: Schedule
    track: Track
    lengths: tuple[int, ...]
    frequency: np.ndarray
    slabs: tuple[int, ...]

    @classmethod
    def of(
        cls, schedule: Schedule, passes: int | None, frequency: np.ndarray, slabs: tuple[int, ...]
    ) -> "Timeline":
        """So many passes, or else as many as fill the schedule's hours."""
        schedule.telescope.response(frequency)  # refuses channels outside the beam's band
        tracks = list(schedule.tracks(passes))
        time = np.concatenate([track.time for track in tracks])
        whole = Track(time, np.concatenate([track.direction for track in tracks]))
        return cls(schedule, whole, tuple(len(track.time) for track in tracks), frequency, slabs)

    @cached_property
    def width(self) -> np.ndarray:
        """Of each channel, in Hz."""
        return channel_spacing(self.frequency)

    @cached_property
    def relative_noise(self) -> np.ndarray:
        """The rms of a sample over the system temperature, as the mean of two polarisations."""
        return (2 * self.width * self.schedule.interval) ** -0.5

    @cached_property
    def system_temperature(self) -> np.ndarray:
        """(design, channel), with the mean sky."""
        return self.schedule.telescope.system_temperature(self.frequency)

    @cached_property
    def designs(self) -> np.ndarray:
        """For each dish, its design."""
        return self.schedule.telescope.designs

    @cached_property
    def horizon(self) -> tuple[np.ndarray, np.ndarray]:
        """Azimuth and elevation at each sample."""
        return horizon_angles(self.track, self.schedule.telescope)

    @cached_property
    def beams(self) -> np.ndarray:
        """The first of each run of dishes that have the same beam."""
        if self.schedule.telescope.beam.scatter:
            return np.arange(len(self.designs))
        return np.unique(self.designs, return_index=True)[1]

    def response(self, beam: int, channels: slice) -> Response:
        """One of the `beams`."""
        return self.schedule.telescope.dish_response(self.beams[beam], self.frequency[channels])

    def tiles(
        self,
        function: Callable[..., np.ndarray],
        *solutions: Solution,
        count: int | None = None,
        slabs: tuple[int, ...] | None = None,
        dtype: DTypeLike = float,
    ) -> da.Array:
        """(time, dish, channel) from ``function(samples, dishes, channels, *solutions)``.

        A tile is one pass of one dish, in one slab. ``count`` stands for the number of dishes.
        """
        dishes = (1,) * (len(self.designs) if count is None else count)
        return from_tiles(
            function, [self.lengths, dishes, slabs or self.slabs], *solutions, dtype=dtype
        )

    def for_every_dish(self, by_beam: da.Array) -> da.Array:
        """An array of (time, beam, channel), repeated for the dishes that share each beam."""
        counts = np.diff(self.beams, append=len(self.designs))
        if len(counts) == len(self.designs):
            return by_beam
        (time, _, channels), chunks = by_beam.shape, by_beam.chunks
        parts = [
            da.broadcast_to(
                by_beam[:, n : n + 1], (time, count, channels), (chunks[0], 1, chunks[2])
            )
            for n, count in enumerate(counts.tolist())
        ]
        return da.concatenate(parts, axis=1)

    def coords(self) -> dict[str, xr.Variable]:
        """What the telescope was doing at each sample, besides pointing."""
        zenith = zenith_at(self.track.time, self.schedule.telescope)
        angles = dict(zip(("azimuth", "elevation"), self.horizon, strict=True))
        angles["parallactic_angle"] = np.degrees(bearing(self.track.direction, zenith))
        number = np.repeat(range(len(self.lengths)), self.lengths)
        return {name: xr.Variable("time", a, {"units": "deg"}) for name, a in angles.items()} | {
            "scan_number": xr.Variable("time", number, {"units": "1"})
        }

    def pointing(self) -> dict[str, Any]:
        """The times and directions, as `~xska21.scan` takes them."""
        ra, dec = to_angles(self.track.direction)
        return {"time": self.track.time, "ra": ra, "dec": dec}
