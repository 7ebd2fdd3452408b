"""Training data. Whole frames are made on the training device, pooled there, and cropped."""

from udclib.training.data.batches import Batches
from udclib.training.data.sources import Sources

__all__ = ["Batches", "Sources"]
