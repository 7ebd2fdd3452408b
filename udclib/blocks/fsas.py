"""Frequency-domain self-attention."""

from torch import Tensor, nn

from udclib.blocks.maps import channels_last, check_map, in_layout_of
from udclib.blocks.norm import ChannelNorm
from udclib.kernels import cuda
from udclib.kernels.fallback import or_plain
from udclib.kernels.fsas import PATCH, plain_fsas_core
from udclib.kernels.strips import map_strips
from udclib.kernels.switch import is_untouched, remember_layers, use_cpu_kernels

# The most that is alive at once, in multiples of the block's input: qkv before and after the
# depth-wise convolution, and the spectra.
TEMPORARIES = 20


class FSAS(nn.Module):
    """Frequency-domain self-attention (Kong et al., CVPR 2023), as DREUDC uses it.

    Queries and keys are multiplied in the Fourier domain of every 8 x 8 patch, and the normalised
    result gates the values. Maps B x ``dim`` x H x W, of any size, to the same shape.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.expand = nn.Conv2d(dim, 6 * dim, 1, bias=False)
        self.depthwise = nn.Conv2d(6 * dim, 6 * dim, 3, padding=1, groups=6 * dim, bias=False)
        self.norm = ChannelNorm(2 * dim)
        self.project = nn.Conv2d(2 * dim, dim, 1, bias=False)
        remember_layers(self)

    def forward(self, x: Tensor) -> Tensor:
        check_map(self, x, self.dim)
        if use_cpu_kernels(self, x):
            with or_plain("CPU"):
                from udclib.kernels.cpu.dre_block import run_fsas

                return in_layout_of(x, run_fsas(self, x).to(x.dtype))
        cost = TEMPORARIES * self.dim
        out = map_strips(self, self._plain, x, margin=PATCH, multiple=PATCH, floats_per_pixel=cost)
        return in_layout_of(x, out)

    def _plain(self, x: Tensor) -> Tensor:
        hidden = self.expand(channels_last(x))
        norm = self.norm.weight, self.norm.bias, self.norm.eps
        if cuda.accepts(hidden) and is_untouched(self.depthwise):
            with or_plain("GPU"):
                from udclib.kernels.cuda.fsas import depthwise_fsas_core

                return self.project(depthwise_fsas_core(hidden, self.depthwise.weight, *norm))
        return self.project(plain_fsas_core(self.depthwise(hidden), *norm))
