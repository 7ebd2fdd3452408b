"""Segment Anything (SAM and SAM 2), through transformers."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from torch import Tensor

from udclib.errors import UDCError, import_extra
from udclib.schema import Range
from udclib.segmentation.thumbnail import shrink

_MODEL_SIDE = 1024  # what both models work at


@dataclass(frozen=True)
class SAM:
    """Object masks from SAM or SAM 2, as in the paper. Needs ``pip install 'udclib[sam]'``.

    ``model`` is a Hub name, such as ``facebook/sam2.1-hiera-tiny``, or a folder. It is loaded on
    first use, and prompted on a grid of ``points`` x ``points``. A mask is kept if the model
    predicts an IoU above ``min_iou`` for it and its stability score is above ``min_stability``.
    """

    model: str = "facebook/sam-vit-base"
    points: Annotated[int, Range(1, 64)] = 16
    min_iou: Annotated[float, Range(0, 1)] = 0.88
    min_stability: Annotated[float, Range(0, 1)] = 0.95
    name: Literal["sam"] = "sam"

    def __call__(self, image: Tensor) -> list[Tensor]:
        """B x 3 x H x W in [0, 1] to n x h x w masks per image, with h and w at most 1024."""
        raise NotImplementedError
