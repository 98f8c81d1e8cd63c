"""From counts to kelvin or jansky: the `calibrate` verb and its methods."""

from xska21.calibration.arrays.modelled import StEFCal
from xska21.calibration.arrays.redundant import Redundant
from xska21.calibration.arrays.reflections import CableReflections
from xska21.calibration.arrays.solutions import Solving
from xska21.calibration.calibrating import calibrate
from xska21.calibration.diode import Diode
from xska21.calibration.given import Given
from xska21.calibration.method import METHODS, Calibrator
from xska21.calibration.sky import Sky
from xska21.calibration.source import Source

__all__ = [
    "METHODS",
    "CableReflections",
    "Calibrator",
    "Diode",
    "Given",
    "Redundant",
    "Sky",
    "Solving",
    "Source",
    "StEFCal",
    "calibrate",
]
