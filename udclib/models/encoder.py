"""The encoder that tells DREUDC which panel an image came through."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from udclib.kernels.fallback import or_plain
from udclib.kernels.strips import plan_strips, weight_device
from udclib.kernels.switch import remember_layers, use_cpu_kernels
from udclib.models.packing import check_image, pack_cells, padded_indices
from udclib.models.spec import CHANNELS, InputKind, NetworkSpec
from udclib.schema import Range, parse

_SLOPE = 0.1
_STRIDE = 4
_REACH = 12  # 1 + 1 + 1 + 2 + 2 + 4 cells, rounded up to the stride


@dataclass(frozen=True)
class EncoderConfig:
    """The arguments of :class:`DegradationEncoder`."""

    width: Annotated[int, Range(1, 512)] = 64
    representation_dim: Annotated[int, Range(1, 2048)] = 256
    input: InputKind = "raw"


class DegradationEncoder(nn.Module):
    """Six convolutions and a mean over all pixels (Oh et al., ECCV 2024).

    Maps a mosaic (B x 1 x H x W, even sides) or, with ``input="rgb"``, an image (B x 3 x H x W) in
    [0, 1] to its degradation representation, B x ``representation_dim``. The layers are ``width``
    times 1, 1, 2, 2 and 4 wide, and the last is as wide as the representation.
    """

    Config = EncoderConfig

    def __init__(
        self, width: int = 64, representation_dim: int = 256, input: InputKind = "raw"
    ) -> None:
        super().__init__()
        self.config = parse(
            EncoderConfig, EncoderConfig(width, representation_dim, input), "DegradationEncoder"
        )
        self.spec = NetworkSpec(input, streams=True)
        widths = [4 * CHANNELS[input], width, width, 2 * width, 2 * width, 4 * width]
        widths.append(representation_dim)
        self.layers = nn.Sequential()
        for i, stride in enumerate((1, 1, 2, 1, 2, 1)):
            self.layers.append(nn.Conv2d(widths[i], widths[i + 1], 3, stride, padding=1))
            self.layers.append(nn.BatchNorm2d(widths[i + 1]))
            self.layers.append(nn.LeakyReLU(_SLOPE, inplace=True))
        self.projection = nn.Sequential(
            nn.Linear(representation_dim, representation_dim),
            nn.LeakyReLU(_SLOPE),
            nn.Linear(representation_dim, representation_dim),
        )
        remember_layers(self)

    def forward(self, image: Tensor) -> Tensor:
        check_image(self, image, self.config.input)
        if use_cpu_kernels(self, image):
            with or_plain("CPU"):
                from udclib.kernels.cpu.dreudc import run_encoder

                return run_encoder(self.layers, image, *padded_indices(image))
        cells, cost = pack_cells(self, image), 3 * self.config.width
        strips = plan_strips(self, cells, margin=_REACH, multiple=_STRIDE, floats_per_pixel=cost)
        device = weight_device(self, cells)
        if strips is None or len(strips) == 1:
            return self.layers(cells.to(device)).mean((2, 3))
        sums, count = [], 0
        for strip in strips:
            features = strip.trim(self.layers(strip.read(cells, device)), 1 / _STRIDE)
            sums.append(features.sum((2, 3), dtype=torch.promote_types(cells.dtype, torch.float32)))
            count += features.shape[2] * features.shape[3]
        return (torch.stack(sums).sum(0) / count).to(features.dtype)

    def project(self, representation: Tensor) -> Tensor:
        """The embedding that the triplet loss compares, B x ``representation_dim``."""
        return self.projection(representation)
