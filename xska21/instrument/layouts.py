"""Where the antennas of an array stand: SKA-Low by its design, or any array from a file."""

import dataclasses
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np

from xska21.core.errors import InputError
from xska21.core.options import Model, Number, by_name, require_known
from xska21.core.units import in_units
from xska21.instrument.layout_files import read_layout

_SKA_LOW_SITE, _STATION = (116.764448, -26.824722, 365.0), 38.0
_CORE_RADIUS, _CORE_STATIONS = 500.0, 224
_FIRST_CLUSTER, _LAST_CLUSTER, _WOUND_CLUSTERS = 700.0, 40e3, 9

# Stations in the core, and in each of the sixteen clusters along an arm.
_STAGES = {
    "ska-low-aa4": (_CORE_STATIONS, (6,) * 16),
    "ska-low-aastar": (199, (3, 3, 3, 3, 0, 0, 0, 4, 4, 4, 0, 0, 4, 0, 4, 4)),
}


def _site(value: Any, name: str) -> tuple[float, float, float]:
    if hasattr(value, "geodetic"):
        value = tuple(value.geodetic)
    if not isinstance(value, tuple | list | np.ndarray) or len(value) not in (2, 3):
        raise InputError(f"{name} must be longitude and latitude in degrees, and height in metres")
    longitude, latitude, height = (*value, 0.0)[:3]
    return (
        Number("deg", -360, 360)(longitude, "the site's longitude"),
        Number("deg", -90, 90)(latitude, "the site's latitude, which follows its longitude,"),
        Number("m")(height, "the site's height"),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Layout(Model):
    """The antennas, or stations, of an array.

    Parameters
    ----------
    positions
        (antenna, 3) metres east, north and up from the site. Up may be left out.
    names
        One for each antenna; by default their numbers, padded so that they sort in order.
    site
        Geodetic longitude and latitude in degrees and height in metres, if they are known.
    diameter
        Of an antenna in metres, if it is known.
    """

    positions: np.ndarray
    names: tuple[str, ...] = ()
    site: Annotated[tuple[float, float, float] | None, _site] = None
    diameter: Annotated[float | None, Number("m", above=0)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        positions = in_units(self.positions, "m", "positions")
        if positions.shape[1:] not in [(2,), (3,)] or not np.isfinite(positions).all():
            raise InputError("positions must be finite, with east, north and up for each antenna")
        count = len(positions)
        if count < 2:
            raise InputError(f"an array needs two antennas or more, not {count}")
        names = tuple(map(str, self.names)) or tuple(
            str(number).zfill(len(str(count - 1))) for number in range(count)
        )
        if len(names) != count:
            raise InputError(f"there are {len(names)} names for {count} antennas; match them")
        distinct, counts = np.unique(names, return_counts=True)
        if counts.max() > 1:
            raise InputError(f"two antennas are both named {distinct[counts.argmax()]}; rename one")
        positions = np.pad(positions, [(0, 0), (0, 3 - positions.shape[1])])
        positions.flags.writeable = False
        self._set("positions", positions)
        self._set("names", names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Layout({len(self)} antennas, site={self.site}, diameter={self.diameter})"

    def select(self, names: Iterable[str]) -> Self:
        """The given antennas alone."""
        names, rows = tuple(names), {name: row for row, name in enumerate(self.names)}
        require_known(names, rows, "antenna")
        positions = self.positions[[rows[name] for name in names]]
        return dataclasses.replace(self, positions=positions, names=names)

    def within(self, radius: Any) -> Self:
        """The antennas no more than ``radius`` metres from the median position."""
        offsets = self.positions - np.median(self.positions, axis=0)
        near = np.hypot(*offsets.T[:2]) <= Number("m", above=0)(radius, "radius")
        return self.select(name for name, kept in zip(self.names, near, strict=True) if kept)


def layout(source: Any, /, *, site: Any = None, diameter: Any = None) -> Layout:
    """The layout of an array.

    Parameters
    ----------
    source
        ``"ska-low-aa4"`` or ``"ska-low-aastar"``, which follow the design but are not the surveyed
        positions; a table in a text file, a CASA ``.cfg`` or a simms ``.yaml`` file; (antenna, 3)
        metres east, north and up; or a `Layout`.
    site, diameter
        In place of what the source says, or where it is silent.
    """
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source)):
        path = Path(source).expanduser()
        try:
            source = Layout(**read_layout(path))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    elif isinstance(source, str):
        source = _ska_low(*by_name(source, _STAGES, "layout"))
    elif not isinstance(source, Layout):
        source = Layout(source)
    given = {"site": site, "diameter": diameter}
    return dataclasses.replace(source, **{k: v for k, v in given.items() if v is not None})


def _is_path(name: str) -> bool:
    return bool(Path(name).suffix) or Path(name).expanduser().is_file()


@cache
def _ska_low(in_core: int, in_clusters: tuple[int, ...]) -> Layout:
    """A core a kilometre across, and clusters at geometrically rising radii on three arms.

    The arms wind as logarithmic spirals, and further out run straight.
    """
    draw = np.random.default_rng(0)
    core = _scattered(draw, _CORE_STATIONS, _CORE_RADIUS, 0.7 * _CORE_RADIUS)
    # The stations that come last are the outer ones.
    late = np.argsort(abs(core) * draw.uniform(0.2, 1, len(core)))[in_core:]
    stations = {f"C{n + 1}": place for n, place in enumerate(core) if n not in late}
    for arm, start in {"E": -20, "N": 100, "S": 220}.items():
        for n, radius in enumerate(np.geomspace(_FIRST_CLUSTER, _LAST_CLUSTER, len(in_clusters))):
            centre = radius * np.exp(1j * np.radians(start + 40 * min(n, _WOUND_CLUSTERS)))
            cluster = centre + _scattered(draw, 6, 2 * _STATION, np.inf)[: in_clusters[n]]
            stations |= {f"{arm}{n + 1}-{k + 1}": place for k, place in enumerate(cluster)}
    places = np.array(list(stations.values()))
    return Layout(np.c_[places.real, places.imag], tuple(stations), _SKA_LOW_SITE, _STATION)


def _scattered(draw: np.random.Generator, count: int, radius: float, scale: float) -> np.ndarray:
    """East + i north of stations that do not overlap, in a disc with a Gaussian taper."""
    places = np.empty(0, complex)
    while len(places) < count:
        area, turn, chance = draw.random(3)
        place = radius * np.sqrt(area) * np.exp(2j * np.pi * turn)
        if chance < np.exp(-((abs(place) / scale) ** 2)) and (abs(places - place) > _STATION).all():
            places = np.append(places, place)
    return places
