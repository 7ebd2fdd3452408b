"""The forward model of a display: measuring it, simulating it and undoing it."""

from udclib.panels.noise import Noise
from udclib.panels.panel import Panel
from udclib.panels.patterns import Patterns
from udclib.panels.precompensation import Precompensation
from udclib.panels.profiles import load_panel
from udclib.panels.veil import Veil

__all__ = ["Noise", "Panel", "Patterns", "Precompensation", "Veil", "load_panel"]
