"""Removing the flare of lamps, which no linear filter can do: the sensor has clipped them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.isp import decode, encode
from udclib.isp.bayer import check_channels
from udclib.kernels.strips import by_rows, map_strips
from udclib.kernels.switch import is_inference
from udclib.panels.enlarging import enlarge
from udclib.schema import Range, parse

CELL = 16  # pixels; the U-Net's coarsest level, and the grid on which lamps are found
#: Linear light from which a colour may have been clipped. Phones and JPEG leave white below 1.
SATURATED = 0.85
_FULL_CELLS, _FADE_CELLS = 6, 2  # around a lamp: all of the correction, then ever less
_CONTEXT_CELLS = 13  # around a lamp: what the network is shown
_WHITE = 0.95

Window = tuple[slice, slice]


@dataclass(frozen=True)
class FlareRemoverConfig:
    """The arguments of :class:`FlareRemover`."""

    widths: Annotated[tuple[Annotated[int, Range(2, 512)], ...], Range(4, 4)] = (16, 48, 64, 96)


class FlareRemover(nn.Module):
    """Makes a capture look as it would if no light in the scene were much above white.

    Maps whole frames in linear light (B x 3 x H x W, of any size) to the same. Haze, blur and
    noise stay, so what is left for the later stages is a linear problem. Pixels more than
    176 from any saturated one are returned as they are, and cost nothing. So are
    white areas over 64 pixels across, such as sky and windows, with their glow.

    :param widths: Channels of the U-Net's levels, at 1/2 to 1/16 of the resolution.
    """

    Config = FlareRemoverConfig

    def __init__(self, widths: tuple[int, ...] = (16, 48, 64, 96)) -> None:
        super().__init__()
        self.config = parse(FlareRemoverConfig, FlareRemoverConfig(widths), "FlareRemover")
        steps = list(pairwise(widths))
        self.stem = nn.Conv2d(24, widths[0], 1)
        self.downs = nn.ModuleList(
            nn.Sequential(nn.Conv2d(fine, coarse, 2, 2), _Block(coarse)) for fine, coarse in steps
        )
        self.middle = nn.Sequential(_Block(widths[-1]), _Block(widths[-1]))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in steps)
        self.merges = nn.ModuleList(_Block(width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], 24, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, capture: Tensor) -> Tensor:
        check_channels(capture, 3, "A capture with flare")
        if not is_inference(self, capture):
            return self._blended(capture)
        windows = _around_lamps(capture)
        result = capture.clone() if windows else capture
        for rows, columns in windows:
            result[..., rows, columns] = self._blended(capture[..., rows, columns])
        return result

    def correct(self, image: Tensor) -> Tensor:
        """The network itself, on sRGB values in [0, 1] whose sides are multiples of 16."""
        quads = F.pixel_unshuffle(image, 2).contiguous(memory_format=torch.channels_last)
        # The two ends go strip by strip, since their maps are the large ones.
        x = map_strips(
            self.stem, self._enter, quads, margin=4, multiple=2, floats_per_pixel=512, scale=0.5
        )
        skips = []
        for down in list(self.downs)[1:]:
            skips.append(x)
            x = down(x)
        x = self.middle(x)
        for level in (2, 1):
            x = self.merges[level](self.ups[level](x).add_(skips.pop()))
        x = self.ups[0](x)
        return map_strips(
            self.head, self._leave, quads, x, margin=4, multiple=4, floats_per_pixel=512, scale=2
        )

    def _embed(self, quads: Tensor) -> Tensor:
        # The logarithm tells a clipped pixel from a nearly white one.
        return self.stem(torch.cat([4 * quads - 2, (1.01 - quads).log() + 1], 1))

    def _enter(self, quads: Tensor) -> Tensor:
        return self.downs[0](self._embed(quads))

    def _leave(self, quads: Tensor, x: Tensor) -> Tensor:
        x = self.head(self.merges[0](self._embed(quads).add_(x)))
        level, share = F.pixel_shuffle(x, 2).float().chunk(2, 1)
        # Thin streaks are easier to fade out than to draw and subtract.
        image = F.pixel_shuffle(quads, 2)
        detail = image - enlarge(F.avg_pool2d(image, 8), image.shape[2:])
        return image - 0.3 * level - share * detail

    def _blended(self, capture: Tensor) -> Tensor:
        """The plain form: the correction near saturated pixels, and the capture elsewhere."""
        height, width = capture.shape[2:]
        right, below = ((CELL - side % CELL) % CELL for side in (width, height))
        light = F.pad(capture, (0, right, 0, below), mode="replicate")
        near = _grown(_lamp_cells(light), _FULL_CELLS + _FADE_CELLS)
        near = near * (1 - _grown(_white_areas(light), _FULL_CELLS))
        near = F.pad(near, (_FADE_CELLS,) * 4, mode="replicate")
        weight = enlarge(F.avg_pool2d(near, 2 * _FADE_CELLS + 1, 1), light.shape[2:])
        corrected = self.correct(by_rows(lambda rows: encode(rows.clamp(0, 1), "srgb"), light))
        return F.pad(by_rows(_blend, light, corrected, weight), (0, -right, 0, -below))


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return self.second(F.relu(self.first(x), inplace=True)).add_(x)


def _blend(light: Tensor, corrected: Tensor, weight: Tensor) -> Tensor:
    return light + weight * (decode(corrected.clamp(0, 1), "srgb") - light)


def _lamp_cells(light: Tensor) -> Tensor:
    """1 for each cell that holds a saturated value, else 0; B x 1 x h x w."""
    peaks = F.max_pool2d(light, CELL, ceil_mode=True).amax(1, keepdim=True)
    return (peaks >= SATURATED).to(light.dtype)


def _white_areas(light: Tensor) -> Tensor:
    """1 for the middle of each 3 x 3 white cells.

    The network cannot tell how much of such an area is lamp. It would tint it, and ring it.
    """
    darker = F.max_pool2d(-light.amin(1, keepdim=True), CELL) > -_WHITE
    return 1 - _grown(darker.to(light.dtype), 1)


def _grown(cells: Tensor, reach: int) -> Tensor:
    side = 2 * reach + 1
    return F.max_pool2d(F.max_pool2d(cells, (side, 1), 1, (reach, 0)), (1, side), 1, (0, reach))


def _around_lamps(light: Tensor) -> list[Window]:
    """Rectangles that do not overlap, and hold every saturated pixel with its context."""
    if light.amax() < SATURATED:
        return []
    cells = _grown(_lamp_cells(light).amax(0, keepdim=True), _CONTEXT_CELLS)[0, 0].cpu() > 0
    return [
        (_in_pixels(rows), _in_pixels(columns))
        for rows in _runs(cells.any(1))
        for columns in _runs(cells[rows].any(0))
    ]


def _runs(flags: Tensor) -> list[slice]:
    edges = F.pad(flags.int(), (1, 1)).diff().nonzero().flatten().tolist()
    return list(map(slice, edges[::2], edges[1::2]))


def _in_pixels(cells: slice) -> slice:
    return slice(cells.start * CELL, cells.stop * CELL)
