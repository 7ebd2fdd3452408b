from .calibration import Calibration, calibrate
from .capture.alignment import align, average_burst, check_pair, measure_shift
from .capture.chart import make_chart
from .capture.point_light import panel_from_brackets, psf_from_brackets
from .capture.registration import register
from .inverse.dehazer import Dehazer
from .inverse.flare import FlareRemover
from .inverse.precompensation import Precompensation
from .noise import Noise
from .panel import Panel
from .patterns import Patterns
from .profiles import load_panel
from .psf import panel_from_psf, read_psf
from .report.figures import measure_panel
from .report.page import write_report
from .scenes import Scenes, load_scene
from .simulation.family import PanelFamily, PanelRange
from .simulation.optics import Camera, layout_psf
from .simulation.phones import load_family
from .simulation.simulated_pairs import write_pairs
from .simulation.simulator import simulate, simulate_pair
from .veil import Veil

__all__ = [
    "Calibration",
    "Camera",
    "Dehazer",
    "FlareRemover",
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
    "make_chart",
    "measure_panel",
    "measure_shift",
    "panel_from_brackets",
    "panel_from_psf",
    "psf_from_brackets",
    "read_psf",
    "register",
    "simulate",
    "simulate_pair",
    "write_pairs",
    "write_report",
]
