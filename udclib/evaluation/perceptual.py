"""LPIPS and DISTS. Their learned channel weights come with torchmetrics (``udclib[eval]``)."""

import importlib.util
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.evaluation.alexnet import AlexNetFeatures
from udclib.evaluation.backbone import Backbone
from udclib.evaluation.metrics import as_comparable
from udclib.evaluation.vgg import VGG16Features

_MIN_SIDE = 32
# VGG16's maps take 1 KB a pixel, so it runs on tiles. The margin covers all that a feature sees.
_TILE, _MARGIN = 1024, 112


class LPIPS(nn.Module):
    """LPIPS 0.1 (Zhang et al., CVPR 2018) of two batches, B x 3 x H x W in [0, 1], as B values.

    Lower is closer. ``weights`` is a local file of the ``backbone``, which is otherwise downloaded.
    """

    channel_weights: Tensor

    def __init__(
        self,
        backbone: Literal["vgg", "alex"] = "vgg",
        weights: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        if backbone not in ("vgg", "alex"):
            raise UDCError(f"LPIPS runs on 'vgg' or 'alex', not {backbone!r}.")
        learned = _learned_weights(f"lpips_models/{backbone}.pth")
        layers = [learned[f"lin{layer}.model.1.weight"].flatten() for layer in range(5)]
        self.register_buffer("channel_weights", torch.cat(layers))
        self.features = (VGG16Features if backbone == "vgg" else AlexNetFeatures)(weights=weights)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        def differences(x: Tensor, y: Tensor) -> Tensor:
            unit_x, unit_y = F.normalize(x, eps=1e-10), F.normalize(y, eps=1e-10)
            return (unit_x - unit_y).square().sum((2, 3))

        return (_feature_means(self.features, a, b, differences) * self.channel_weights).sum(1)


class DISTS(nn.Module):
    """DISTS (Ding et al., TPAMI 2020) of two batches, B x 3 x H x W in [0, 1], as B values.

    Lower is closer. The images are not resized. ``weights`` is as for :class:`VGG16Features`.
    """

    channel_weights: Tensor

    def __init__(self, weights: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        learned = _learned_weights("dists_models/weights.pt")
        both = torch.stack([learned["alpha"].flatten(), learned["beta"].flatten()]).detach()
        self.register_buffer("channel_weights", both / both.sum())
        self.features = VGG16Features(weights=weights, pooling="l2")

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        def moments(x: Tensor, y: Tensor) -> Tensor:
            terms = x, y, torch.addcmul(x * x, y, y), (x - y).square()
            return torch.stack([term.sum((2, 3)) for term in terms])

        deep = _feature_means(self.features, a, b, moments)
        shallow = moments(*as_comparable(a, b)) / (a.shape[2] * a.shape[3])
        mean_a, mean_b, power, error = torch.cat([shallow, deep], -1)
        level, bias = mean_a.square() + mean_b.square(), (mean_a - mean_b).square()
        # One minus the similarities of texture (the means) and of structure (the covariance).
        texture, structure = bias / (level + 1e-6), (error - bias) / (power - level + 1e-6)
        return (torch.stack([texture, structure], 1) * self.channel_weights).sum((1, 2))


def _feature_means(
    features: Backbone, a: Tensor, b: Tensor, sums: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """The means of what ``sums`` adds up over two maps, with all layers on the last axis."""
    a, b = as_comparable(a, b)
    if a.shape[1] != 3 or min(a.shape[2:]) < _MIN_SIDE:
        raise UDCError(
            f"LPIPS and DISTS need RGB of at least {_MIN_SIDE} x {_MIN_SIDE} pixels, "
            f"not {' x '.join(map(str, a.shape[1:]))}."
        )
    tile = _TILE if isinstance(features, VGG16Features) else 16 * max(a.shape[2:])  # whole
    totals, counts = [], []
    for corner in itertools.product(*(range(0, side, tile) for side in a.shape[2:])):
        read: tuple = (..., *(slice(max(at - _MARGIN, 0), at + tile + _MARGIN) for at in corner))
        tile_totals, tile_counts = [], []
        for level, (x, y) in enumerate(zip(features(a[read]), features(b[read]), strict=True)):
            skipped = (min(at, _MARGIN) for at in corner)
            own: tuple = (..., *(slice(at >> level, (at + tile) >> level) for at in skipped))
            x, y = x[own], y[own]
            tile_totals.append(sums(x, y))
            tile_counts.append(x.new_full(x.shape[1:2], x.shape[2] * x.shape[3]))
        totals.append(torch.cat(tile_totals, -1))
        counts.append(torch.cat(tile_counts))
    return torch.stack(totals).sum(0) / torch.stack(counts).sum(0)


def _learned_weights(name: str) -> dict[str, Tensor]:
    # Found without importing the package, which takes seconds.
    package = importlib.util.find_spec("torchmetrics")
    if package is None or package.origin is None:
        raise UDCError("LPIPS and DISTS need torchmetrics. Run: pip install 'udclib[eval]'")
    file = Path(package.origin).parent / "functional/image" / name
    if not file.exists():
        raise UDCError(f"This torchmetrics has no {name}. Run: pip install -U torchmetrics")
    return torch.load(file, "cpu", weights_only=True)
