"""The steps between levels, which both networks share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.blocks.layers import pointwise
from udclib.blocks.maps import channels_last
from udclib.kernels.fallback import or_plain
from udclib.kernels.strips import map_strips
from udclib.kernels.switch import remember_layers, use_cpu_kernels


class Down(nn.Module):
    """To half the size: a 3 x 3 convolution and a pixel-unshuffle."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels // 4, 3, padding=1, bias=False)
        remember_layers(self)

    def forward(self, x: Tensor) -> Tensor:
        if use_cpu_kernels(self, x):
            with or_plain("CPU"):
                from udclib.kernels.cpu.layers import run_down

                return run_down(self.conv, x)
        cost = 2 * self.conv.in_channels
        return map_strips(
            self, self._plain, x, margin=2, multiple=2, floats_per_pixel=cost, scale=0.5
        )

    def _plain(self, x: Tensor) -> Tensor:
        return channels_last(F.pixel_unshuffle(self.conv(x), 2))


class Up(nn.Module):
    """To twice the size: a ``size`` x ``size`` convolution, a pixel-shuffle, and a skip merged."""

    def __init__(self, in_channels: int, out_channels: int, size: int) -> None:
        super().__init__()
        self.margin = size // 2
        self.conv = nn.Conv2d(in_channels, 4 * out_channels, size, padding=self.margin, bias=False)
        self.merge = pointwise(2 * out_channels, out_channels)
        remember_layers(self)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        if use_cpu_kernels(self, x, skip):
            with or_plain("CPU"):
                from udclib.kernels.cpu.layers import run_up

                return run_up(self.conv, self.merge, x, skip)
        cost = 2 * self.conv.out_channels
        x = map_strips(self, self._enlarge, x, margin=self.margin, floats_per_pixel=cost, scale=2)
        return map_strips(self, self._merge, x, skip, margin=0, floats_per_pixel=cost // 2)

    def _enlarge(self, x: Tensor) -> Tensor:
        return channels_last(F.pixel_shuffle(self.conv(x), 2))

    def _merge(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.merge(torch.cat([x, skip], dim=1))
