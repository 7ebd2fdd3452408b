"""What the loop asks of a task, and what the tasks that learn from crops of frames share."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.isp import mirror_pad
from udclib.models.spec import declared_spec
from udclib.training.data import Batches, Sources
from udclib.training.data.frames import Frame
from udclib.training.data.simulated import SimulatedSource
from udclib.training.inputs import Inputs
from udclib.training.losses import ImageLoss
from udclib.training.recipe import Loss, Recipe
from udclib.zoo import Restorer

_SIZE_MULTIPLE = 64


class Task(ABC):
    """One thing to train. ``run_recipe`` takes any, and ``train`` needs a `FrameTask`.

    Attributes:
        network: What learns, on ``device``: those of its parameters that require gradients. The
            loop trains a copy, and keeps this one at the average of the copy's weights.
    """

    network: nn.Module

    def __init__(self, recipe: Recipe, inputs: Inputs, device: torch.device) -> None:
        self.recipe, self.inputs, self.device = recipe, inputs, device

    @abstractmethod
    def batches(self, rank: int, processes: int) -> Callable[[int], Sequence[Tensor]]:
        """From a step's number to one process's batch: tensors of the same shapes at each step."""

    @abstractmethod
    def loss(self, network: nn.Module, weights: Loss, *batch: Tensor) -> Tensor:
        """The loss of the copy ``network``. It may be replayed as a CUDA graph, so it must not read
        a tensor's value on the host."""

    def validation(self) -> list[Callable[[], float]]:
        """For each validation frame, a function that scores `network` on it, in dB."""
        return []

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write `network`, with all that it needs, in place of any earlier one."""


class FrameTask(Task):
    """A task on crops of the recipe's ``[[pairs]]`` and ``[[simulated]]`` frames.

    Attributes:
        model: The checkpoint that holds `network`.
        front: Its ``prepare`` makes what the network is given from a capture.
        source: Makes the frames of a ``[[simulated]]`` table.
        views: The number of panels through which each scene is seen.
    """

    model: Restorer
    front: Restorer
    source: type[SimulatedSource] = SimulatedSource
    views = 1

    def __init__(self, recipe: Recipe, inputs: Inputs, device: torch.device) -> None:
        super().__init__(recipe, inputs, device)
        self.build()
        self.model.to(device).eval()
        self.sources = Sources(recipe, self.front, inputs, device, self.source, self.views)
        self.image_loss = ImageLoss(recipe.loss, recipe.vgg_weights).to(device)

    @abstractmethod
    def build(self) -> None:
        """Set `model`, `network` and `front` from the recipe's ``[model]``."""

    @abstractmethod
    def score(self, frame: Frame) -> float:
        """The PSNR of `network` on a whole frame."""

    def batches(self, rank: int, processes: int) -> Callable[[int], Sequence[Tensor]]:
        return Batches(self.sources.training(), self.recipe, rank, processes).__getitem__

    def validation(self) -> list[Callable[[], float]]:
        return [functools.partial(self._score, make) for make in self.sources.validation()]

    def save(self, folder: Path) -> None:
        self.model.save(folder, overwrite=True)

    @torch.no_grad()
    def _score(self, make: Callable[[], Frame]) -> float:
        frame = make()
        try:
            return self.score(frame)
        except (RuntimeError, AssertionError, IndexError):
            if declared_spec(self.network):
                raise
        # A plain module with strides takes only some sizes. It gets the border that restore adds.
        below, right = (-side % _SIZE_MULTIPLE for side in frame.target.shape[1:])
        prepared = mirror_pad(frame.prepared[None], 0, below, 0, right)[0]
        return self.score(
            Frame(prepared, F.pad(frame.target, (0, right, 0, below), value=math.nan))
        )
