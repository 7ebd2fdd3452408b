"""What a panel and sensor do at fixed places in the frame."""

from dataclasses import dataclass, field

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
        shift: 2 x h x w, how far the image is displaced down and to the right; up to a pixel.
    """

    flat: Tensor
    dark: Tensor
    hot_positions: Tensor
    hot_levels: Tensor
    shift: Tensor = field(default_factory=lambda: torch.zeros(2, 1, 1))

    def to(self, device: torch.device | str) -> "Patterns":
        """The same patterns on another device."""
        return Patterns(**{name: value.to(device) for name, value in vars(self).items()})

    def maps(self, frame_size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
        """The gain, added light (hot pixels included) and shift of each pixel, 1 x C x H x W."""
        gain, added, shift = (
            F.interpolate(coarse[None].to(self.flat), frame_size, mode="bilinear")
            for coarse in (self.flat, self.dark, self.shift)
        )
        index = self.hot_positions[:, 0].long() * frame_size[1] + self.hot_positions[:, 1]
        added = added.flatten(2).scatter_add(2, index.expand(1, 3, -1), self.hot_levels.T[None])
        return gain, added.unflatten(2, frame_size), shift

    def apply(self, light: Tensor) -> Tensor:
        """Lay the patterns over whole frames, B x 3 x H x W."""
        gain, added, shift = self.maps((light.shape[-2], light.shape[-1]))
        return torch.addcmul(added, displace(light, shift), gain)


def displace(image: Tensor, shift: Tensor) -> Tensor:
    """Move B x C x H x W by up to a pixel (1 x 2 x H x W; down, right), on a parabola of 3 taps."""
    for axis, padding in ((2, (0, 0, 1, 1)), (3, (1, 1, 0, 0))):
        padded, step = F.pad(image, padding, mode="replicate"), shift[:, axis - 2, None]
        before, after = (padded.narrow(axis, start, image.shape[axis]) for start in (0, 2))
        image = (image * (1 - step * step)).addcmul_(before, step * (step + 1) / 2)
        image = image.addcmul_(after, step * (step - 1) / 2)
    return image
