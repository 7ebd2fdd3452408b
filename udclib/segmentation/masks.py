"""The user's own regions as a segmenter."""

import numpy as np
import torch
from torch import Tensor

from udclib.errors import UDCError

# Masks may be smaller than the image. Rounding changes their shape by less than this.
_SHAPE_TOLERANCE = 1.1


class Masks:
    """Regions that you already have, used for every image of the batch.

    ``regions`` is a label map (h x w integers; negative where no region lies), one mask (h x w
    booleans), or a stack of masks that may overlap (n x h x w; non-zero inside). They cover the
    whole image, and may have a lower resolution.
    """

    def __init__(self, regions: Tensor | np.ndarray) -> None:
        array = regions.numpy(force=True) if isinstance(regions, Tensor) else np.asarray(regions)
        if array.ndim == 2 and array.dtype.kind in "iu":
            labels = np.unique(array, return_inverse=True)[1].reshape(array.shape)
            self.regions = torch.from_numpy(np.where(array < 0, -1, labels))
        elif array.ndim in (2, 3) and np.isin(array, (0, 1, 255)).all():
            self.regions = torch.from_numpy(np.array(array != 0, ndmin=3, order="C"))
        else:
            raise UDCError(
                "Masks takes h x w integer labels, or n x h x w masks of 0 and 1 (threshold soft "
                f"masks first), not {array.dtype} of shape {array.shape}."
            )

    def __call__(self, image: Tensor) -> list[Tensor]:
        """The same regions for each image of B x 3 x H x W."""
        (h, w), (height, width) = self.regions.shape[-2:], image.shape[-2:]
        if max(h * width, w * height) > _SHAPE_TOLERANCE * min(h * width, w * height) or not h * w:
            raise UDCError(
                f"The masks are {h} x {w} and the image is {height} x {width} (height x width). "
                "They must have the same shape, and a stack must be n x h x w."
            )
        return [self.regions] * len(image)
