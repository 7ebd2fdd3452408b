"""AlexNet's convolutional features, for the LPIPS that the UDC papers report."""

import os
from pathlib import Path
from typing import Any

import torch

from udclib.errors import UDCError, import_extra
from udclib.evaluation.backbone import Backbone


class AlexNetFeatures(Backbone):
    """Frozen ImageNet AlexNet: B x 3 x H x W in [0, 1] to the maps after its five ReLUs.

    Without a file of ``weights``, torchvision's are downloaded on first use.
    """

    def __init__(self, weights: str | os.PathLike[str] | None = None) -> None:
        models = import_extra("torchvision.models", "eval")
        with torch.device("meta"):
            modules = list(models.AlexNet().features)
        weights = weights or _download(models.AlexNet_Weights.IMAGENET1K_V1)
        super().__init__("AlexNet", modules, (1, 4, 7, 9, 11), weights)


def _download(weights: Any) -> Path:
    try:
        weights.get_state_dict(check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise UDCError(
            f"Cannot download {weights.url}: {error}\nTo work offline, give the path of a copy."
        ) from error
    return Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
