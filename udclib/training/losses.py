"""The papers' losses, and the two objectives that are built from them."""

import os
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.evaluation import VGG16Features, psnr, ssim
from udclib.isp import encode
from udclib.panels import Dehazer
from udclib.training.model import encoder_of
from udclib.training.recipe import Loss
from udclib.training.representations import equalise_colours
from udclib.zoo import Restorer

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


class RestorationObjective(nn.Module):
    """The weighted losses of a restorer on crops. NaN in a target marks a pixel to leave out."""

    def __init__(self, restorer: Restorer, stages: Sequence[Loss], vgg_weights: str | None) -> None:
        super().__init__()
        self.restorer = restorer
        if any(stage.perceptual for stage in stages):
            self.perceptual = PerceptualLoss(vgg_weights)

    def forward(self, weights: Loss, prepared: Tensor, target: Tensor) -> Tensor:
        left_out = target.isnan()
        output = self.restorer.refine(prepared).float().masked_fill(left_out, 0)
        target = target.masked_fill(left_out, 0)
        if weights.clipped:
            output = torch.where(target >= _WHITE, output.clamp(max=1), output)
        if isinstance(self.restorer.network, Dehazer):
            # It works in linear light, but shadows matter as much as they show. Blur and noise
            # are not its task.
            output, target = (encode(F.avg_pool2d(x, 2), "srgb") for x in (output, target))
        terms: list[tuple[float, Callable[[Tensor, Tensor], Tensor]]]
        terms = [(weights.l1, F.l1_loss), (weights.l2, F.mse_loss)]
        terms += [(weights.psnr, psnr_loss), (weights.ssim, ssim_loss)]
        if weights.perceptual:
            terms.append((weights.perceptual, self.perceptual))
        return torch.stack(
            [weight * term(output, target) for weight, term in terms if weight]
        ).sum()


class TripletObjective(nn.Module):
    """The triplet loss of an encoder. Crops come in pairs of positions, once for each panel."""

    def __init__(self, restorer: Restorer, equalise: bool) -> None:
        super().__init__()
        self.restorer, self.equalise = restorer, equalise

    def forward(self, weights: Loss, one_panel: Tensor, other_panel: Tensor) -> Tensor:
        # One batch for both panels, or BatchNorm would remove what tells them apart.
        crops = torch.stack([one_panel, other_panel], 1).flatten(0, 1)
        if self.equalise:
            exchanged = equalise_colours(
                crops, torch.stack([other_panel, one_panel], 1).flatten(0, 1)
            )
            kind = (torch.arange(len(crops), device=crops.device) // 4 % 3)[:, None, None, None]
            crops = crops.where(kind == 0, exchanged.where(kind == 1, equalise_colours(crops)))
        embeddings = encoder_of(self.restorer).project(self.restorer.refine(crops))
        return symmetric_triplet_loss(embeddings.float().unflatten(0, (-1, 2, 2)))
