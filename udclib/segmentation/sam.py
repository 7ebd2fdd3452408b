"""Segment Anything (Kirillov et al., 2023) and SAM 2 (Ravi et al., 2024) as segmenters."""

import functools
import os
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import import_extra
from udclib.schema import Range
from udclib.segmentation.sam_network import Embedding, SamNetwork, fitted

_MAX_SIDE = 1024  # what the models work at
_POINTS_AT_ONCE = 8
_DUPLICATE_IOU = 0.7  # of bounding boxes

stock_network = functools.lru_cache(maxsize=1)(SamNetwork)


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

    def __post_init__(self) -> None:
        if isinstance(self.model, os.PathLike):
            object.__setattr__(self, "model", os.fspath(self.model))

    def __call__(self, image: Tensor) -> list[Tensor]:
        """B x 3 x H x W in [0, 1] to n x h x w masks per image, with h and w at most 1024."""
        network = stock_network(self.model, image.device)
        size = fitted(image.shape[2:], min(_MAX_SIDE, max(image.shape[2:])))
        stacks = []
        for one in image:
            logits = self.find_objects(network, network.embed(one))[0]
            masks = logits.new_empty(len(logits), *size, dtype=torch.bool)
            for mask, small in zip(masks, logits, strict=True):
                mask[:] = F.interpolate(small[None, None], size, mode="bilinear")[0, 0] > 0
            stacks.append(masks)
        return stacks

    @torch.no_grad()
    def find_objects(self, network: SamNetwork, embedding: Embedding) -> tuple[Tensor, Tensor]:
        """Logits (n x h x w) of the distinct, confident masks, and the points that gave them."""
        boxes = import_extra("torchvision.ops", "sam")
        steps = (torch.arange(self.points, device=network.device) + 0.5) / self.points
        found = []
        # Judging the masks at the model's own resolution saves enlarging hundreds of them.
        for points in torch.cartesian_prod(steps, steps).split(_POINTS_AT_ONCE):
            logits, iou = network.predict(embedding, points)
            stability = (logits > 1).sum((2, 3)) / (logits > -1).sum((2, 3))
            keep = (iou > self.min_iou) & (stability > self.min_stability)
            found.append((logits[keep], iou[keep], points[keep.nonzero()[:, 0]]))
        logits, iou, points = map(torch.cat, zip(*found, strict=True))
        distinct = boxes.nms(boxes.masks_to_boxes(logits > 0), iou, _DUPLICATE_IOU)
        return logits[distinct], points[distinct]
