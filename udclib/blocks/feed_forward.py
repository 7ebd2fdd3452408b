"""SGSFormer's gated feed-forward networks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.blocks.layers import SeparableConv, depthwise, pointwise, use_vector_kernels
from udclib.blocks.maps import check_map, in_layout_of
from udclib.errors import UDCError
from udclib.kernels.fallback import or_plain
from udclib.kernels.strips import map_strips
from udclib.kernels.switch import remember_layers


class FeedForward(nn.Module):
    """Base of the feed-forward networks, which are local: they reach ``margin`` pixels each way."""

    #: The name of its CPU kernel.
    kernel: str
    margin: int
    #: The most that is alive at once, in multiples of the hidden width.
    temporaries: int

    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        if dim < 1 or hidden < 1:
            raise UDCError(f"{type(self).__name__} of width {dim} has no hidden channels.")
        self.dim, self.hidden = dim, hidden
        self.project = pointwise(hidden, dim)

    def forward(self, x: Tensor) -> Tensor:
        check_map(self, x, self.dim)
        if use_vector_kernels(self, x):
            with or_plain("CPU"):
                from udclib.kernels.cpu.transformer_block import run_feed_forward

                return in_layout_of(x, run_feed_forward(self, x))
        cost = self.temporaries * self.hidden
        out = map_strips(self, self._plain, x, margin=self.margin, floats_per_pixel=cost)
        return in_layout_of(x, out)

    def _plain(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class GDFN(FeedForward):
    """The gated depth-wise feed-forward network (Zamir et al., CVPR 2022).

    Maps B x ``dim`` x H x W to the same shape, through ``ratio * dim`` hidden channels.
    """

    kernel, margin, temporaries = "gdfn", 1, 4

    def __init__(self, dim: int, ratio: float = 2.0) -> None:
        super().__init__(dim, int(ratio * dim))
        self.expand = SeparableConv(dim, 2 * self.hidden)
        remember_layers(self)

    def _plain(self, x: Tensor) -> Tensor:
        main, gate = self.expand(x).chunk(2, dim=1)
        return self.project(F.gelu(main) * gate)


class MGFN(FeedForward):
    """The mixed gated feed-forward network, whose gate mixes 3 x 3 and 5 x 5 convolutions::

        p, q = ReLU(fine(x)), ReLU(coarse(x))
        gate = merge([ReLU(fine_again([p, q])), ReLU(coarse_again([q, p]))])
        out  = project(GELU(main(x)) * gate)

    Maps B x ``dim`` x H x W to the same shape. The hidden width is ``ratio * dim``, rounded down to
    an even number.
    """

    kernel, margin, temporaries = "mgfn", 4, 7

    def __init__(self, dim: int, ratio: float = 2.66) -> None:
        super().__init__(dim, int(ratio * dim) // 2 * 2)
        self.main = SeparableConv(dim, self.hidden)
        self.fine = SeparableConv(dim, self.hidden // 2, 3)
        self.coarse = SeparableConv(dim, self.hidden // 2, 5)
        self.fine_again = depthwise(self.hidden, 3)
        self.coarse_again = depthwise(self.hidden, 5)
        self.merge = pointwise(2 * self.hidden, self.hidden)
        remember_layers(self)

    def _plain(self, x: Tensor) -> Tensor:
        p, q = F.relu(self.fine(x)), F.relu(self.coarse(x))
        mixed = self.fine_again(torch.cat([p, q], 1)), self.coarse_again(torch.cat([q, p], 1))
        gate = self.merge(F.relu(torch.cat(mixed, 1)))
        return self.project(F.gelu(self.main(x)) * gate)
