"""How DREUDC and its encoder take an image: as 2 x 2 cells, stacked on the channels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.blocks.maps import channels_last, check_map
from udclib.errors import UDCError
from udclib.kernels.fallback import or_plain
from udclib.kernels.switch import is_tracing, use_cpu_kernels
from udclib.models.spec import CHANNELS, InputKind


def check_image(module: nn.Module, image: Tensor, kind: InputKind) -> None:
    """Refuse an image that a network with input ``kind`` cannot take."""
    wanted = {"raw": "a Bayer mosaic", "rgb": "RGB", "rgb+raw": "RGB and its mosaic"}[kind]
    advice = f" This network's input is {wanted}; udclib.restore converts any image to it."
    check_map(module, image, CHANNELS[kind], advice)
    if is_tracing():
        return
    height, width = image.shape[2:]
    if height == 0 or width == 0:
        raise UDCError(f"The image is empty: {height} x {width}.")
    if kind != "rgb" and (height % 2 or width % 2):
        raise UDCError(
            f"A mosaic's sides must be even, not {height} x {width}. udclib.restore takes any size."
        )


def pack_cells(layer: nn.Module, image: Tensor, multiple: int = 1) -> Tensor:
    """B x C x H x W to channels-last B x 4C x H/2 x W/2, with sides padded to a ``multiple``.

    Whole cells are repeated at the bottom and right, so a mosaic keeps its Bayer phase.
    ``layer`` is the one that will read them.
    """
    if use_cpu_kernels(layer, image):
        with or_plain("CPU"):
            from udclib.kernels.cpu.cells import image_to_cells
            from udclib.kernels.cpu.maps import to_tensor

            return to_tensor(image_to_cells(image, *padded_indices(image, multiple), 2))
    if image.shape[1] > 1:
        image = _pad(image, 2)
    return channels_last(_pad(F.pixel_unshuffle(image, 2), multiple))


def padded_indices(image: Tensor, multiple: int = 1) -> tuple[Tensor, Tensor]:
    """The rows and the columns of ``image`` that `pack_cells` takes."""
    return _padded_indices(image.shape[2], multiple), _padded_indices(image.shape[3], multiple)


def _padded_indices(length: int, multiple: int) -> Tensor:
    index = torch.arange(-(-length // (2 * multiple)) * 2 * multiple, device="cpu")
    return (index.clamp_max(length - 1) // 2 * 2 + index % 2).clamp_max(length - 1)


def _pad(x: Tensor, multiple: int) -> Tensor:
    below, right = ((n + multiple - 1) // multiple * multiple - n for n in x.shape[2:])
    if multiple > 1 and (is_tracing() or below or right):
        return F.pad(x, (0, right, 0, below), mode="replicate")
    return x
