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
from udclib.panels.inverse.lamp_cells import (
    CELL,
    SATURATED,
    cell_peaks,
    cell_shares,
    column_extremes,
    find_windows,
)
from udclib.schema import Range, parse

_BLOCK = 8  # pixels; the background's resolution
_REACH = 8  # of the background's filter in blocks, and of the beacons in cells


@dataclass(frozen=True)
class FlareRemoverConfig:
    """The arguments of :class:`FlareRemover`."""

    widths: Annotated[tuple[Annotated[int, Range(2, 512)], ...], Range(4, 4)] = (16, 48, 64, 96)


class FlareRemover(nn.Module):
    """Makes a capture look as it would if no light in the scene were much above white.

    Maps whole frames in linear light (B x 3 x H x W, of any size) to the same. Haze, blur and
    noise stay, so what is left for the later stages is a linear problem. Pixels more than
    208 from any saturated one are returned as they are, and cost nothing. So are
    white areas over 64 pixels across, such as sky and windows, with their glow.

    It subtracts faint flare. Under strong flare it shows a background that it fills in from the
    nearest parts that it trusts, since a subtraction's errors would be dark rims and blotches.

    :param widths: Channels of the U-Net's levels, at 1/2 to 1/16 of the resolution.
    """

    Config = FlareRemoverConfig
    taps: Tensor

    def __init__(self, widths: tuple[int, ...] = (16, 48, 64, 96)) -> None:
        super().__init__()
        self.config = parse(FlareRemoverConfig, FlareRemoverConfig(widths), "FlareRemover")
        steps = list(pairwise(widths))
        self.stem = nn.Conv2d(24, widths[0], 1)
        self.downs = nn.ModuleList(
            nn.Sequential(nn.Conv2d(fine, coarse, 2, 2), _Block(coarse, centred=level > 0))
            for level, (fine, coarse) in enumerate(steps)
        )
        self.beacons = _Beacons(widths[-1])
        self.middle = nn.Sequential(*(_Block(widths[-1], centred=True) for _ in range(2)))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in steps)
        self.merges = nn.ModuleList(_Block(width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], 24, 3, padding=1)
        self.backdrop = nn.Conv2d(widths[2], 4, 3, padding=1)
        for parameter in (*self.head.parameters(), *self.backdrop.parameters()):
            nn.init.zeros_(parameter)
        nn.init.constant_(self.head.get_parameter("bias")[12:], -0.3)  # it starts with no fade
        taps = (-0.7 * torch.arange(-_REACH, _REACH + 1, device="cpu").abs()).exp()
        self.register_buffer("taps", taps.repeat(4, 1, 1, 1), persistent=False)
        remember_layers(self)

    def forward(self, capture: Tensor) -> Tensor:
        check_channels(capture, 3, "A capture with flare")
        if not is_inference(self, capture):
            light = _in_whole_cells(capture)
            shares = cell_shares(light, cell_peaks(light, CELL), CELL)
            return _cropped(self._blended(light, shares), capture)
        if capture.amax() < SATURATED:
            return capture
        lowest, highest = column_extremes(capture)
        peaks = cell_peaks(highest, (1, CELL))
        shares = cell_shares(lowest, peaks, (1, CELL))
        windows = find_windows(shares)
        if not windows:
            return capture
        capture = capture.contiguous(memory_format=torch.channels_last)
        result = empty_image(capture.shape, capture.dtype, capture.device).copy_(capture)
        for cells in windows:
            rows, columns = (slice(part.start * CELL, part.stop * CELL) for part in cells)
            out, light = (image[..., rows, columns] for image in (result, capture))
            self._blend_into(
                out, light, *(each[..., cells[0], cells[1]] for each in (shares, peaks))
            )
        return result

    def _blend_into(self, out: Tensor, light: Tensor, shares: Tensor, peaks: Tensor) -> None:
        if use_cpu_kernels(self, light):
            with or_plain("CPU"):
                from udclib.kernels.cpu.flare import remove_flare

                return remove_flare(self, light, shares, peaks, out)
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
        x = self.middle(self.beacons(x, decode(cell_peaks(image, CELL), "srgb")))
        x = self.merges[2](self.ups[2](x).add_(skips.pop()))
        background = self.background(self.backdrop(x), F.avg_pool2d(image, _BLOCK))
        x = self.ups[0](self.merges[1](self.ups[1](x).add_(skips.pop())))
        x = map_strips(self.head, self._leave, quads, x, margin=4, floats_per_pixel=512, scale=2)
        return by_rows(_faded, image, x, enlarge(background, image.shape[2:]))

    def background(self, backdrop: Tensor, means: Tensor) -> Tensor:
        """What lies behind the flare in each block, from the blocks' own ``means`` in sRGB."""
        with torch.autocast(means.device.type, enabled=False):
            flare, trust = backdrop.to(means.dtype).split([3, 1], 1)
            trust = (4 * trust - 6 * means.mean(1, keepdim=True)).sigmoid() + 1e-4
            sums = torch.cat([trust * (means - 0.3 * flare), trust], 1)
            sums = F.conv2d(sums, self.taps, padding=(0, _REACH), groups=4)
            sums = F.conv2d(sums, self.taps.mT, padding=(_REACH, 0), groups=4)
            return sums[:, :3] / sums[:, 3:]

    def _embed(self, quads: Tensor) -> Tensor:
        # The logarithm tells a clipped pixel from a nearly white one.
        return self.stem(torch.cat([4 * quads - 2, (1.01 - quads).log() + 1], 1))

    def _enter(self, quads: Tensor) -> Tensor:
        return self.downs[0](self._embed(quads))

    def _leave(self, quads: Tensor, x: Tensor) -> Tensor:
        x = self.head(self.merges[0](self._embed(quads).add_(x)))
        return F.pixel_shuffle(x.contiguous(), 2).to(quads.dtype)

    def _blended(self, light: Tensor, shares: Tensor) -> Tensor:
        corrected = self.correct(by_rows(lambda rows: encode(rows.clamp(0, 1), "srgb"), light))
        return by_rows(_blend, light, corrected, enlarge(shares, light.shape[2:]))


class _Block(nn.Module):
    """:param centred: Hold the hidden units' means at zero in training, as BatchNorm would. Nearly
    all units of the coarse levels die otherwise, and the network then sees only what is near.
    """

    def __init__(self, width: int, centred: bool = False) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.centred = centred
        if centred:  # the bias follows the running mean, and no gradient
            del self.first.bias
            self.first.register_buffer("bias", torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(x)
        if self.centred and self.training:
            mean = hidden.mean((0, 2, 3), keepdim=True)
            hidden = hidden - (mean - mean.detach())
            self.first.get_buffer("bias").sub_(mean.detach().flatten(), alpha=0.05)
        return self.second(F.relu(hidden, inplace=True)).add_(x)


class _Beacons(nn.Module):
    """Lets saturated cells tell others up to eight cells away that their streaks are flare."""

    def __init__(self, width: int) -> None:
        super().__init__()
        count = 32
        self.send = nn.Conv2d(width, count, 1)
        self.spread = nn.Conv2d(count, count, 2 * _REACH + 1, 1, _REACH, groups=count, bias=False)
        self.receive = nn.Conv2d(count, width, 1, bias=False)
        nn.init.zeros_(self.receive.weight)
        # They start as rows, columns and discs of random lengths.
        lengths = (3.5 * torch.rand(2, count, 1) - 1).exp()
        down, along = (-torch.arange(-_REACH, _REACH + 1).abs() / lengths).exp()
        self.spread.weight.data.copy_(down[:, None, :, None] * along[:, None, None])

    def forward(self, x: Tensor, peaks: Tensor) -> Tensor:
        lamps = ((peaks - SATURATED) * 10).clamp(0, 1).to(x.dtype)
        return x + self.receive(self.spread(self.send(x) * lamps).tanh())


def _faded(image: Tensor, head: Tensor, background: Tensor) -> Tensor:
    level, fade = head.chunk(2, 1)
    return torch.lerp(image - 0.3 * level, background, (6 * fade - 3).sigmoid())


def _in_whole_cells(light: Tensor) -> Tensor:
    right, below = ((CELL - side % CELL) % CELL for side in (light.shape[3], light.shape[2]))
    return F.pad(light, (0, right, 0, below), mode="replicate")


def _cropped(padded: Tensor, like: Tensor) -> Tensor:
    return F.pad(padded, (0, like.shape[3] - padded.shape[3], 0, like.shape[2] - padded.shape[2]))


def _blend(light: Tensor, corrected: Tensor, weight: Tensor) -> Tensor:
    return light + weight * (decode(corrected.clamp(0, 1), "srgb") - light)
