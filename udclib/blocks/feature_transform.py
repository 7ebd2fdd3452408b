"""The segmentation-guided feature transform."""

import torch
from torch import Tensor, nn

from udclib.blocks.layers import pointwise, use_vector_kernels
from udclib.blocks.maps import check_map, in_layout_of
from udclib.kernels.fallback import or_plain
from udclib.kernels.strips import map_strips
from udclib.kernels.switch import remember_layers


class GuideTransform(nn.Module):
    """Turns features of the guide image into the guide of :class:`SGSA` (the paper's SGFT)::

        out = x + sigmoid(gate(x)) * second(first(x))

    All three are 1 x 1 convolutions. Maps B x ``dim`` x H x W to the same shape.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.gate = pointwise(dim, dim, bias=True)
        self.first = pointwise(dim, dim, bias=True)
        self.second = pointwise(dim, dim, bias=True)
        remember_layers(self)

    def forward(self, x: Tensor) -> Tensor:
        check_map(self, x, self.dim)
        if use_vector_kernels(self, x):
            with or_plain("CPU"):
                from udclib.kernels.cpu.sgsformer_layers import run_guide_transform

                return in_layout_of(x, run_guide_transform(self, x))
        out = map_strips(self, self._plain, x, margin=0, floats_per_pixel=4 * self.dim)
        return in_layout_of(x, out)

    def _plain(self, x: Tensor) -> Tensor:
        return x + torch.sigmoid(self.gate(x)) * self.second(self.first(x))
