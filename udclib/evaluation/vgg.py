"""timm's VGG16 features, for the perceptual loss, LPIPS and DISTS."""

import os
from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.errors import UDCError, import_extra
from udclib.evaluation.backbone import Backbone, hub_file

VGG16_REPOSITORY = "timm/vgg16.tv_in1k"
STAGE_ENDS = ("relu1_2", "relu2_2", "relu3_3", "relu4_3", "relu5_3")


class VGG16Features(Backbone):
    """Frozen ImageNet VGG16: B x 3 x H x W in [0, 1] to a list with one map per name in ``layers``.

    ``layers`` are named ``relu1_1`` to ``relu5_3``, and come back in the network's order. Nothing
    past the deepest is kept. ``weights`` is a safetensors or ``.pth`` file with torchvision's keys.
    Without it, ``timm/vgg16.tv_in1k`` (553 MB) comes from the Hub's cache, downloaded on first use.
    ``pooling="l2"`` is the variant that DISTS uses. Needs ``pip install 'udclib[eval]'``.
    """

    def __init__(
        self,
        layers: Sequence[str] = STAGE_ENDS,
        weights: str | os.PathLike[str] | None = None,
        pooling: Literal["max", "l2"] = "max",
    ) -> None:
        timm = import_extra("timm", "eval")
        with torch.device("meta"):
            modules = list(timm.create_model("vgg16").features)
        positions, stage, number = {}, 1, 0
        for position, module in enumerate(modules):
            if isinstance(module, nn.ReLU):
                number += 1
                positions[f"relu{stage}_{number}"] = position
            elif isinstance(module, nn.MaxPool2d):
                stage, number = stage + 1, 0
                modules[position] = module if pooling == "max" else _L2Pool()
        if not layers or not set(layers) <= positions.keys():
            raise UDCError(f"VGG16's layers are {', '.join(positions)}, not {list(layers)}.")
        weights = weights or hub_file(VGG16_REPOSITORY, "model.safetensors")
        super().__init__("VGG16", modules, [positions[name] for name in layers], weights)


class _L2Pool(nn.Module):
    """The root of a 3 x 3 Hann-weighted mean square, at stride 2 (Ding et al., TPAMI 2020)."""

    def forward(self, x: Tensor) -> Tensor:
        taps = torch.hann_window(5, periodic=False, dtype=x.dtype, device=x.device)[1:4] / 2
        window = torch.outer(taps, taps).repeat(x.shape[1], 1, 1, 1)
        return (F.conv2d(x.square(), window, None, 2, 1, groups=x.shape[1]) + 1e-12).sqrt()
