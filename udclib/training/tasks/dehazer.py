"""Training the dehazer. It judges whole frames, so a recipe's crop should be its frame."""

import torch.nn.functional as F
from torch import Tensor

from udclib.isp import encode
from udclib.panels.inverse.dehazer import Dehazer
from udclib.training.tasks.stage import StageTask


class DehazerTask(StageTask):
    """From a capture to its ground truth, both in linear light."""

    kind = Dehazer

    def shown(self, light: Tensor) -> Tensor:
        """Half size, as blur and noise are not its task; sRGB, so shadows count as they show."""
        return encode(F.avg_pool2d(light, 2), "srgb")
