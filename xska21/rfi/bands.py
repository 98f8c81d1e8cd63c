"""Flagging the bands of known transmitters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import xarray as xr

from xska21.core.backend import beside
from xska21.core.errors import InputError
from xska21.core.model import CUBES, WATERFALLS, Kind, good_values
from xska21.core.options import Model, Number, by_name
from xska21.core.units import checked_frequency
from xska21.rfi.method import METHODS

#: The bands of each transmitter, in MHz.
TRANSMITTERS: dict[str, list[tuple[float, float]]] = {
    "fm": [(87.5, 108)],
    "orbcomm": [(137, 138)],
    "gsm": [(900, 915), (925, 960)],
    "gps": [(1166, 1186), (1217, 1237), (1375, 1387), (1565, 1585)],
    "galileo": [(1191, 1217), (1260, 1300)],
    "glonass": [(1242, 1249), (1592, 1610)],
    "inmarsat": [(1526, 1554)],
    "iridium": [(1616, 1626)],
}


def _limits(bands: Any, name: str) -> tuple[tuple[float, float], ...]:
    """The lowest and highest frequency of each band, in Hz."""
    given: Any = [bands] if isinstance(bands, str) else bands
    if not (isinstance(given, Sequence) and given):
        raise InputError(f"{name} must be a list of transmitters' names or of (low, high) pairs")
    found = []
    for band in given:
        if isinstance(band, str):
            pairs = by_name(band, TRANSMITTERS, "transmitter")
            found += [(1e6 * low, 1e6 * high) for low, high in pairs]
        else:
            low, high = sorted(Number("Hz", pair=True)(band, "each band"))
            checked_frequency([high])
            found.append((low, high))
    return tuple(found)


@METHODS.register("bands")
@dataclass(frozen=True)
class Bands(Model):
    """Flag every channel that overlaps a transmitter's band, whatever it holds.

    Parameters
    ----------
    bands
        Names from `TRANSMITTERS`, by default all of them, or ``(low, high)`` frequencies.
    margin
        How far beyond each band to flag.
    """

    kinds: ClassVar[tuple[Kind, ...]] = (*CUBES, *WATERFALLS)
    bands: Annotated[Any, _limits] = tuple(TRANSMITTERS)
    margin: Annotated[float, Number("Hz", least=0)] = 0.0

    def flag(self, data: xr.Dataset) -> xr.Dataset:
        """``data`` with a ``FLAG`` for every value."""
        frequency, good = data.frequency.values, good_values(data)
        steps = np.diff(np.sort(frequency))
        reach = self.margin + (np.median(steps) / 2 if len(steps) else 0.0)
        low, high = np.array(self.bands).T[:, :, None]
        inside = ((frequency + reach > low) & (frequency - reach < high)).any(axis=0)
        return data.assign(FLAG=~good | xr.Variable("frequency", beside(inside, good.data)))
