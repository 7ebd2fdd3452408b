"""Whole frames that are ready to be cropped, and the pool that holds them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from udclib.datasets import Pair
from udclib.errors import UDCError
from udclib.evaluation import psnr
from udclib.isp import Domain
from udclib.training.source_table import Source
from udclib.zoo import Restorer

_DEFAULT_POOL_PIXELS = 25_000_000  # at up to ten float32 channels
_FIRST_FRAMES = 4
_FIRST_PIXELS = 4_000_000


@dataclass(frozen=True)
class Frame:
    """Two aligned images, each C x H x W on the training device.

    :param prepared: The result of ``Restorer.prepare``.
    :param target: The ground truth, with NaN where it must not be used. For the triplet loss it is
        the same scene through the other panel, prepared too.
    :param usable: Where the target is not NaN, if it is anywhere: H x W, on the host.
    :param spots: Rows and columns (N x 2, on the host) of places that matter most, such as lamps.
    :param near_spots: The share of crops that hold one of the ``spots``, if there are any.
    """

    prepared: Tensor
    target: Tensor
    usable: np.ndarray | None = None
    spots: np.ndarray | None = None
    near_spots: float = 0.8

    def psnr(self, output: Tensor) -> float:
        """The score of ``output`` (C x H x W), clipped, on the usable pixels. At most 100 dB."""
        usable = ~self.target.isnan()
        output, target = (x[usable].view(1, 1, 1, -1) for x in (output.clamp(0, 1), self.target))
        return psnr(output, target, eps=1e-10).item()


def prepare_capture(restorer: Restorer, pair: Pair) -> Tensor:
    """Prepare a pair's capture as ``restore`` would. RGB keeps its detail for the base."""
    if len(pair.lq) == 1:
        return restorer.prepare(pair.in_domain(restorer.domain)[0])
    rgb = pair.in_domain(Domain("rgb", restorer.domain.encoding))[0]
    return restorer.prepare(rgb)


@torch.no_grad()
def make_frame(restorer: Restorer, pair: Pair, second: Pair | None = None) -> Frame:
    """Prepare a pair, or for the triplet loss the captures of two pairs."""
    pair = pair.in_order(restorer.domain.cfa)
    prepared, mask = prepare_capture(restorer, pair), pair.mask
    target = pair.in_domain(restorer.domain)[1]
    if second is not None:
        target = prepare_capture(restorer, second)
        if target.shape != prepared.shape:
            raise UDCError(f"The two panels' captures of {pair.name} differ in size.")
    if mask is not None:
        target = target.masked_fill(~mask, torch.nan)
    cell = 2 if restorer.takes_mosaic else 1
    height, width = (side - side % cell for side in target.shape[2:])
    usable = None if mask is None else mask.cpu().numpy()
    return Frame(prepared[0, :, :height, :width], target[0, :, :height, :width], usable)


class FrameSource(Protocol):
    """Makes frame ``number``: always the same one. If it has a ``count``, frames then repeat."""

    count: int | None

    @property
    def settings(self) -> Source: ...

    @property
    def pixels(self) -> float:
        """The area of a typical frame."""

    def frame(self, number: int) -> Frame: ...


def pool_size(source: FrameSource) -> int:
    """How many of the source's frames may be held at once."""
    return source.settings.pool or max(int(_DEFAULT_POOL_PIXELS / source.pixels), _FIRST_FRAMES)


class FramePool:
    """A window that slides over a source's frames, at a fixed rate per step.

    What it holds depends on the step alone, so a resumed run finds the same frames. It starts
    small and makes each frame on first use, so that training begins at once.
    """

    def __init__(self, source: FrameSource, pixels_per_step: float) -> None:
        self.source = source
        self.size = pool_size(source)
        self.first = max(_FIRST_FRAMES, int(_FIRST_PIXELS / source.pixels))
        self.frames_per_step = pixels_per_step / (source.pixels * source.settings.reuse)
        if source.count is not None and source.count <= self.size:
            self.size, self.first, self.frames_per_step = source.count, source.count, 0
        self._slots: dict[int, tuple[int, Frame]] = {}

    def pick(self, step: int, place: float) -> Frame:
        """The frame at ``place``, in [0, 1), among those of ``step``."""
        made = min(self.first, self.size) + int(step * self.frames_per_step)
        slot = int(place * min(made, self.size))
        number = slot + (made - 1 - slot) // self.size * self.size
        if slot not in self._slots or self._slots[slot][0] != number:
            self._slots[slot] = number, self.source.frame(number)
        return self._slots[slot][1]
