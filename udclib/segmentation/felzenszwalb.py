"""Graph-based segmentation (Felzenszwalb and Huttenlocher, IJCV 2004), from scikit-image."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from udclib.schema import Range
from udclib.segmentation.thumbnail import brighten, shrink, size_within


@dataclass(frozen=True)
class Felzenszwalb:
    """Regions of any shape and size, without weights. A higher ``scale`` gives larger ones.

    It runs on the CPU, on a copy of at most ``max_pixels``. No region is smaller than the
    fraction ``min_area`` of the image.
    """

    scale: Annotated[float, Range(0.01, 100_000)] = 100.0
    min_area: Annotated[float, Range(0, 1)] = 0.001
    max_pixels: Annotated[int, Range(1, 2**24)] = 65_536
    name: Literal["felzenszwalb"] = "felzenszwalb"

    def __call__(self, image: Tensor) -> Tensor:
        """B x 3 x H x W in [0, 1] to labels, B x h x w."""
        from skimage.segmentation import felzenszwalb

        height, width = size_within(image.shape[2], image.shape[3], self.max_pixels)
        small = brighten(shrink(image.float(), (height, width))).permute(0, 2, 3, 1)
        min_size = round(self.min_area * height * width)
        labels = [
            torch.from_numpy(felzenszwalb(one, self.scale, sigma=0.8, min_size=min_size))
            for one in small.numpy(force=True)
        ]
        return torch.stack(labels).to(image.device, torch.int64)
