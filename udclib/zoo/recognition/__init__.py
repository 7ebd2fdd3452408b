"""The automatic choice of model: which panel, if any, an image was taken through."""

from udclib.zoo.recognition.choice import (
    CHECKPOINTS,
    panel_probabilities,
    recognise,
    recognise_together,
)

__all__ = ["CHECKPOINTS", "panel_probabilities", "recognise", "recognise_together"]
