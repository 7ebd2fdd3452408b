"""What an 8-bit file does to an image."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def as_stored(image: Tensor, jpeg_quality: int | None = None) -> Tensor:
    """An image (3 x H x W, in [0, 1]) rounded to 8 bits and, given a quality, compressed."""
    levels = (image * 255).round()
    if jpeg_quality is None:
        return levels / 255
    file = io.BytesIO()
    pixels = levels.byte().permute(1, 2, 0).contiguous().cpu().numpy()
    Image.fromarray(pixels).save(file, "JPEG", quality=jpeg_quality)
    return torch.from_numpy(np.array(Image.open(file))).to(image.device).permute(2, 0, 1) / 255
