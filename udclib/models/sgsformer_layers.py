"""SGSFormer's two ends: from an image to a map, and back."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.blocks.maps import channels_last
from udclib.kernels.fallback import or_plain
from udclib.kernels.strips import map_strips
from udclib.kernels.switch import is_tracing, remember_layers, use_cpu_kernels


class Stem(nn.Module):
    """Pads an image to a ``multiple``, stacks ``cell`` x ``cell`` pixels, and convolves."""

    def __init__(self, dim: int, size: int, cell: int, multiple: int) -> None:
        super().__init__()
        self.cell, self.multiple = cell, multiple
        self.conv = nn.Conv2d(3 * cell**2, dim, size, padding=size // 2)
        remember_layers(self)

    def forward(self, image: Tensor) -> Tensor:
        if use_cpu_kernels(self, image):
            with or_plain("CPU"):
                from udclib.kernels.cpu.sgsformer_layers import run_stem

                indices = (mirrored(n, self.multiple, image.device) for n in image.shape[2:])
                return run_stem(self, image, *indices)
        for axis in (2, 3):
            length = image.shape[axis]
            if is_tracing() or length % self.multiple:
                image = image.index_select(axis, mirrored(length, self.multiple, image.device))
        cells = channels_last(F.pixel_unshuffle(image, self.cell) if self.cell > 1 else image)
        cost = self.conv.in_channels + self.conv.out_channels
        return map_strips(self, self.conv, cells, margin=1, floats_per_pixel=cost)


def mirrored(length: int, multiple: int, device: torch.device) -> Tensor:
    """Indices that pad an axis to a ``multiple`` by reflection, and then with its first entry."""
    index = torch.arange((length + multiple - 1) // multiple * multiple, device=device)
    return torch.minimum(index, 2 * (length - 1) - index).clamp_min(0)


class Head(nn.Module):
    """Turns the last map into a correction, and adds that to the image."""

    def __init__(self, dim: int, cell: int) -> None:
        super().__init__()
        self.cell = cell
        self.conv = nn.Conv2d(dim, 3 * cell**2, 3, padding=1)
        remember_layers(self)

    def forward(self, x: Tensor, image: Tensor) -> Tensor:
        if use_cpu_kernels(self, x, image):
            with or_plain("CPU"):
                from udclib.kernels.cpu.sgsformer_layers import run_head

                return run_head(self, x, image)
        cost = self.conv.in_channels + 2 * self.conv.out_channels
        out = map_strips(self, self._plain, x, margin=1, floats_per_pixel=cost, scale=self.cell)
        # Negative padding crops, and tells an exporter the exact size, which a slice does not.
        out = F.pad(out, (0, image.shape[3] - out.shape[3], 0, image.shape[2] - out.shape[2]))
        return image + out

    def _plain(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(self.conv(x), self.cell) if self.cell > 1 else self.conv(x)
