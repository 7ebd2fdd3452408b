"""The networks. Without arguments they have the papers' sizes."""

from udclib.models.dreudc import DREUDC
from udclib.models.encoder import DegradationEncoder

__all__ = ["DREUDC", "DegradationEncoder"]
