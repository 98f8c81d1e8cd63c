"""Sums of visibilities that carry their weights."""

from xska21.averaging.averages import average
from xska21.averaging.methods import LST, METHODS, Averager, Frequency, Redundant, Time
from xska21.averaging.polarization import stokes

__all__ = ["LST", "METHODS", "Averager", "Frequency", "Redundant", "Time", "average", "stokes"]
