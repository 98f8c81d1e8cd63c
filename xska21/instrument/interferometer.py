"""An array that correlates its antennas: its layout, primary beam and sensitivity."""

import os
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import xarray as xr
from scipy.constants import Boltzmann
from scipy.interpolate import CubicSpline

from xska21.core.brightness import CMB_TEMPERATURE, galactic_temperature
from xska21.core.errors import InputError
from xska21.core.options import Model, Number, Whole, field_names, require_known
from xska21.core.units import in_units
from xska21.core.visibilities import POSITION, SITE
from xska21.instrument.beam import Beam, require_band
from xska21.instrument.layouts import Layout, layout
from xska21.instrument.record import beam_coords
from xska21.instrument.telescope import Dishes, Telescope, beam_option

#: The built-in arrays.
ARRAYS = ("ska-low-aa4", "ska-low-aastar", "hexagon")

#: In W / m² Hz.
JANSKY = 1e-26
# A station's A_eff / T_sys in m²/K, at the zenith on cold sky.
_SKA_LOW = {50e6: 0.22, 69e6: 0.63, 100e6: 1.28, 150e6: 1.64, 200e6: 1.45, 300e6: 1.18}
_KAROO = (21.4283, -30.7215, 1051.7)
_APERTURE_EFFICIENCY, _RECEIVER_TEMPERATURE = 0.7, 100.0


def _sefd(value: Any, name: str) -> Any:
    return value if callable(value) else Number("Jy", above=0)(value, name)


@dataclass(frozen=True)
class Interferometer(Model):
    """Like antennas that point the same way.

    Parameters
    ----------
    layout
        A `Layout` that has a site and a diameter.
    beam
        The round primary beam: a `Beam`, or the name of a pattern.
    sefd
        Of one feed in Jy, or a function of frequency that gives it. By default that of a dish
        of 70% efficiency, with a receiver of 100 K, on cold sky.
    name
        For the record.
    """

    layout: Annotated[Layout, lambda value, _: layout(value)]
    beam: Annotated[Beam, beam_option] = Beam()
    sefd: Annotated[Any | None, _sefd] = None
    name: Annotated[str, lambda value, _: str(value)] = "the array"

    def __post_init__(self) -> None:
        super().__post_init__()
        if lacking := [key for key in ("site", "diameter") if getattr(self.layout, key) is None]:
            raise InputError(f"the layout does not state its {lacking[0]}; give {lacking[0]}=")
        if self.beam.ellipticity or self.beam.scatter or self.beam.ripple_phase:
            raise InputError("an array's primary beam is round, and the same for every antenna")

    def sensitivity(self, frequency: np.ndarray) -> np.ndarray:
        """The SEFD of one feed in each channel, in Jy."""
        if self.sefd is None:
            area = _APERTURE_EFFICIENCY * np.pi * (self._diameter / 2) ** 2
            system = _RECEIVER_TEMPERATURE + CMB_TEMPERATURE + galactic_temperature(frequency)
            return 2 * Boltzmann * system / area / JANSKY
        sefd = in_units(self.sefd(frequency) if callable(self.sefd) else self.sefd, "Jy", "sefd")
        if sefd.shape not in ((), frequency.shape) or not (np.isfinite(sefd) & (sefd > 0)).all():
            raise InputError("sefd must give one positive value, in Jy, for each frequency")
        return sefd * np.ones(len(frequency))

    def coords(self, frequency: np.ndarray) -> dict[str, xr.Variable]:
        """The coordinates that give its antennas, site and primary beam."""
        assert self.layout.site is not None
        places = zip(POSITION, self.layout.positions.T, strict=True)
        site = zip(SITE, self.layout.site, ("deg", "deg", "m"), strict=True)
        dish = Dishes(1, self._diameter, (frequency.min() / 2, 2 * frequency.max()), 0.0)
        return {
            "antenna_name": xr.Variable("antenna_name", np.array(self.layout.names, object)),
            **{key: xr.Variable("antenna_name", 1 * row, {"units": "m"}) for key, row in places},
            **{key: xr.Variable((), value, {"units": unit}) for key, value, unit in site},
            **beam_coords(Telescope((dish,), 0.0, beam=self.beam), frequency),
        }

    @property
    def _diameter(self) -> float:
        assert self.layout.diameter is not None
        return self.layout.diameter


def ska_low_sefd(frequency: np.ndarray) -> np.ndarray:
    """Of one feed of an SKA-Low station in Jy, at the zenith on cold sky."""
    require_band(frequency, (min(_SKA_LOW), max(_SKA_LOW)), "the sensitivity of SKA-Low")
    curve = CubicSpline(np.log([*_SKA_LOW]), np.log([*_SKA_LOW.values()]))
    return 2 * Boltzmann / np.exp(curve(np.log(frequency))) / JANSKY


def hexagon(side: int = 4, spacing: Any = 14.6) -> Layout:
    """A filled hexagon of dishes in the Karoo, with ``side`` along each edge, that nearly touch."""
    side, spacing = Whole(2)(side, "side"), Number("m", above=0)(spacing, "spacing")
    steps = range(1 - side, side)
    places = [(i + j / 2, j * np.sqrt(0.75)) for j in steps for i in steps if abs(i + j) < side]
    return Layout(spacing * np.array(places), site=_KAROO, diameter=spacing * 14 / 14.6)


#: What `load_array` can change.
ARRAY_OPTIONS = ("site", "diameter", *field_names(Interferometer)[1:])


def is_array(source: Any) -> bool:
    """Whether ``source`` stands for an interferometer, and not for single dishes."""
    if isinstance(source, str | os.PathLike):
        name = str(source).strip().lower()
        return name in ARRAYS or ("." in name and not name.endswith(".toml"))
    return isinstance(source, Interferometer | Layout | np.ndarray)


def load_array(source: Any, /, **changes: Any) -> Interferometer:
    """A built-in array, or one with any `layout`, with any options changed.

    ``source`` is ``"ska-low-aa4"``, ``"ska-low-aastar"``, ``"hexagon"``, an `Interferometer`, or
    what `layout` takes. The options are ``site``, ``diameter`` and those of `Interferometer`.
    """
    require_known(changes, ARRAY_OPTIONS, "option of an array")
    place = {key: changes.pop(key, None) for key in ("site", "diameter")}
    if isinstance(source, Interferometer):
        return replace(source, layout=layout(source.layout, **place), **changes)
    if isinstance(source, str) and source.strip().lower() == "hexagon":
        source, changes = hexagon(), {"name": "hexagon"} | changes
    antennas, station = layout(source, **place), layout("ska-low-aa4")
    # A part of SKA-Low, or its surveyed positions, has the same stations.
    if antennas.site and antennas.diameter and station.site and station.diameter:
        near = np.allclose(antennas.site[:2], station.site[:2], atol=0.5)
        if near and abs(antennas.diameter / station.diameter - 1) < 0.1:
            changes = {"name": "SKA-Low", "sefd": ska_low_sefd} | changes
    return Interferometer(antennas, **changes)
