"""A pool of recent examples, so that each simulated frame is learned from several times."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.draws import Device, Draws, on_device
from udclib.zoo.recognition.network import LABELS
from udclib.zoo.recognition.views import PATCH_SIDE, PATCHES, THUMBNAIL_SIDE, patches, thumbnail

_FIXED_SCALE = ("toled", "poled")
_TO_YCC = ((0.299, 0.587, 0.114), (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813))


class Examples:
    """Holds the views of the last ``capacity`` frames and crops, in 8 bits, on a device."""

    def __init__(self, capacity: int, draws: Draws, device: Device) -> None:
        self.draws, self.count = draws, 0
        shapes = (PATCHES, 3, PATCH_SIDE, PATCH_SIDE), (3, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        self.patches, self.thumbnails = (
            torch.zeros(capacity, *shape, dtype=torch.uint8, device=device) for shape in shapes
        )
        self.labels = torch.zeros(capacity, dtype=torch.long, device=device)

    def add(self, frame: Tensor, label: str) -> None:
        """Add a frame as a whole, and a crop or a small copy of it."""
        shrink = label == "none" and self.draws.chance(0.15)
        for image in (frame, self._small_copy(frame) if shrink else self._crop(frame)):
            slot = self.count % len(self.labels)
            self.patches[slot] = _to_bytes(self._patches(image, label))
            self.thumbnails[slot] = _to_bytes(thumbnail(image.clamp(0, 1)))
            self.labels[slot].fill_(LABELS.index(label))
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
        return _to_bytes(fine) / 255, coarse.clamp(0, 1), self.labels[chosen]

    def _small_copy(self, frame: Tensor) -> Tensor:
        side = self.draws.log_uniform(PATCH_SIDE, 200)
        size = [round(side * self.draws.uniform(1, 1.5)) for _ in range(2)]
        return F.interpolate(frame, size, mode="area")

    def _crop(self, frame: Tensor) -> Tensor:
        tiny = self.draws.chance(0.08)
        for axis in (2, 3):
            side = frame.shape[axis]
            limits = (PATCH_SIDE, 160) if tiny else (max(side / 4, 128), side)
            length = round(self.draws.log_uniform(*limits))
            frame = frame.narrow(axis, self.draws.randint(0, side - length), length)
        return frame

    def _patches(self, image: Tensor, label: str) -> Tensor:
        """Now and then enlarged and grainy, as those of a frame with many more pixels are."""
        draws = self.draws
        if label in _FIXED_SCALE or draws.chance(0.7 if label == "none" else 0.85):
            return patches(image)
        side = round(PATCH_SIDE / draws.log_uniform(1.2, 6 if label == "none" else 3))
        enlarged = F.interpolate(patches(image, side).clamp(0, 1), PATCH_SIDE, mode="bicubic")
        return enlarged + torch.randn_like(enlarged[:, :1]) * draws.log_uniform(1e-4, 0.015)


def _to_bytes(image: Tensor) -> Tensor:
    return (image.clamp(0, 1) * 255).round().to(torch.uint8)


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
