"""Removing the flare of lamps, which no linear filter can do: the sensor has clipped them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.isp import decode, encode
from udclib.isp.bayer import check_channels
from udclib.kernels.fallback import or_plain
from udclib.kernels.recycling import empty_image
from udclib.kernels.strips import by_rows, map_strips
from udclib.kernels.switch import is_inference, remember_layers, use_cpu_kernels
from udclib.panels.enlarging import enlarge
from udclib.schema import Range, parse

CELL = 16  # pixels; the U-Net's coarsest level, and the grid on which lamps are found
#: Linear light from which a colour may have been clipped. Phones and JPEG leave white below 1.
SATURATED = 0.85
_FULL_CELLS, _FADE_CELLS = 6, 2  # around a lamp: all of the correction, then ever less
_CONTEXT_CELLS = 5  # beyond those: what the network is shown too
_WHITE = 0.95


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
        remember_layers(self)

    def forward(self, capture: Tensor) -> Tensor:
        check_channels(capture, 3, "A capture with flare")
        if not is_inference(self, capture):
            light = _in_whole_cells(capture)
            return _cropped(self._blended(light, _shares(light, light, CELL)), capture)
        if capture.amax() < SATURATED:
            return capture
        lowest, highest = _column_extremes(capture)
        shares = _shares(lowest, highest, (1, CELL))
        windows = _windows(shares)
        if not windows:
            return capture
        capture = capture.contiguous(memory_format=torch.channels_last)
        result = empty_image(capture.shape, capture.dtype, capture.device).copy_(capture)
        for cells in windows:
            rows, columns = (slice(part.start * CELL, part.stop * CELL) for part in cells)
            out, light = (image[..., rows, columns] for image in (result, capture))
            self._blend_into(out, light, shares[..., cells[0], cells[1]])
        return result

    def _blend_into(self, out: Tensor, light: Tensor, shares: Tensor) -> None:
        if use_cpu_kernels(self, light):
            with or_plain("CPU"):
                from udclib.kernels.cpu.flare import remove_flare

                return remove_flare(self, light, shares, out)
        out.copy_(_cropped(self._blended(_in_whole_cells(light), shares), light))

    def correct(self, image: Tensor) -> Tensor:
        """The network itself, on sRGB values in [0, 1] whose sides are multiples of 16.

        ``kernels/cpu/flare.py`` repeats this and the blend: change the two together.
        """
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

    def _blended(self, light: Tensor, shares: Tensor) -> Tensor:
        corrected = self.correct(by_rows(lambda rows: encode(rows.clamp(0, 1), "srgb"), light))
        return by_rows(_blend, light, corrected, enlarge(shares, light.shape[2:]))


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return self.second(F.relu(self.first(x), inplace=True)).add_(x)


def _in_whole_cells(light: Tensor) -> Tensor:
    right, below = ((CELL - side % CELL) % CELL for side in (light.shape[3], light.shape[2]))
    return F.pad(light, (0, right, 0, below), mode="replicate")


def _cropped(padded: Tensor, like: Tensor) -> Tensor:
    return F.pad(padded, (0, like.shape[3] - padded.shape[3], 0, like.shape[2] - padded.shape[2]))


def _blend(light: Tensor, corrected: Tensor, weight: Tensor) -> Tensor:
    return light + weight * (decode(corrected.clamp(0, 1), "srgb") - light)


def _column_extremes(light: Tensor) -> list[Tensor]:
    """The lowest and highest light in each column of each cell. Whole rows compare fastest."""
    bands = [(band.amin(2), band.amax(2)) for band in light.split(CELL, 2)]
    right = (0, -light.shape[3] % CELL, 0, 0)
    return [F.pad(torch.stack(rows, 2), right, "replicate") for rows in zip(*bands, strict=True)]


def _shares(lowest: Tensor, highest: Tensor, cell: int | tuple[int, int]) -> Tensor:
    """How much of the correction each cell gets, B x 1 x h x w: all near lamps, none far away.

    It takes the light twice, or its extremes over parts of cells, with ``cell`` of them in each.
    """
    darkest = -F.max_pool2d(-lowest.amin(1, keepdim=True), cell)
    brightest = F.max_pool2d(highest.amax(1, keepdim=True), cell)
    allowed = 1 - _grown(_white_areas(darkest), _FULL_CELLS)
    lamps = brightest >= SATURATED
    near = _grown(lamps * allowed, _FULL_CELLS + _FADE_CELLS) * allowed
    return F.avg_pool2d(F.pad(near, (_FADE_CELLS,) * 4, mode="replicate"), 2 * _FADE_CELLS + 1, 1)


def _white_areas(darkest: Tensor) -> Tensor:
    """1 for the middle of each 3 x 3 white cells.

    The network cannot tell how much of such an area is lamp. It would tint it, and ring it.
    """
    return 1 - _grown((darkest < _WHITE).to(darkest.dtype), 1)


def _grown(cells: Tensor, reach: int) -> Tensor:
    side = 2 * reach + 1
    return F.max_pool2d(F.max_pool2d(cells, (side, 1), 1, (reach, 0)), (1, side), 1, (0, reach))


def _windows(shares: Tensor) -> list[tuple[slice, slice]]:
    """Rectangles of cells that do not overlap, and hold every corrected cell with its context."""
    cells = _grown(shares.amax(0, keepdim=True), _CONTEXT_CELLS)[0, 0].cpu() > 0
    return [
        (rows, columns) for rows in _runs(cells.any(1)) for columns in _runs(cells[rows].any(0))
    ]


def _runs(flags: Tensor) -> list[slice]:
    edges = F.pad(flags.int(), (1, 1)).diff().nonzero().flatten().tolist()
    return list(map(slice, edges[::2], edges[1::2]))
