"""From counts to kelvin: the `calibrate` verb and its methods."""

from xska21.calibration.calibrating import calibrate
from xska21.calibration.diode import Diode
from xska21.calibration.given import Given
from xska21.calibration.method import METHODS, Calibrator

__all__ = ["METHODS", "Calibrator", "Diode", "Given", "calibrate"]
