"""From counts to kelvin: the `calibrate` verb and its methods."""

from xska21.calibration.calibrating import calibrate
from xska21.calibration.diode import Diode
from xska21.calibration.given import Given
from xska21.calibration.method import METHODS, Calibrator
from xska21.calibration.sky import Sky
from xska21.calibration.source import Source

__all__ = ["METHODS", "Calibrator", "Diode", "Given", "Sky", "Source", "calibrate"]
