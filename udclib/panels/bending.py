"""Diffraction shifts light by a fixed angle, not a fixed distance, so a PSF's arms curve.

In direction cosines the veil is the same everywhere. ``bend`` is the squared tangent of half the
field of view along the frame's longer side.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

Margins = tuple[int, int, int, int]  # top, bottom, left, right


def extend(cells: Tensor, margins: Margins, mode: str = "replicate") -> Tensor:
    """Pad B x C x h x w by ``margins``."""
    top, bottom, left, right = margins
    return F.pad(cells, (left, right, top, bottom), mode=mode)


def softness(bend: float) -> float:
    """The share of a cell's haze that resampling moves to each neighbour, along each axis."""
    return 0.29 if bend else 0.125


class Bending:
    """Resamples maps shaped as ``like`` (a frame and its margins) to directions, and back."""

    def __init__(self, like: Tensor, margins: Margins, bend: float | Tensor) -> None:
        y, x = (torch.arange(side, device=like.device) + 0.5 for side in like.shape[-2:])
        self._height, self._width = y[-1] + 0.5, x[-1] + 0.5
        self._row = (self._height + margins[0] - margins[1]) / 2
        self._column = (self._width + margins[2] - margins[3]) / 2
        reach = torch.maximum(self._row - margins[0], self._column - margins[2])
        self._y, self._x = y[:, None] - self._row, x - self._column
        tangents = bend * (self._y**2 + self._x**2) / reach**2
        self._lens_loss = (1 + tangents) ** 2  # the cos^4 law, which the ground truth has too
        self._to_directions = self._grid((1 - tangents).clamp(min=1e-3).rsqrt())
        self._to_frame = self._grid((1 + tangents).rsqrt())

    def straighten(self, light: Tensor, mode: str = "bilinear") -> Tensor:
        """The light that arrives from each direction."""
        return self.resample(light * self._lens_loss, mode)

    def resample(self, values: Tensor, mode: str = "bilinear") -> Tensor:
        """The values in each direction, as they are."""
        return _sample(values, self._to_directions, mode)

    def curve(self, light: Tensor) -> Tensor:
        """The inverse of `straighten`."""
        return _sample(light, self._to_frame, "bilinear") / self._lens_loss

    def _grid(self, scale: Tensor) -> Tensor:
        x = (self._x * scale + self._column) / self._width
        y = (self._y * scale + self._row) / self._height
        return 2 * torch.stack([x, y], dim=-1)[None] - 1


def _sample(values: Tensor, grid: Tensor, mode: str) -> Tensor:
    grid = grid.to(values.dtype).expand(values.shape[0], -1, -1, -1)
    return F.grid_sample(values, grid, mode, align_corners=False)
