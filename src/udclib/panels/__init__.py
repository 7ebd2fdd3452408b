"""The forward model of a display: measuring it, simulating it and undoing it."""

from udclib.panels.calibration import Calibration, calibrate
from udclib.panels.captures import align, average_burst, check_pair, measure_shift
from udclib.panels.dehazer import Dehazer
from udclib.panels.family import PanelFamily, PanelRange
from udclib.panels.noise import Noise
from udclib.panels.optics import Camera, layout_psf
from udclib.panels.panel import Panel
from udclib.panels.patterns import Patterns
from udclib.panels.phones import load_family
from udclib.panels.point_light import panel_from_brackets, psf_from_brackets
from udclib.panels.precompensation import Precompensation
from udclib.panels.profiles import load_panel
from udclib.panels.psf import panel_from_psf, read_psf
from udclib.panels.scenes import Scenes, load_scene
from udclib.panels.simulated_pairs import write_pairs
from udclib.panels.simulator import simulate, simulate_pair
from udclib.panels.veil import Veil

__all__ = [
    "Calibration",
    "Camera",
    "Dehazer",
    "Noise",
    "Panel",
    "PanelFamily",
    "PanelRange",
    "Patterns",
    "Precompensation",
    "Scenes",
    "Veil",
    "align",
    "average_burst",
    "calibrate",
    "check_pair",
    "layout_psf",
    "load_family",
    "load_panel",
    "load_scene",
    "measure_shift",
    "panel_from_brackets",
    "panel_from_psf",
    "psf_from_brackets",
    "read_psf",
    "simulate",
    "simulate_pair",
    "write_pairs",
]
