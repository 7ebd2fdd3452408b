"""What a panel and sensor do at fixed places in the frame."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.enlarging import enlarge


@dataclass(frozen=True, eq=False)
class Patterns:
    """Fixed patterns, which belong to one frame size. The maps are stored at low resolution.

    Attributes:
        flat: 3 x h x w gains around 1: shading and bands.
        dark: 3 x h x w light added to every capture: stray light.
        hot_positions: N x 2 integers, the row and column of each hot pixel.
        hot_levels: N x 3, what each adds.
        field: 3 x h x w, how the PSF changes across the frame: a shift down and a shift to the
            right (up to a pixel each), and the share of local contrast gained.
    """

    flat: Tensor
    dark: Tensor
    hot_positions: Tensor
    hot_levels: Tensor
    field: Tensor | None = None

    @classmethod
    def of_shading(cls, flat: Tensor) -> "Patterns":
        """Patterns with these gains, and nothing else."""
        nowhere = torch.zeros(0, 2, dtype=torch.int32)
        return cls(flat, torch.zeros(3, 1, 1), nowhere, torch.zeros(0, 3))

    def to(self, device: torch.device | str) -> "Patterns":
        """The same patterns on another device."""
        return Patterns(**{k: v.to(device) for k, v in vars(self).items() if v is not None})

    def apply(self, light: Tensor) -> Tensor:
        """Lay the patterns over whole frames, B x 3 x H x W."""
        warped = self._warp(light, 1)
        return torch.addcmul(self._added(light), warped, _spread_over(self.flat, light))

    def remove(self, capture: Tensor) -> Tensor:
        """The inverse of `apply`; the shift and the contrast are undone to first order."""
        light = self._added(capture).neg_() + capture  # in this order, the planes are contiguous
        return self._warp(light.div_(_spread_over(self.flat, capture)), -1)

    def _added(self, like: Tensor) -> Tensor:
        dark = _spread_over(self.dark, like)
        index = self.hot_positions[:, 0].long() * like.shape[-1] + self.hot_positions[:, 1]
        added = dark.flatten(2).scatter_add_(2, index.expand(1, 3, -1), self.hot_levels.T[None])
        return added.view_as(dark)

    def _warp(self, image: Tensor, sign: int) -> Tensor:
        if self.field is None:
            return image
        down, right, contrast = _spread_over(sign * self.field, image).split(1, dim=1)
        for axis, step, padding in ((2, down, (0, 0, 1, 1)), (3, right, (1, 1, 0, 0))):
            padded = F.pad(image, padding, mode="replicate")
            before, after = (padded.narrow(axis, start, image.shape[axis]) for start in (0, 2))
            # A parabola through three neighbours.
            image = (image * (1 - step * step)).addcmul_(before, step * (step + 1) / 2)
            image = image.addcmul_(after, step * (step - 1) / 2)
        return torch.addcmul(image, local_contrast(image), contrast)


def local_contrast(image: Tensor) -> Tensor:
    """An image less its mean over some 100 pixels each way."""
    blocks = F.pad(F.avg_pool2d(image, 16, ceil_mode=True), (3, 3, 3, 3), mode="replicate")
    return image - enlarge(F.avg_pool2d(blocks, 7, 1), image.shape[-2:])


def _spread_over(coarse: Tensor, like: Tensor) -> Tensor:
    return enlarge(coarse[None], like.shape[-2:])
