"""What an 8-bit file does to an image."""

import functools
import io

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from scipy.fft import dct
from torch import Tensor

from udclib.panels.draws import on_device

_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])


def as_stored(image: Tensor, jpeg_quality: int | None = None) -> Tensor:
    """An image (3 x H x W, in [0, 1]) rounded to 8 bits and, given a quality, compressed."""
    levels = (image * 255).round()
    if jpeg_quality is None:
        return levels / 255
    # On a CPU the codec is faster. Anywhere else, a trip to it would stall the device.
    return (through_codec if image.is_cpu else through_dct)(levels, jpeg_quality) / 255


def through_codec(levels: Tensor, quality: int) -> Tensor:
    """3 x H x W in [0, 255], written as a JPEG and read again."""
    pixels = levels.byte().permute(1, 2, 0).contiguous().numpy()
    return torch.from_numpy(np.array(_jpeg(pixels, quality))).permute(2, 0, 1).float()


def through_dct(levels: Tensor, quality: int) -> Tensor:
    """`through_codec` in PyTorch, up to rounding: 4:2:0 colour, and quantised 8 x 8 blocks."""
    to_ycbcr, to_rgb, cosines, luma_steps, chroma_steps = _constants(quality, levels.device)

    def quantised(planes: Tensor, steps: Tensor) -> Tensor:
        blocks = rearrange(planes.round(), "1 c (h y) (w x) -> c h w y x", y=8, x=8)
        waves = (cosines @ blocks @ cosines.T / steps).round() * steps
        return rearrange(cosines.T @ waves @ cosines, "c h w y x -> 1 c (h y) (w x)").round()

    height, width = levels.shape[1:]
    padded = F.pad(levels[None] - 128, (0, -width % 16, 0, -height % 16), mode="replicate")
    luma, chroma = torch.einsum("ij,bjhw->bihw", to_ycbcr, padded).split([1, 2], 1)
    chroma = quantised(F.avg_pool2d(chroma, 2), chroma_steps)
    planes = quantised(luma, luma_steps), F.interpolate(chroma, scale_factor=2, mode="bilinear")
    rgb = torch.einsum("ij,bjhw->bihw", to_rgb, torch.cat(planes, 1)) + 128
    return rgb[0, :, :height, :width].round().clamp(0, 255)


@functools.cache
def _constants(quality: int, device: torch.device) -> list[Tensor]:
    tables = _jpeg(np.zeros((8, 8, 3), np.uint8), quality).quantization
    steps = [np.reshape(tables[index], (8, 8)) for index in (0, 1)]
    arrays = _TO_YCBCR, np.linalg.inv(_TO_YCBCR), dct(np.eye(8), axis=0, norm="ortho"), *steps
    return [on_device(torch.tensor(array, dtype=torch.float32), device) for array in arrays]


def _jpeg(pixels: np.ndarray, quality: int) -> JpegImageFile:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    file.seek(0)
    return JpegImageFile(file)
