"""The samples, dishes and channels of a simulated scan."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from xska21.core.slabs import runs_of
from xska21.geometry.frames import bearing, to_angles
from xska21.geometry.line import channel_spacing
from xska21.instrument.coverage import Schedule, horizon_angles
from xska21.instrument.response import Response
from xska21.instrument.strategy import Track, zenith_at


@dataclass(frozen=True)
class Timeline:
    """One ``track``, cut into ``passes``; and ascending channels, cut into ``slabs``."""

    schedule: Schedule
    track: Track
    passes: list[slice]
    frequency: np.ndarray
    slabs: list[slice]

    @classmethod
    def of(
        cls, schedule: Schedule, passes: int | None, frequency: np.ndarray, slabs: tuple[int, ...]
    ) -> Self:
        """So many passes, or else as many as fill the schedule's hours."""
        schedule.telescope.response(frequency)  # refuses channels outside the beam's band
        tracks = list(schedule.tracks(passes))
        time = np.concatenate([track.time for track in tracks])
        whole = Track(time, np.concatenate([track.direction for track in tracks]))
        return cls(
            schedule, whole, runs_of([len(t.time) for t in tracks]), frequency, runs_of(slabs)
        )

    @cached_property
    def width(self) -> np.ndarray:
        """Of each channel, in Hz."""
        return channel_spacing(self.frequency)

    @cached_property
    def relative_noise(self) -> np.ndarray:
        """The rms of a sample over the system temperature, as the mean of two polarisations."""
        return (2 * self.width * self.schedule.interval) ** -0.5

    @cached_property
    def _system_temperature(self) -> np.ndarray:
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

    def beam_of(self, dish: int) -> int:
        """Its place among the `beams`."""
        return int(np.searchsorted(self.beams, dish, "right")) - 1

    def response(self, dish: int, channels: slice) -> Response:
        """The beam of one dish."""
        return self.schedule.telescope.dish_response(dish, self.frequency[channels])

    def rms(self, dish: int) -> np.ndarray:
        """Of a sample in each channel, at the mean system temperature; NaN outside its band."""
        return self._system_temperature[self.designs[dish]] * self.relative_noise

    def band_shares(self, dish: int) -> np.ndarray:
        """The weights that give the mean over its band of a temperature over the system's."""
        shares = np.nan_to_num(1 / self._system_temperature[self.designs[dish]])
        return shares / max(np.count_nonzero(shares), 1)

    def coords(self) -> dict[str, xr.Variable]:
        """What the telescope was doing at each sample, besides pointing."""
        zenith = zenith_at(self.track.time, self.schedule.telescope)
        angles = dict(zip(("azimuth", "elevation"), self.horizon, strict=True))
        angles["parallactic_angle"] = np.degrees(bearing(self.track.direction, zenith))
        number = np.repeat(range(len(self.passes)), [run.stop - run.start for run in self.passes])
        return {name: xr.Variable("time", a, {"units": "deg"}) for name, a in angles.items()} | {
            "scan_number": xr.Variable("time", number, {"units": "1"})
        }

    def pointing(self) -> dict[str, Any]:
        """The times and directions, as `~xska21.scan` takes them."""
        ra, dec = to_angles(self.track.direction)
        return {"time": self.track.time, "ra": ra, "dec": dec}
