"""SGSFormer's feed-forward networks, and those that its ablation compares them with."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.blocks.layers import Depthwise, SeparableConv, pointwise, use_vector_kernels
from udclib.blocks.maps import check_map, in_layout_of
from udclib.errors import UDCError
from udclib.kernels import cuda
from udclib.kernels.fallback import or_plain
from udclib.kernels.strips import map_strips
from udclib.kernels.switch import has_own_layers, remember_layers


class FeedForward(nn.Module):
    """Base of the feed-forward networks, which are local: they reach ``margin`` pixels each way."""

    #: The name of its CPU kernel, if it has one.
    kernel: str | None = None
    margin: int
    #: The most that is alive at once, in multiples of the hidden width.
    temporaries: int

    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        if dim < 1 or hidden < 1:
            raise UDCError(f"{type(self).__name__} of width {dim} has no hidden channels.")
        self.dim, self.hidden = dim, hidden
        self.project = pointwise(hidden, dim)

    @property
    def has_cpu_kernel(self) -> bool:
        """Whether a fused CPU kernel computes this network."""
        return self.kernel is not None

    def forward(self, x: Tensor) -> Tensor:
        check_map(self, x, self.dim)
        if self.has_cpu_kernel and use_vector_kernels(self, x):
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
        if cuda.accepts_for_inference(x) and has_own_layers(self):
            with or_plain("GPU"):
                from udclib.kernels.cuda.depthwise_layer import gated_depthwise_convolution

                hidden, filters = self.expand.pointwise(x), self.expand.depthwise.weight
                return self.project(gated_depthwise_convolution(hidden, filters))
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
        self.fine_again = Depthwise(self.hidden, 3)
        self.coarse_again = Depthwise(self.hidden, 5)
        self.merge = pointwise(2 * self.hidden, self.hidden)
        remember_layers(self)

    def _plain(self, x: Tensor) -> Tensor:
        gate = self.merge(_mix_scales(self, x))
        return self.project(F.gelu(self.main(x)) * gate)


class MFFN(FeedForward):
    """The multi-feature feed-forward network. The paper only names it, so this form is ours::

        z   = expand(x)
        out = project([ReLU(fine(z)), ReLU(coarse(z))])

    ``z`` has ``ratio * dim`` channels, and ``fine`` and ``coarse`` are depth-wise 3 x 3 and 5 x 5
    convolutions. Maps B x ``dim`` x H x W to the same shape.
    """

    margin, temporaries = 2, 4

    def __init__(self, dim: int, ratio: float = 2.66) -> None:
        width = int(ratio * dim)
        super().__init__(dim, 2 * width)
        self.expand = pointwise(dim, width)
        self.fine, self.coarse = Depthwise(width, 3), Depthwise(width, 5)
        remember_layers(self)

    def _plain(self, x: Tensor) -> Tensor:
        z = self.expand(x)
        return self.project(F.relu(torch.cat([self.fine(z), self.coarse(z)], 1)))


class MSFN(FeedForward):
    """The mixed-scale feed-forward network (Chen et al., CVPR 2023), which has no gate::

        z    = expand(x)
        p, q = ReLU(fine(z)), ReLU(coarse(z))
        out  = project([ReLU(fine_again([p, q])), ReLU(coarse_again([q, p]))])

    ``z`` has ``ratio * dim`` channels. Maps B x ``dim`` x H x W to the same shape.
    """

    margin, temporaries = 4, 4

    def __init__(self, dim: int, ratio: float = 2.66) -> None:
        width = int(ratio * dim)
        super().__init__(dim, 4 * width)
        self.expand = pointwise(dim, width)
        self.fine, self.coarse = Depthwise(width, 3), Depthwise(width, 5)
        self.fine_again, self.coarse_again = Depthwise(2 * width, 3), Depthwise(2 * width, 5)
        remember_layers(self)

    def _plain(self, x: Tensor) -> Tensor:
        return self.project(_mix_scales(self, self.expand(x)))


def _mix_scales(layers: MGFN | MSFN, x: Tensor) -> Tensor:
    p, q = F.relu(layers.fine(x)), F.relu(layers.coarse(x))
    mixed = layers.fine_again(torch.cat([p, q], 1)), layers.coarse_again(torch.cat([q, p], 1))
    return F.relu(torch.cat(mixed, 1))


#: The choices of :class:`~udclib.models.SGSFormerConfig`.
FEED_FORWARDS: dict[str, Callable[[int, float], FeedForward]]
FEED_FORWARDS = {"mgfn": MGFN, "gdfn": GDFN, "mffn": MFFN, "msfn": MSFN}
