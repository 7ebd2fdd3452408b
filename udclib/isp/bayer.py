"""Bayer layouts. An order is named by the top-left 2x2 pixels, row by row."""

from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError

CFA = Literal["RGGB", "GRBG", "GBRG", "BGGR"]
CFAS: tuple[CFA, ...] = get_args(CFA)  # the index is the position of red


def check_cfa(cfa: str | None) -> CFA:
    """Return the Bayer order that ``cfa`` names, in any case."""
    for order in CFAS:
        if isinstance(cfa, str) and cfa.upper() == order:
            return order
    raise UDCError(
        f"Unknown Bayer order {cfa!r}. Name the top-left 2x2 pixels: one of {', '.join(CFAS)}."
    )


def check_channels(x: Tensor, channels: int, what: str) -> None:
    """Raise unless ``x`` is a float tensor of shape B x ``channels`` x H x W."""
    if x.ndim != 4 or x.shape[1] != channels or not x.is_floating_point():
        raise UDCError(
            f"{what} must be a float tensor of shape B x {channels} x H x W, "
            f"not {x.dtype} {tuple(x.shape)}."
        )


def site_colours(cfa: CFA) -> tuple[int, ...]:
    """The RGB channel of each of the 2x2 positions, row by row."""
    return tuple("RGB".index(letter) for letter in check_cfa(cfa))


def shift_cfa(cfa: CFA, rows: int, columns: int) -> CFA:
    """The order of ``mosaic[rows:, columns:]``."""
    return CFAS[CFAS.index(check_cfa(cfa)) ^ (rows % 2 * 2 + columns % 2)]


def cfa_offset(source: CFA, target: CFA) -> tuple[int, int]:
    """The rows and columns (0 or 1) to crop or pad, to turn one order into the other."""
    return divmod(CFAS.index(check_cfa(source)) ^ CFAS.index(check_cfa(target)), 2)


def mirror_pad(x: Tensor, top: int, bottom: int, left: int, right: int) -> Tensor:
    """Pad B x C x H x W by mirroring about the edge pixels, which keeps every pixel's colour.

    Unlike ``F.pad``, it takes any amount at any size.
    """
    height, width = x.shape[-2:]
    if not torch.compiler.is_compiling() and max(top, bottom) < height and max(left, right) < width:
        return F.pad(x, (left, right, top, bottom), mode="reflect")
    for axis, size, before, after in ((-2, height, top, bottom), (-1, width, left, right)):
        period = torch.full((), 2 * size - 2, device=x.device).clamp(min=1)
        index = torch.arange(-before, size + after, device=x.device).abs() % period
        x = x.index_select(axis, torch.minimum(index, period - index))
    return x


def convert_cfa(mosaic: Tensor, source: CFA, target: CFA) -> Tensor:
    """Give a B x C x H x W mosaic another order, by a mirrored border of one pixel.

    No sample changes and nothing is flipped, since a panel's blur has a direction. A side grows
    by 0 or 2 pixels. :func:`undo_convert_cfa` takes the border off again.
    """
    rows, columns = cfa_offset(source, target)
    return mirror_pad(mosaic, rows, rows, columns, columns) if rows or columns else mosaic


def undo_convert_cfa(image: Tensor, source: CFA, target: CFA) -> Tensor:
    """Crop what ``convert_cfa(..., source, target)`` added, from a mosaic or the RGB made of it."""
    rows, columns = cfa_offset(source, target)
    return image[..., rows : image.shape[-2] - rows, columns : image.shape[-1] - columns]


def mosaic(rgb: Tensor, cfa: CFA) -> Tensor:
    """Sample B x 3 x H x W as a Bayer sensor does, to B x 1 x H x W. Any size."""
    check_channels(rgb, 3, "An RGB image")
    red_row, red_column = cfa_offset(cfa, "RGGB")
    on_red_row = (torch.arange(rgb.shape[2], device=rgb.device) % 2 == red_row)[:, None]
    on_red_column = torch.arange(rgb.shape[3], device=rgb.device) % 2 == red_column
    red, green, blue = rgb.split(1, dim=1)
    return torch.where(on_red_row ^ on_red_column, green, torch.where(on_red_row, red, blue))


def pack(mosaic: Tensor) -> Tensor:
    """B x 1 x H x W (even sides) to B x 4 x H/2 x W/2, with the planes in the order's letters."""
    check_channels(mosaic, 1, "A mosaic")
    if mosaic.shape[2] % 2 or mosaic.shape[3] % 2:
        raise UDCError(f"Only a mosaic with even sides can be packed, not {tuple(mosaic.shape)}.")
    return F.pixel_unshuffle(mosaic, 2)


def unpack(planes: Tensor) -> Tensor:
    """B x 4 x H x W to B x 1 x 2H x 2W: the inverse of :func:`pack`."""
    check_channels(planes, 4, "A packed mosaic")
    return F.pixel_shuffle(planes, 2)
