"""A model for your own panel: calibrate, simulate, fine-tune."""

from udclib.adaptation.adapt import Adaptation, adapt

__all__ = ["Adaptation", "adapt"]
