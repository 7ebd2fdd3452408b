"""What a thumbnail shows of haze, and the layers that read it.

A veil lifts every dark spot to a share of the light around it. So the evidence is each cell's
darkest value, beside the mean light at several distances.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

THUMBNAIL_SIDE = 192
#: The side of the grid on which light is spread.
GRID_SIDE = THUMBNAIL_SIDE // 2
_SURROUNDS = (2.0, 4.5, 25.0)  # standard deviations, in cells of the evidence
_EVIDENCE_CHANNELS = 16
_BLACK = 0.004


def thumbnail(image: Tensor) -> Tensor:
    """Whole frames (B x 3 x H x W) squeezed into squares of ``THUMBNAIL_SIDE``."""
    size = THUMBNAIL_SIDE, THUMBNAIL_SIDE
    return F.interpolate(image, size, mode="bilinear", antialias=True)


def gaussian_blurs(side: int, sigmas: tuple[float, ...]) -> Tensor:
    """For each sigma, the side x side matrix that blurs a column and keeps flat ones flat."""
    places = torch.arange(side, dtype=torch.float32, device="cpu")
    distances = (places[:, None] - places) / torch.tensor(sigmas, device="cpu")[:, None, None]
    # Tails are cut, since their products would be denormal numbers, which are slow on CPUs.
    return (-0.5 * distances**2).masked_fill(distances.abs() > 4, -torch.inf).softmax(2)


def saturation(thumbnails: Tensor) -> Tensor:
    """How far each value is at the clipping level, from 0 to 1."""
    return ((thumbnails - 0.9) * 12).clamp(0, 1)


class HazeReader(nn.Module):
    """Maps thumbnails in linear light to a map of features and a summary of the whole frame.

    The map is B x ``width`` x 24 x 24, and the summary B x ``6 * width``.
    """

    surrounds: Tensor

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        blurs = gaussian_blurs(THUMBNAIL_SIDE // 4, _SURROUNDS)
        self.register_buffer("surrounds", blurs, persistent=False)
        self.near = convolutions(_EVIDENCE_CHANNELS, (width, 1), (width, 2), (width, 1))
        self.far = convolutions(width, (3 * width // 2, 2), (2 * width, 2), (2 * width, 1))

    def forward(self, thumbnails: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(thumbnails.device.type, enabled=False):
            evidence = self._evidence(thumbnails.float().clamp(0, 1))
        near = self.near(evidence.to(self.surrounds.dtype, memory_format=torch.channels_last))
        maps = near, self.far(near)
        return near, torch.cat([pool(x, (2, 3)) for x in maps for pool in _POOLS], 1)

    def _evidence(self, light: Tensor) -> Tensor:
        light = light.contiguous(memory_format=torch.channels_last)
        mean, lowest = F.avg_pool2d(light, 4) + _BLACK, _BLACK - F.max_pool2d(-light, 4)
        highest = F.max_pool2d(light, 4) + _BLACK
        around = [blur @ mean @ blur.T for blur in self.surrounds.float().unbind()]
        floors = [(lowest / each).clamp(max=2) for each in around]
        parts = [mean.log() / 2 + 1, (lowest / mean).log(), floors[1] - 1]
        parts += [floor.amin(1, keepdim=True).clamp(max=1) * 2 - 1 for floor in floors]
        contrasts = highest / mean, mean / around[0], mean / around[2]
        parts += [contrast.log().mean(1, keepdim=True) for contrast in contrasts]
        return torch.cat([*parts, 2 * saturation(highest).mean(1, keepdim=True)], 1)


_POOLS = torch.mean, torch.amax


def convolutions(channels: int, *layers: tuple[int, int]) -> nn.Sequential:
    """3 x 3 convolutions with BatchNorm and ReLU, each given by its width and its stride."""
    stack = nn.Sequential()
    for width, stride in layers:
        stack.append(nn.Conv2d(channels, width, 3, stride, 1, bias=False))
        stack.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
        channels = width
    return stack
