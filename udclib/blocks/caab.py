"""The channel attention activate block."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.blocks.maps import check_map, in_layout_of
from udclib.kernels.fallback import or_plain
from udclib.kernels.strips import map_strips, weight_device
from udclib.kernels.switch import remember_layers, use_cpu_kernels


class CAAB(nn.Module):
    """A residual block whose channels are gated by their means over the whole image::

        f   = expand(GELU(reduce(x)))
        out = x + f * sigmoid(excite(ReLU(squeeze(mean of f))))

    ``reduce`` and ``expand`` are 3 x 3 convolutions through ``dim // 3`` channels. Maps
    B x ``dim`` x H x W, of any size, to the same shape.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim
        narrow, squeezed = max(1, dim // 3), max(4, dim // 4)
        self.reduce = nn.Conv2d(dim, narrow, 3, padding=1)
        self.expand = nn.Conv2d(narrow, dim, 3, padding=1)
        self.squeeze = nn.Linear(dim, squeezed)
        self.excite = nn.Linear(squeezed, dim)
        # The means are small, so random biases could leave all of these few ReLUs dead.
        nn.init.constant_(self.squeeze.bias, 0.1)
        remember_layers(self)

    def forward(self, x: Tensor) -> Tensor:
        check_map(self, x, self.dim)
        if use_cpu_kernels(self, x):
            with or_plain("CPU"):
                from udclib.kernels.cpu.sgsformer_layers import run_caab

                return in_layout_of(x, run_caab(self, x))
        features = map_strips(self, self._features, x, margin=2, floats_per_pixel=3 * self.dim)
        mean = features.mean(3).mean(2).to(weight_device(self, x))
        gate = self.gate(mean).to(x.device)[:, :, None, None]
        return in_layout_of(x, torch.addcmul(x, features, gate))

    def gate(self, mean: Tensor) -> Tensor:
        """The factor on each channel, from the features' means. Both are B x ``dim``."""
        return torch.sigmoid(self.excite(F.relu(self.squeeze(mean))))

    def _features(self, x: Tensor) -> Tensor:
        return self.expand(F.gelu(self.reduce(x)))
