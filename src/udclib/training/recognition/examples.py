"""An endless stream of examples: the recogniser's views of frames and of their crops."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import IterableDataset

from udclib.panels.draws import Draws
from udclib.panels.scenes import Scenes
from udclib.training.recognition.frames import Frames
from udclib.training.recognition.sources import RealPair
from udclib.zoo.recognition.network import LABELS
from udclib.zoo.recognition.views import PATCH_SIDE, patches, thumbnail

_FIXED_SCALE = ("toled", "poled")


class Example(NamedTuple):
    """Views in 8 bits. Arrays pass between processes without shared memory, which may be scarce."""

    patches: np.ndarray
    thumbnail: np.ndarray
    label: int


class Examples(IterableDataset[Example]):
    """Each worker process makes its own series, from the seed that its loader gives it."""

    def __init__(self, scenes: Scenes, pairs: list[RealPair]) -> None:
        self.scenes, self.pairs = scenes, pairs

    def __iter__(self) -> Iterator[Example]:
        frames = Frames(self.scenes, self.pairs, torch.default_generator)
        self.draws = Draws.following(None)
        while True:
            frame, label = frames.draw()
            shrink = label == "none" and self.draws.chance(0.25)
            third = self._small_copy(frame) if shrink else self._crop(frame)
            for image in (frame, self._crop(frame), third):
                views = self._patches(image, label), thumbnail(image.clamp(0, 1))
                fine, coarse = ((view.clamp(0, 1) * 255).round().byte().numpy() for view in views)
                yield Example(fine, coarse, LABELS.index(label))

    def _small_copy(self, frame: Tensor) -> Tensor:
        side = self.draws.log_uniform(PATCH_SIDE, 200)
        size = [round(side * self.draws.uniform(1, 1.5)) for _ in range(2)]
        return F.interpolate(frame, size, mode="area")

    def _crop(self, frame: Tensor) -> Tensor:
        tiny = self.draws.chance(0.08)
        for axis in (2, 3):
            side = frame.shape[axis]
            limits = (PATCH_SIDE, 160) if tiny else (max(side / 4, 128), side)
            length = round(self.draws.log_uniform(*limits))
            frame = frame.narrow(axis, self.draws.randint(0, side - length), length)
        return frame

    def _patches(self, image: Tensor, label: str) -> Tensor:
        """Now and then enlarged and grainy, as those of a frame with many more pixels are."""
        draws = self.draws
        if label in _FIXED_SCALE or draws.chance(0.7 if label == "none" else 0.85):
            return patches(image)
        side = round(PATCH_SIDE / draws.log_uniform(1.2, 6 if label == "none" else 3))
        enlarged = F.interpolate(patches(image, side).clamp(0, 1), PATCH_SIDE, mode="bicubic")
        return enlarged + torch.randn_like(enlarged[:, :1]) * draws.log_uniform(1e-4, 0.015)
