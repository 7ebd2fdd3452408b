"""Measuring a panel from pairs of photos."""

from udclib.panels.calibration.calibrate import calibrate
from udclib.panels.calibration.result import Calibration

__all__ = ["Calibration", "calibrate"]
