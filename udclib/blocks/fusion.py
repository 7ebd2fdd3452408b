"""Ways for a guide to enter keys or values, besides multiplying them (SGSFormer, Table IV).

The paper only names them, so the definitions are ours.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from udclib.blocks.layers import pointwise

Fusion = Literal["multiply", "add", "conv", "linear", "dot"]


class Fuse(nn.Module):
    """Maps ``x`` and ``guide``, both B x ``dim`` x H x W, to one such map, pixel by pixel::

    add     x + guide
    conv    a 1 x 1 convolution of [x, guide]
    linear  a * x + b * guide, with a learned a and b for each channel
    dot     x * <x, guide> / sqrt(c), over the c channels of each head
    """

    __constants__ = ("kind", "heads")

    def __init__(self, kind: Fusion, dim: int, heads: int) -> None:
        super().__init__()
        self.kind, self.heads = kind, heads
        if kind == "conv":
            self.conv = pointwise(2 * dim, dim)
        elif kind == "linear":
            self.weight = nn.Parameter(torch.ones(2, dim, 1, 1))

    def forward(self, x: Tensor, guide: Tensor) -> Tensor:
        if self.kind == "conv":
            return self.conv(torch.cat([x, guide], 1))
        if self.kind == "linear":
            return self.weight[0] * x + self.weight[1] * guide
        if self.kind == "dot":
            x, guide = (part.unflatten(1, (self.heads, -1)) for part in (x, guide))
            return (x * (x * guide).sum(2, keepdim=True) * x.shape[2] ** -0.5).flatten(1, 2)
        return x + guide
