"""When, where and on which baselines an interferometer observes."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import dask.array as da
import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from xska21.core.celestial import local_axes
from xska21.core.errors import InputError
from xska21.core.model import LAYOUTS
from xska21.core.options import Model, Number, Seconds, Switch, Whole
from xska21.core.units import checked_frequency
from xska21.core.visibilities import PAIR, PHASE_CENTRE, baseline_vectors
from xska21.core.waterfalls import Tiling
from xska21.geometry.frames import to_angles
from xska21.instrument.feeds import checked_polarizations
from xska21.instrument.interferometer import Interferometer
from xska21.instrument.prediction import tile_sizes
from xska21.instrument.rotation import Aim, ground_axes

_NIGHT = 1798761600.0  # 2027-01-01 00:00 UTC
_DEGREES_PER_SECOND = 360 * 1.00273781191135448 / 86400
_LOWEST_ELEVATION = 10.0


def _channels(value: Any, _: str) -> tuple[float, ...]:
    return tuple(checked_frequency(value).tolist())


def _centre(value: Any, name: str) -> tuple[float, float]:
    ra, dec = Number("deg", pair=True)(value, name)
    return ra % 360, Number("deg", -90, 90)(dec, "the centre's declination, which comes second,")


@dataclass(frozen=True)
class Observation(Model):
    """One unbroken observation of a field.

    Parameters
    ----------
    frequency
        Channel centres; by default 64, from 150 MHz in steps of 125 kHz.
    n_times, interval
        How many samples, and the seconds from each to the next, for which each is integrated.
    hours
        In place of ``n_times`` × ``interval``, the time that sets the noise: as if many nights
        had been averaged.
    centre
        The field's right ascension and declination; by default 0° and the site's latitude.
    start
        Of the first sample, in Unix seconds. By default the field transits half-way through.
    drift
        Let the sky drift past the zenith, and do not track the field.
    min_baseline, max_baseline
        Limits on the length of the baselines that are kept, in metres.
    autos
        Whether to keep autocorrelations.
    polarization
        The correlations, or pseudo-Stokes parameters.
    """

    frequency: Annotated[tuple[float, ...], _channels] = tuple(150e6 + 125e3 * np.arange(64))
    n_times: Annotated[int, Whole(1)] = 8
    interval: Seconds = 10.0
    hours: Annotated[float | None, Number("h", above=0)] = None
    centre: Annotated[tuple[float, float] | None, _centre] = None
    start: Annotated[float | None, Number("s")] = None
    drift: Switch = False
    min_baseline: Annotated[float, Number("m", least=0)] = 0.0
    max_baseline: Annotated[float | None, Number("m", above=0)] = None
    autos: Switch = False
    polarization: Annotated[
        tuple[str, ...], lambda value, _: tuple(checked_polarizations(value))
    ] = ("XX", "YY")

    @property
    def exposure(self) -> float:
        """The seconds behind each sample."""
        return self.interval if self.hours is None else self.hours * 3600 / self.n_times

    def field(self, array: Interferometer) -> tuple[float, float]:
        """The centre of the field."""
        assert array.layout.site is not None
        if self.drift and (self.start is not None or self.centre is not None):
            middle = self._seconds(array).mean(keepdims=True)
            ra, dec = to_angles(ground_axes(middle, array.layout.site)[0, 2])
            return float(ra), float(dec)
        return self.centre or (0.0, array.layout.site[1])

    def labels(self, array: Interferometer) -> xr.Dataset:
        """The coordinates of the visibilities, with ascending channels."""
        frequency, names = np.sort(self.frequency), np.array(array.layout.names, object)
        pairs = self._pairs(array.layout.positions)
        unix = {"units": "s", "format": "unix", "scale": "utc"}
        coords: dict[str, Any] = {
            "time": ("time", self._seconds(array), unix),
            "baseline_id": np.arange(len(pairs)),
            "frequency": ("frequency", frequency, {"units": "Hz"}),
            "polarization": np.array(self.polarization, object),
            "uvw_label": np.array(list("uvw"), object),
            **{key: ("baseline_id", names[ends]) for key, ends in zip(PAIR, pairs.T, strict=True)},
        }
        if not self.drift:
            centre = zip(PHASE_CENTRE, self.field(array), strict=True)
            coords |= {key: ((), angle, {"units": "deg"}) for key, angle in centre}
        ds = xr.Dataset(coords=coords | array.coords(frequency))
        return ds.isel(antenna_name=np.unique(pairs)).assign_attrs(
            telescope_name=array.name, integration_time=self.exposure
        )

    def _seconds(self, array: Interferometer) -> np.ndarray:
        assert array.layout.site is not None
        steps = self.interval * np.arange(self.n_times)
        if self.start is not None:
            return self.start + steps
        meridian = to_angles(ground_axes(np.array([_NIGHT]), array.layout.site)[0, 2])[0]
        wait = ((self.centre or (0.0,))[0] - meridian) % 360 / _DEGREES_PER_SECOND
        return _NIGHT + round(wait) + steps - steps.mean()

    def _pairs(self, positions: np.ndarray) -> np.ndarray:
        pairs = KDTree(positions).query_pairs(self.max_baseline or np.inf, output_type="ndarray")
        lengths = np.linalg.norm(positions[pairs[:, 1]] - positions[pairs[:, 0]], axis=1)
        if not len(pairs := pairs[lengths >= self.min_baseline]):
            raise InputError("no baseline lies between min_baseline and max_baseline, in metres")
        if self.autos:
            pairs = np.vstack([pairs, np.unique(pairs)[:, None] * [1, 1]])
        return pairs[np.lexsort(pairs.T[::-1])]


def projections(labels: xr.Dataset) -> np.ndarray:
    """`Aim.projection`, once the field is seen to stay well above the horizon."""
    turns = Aim.of(labels).projection()
    if (lowest := np.degrees(np.arcsin(turns[:, 2, 2].min().clip(-1, 1)))) < _LOWEST_ELEVATION:
        raise InputError(
            f"the field sinks to an elevation of {lowest:.0f}°, under the limit of "
            f"{_LOWEST_ELEVATION:g}°; move it, or shorten the observation"
        )
    return turns


def blank(labels: xr.Dataset, parts: list[xr.Dataset]) -> xr.Dataset:
    """Lazy ``UVW``, with ``VISIBILITY`` and ``FLAG`` of zero, in the tiles of a prediction."""
    turns = projections(labels)
    dims = (*LAYOUTS["visibilities"][1], "polarization")
    shape = tuple(labels.sizes[dim] for dim in dims)
    ds = labels.assign(VISIBILITY=(dims, np.broadcast_to(np.complex64(0), shape)))
    chunks = Tiling.of(ds, [slice(0, shape[0])], **tile_sizes(ds, parts)).chunks
    uvw = da.from_array(turns, (chunks[0], 3, 3)).map_blocks(
        partial(np.matmul, baseline_vectors(labels)), chunks=(*chunks[:2], 3), meta=turns[:0]
    )
    return labels.assign(
        VISIBILITY=(dims, da.zeros(shape, dtype=np.complex64, chunks=(*chunks, -1))),
        FLAG=(dims, da.zeros(shape, dtype=bool, chunks=(*chunks, -1)), {"units": "1"}),
        UVW=((*dims[:2], "uvw_label"), uvw, {"units": "m"}),
    )


def field_radius(labels: xr.Dataset, centre: tuple[float, float], widths: float) -> float:
    """Degrees from the ``centre`` that hold so many beam ``widths`` around every pointing."""
    strays = Aim.of(labels).field[:, 2] @ local_axes(*centre)[2]
    return float(np.degrees(np.arccos(strays.min().clip(-1, 1))) + widths * labels.beam_fwhm.max())
