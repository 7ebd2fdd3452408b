"""A pair in linear light, and the averaging that every fit needs."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.veil import toeplitz


@dataclass(frozen=True)
class Frame:
    """A capture and its scene (1 x 3 x H x W), and the pixels to fit (1 x 1 x H x W, 0 or 1).

    ``lamps`` is the scene where its reference is clipped, and zero elsewhere; if it is anywhere.
    """

    capture: Tensor
    scene: Tensor
    weight: Tensor
    lamps: Tensor | None = None

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.scene.shape[-2], self.scene.shape[-1]

    def shrunk(self, factor: int) -> "Frame":
        """The means over blocks. A block is fitted only if all of its pixels are."""
        lamps = None if self.lamps is None else shrink(self.lamps, factor)
        capture, scene = (shrink(image, factor) for image in (self.capture, self.scene))
        return Frame(capture, scene, (shrink(self.weight, factor) > 1 - 1e-5).float(), lamps)

    def without(self, pixels: Tensor) -> "Frame":
        """The frame with ``pixels`` (H x W, boolean) left out, unless too few would remain."""
        weight = self.weight * ~pixels
        return replace(self, weight=weight) if weight.sum() > 0.2 * self.weight.sum() else self

    def green(self) -> "Frame":
        """That colour alone."""
        lamps = None if self.lamps is None else self.lamps[:, 1:2]
        return Frame(self.capture[:, 1:2], self.scene[:, 1:2], self.weight, lamps)

    def ratio(self) -> Tensor:
        """Per colour, how bright the capture typically is against the scene."""
        capture, scene = (
            image[0, :, self.weight[0, 0] > 0] for image in (self.capture, self.scene)
        )
        if not scene.numel():
            return torch.ones(len(scene))
        return (capture.median(1).values.clamp(min=0) + 1e-5) / (scene.median(1).values + 1e-3)


def smooth(image: Tensor, sigma_y: float, sigma_x: float | None = None) -> Tensor:
    """Blur the last two axes with a Gaussian, taking everything beyond the edges as zero."""
    matrices = []
    for sigma, length in zip((sigma_y, sigma_x or sigma_y), image.shape[-2:], strict=True):
        offsets = torch.arange(-int(3 * sigma), int(3 * sigma) + 1)
        matrices.append(toeplitz(torch.softmax(-0.5 * (offsets / sigma) ** 2, 0), length))
    return matrices[0] @ image @ matrices[1]


def local_mean(
    image: Tensor, weight: Tensor, sigma_y: float, sigma_x: float | None = None
) -> Tensor:
    """The weighted Gaussian mean around each pixel; zero where nothing near has weight."""
    total = smooth(weight, sigma_y, sigma_x)
    return smooth(image * weight, sigma_y, sigma_x) / (total + 1e-4 * total.max() + 1e-20)


def shrink(image: Tensor, factor: int | tuple[int, int]) -> Tensor:
    """Average over blocks; the last ones may be smaller."""
    return F.avg_pool2d(image, factor, ceil_mode=True)


def enlarge(blocks: Tensor, factor: int, size: tuple[int, int]) -> Tensor:
    """Interpolate the result of `shrink` back to ``size``."""
    return F.interpolate(blocks, scale_factor=factor, mode="bilinear")[..., : size[0], : size[1]]


def grow(mask: Tensor, radius: int) -> Tensor:
    """Widen the ones of a 1 x C x H x W mask by ``radius``."""
    side = 2 * radius + 1
    return F.max_pool2d(F.max_pool2d(mask, (side, 1), 1, (radius, 0)), (1, side), 1, (0, radius))


def without_haze(image: Tensor, weight: Tensor) -> Tensor:
    """Remove everything wider than some 30 pixels."""
    share = shrink(weight, 8)
    wide = local_mean(shrink(image * weight, 8) / share.clamp(min=1e-6), share, 3)
    return image - enlarge(wide, 8, (image.shape[-2], image.shape[-1]))
