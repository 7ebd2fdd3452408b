"""The guide image: each region blended with its mean colour (SGSFormer, Eq. 3)."""

from collections.abc import Callable, Sequence
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError
from udclib.kernels.topk_attention import full_precision
from udclib.segmentation.slic import SLIC
from udclib.segmentation.thumbnail import shrink

Segmenter = Callable[[Tensor], Tensor | Sequence[Tensor]]
"""Maps B x 3 x H x W to regions at any resolution h x w.

It returns labels (B x h x w integers below h * w; -1 where no region lies), or a list that holds,
for each image, its labels (h x w) or its masks (n x h x w booleans).
"""

Overlap = Literal["smallest", "sum"]


@torch.no_grad()
def guide_image(
    image: Tensor,
    segmenter: Segmenter = SLIC(),  # noqa: B008 (frozen)
    alpha: float = 0.5,
    overlap: Overlap = "smallest",
) -> Tensor:
    """``alpha * image + (1 - alpha) * region colour``, B x 3 x H x W in and out, on any device.

    Where masks overlap the smallest wins, and a pixel outside every region keeps its colour.
    ``overlap="sum"`` adds the coloured masks as the paper prints it, which brightens overlaps and
    darkens gaps. The guide carries no gradient.
    """
    if image.ndim != 4 or image.shape[1] != 3 or not image.is_floating_point():
        raise UDCError(
            f"The image must be B x 3 x H x W floats, not {image.dtype} {tuple(image.shape)}."
        )
    if not 0 <= alpha <= 1 or overlap not in get_args(Overlap):
        raise UDCError("alpha must be from 0 to 1, and overlap 'smallest' or 'sum'.")
    if image.numel() == 0:
        return image.clone()
    with full_precision(image):
        pixels = image.detach().to(torch.promote_types(image.dtype, torch.float32))
        regions = segmenter(pixels)
        if isinstance(regions, Tensor):
            guide = _blend(pixels, regions, alpha, overlap)
        else:
            pairs = zip(pixels.split(1), regions, strict=True)
            guide = torch.cat([_blend(one, its[None], alpha, overlap) for one, its in pairs])
    return guide.to(image.dtype)


def _blend(image: Tensor, regions: Tensor, alpha: float, overlap: Overlap) -> Tensor:
    regions = regions.to(image.device)
    small = shrink(image, regions.shape[-2:])
    if regions.ndim == 4 and overlap == "sum":
        paint = _summed_colours(small, regions[0].bool())
    else:
        labels = regions if regions.ndim == 3 else _smallest_on_top(regions[0].bool())[None]
        paint = _mean_colours(small, labels.long())
    paint *= 1 - alpha
    if paint.shape[-2:] != image.shape[-2:]:
        paint = F.interpolate(paint, image.shape[-2:], mode="bilinear")
    if overlap == "sum":
        return torch.add(paint[:, :3], image, alpha=alpha)
    return torch.addcmul(paint[:, :3], image, 1 - paint[:, 3:])


def _mean_colours(image: Tensor, labels: Tensor) -> Tensor:
    """B x 4 x h x w: each pixel's region colour and a 1, or zeros outside every region."""
    # Float32 sums drift over megapixel regions; Apple's GPUs have nothing wider.
    values = F.pad(image, (0, 0, 0, 0, 0, 1), value=1).flatten(2)
    values = values if image.device.type == "mps" else values.double()
    slots = (labels.flatten(1) + 1).clamp_min(0)[:, None].expand_as(values)
    # Asking a GPU for the highest label would stall it.
    count = int(labels.max()) + 2 if labels.device.type == "cpu" else values.shape[2] + 1
    sums = values.new_zeros(len(values), 4, max(count, 1)).scatter_add_(2, slots, values)
    sums[..., 0] = 0
    means = (sums / sums[:, 3:].clamp_min(1)).to(image.dtype)
    return means.gather(2, slots).unflatten(2, image.shape[-2:])


def _smallest_on_top(masks: Tensor) -> Tensor:
    """Labels from n x h x w masks. Of two with equal areas, the later one wins."""
    labels = masks.new_full(masks.shape[1:], -1, dtype=torch.int64)
    for index in masks.sum((1, 2)).argsort(descending=True, stable=True).tolist():
        labels.masked_fill_(masks[index], index)
    return labels.unique(return_inverse=True)[1] - (labels.min() < 0).long()


def _summed_colours(image: Tensor, masks: Tensor) -> Tensor:
    paint = torch.zeros_like(image)
    for mask in masks:
        paint += mask * (image * mask).sum((2, 3), keepdim=True) / mask.sum().clamp_min(1)
    return paint
