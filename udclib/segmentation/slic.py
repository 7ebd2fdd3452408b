"""SLIC superpixels (Achanta et al., TPAMI 2012) as batched matrix products."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.schema import Range
from udclib.segmentation.thumbnail import brighten, shrink

_NEVER = -1e30  # the score of a centre beyond the image's edge


@dataclass(frozen=True)
class SLIC:
    """About ``segments`` superpixels: the default segmenter. It needs no weights.

    It runs on the image's device, on a copy of at most ``max_pixels``. A higher ``compactness``
    gives squarer regions. A region keeps the pixels nearest to it, connected or not.
    """

    segments: Annotated[int, Range(1, 10_000)] = 100
    compactness: Annotated[float, Range(0.01, 1000)] = 10.0
    iterations: Annotated[int, Range(1, 100)] = 5
    max_pixels: Annotated[int, Range(1, 2**24)] = 65_536
    name: Literal["slic"] = "slic"

    def __call__(self, image: Tensor) -> Tensor:
        """B x 3 x H x W in [0, 1] to labels, B x h x w."""
        rows, columns, side = self._grid(*image.shape[-2:])
        points = self._points(shrink(image.float(), (rows * side, columns * side)), side)
        # One matrix of pixels per grid cell. They can join the centres of the 3 x 3 cells around.
        cells = points.view(-1, 6, rows, side, columns, side).permute(0, 2, 4, 1, 3, 5)
        cells = cells.reshape(-1, rows * columns, 6, side * side)
        centres = cells[:, :, :5].mean(3).mT.unflatten(2, (rows, columns))
        members = _nearest(cells, centres)
        for _ in range(self.iterations - 1):
            sums = F.fold((cells @ members.mT).flatten(2).mT, (rows, columns), 3, padding=1)
            centres = torch.where(sums[:, 5:] > 0, sums[:, :5] / sums[:, 5:], centres)
            members = _nearest(cells, centres)

        numbers = torch.arange(rows * columns, device=image.device, dtype=torch.float32)
        around = F.unfold(numbers.view(1, 1, rows, columns), 3, padding=1).mT
        labels = (members * around[..., None]).amax(2).view(-1, rows, columns, side, side)
        return labels.transpose(2, 3).reshape(-1, rows * side, columns * side).long()

    def _grid(self, height: int, width: int) -> tuple[int, int, int]:
        """Rows and columns of square cells, and their side in the working copy."""
        pixels = min(height * width, self.max_pixels)
        count = min(self.segments, pixels)
        rows = min(max(1, round(math.sqrt(count * height / width))), count, height)
        columns = min(max(1, round(count / rows)), width)
        side = min(math.isqrt(pixels // (rows * columns)), height // rows, width // columns)
        return rows, columns, max(1, side)

    def _points(self, image: Tensor, side: int) -> Tensor:
        """Per pixel: lightness and two opponent colours on CIELAB's scale, position, and a 1."""
        padded = F.pad(brighten(image), (1, 1, 1, 1), mode="replicate")
        smooth = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
        smooth = smooth[..., :-2] + smooth[..., 1:-1] + smooth[..., 2:]
        red, green, blue = (smooth * (100 / 9) - 50).unbind(1)
        lightness = 0.3 * red + 0.6 * green + 0.1 * blue
        y, x = (
            (torch.arange(size, device=image.device) - size / 2) * (self.compactness / side)
            for size in image.shape[-2:]
        )
        planes = lightness, red - green, (red + green) / 2 - blue, y[:, None], x, x.new_ones(())
        return torch.stack(torch.broadcast_tensors(*planes), 1).float()


def _nearest(cells: Tensor, centres: Tensor) -> Tensor:
    """B x cells x 9 x pixels: 1 for each pixel's nearest centre, else 0."""
    # The nearest centre c has the largest p.c - |c|^2 / 2.
    offset = F.pad(centres.square().sum(1, keepdim=True) / -2, (1, 1, 1, 1), value=_NEVER)
    around = F.unfold(torch.cat([F.pad(centres, (1, 1, 1, 1)), offset], 1), 3)
    scores = around.mT.unflatten(2, (6, 9)).mT @ cells
    return scores.ge_(scores.amax(2, keepdim=True))
