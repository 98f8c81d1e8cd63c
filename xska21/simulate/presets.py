"""The built-in surveys."""

from typing import Any

from xska21.core.errors import InputError
from xska21.core.options import by_name
from xska21.instrument.presets import TELESCOPES, is_file_name
from xska21.instrument.strategy import Raster
from xska21.simulate.design import Survey

_MEERKAT_L_CHANNEL = 856e6 / 4096
_DEEP_BAND = (856e6 + 550.5 * _MEERKAT_L_CHANNEL, 856e6 + 802.5 * _MEERKAT_L_CHANNEL)

_WIDE = {"band": (350e6, 1050e6), "channels": 700, "ra": (0, 360), "dec": (-55, 10), "nside": 128}
_MEDIUM = {
    "band": (950e6, 1410e6),
    "channels": 460,
    "ra": (300, 90),
    "dec": (-50, -10),
    "nside": 256,
}

_DESIGNS: dict[str, dict[str, Any]] = {
    "meerklass-l": {
        **{"band": _DEEP_BAND, "channels": 252, "ra": (330, 360), "dec": (-36, -25)},
        **{"pixel_size": 0.3, "hours": 62},
    },
    "meerklass-uhf": {
        **{"band": (580e6, 1000e6), "channels": 790, "ra": (140, 180), "dec": (-9, 5)},
        **{"pixel_size": 0.4, "hours": 100},
    },
    "ska-mid-band1-aastar": _WIDE | {"hours": 10_000},
    "ska-mid-band1-aa4": _WIDE | {"hours": 10_000},
    "ska-mid-band2-aastar": _MEDIUM | {"hours": 10_000},
    "ska-mid-band2-aa4": _MEDIUM | {"hours": 10_000},
    "fast": {
        **{"band": (1050e6, 1400e6), "channels": 700, "ra": (163, 167), "dec": (25.5, 27.5)},
        **{"pixel_size": 1 / 60, "hours": 200, "strategy": Raster(speed=0.01), "interval": 1},
    },
    "bingo": {
        **{"band": (980e6, 1260e6), "channels": 30, "ra": (0, 360), "dec": (-22.5, -7.5)},
        **{"nside": 256, "hours": 5256},
    },
}

#: The surveys that have a name.
PRESETS = {name: Survey(TELESCOPES[name], **design) for name, design in _DESIGNS.items()}


def preset(name: str | Survey, /, **changes: Any) -> Survey:
    """The design of a built-in survey, with any options changed as by `Survey.but`."""
    if not isinstance(name, Survey):
        if is_file_name(name):
            raise InputError("a TOML file holds a telescope; give it as telescope=, after a preset")
        spelt = name.replace("*", "star").replace("_", "-") if isinstance(name, str) else name
        name = by_name(spelt, PRESETS, "preset")
    return name.but(**changes)
