"""The three looks that the recogniser takes at an image. All cost little at any size."""

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.inverse.haze_evidence import THUMBNAIL_SIDE, thumbnail
from udclib.panels.noise import ROUNDING_VARIANCE

PATCH_SIDE = 64
GRID = 8
#: The shape of the result of `lamps`.
LAMPS = (2, 3, 96, 96)
#: The shape of the result of `spectra`.
SPECTRA = (10, PATCH_SIDE // 2 + 1, PATCH_SIDE // 2 + 1)


def overview(image: Tensor) -> Tensor:
    """The thumbnail of a frame (1 x 3 x H x W), which shows haze and flare."""
    steps = [max(side // (4 * THUMBNAIL_SIDE), 1) for side in image.shape[-2:]]
    return thumbnail(image[..., :: steps[0], :: steps[1]].float().nan_to_num().clamp(0, 1))[0]


def lamps(image: Tensor) -> Tensor:
    """Squares around the spots that stand out most from their surroundings, where flare shows."""
    count, _, side, _ = LAMPS
    cell, (height, width) = 8, image.shape[-2:]
    green = image[:, 1:2, ::2, ::2].float().nan_to_num().clamp(0, 1)
    peaks, means = F.max_pool2d(green, cell // 2), F.avg_pool2d(green, cell // 2)
    around = F.avg_pool2d(means, 13, 1, 6, count_include_pad=False)
    # The mean puts a spot in the middle of its lamp, and the power prefers saturated ones.
    merit = (peaks**4 + means / 2 - around)[0, 0]
    squares = []
    for _ in range(count):
        row, column = divmod(int(merit.argmax()), merit.shape[1])
        merit[max(row - 8, 0) : row + 9, max(column - 8, 0) : column + 9] = -2
        rows, columns = (
            (torch.arange(side, device=image.device) + place * cell - side // 2).clamp(
                0, length - 1
            )
            for place, length in ((row, height), (column, width))
        )
        squares.append(image[0, :, rows[:, None], columns])
    return torch.stack(squares).float().nan_to_num_().clamp_(0, 1)


def patches(image: Tensor, side: int = PATCH_SIDE) -> Tensor:
    """A grid of squares at the image's own resolution, ``GRID**2`` x 3 x ``side`` x ``side``."""
    # Starts are multiples of 16, so that JPEG blocks lie alike in every patch.
    rows, columns = (
        [index * (length - side) // (GRID - 1) // 16 * 16 for index in range(GRID)]
        for length in image.shape[-2:]
    )
    squares = [image[0, :, y : y + side, x : x + side] for y in rows for x in columns]
    return torch.stack(squares).float().nan_to_num_().clamp_(0, 1)


def spectra(squares: Tensor) -> Tensor:
    """Summaries of the log power spectra of `patches`, for brightness and two colour differences.

    Scenes differ little in these, and a panel multiplies each by its own response: the zeros of a
    blur, the ripples of diffraction orders, and a floor of noise. Mirroring does not change them.
    """
    red, green, blue = (squares - squares.mean((2, 3), keepdim=True)).unbind(1)
    colours = torch.stack([(red + 2 * green + blue) / 4, red - blue, green - (red + blue) / 2], 1)
    places = (torch.arange(PATCH_SIDE, device=squares.device) + 0.5) / PATCH_SIDE
    taper = 2**0.5 * torch.sin(torch.pi * places)
    waves = torch.fft.rfft2(colours * (taper[:, None] * taper), norm="ortho")
    power = waves.real**2 + waves.imag**2
    power = (power + power.flip(2).roll(1, 2))[:, :, : SPECTRA[1]] / 2 + ROUNDING_VARIANCE
    # Against its own coarse detail, a faint patch counts as much as a bold one.
    relative = power / (power[:, :1, 1:6, 1:6].mean((2, 3), keepdim=True) + 1e-3)
    logs = [power.mean(0).log() + 7, power.log().mean(0) + 9, relative.mean(0).log() + 5]
    return torch.cat([*logs, relative[:, :1].amax(0).log() + 2]) / 3
