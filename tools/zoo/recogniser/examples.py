"""An endless stream of examples: the recogniser's views of frames and of their crops."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor
from torch.utils.data import IterableDataset

from tools.zoo.recogniser.frames import Frames
from tools.zoo.recogniser.sources import RealPair
from udclib.panels.draws import Draws
from udclib.panels.scenes import Scenes
from udclib.training.data.storing import as_stored
from udclib.zoo.recognition.network import LABELS
from udclib.zoo.recognition.views import GRID, PATCH_SIDE, lamps, overview, patches, spectra

_FIXED_SCALE = ("toled", "poled")


class Example(NamedTuple):
    """Arrays pass between processes without shared memory, which may be scarce."""

    spectra: np.ndarray
    thumbnail: np.ndarray
    lamps: np.ndarray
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
            shrink = label not in _FIXED_SCALE and self.draws.chance(0.35)
            third = self._small_copy(frame, label) if shrink else self._crop(frame)
            for image in (frame, self._crop(frame), third):
                quality = self.draws.randint(35, 98) if self.draws.chance(0.5) else None
                fine = spectra(_stored(self._patches(image, label), GRID, quality)).half()
                pictures = overview(image), _stored(lamps(image), 1, quality)
                coarse, near = ((each * 255).round().byte().numpy() for each in pictures)
                yield Example(fine.numpy(), coarse, near, LABELS.index(label))

    def _small_copy(self, frame: Tensor, label: str) -> Tensor:
        most = min(frame.shape[2:]) / PATCH_SIDE
        factor = self.draws.log_uniform(1, most if label == "none" else min(most, 3))
        size = [round(side / factor) for side in frame.shape[2:]]
        return F.interpolate(frame, size, mode="bicubic", antialias=True)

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
        if label in _FIXED_SCALE or draws.chance(0.75 if label == "none" else 0.8):
            return patches(image)
        side = round(PATCH_SIDE / draws.log_uniform(1.2, 8 if label == "none" else 4))
        enlarged = F.interpolate(patches(image, side), PATCH_SIDE, mode="bicubic")
        if draws.chance(0.3):
            return enlarged
        return enlarged + torch.randn_like(enlarged[:, :1]) * draws.log_uniform(1e-4, 0.015)


def _stored(squares: Tensor, rows: int, quality: int | None) -> Tensor:
    sheet = rearrange(squares.clamp(0, 1), "(a b) c h w -> c (a h) (b w)", a=rows)
    stored = as_stored(sheet, quality)
    return rearrange(stored, "c (a h) (b w) -> (a b) c h w", a=rows, b=len(squares) // rows)
