"""A pool of recent examples on the training device, so that each is learned from several times."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.draws import Device, Draws, on_device
from udclib.training.recognition.examples import Example
from udclib.zoo.recognition.views import PATCH_SIDE, PATCHES, THUMBNAIL_SIDE

_TO_YCC = ((0.299, 0.587, 0.114), (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813))


class Pool:
    """Holds the last ``capacity`` examples in 8 bits."""

    def __init__(self, capacity: int, draws: Draws, device: Device) -> None:
        self.draws, self.count = draws, 0
        shapes = (PATCHES, 3, PATCH_SIDE, PATCH_SIDE), (3, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        self.patches, self.thumbnails = (
            torch.zeros(capacity, *shape, dtype=torch.uint8, device=device) for shape in shapes
        )
        self.labels = torch.zeros(capacity, dtype=torch.long, device=device)

    def add(self, example: Example) -> None:
        """Put an example in the place of the oldest."""
        slot = self.count % len(self.labels)
        for store, view in ((self.patches, example.patches), (self.thumbnails, example.thumbnail)):
            store[slot] = on_device(torch.from_numpy(view), store.device)
        self.labels[slot].fill_(example.label)
        self.count += 1

    def batch(self, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Patches, thumbnails and labels, mirrored at random; a third look like JPEG files."""
        device = self.labels.device
        chosen = torch.randint(min(self.count, len(self.labels)), (size,), device=device)
        gain = torch.empty(size, 1, 1, 1, device=device).uniform_(0.9, 1.1) / 255
        axes = [axis for axis, odds in ((-1, 0.5), (-2, 0.3)) if self.draws.chance(odds)]
        fine = (self.patches[chosen] * gain[:, None]).flip(axes)
        coarse = (self.thumbnails[chosen] * gain).flip(axes)
        third = size // 3
        coarseness = torch.empty(third, device=device).uniform_(-2.5, 0).exp()
        compressed = _jpeg(fine[:third].flatten(0, 1), coarseness.repeat_interleave(PATCHES))
        fine[:third] = compressed.unflatten(0, (third, PATCHES))
        return (fine.clamp(0, 1) * 255).round() / 255, coarse.clamp(0, 1), self.labels[chosen]


def _jpeg(images: Tensor, coarseness: Tensor) -> Tensor:
    """JPEG's losses, batched on any device. A ``coarseness`` of 1 is about quality 50."""
    index = torch.arange(8.0, device=images.device)
    basis = torch.cos((2 * index + 1) * index[:, None] * math.pi / 16)
    basis = F.normalize(basis, dim=1)
    frequency = index[:, None] + index

    def quantise(planes: Tensor, steps: Tensor) -> Tensor:
        blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4)
        steps = (coarseness.view(-1, 1, 1, 1, 1, 1) * steps).clamp(min=1) / 255
        blocks = basis.T @ ((basis @ blocks @ basis.T / steps).round() * steps) @ basis
        return blocks.transpose(3, 4).reshape(planes.shape)

    matrix = torch.tensor(_TO_YCC)
    forth, back = (on_device(m, images.device)[..., None, None] for m in (matrix, matrix.inverse()))
    ycc = F.conv2d(images, forth)
    luma = quantise(ycc[:, :1], (12 + frequency**2).clamp(max=110))
    chroma = quantise(F.avg_pool2d(ycc[:, 1:], 2), (17 + 4 * frequency**2).clamp(max=99))
    chroma = F.interpolate(chroma, scale_factor=2, mode="bilinear")
    return F.conv2d(torch.cat([luma, chroma], dim=1), back)
