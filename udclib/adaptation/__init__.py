"""A model for your own panel: calibrate, simulate, fine-tune."""

from udclib.adaptation.run import Adaptation, adapt

__all__ = ["Adaptation", "adapt"]
