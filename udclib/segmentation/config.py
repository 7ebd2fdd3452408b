"""What a checkpoint records about its guide image."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from udclib.schema import Range
from udclib.segmentation.felzenszwalb import Felzenszwalb
from udclib.segmentation.guide import Overlap, guide_image
from udclib.segmentation.sam import SAM
from udclib.segmentation.slic import SLIC


@dataclass(frozen=True)
class GuideConfig:
    """The arguments of :func:`guide_image` as plain data. Call it on a batch to get the guide."""

    segmenter: SLIC | Felzenszwalb | SAM = SLIC()  # noqa: RUF009 (frozen)
    alpha: Annotated[float, Range(0, 1)] = 0.5
    overlap: Overlap = "smallest"

    def __call__(self, image: Tensor) -> Tensor:
        return guide_image(image, self.segmenter, self.alpha, self.overlap)
