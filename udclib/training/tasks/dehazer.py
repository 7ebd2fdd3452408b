"""Training the dehazer. With a crop of its thumbnail's side, it sees whole frames of any size."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.isp import encode
from udclib.panels.inverse.dehazer import Dehazer
from udclib.panels.inverse.haze_evidence import THUMBNAIL_SIDE, thumbnail
from udclib.training.data import Batches
from udclib.training.data.frames import Frame, FrameSource
from udclib.training.tasks.stage import StageTask


class DehazerTask(StageTask):
    """From a capture to its ground truth, both in linear light."""

    kind = Dehazer

    def batches(self, rank: int, processes: int) -> Callable[[int], Sequence[Tensor]]:
        mixture = self.sources.training()
        if self.recipe.crop == THUMBNAIL_SIDE:
            mixture = replace(mixture, sources=[_Thumbnails(each) for each in mixture.sources])
        return Batches(mixture, self.recipe, rank, processes).__getitem__

    def shown(self, light: Tensor) -> Tensor:
        """Half size, as blur and noise are not its task; sRGB, so shadows count as they show."""
        return encode(F.avg_pool2d(light, 2), "srgb")


class _Thumbnails:
    """A source's frames, shrunk after the earlier stages have seen them at their own size."""

    pixels = float(THUMBNAIL_SIDE**2)

    def __init__(self, source: FrameSource) -> None:
        self.source, self.settings, self.count = source, source.settings, source.count

    def frame(self, number: int) -> Frame:
        frame = self.source.frame(number)
        return Frame(*thumbnail(torch.stack([frame.prepared, frame.target])))
