"""The papers' losses, and their weighted sum."""

import os
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.evaluation import VGG16Features, psnr, ssim
from udclib.training.recipe import Loss

_PSNR_FLOOR = 1e-5
_WHITE = 0.995


def psnr_loss(output: Tensor, target: Tensor) -> Tensor:
    """Minus the mean PSNR in dB. It levels off at 50 dB, or flawless crops would rule the batch."""
    return -psnr(output, target, eps=_PSNR_FLOOR).mean()


def ssim_loss(output: Tensor, target: Tensor) -> Tensor:
    """One minus the mean SSIM of two batches, B x C x H x W in [0, 1]."""
    return 1 - ssim(output, target).mean()


class PerceptualLoss(nn.Module):
    """The mean absolute difference of VGG16's ``relu1_2``, ``relu2_2`` and ``relu3_3``.

    ``weights`` is a local file; without it they are downloaded on first use.
    """

    def __init__(self, weights: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        self.features = VGG16Features(("relu1_2", "relu2_2", "relu3_3"), weights)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        """Compare two batches, B x 3 x H x W (or mosaics, B x 1 x H x W) in [0, 1]."""
        features = (self.features(image.expand(-1, 3, -1, -1)) for image in (output, target))
        return torch.stack([F.l1_loss(a, b) for a, b in zip(*features, strict=True)]).mean()


def symmetric_triplet_loss(embeddings: Tensor, margin: float = 1.0) -> Tensor:
    """DREUDC's loss, on embeddings of B scenes x 2 positions x 2 panels x D.

    Each panel's first crop must lie nearer to its second crop than to the same crop through the
    other panel, by ``margin`` in squared distance.
    """
    first, second = embeddings.unbind(1)
    same_panel = (first - second).square().sum(-1)
    other_panel = (first - first.flip(1)).square().sum(-1)
    return F.relu(same_panel - other_panel + margin).sum(1).mean()


class ImageLoss(nn.Module):
    """A recipe's ``[[loss]]`` tables. NaN in a target marks a pixel to leave out."""

    def __init__(self, tables: Sequence[Loss], vgg_weights: str | None = None) -> None:
        super().__init__()
        if any(table.perceptual for table in tables):
            self.perceptual = PerceptualLoss(vgg_weights)

    def forward(
        self,
        weights: Loss,
        output: Tensor,
        target: Tensor,
        shown: Callable[[Tensor], Tensor] = lambda image: image,
    ) -> Tensor:
        """The weighted sum of the terms, each taken of what ``shown`` makes of the two batches."""
        left_out = target.isnan()
        output, target = output.float().masked_fill(left_out, 0), target.masked_fill(left_out, 0)
        if weights.clipped:
            output = torch.where(target >= _WHITE, output.clamp(max=1), output)
        output, target = shown(output), shown(target)
        terms: list[tuple[float, Callable[[Tensor, Tensor], Tensor]]]
        terms = [(weights.l1, F.l1_loss), (weights.l2, F.mse_loss)]
        terms += [(weights.psnr, psnr_loss), (weights.ssim, ssim_loss)]
        if weights.perceptual:
            terms.append((weights.perceptual, self.perceptual))
        values = [weight * term(output, target) for weight, term in terms if weight]
        return torch.stack(values).sum()
