"""What a panel and sensor do at fixed places in the frame."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Patterns:
    """Fixed patterns, which belong to one frame size. The maps are stored at low resolution.

    Attributes:
        flat: 3 x h x w gains around 1: shading and bands.
        dark: 3 x h x w light added to every capture: stray light.
        hot_positions: N x 2 integers, the row and column of each hot pixel.
        hot_levels: N x 3, what each adds.
    """

    flat: Tensor
    dark: Tensor
    hot_positions: Tensor
    hot_levels: Tensor

    def to(self, device: torch.device | str) -> "Patterns":
        """The same patterns on another device."""
        return Patterns(**{name: value.to(device) for name, value in vars(self).items()})

    def maps(self, frame_size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """The gain and the added light (hot pixels included) of each pixel, 1 x 3 x H x W."""
        gain, added = (
            F.interpolate(coarse[None], frame_size, mode="bilinear")
            for coarse in (self.flat, self.dark)
        )
        index = self.hot_positions[:, 0].long() * frame_size[1] + self.hot_positions[:, 1]
        added = added.flatten(2).scatter_add(2, index.expand(1, 3, -1), self.hot_levels.T[None])
        return gain, added.unflatten(2, frame_size)

    def apply(self, light: Tensor) -> Tensor:
        """Lay the patterns over whole frames, B x 3 x H x W."""
        gain, added = self.maps((light.shape[-2], light.shape[-1]))
        return torch.addcmul(added, light, gain)
