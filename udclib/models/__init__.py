"""The networks. Without arguments they have the papers' sizes."""

from udclib.models.dreudc import DREUDC
from udclib.models.encoder import DegradationEncoder
from udclib.models.sgsformer import SGSFormer
from udclib.models.sgsformer_config import SGSFormerConfig
from udclib.models.spec import NetworkSpec

__all__ = ["DREUDC", "DegradationEncoder", "NetworkSpec", "SGSFormer", "SGSFormerConfig"]
