"""The visibilities of a sky model, one tile at a time: for simulation, calibration and subtraction.

Sources are summed where the data are. Cubes go through ducc0, on the host.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import ducc0
import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.backend import Array, beside, namespace, to_host
from xska21.core.errors import InputError
from xska21.core.graph import Solution, computed, shared, solve
from xska21.core.threads import shares, thread_count
from xska21.core.timing import seconds_of
from xska21.core.visibilities import PAIR, POSITION, antenna_positions, pairs_of
from xska21.core.waterfalls import Tile
from xska21.geometry.gridding import FINEST_SINGLE, degrid
from xska21.instrument import measurement
from xska21.instrument.beam import SPEED_OF_LIGHT
from xska21.instrument.emitters import Pixels, Points
from xska21.instrument.feeds import (
    STOKES,
    from_stokes,
    has_leakage,
    make_powers_real,
    polarizations_of,
    share_of,
)
from xska21.instrument.ionosphere import Screen
from xska21.instrument.record import response_of
from xska21.instrument.response import Response
from xska21.instrument.rotation import Aim

# Metres by which a baseline may differ from the difference of its antennas.
_SAME_BASELINE = 1e-4
# A term of a matrix product costs about this much less than a phasor.
_PRODUCT_GAIN = 12
_PHASORS_AT_ONCE, _MOST_SOURCES = 2**16, 512
_FEW_PIXELS = 16
# Values in a tile; and in a run of times, if a cube's transforms are to be shared between them.
_TILE_VALUES, _RUN_VALUES, _SHARED_TIMES = 2**21, 2**25, 16


@dataclass(frozen=True)
class Observer:
    """All that a prediction needs to know of some visibilities, whose axes ascend."""

    aim: Aim
    seconds: np.ndarray
    frequency: np.ndarray
    beam: Response | None
    #: Each antenna's place, and the two of each baseline; None if the data do not say.
    positions: np.ndarray | None
    pairs: np.ndarray | None
    screen: Screen | None = None

    @classmethod
    def of(cls, ds: xr.Dataset, screen: Screen | None = None) -> Self:
        """That of ``ds``, whose primary beam is in its coordinates if it has one."""
        aim = Aim.of(ds)
        if aim.ground is not None and (aim.projection()[:, 2, 2] <= 0).all():
            raise InputError("the phase centre is below the horizon; check it, the site and times")
        placed = {*PAIR, *POSITION} <= ds.variables.keys()
        positions = antenna_positions(ds) if placed else None
        pairs = np.array(pairs_of(ds)[1:]) if placed else None
        return cls(
            aim, seconds_of(ds), ds.frequency.values, response_of(ds), positions, pairs, screen
        )

    def response(self, offsets: np.ndarray, channels: slice) -> np.ndarray:
        """(time, frequency, source): the primary beam toward offsets (time, source, 3)."""
        if self.beam is None:
            return np.ones((1, 1, 1))
        beam, angle = self.beam[channels], 2 * np.arcsin(np.linalg.norm(offsets, axis=-1) / 2)
        fwhm = np.radians(beam.fwhm())[:, None]
        if beam.is_gaussian:
            return measurement.gaussian_beam(angle[:, None], fwhm)
        return np.stack([beam.pattern.profile(row / fwhm, beam.frequency) for row in angle])

    def tec(self, directions: np.ndarray, times: slice) -> np.ndarray | None:
        """(time, antenna, source) toward ICRS ``directions``, if there is an ionosphere."""
        if self.screen is None or self.positions is None or self.aim.ground is None:
            return None
        local = directions @ self.aim.ground[times].swapaxes(1, 2)
        return self.screen.tec(self.positions, local, self.seconds[times])


@dataclass(frozen=True)
class Predictor:
    """The ``parts`` of a sky model, as an ``observer`` sees them."""

    observer: Observer
    parts: Sequence[Points | Pixels]

    def __call__(self, tile: Tile, polarizations: Sequence[str]) -> Array:
        """(time, row, frequency, polarization) in Jy, for a tile that has ``UVW``."""
        uvw = tile.arrays["UVW"][:, :, 0].astype(float, copy=False)
        xp, matrix, total = namespace(uvw), from_stokes(polarizations), None
        uvw = xp.broadcast_to(uvw, (tile.times.stop - tile.times.start, *uvw.shape[1:]))
        for part in self.parts:
            if isinstance(part, Points):
                found, rows = _sum_points(self.observer, part, uvw, tile), matrix[part.lit]
            else:
                found = _transform(self.observer, part, to_host(uvw), tile)
                rows = share_of(part.polarization, polarizations)[None]
            found, rows = beside(found, uvw), beside(rows, uvw)
            found = found * rows[0] if len(rows) == 1 else found @ rows
            total = found if total is None else xp.add(total, found, out=total)
        if not self.observer.aim.tracks:
            frequency = beside(self.observer.frequency[tile.channels, None], uvw)
            total *= measurement.delay_gain(uvw[..., 2, None, None] / SPEED_OF_LIGHT, frequency)
        if self.observer.pairs is not None:
            make_powers_real(total, self.observer.pairs[:, tile.rows], polarizations)
        return total


def predictor(ds: xr.Dataset, parts: list[xr.Dataset], screen: Screen | None = None) -> Solution:
    """The `Predictor` of some `parts_of` a sky, for ``ds``. A cube is held whole in memory."""
    feeds = {part.attrs.get("polarization", "I") for part in parts} - set(STOKES)
    if feeds and (
        lacking := [n for n in polarizations_of(ds) if n not in feeds and not has_leakage([n])]
    ):
        raise InputError(f"the sky model has no {lacking[0]}; give it that, or Stokes parameters")
    observer, lazy = Observer.of(ds, screen), is_dask_collection(ds)
    found = solve(_predictor, observer, *(parts if lazy else map(computed, parts)))
    return shared(found) if lazy and not is_dask_collection(found) else found


def _predictor(observer: Observer, *parts: xr.Dataset) -> Predictor:
    return Predictor(observer, [(Pixels if "SKY" in part else Points).of(part) for part in parts])


def tile_sizes(ds: xr.Dataset, parts: Sequence[xr.Dataset] = (), cost: int = 1) -> dict[str, Any]:
    """Of tiles that hold every baseline, as fast predictions need; smaller at a higher ``cost``."""
    width = cost * ds.sizes["baseline_id"] * ds.sizes.get("polarization", 1)
    spectra = width * ds.sizes["frequency"]
    times = max(1, _TILE_VALUES // spectra)
    if any("SKY" in part for part in parts):
        times = max(times, min(_SHARED_TIMES, _RUN_VALUES // spectra))
    times = min(times, ds.sizes["time"])
    return {"times": times, "rows": None, "channels": max(1, _TILE_VALUES // (width * times))}


def _sum_points(observer: Observer, sky: Points, uvw: Array, tile: Tile) -> Array:
    """(time, row, frequency, stokes), from batches of times and sources that stay in cache."""
    xp, frequency = namespace(uvw), observer.frequency[tile.channels]
    antennas = _antennas(observer, to_host(uvw), tile.rows)
    places = uvw if antennas is None else beside(antennas, uvw)
    found = xp.zeros((*uvw.shape[:2], len(frequency), len(sky.lit)), complex)
    for run, which in _batches(len(places), places.shape[1], len(sky.directions)):
        times = slice(tile.times.start + run.start, tile.times.start + run.stop)
        aim, directions = observer.aim[times], sky.directions[which]
        offsets = aim.offsets(directions)
        seen = observer.response(offsets, tile.channels) * aim.is_up(directions)[:, None]
        brightness = beside(sky.brightness(frequency, which) * seen[:, :, None], uvw)
        view = places[run], beside(offsets, uvw), frequency, brightness
        if antennas is None:
            assert observer.screen is None
            found[run] += measurement.baseline_visibilities(*view)
        else:
            assert observer.pairs is not None
            (first, second), tec = observer.pairs[:, tile.rows], observer.tec(directions, times)
            tec = None if tec is None else beside(tec, uvw)
            found[run] += measurement.array_visibilities(*view, (first, second), tec)
    return found


def _batches(times: int, places: int, sources: int) -> Iterator[tuple[slice, slice]]:
    width = min(sources, max(_MOST_SOURCES // 8, min(_MOST_SOURCES, _PHASORS_AT_ONCE // places)))
    for run in shares(times, -(-times * places * max(width, 32) // _PHASORS_AT_ONCE)):
        for which in shares(sources, -(-sources // width)) if sources else ():
            yield run, which


def _antennas(observer: Observer, uvw: np.ndarray, rows: slice) -> np.ndarray | None:
    """(time, antenna, 3) whose differences are ``uvw``, in either sign, if that is faster."""
    if observer.positions is None or observer.pairs is None:
        return None
    positions, (first, second) = observer.positions, observer.pairs[:, rows]
    count = len(positions)
    if observer.screen is None and len(first) < count * (1 + count / _PRODUCT_GAIN):
        return None
    # Missing rows hold NaN or zero.
    vectors, known = positions[second] - positions[first], np.abs(uvw).sum(axis=-1) > 0
    uvw, lit = np.where(known[..., None], uvw, 0), known[..., None] * vectors
    turn = np.linalg.pinv(vectors.T @ lit, 1e-15, hermitian=True) @ (vectors.T @ uvw)
    return positions @ turn if np.abs(lit @ turn - uvw).max() < _SAME_BASELINE else None


def _transform(observer: Observer, sky: Pixels, uvw: np.ndarray, tile: Tile) -> np.ndarray:
    """(time, row, frequency, 1). Times that see the same sky share a transform."""
    aim, frequency = observer.aim[tile.times], observer.frequency[tile.channels]
    found = np.zeros((*uvw.shape[:2], len(frequency), 1), complex)
    # A baseline is resolved out in every channel or in none, so that its spectrum has no edge.
    longest = sky.finest * SPEED_OF_LIGHT / observer.frequency[-1]
    wanted = np.hypot(uvw[..., 0], uvw[..., 1]) <= longest
    still = (aim.field == aim.field[0]).all() and all(
        aim[time : time + 1].is_up(sky.directions).all() for time in range(len(uvw))
    )
    for run in shares(len(uvw), 1 if still else len(uvw)):
        if (rows := wanted[run]).any():
            view = aim[run.start : run.start + 1]
            found[run][rows] = _at_once(observer, sky, view, uvw[run][rows], tile.channels)
    if (tec := observer.tec(aim.field[:, 2:], tile.times)) is not None:
        assert observer.pairs is not None
        first, second = observer.pairs[:, tile.rows]
        found[..., 0] *= measurement.ionospheric_gain(tec[:, first] - tec[:, second], frequency)
    return found


def _at_once(
    observer: Observer, sky: Pixels, aim: Aim, uvw: np.ndarray, channels: slice
) -> np.ndarray:
    """(row, frequency, 1) of a sky that does not move."""
    offsets, seen = aim.offsets(sky.directions), sky.area * aim.is_up(sky.directions)[0]
    turned, columns = uvw @ aim.field[0] @ sky.axes.T, []
    for channel in range(channels.start, channels.stop):
        one = slice(channel, channel + 1)
        flux, frequency = sky.values[channel] * sky.scale[channel] * seen, observer.frequency[one]
        flux *= 1.0 if sky.apparent else observer.response(offsets, one)[0, 0]
        if len(lit := np.flatnonzero(flux)) <= _FEW_PIXELS:
            view = uvw, offsets[0, lit], frequency, flux[None, None, lit]
            columns.append(measurement.baseline_visibilities(*view)[:, 0, 0])
        elif sky.field is None:
            columns.append(_scattered(uvw * frequency, offsets[0, lit], flux[lit], sky.accuracy))
        else:
            image = flux.reshape(sky.field.shape).astype(
                float if sky.accuracy < FINEST_SINGLE else "f4"
            )
            column = degrid(turned, frequency, image, sky.field, accuracy=sky.accuracy)[:, 0]
            shift = (turned[:, 2] - uvw[:, 2]) / SPEED_OF_LIGHT
            columns.append(column * measurement.delay_gain(shift, frequency))
    return np.stack(columns, axis=1)[..., None]


def _scattered(
    scaled: np.ndarray, offsets: np.ndarray, flux: np.ndarray, accuracy: float
) -> np.ndarray:
    """The sum over pixels that lie anywhere, by a non-uniform transform of the third type."""
    return ducc0.nufft.experimental.nu2nu(
        points_in=flux.astype(complex),
        coord_in=np.ascontiguousarray(offsets),
        coord_out=2 * np.pi / SPEED_OF_LIGHT * scaled,
        forward=False,
        epsilon=accuracy,
        nthreads=thread_count(),
    )
