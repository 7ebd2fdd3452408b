"""Measuring a panel from pairs of photos."""

from udclib.panels.calibration.result import Calibration
from udclib.panels.calibration.run import calibrate

__all__ = ["Calibration", "calibrate"]
