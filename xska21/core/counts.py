"""The units of data that are not yet calibrated."""

import astropy.units as u

from xska21.core.errors import InputError
from xska21.core.units import parse_unit


def raw_unit(text: str) -> u.UnitBase:
    """The unit that ``text`` names; one that astropy does not know is taken as counts."""
    try:
        return parse_unit(text)
    except InputError:
        return u.count
