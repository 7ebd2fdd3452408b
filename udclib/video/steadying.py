"""Keeping a model's whole-frame estimates steady from one frame to the next.

The panel does not change, but what a model reads of it varies with the scene. Taken afresh for each
frame, that would make the picture flicker.
"""

import copy
import math
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from udclib.models import DREUDC
from udclib.panels import Dehazer
from udclib.segmentation.thumbnail import shrink
from udclib.zoo import Restorer

_MEMORY = 2.0  # seconds in which an estimate follows a change by two thirds
_LONGEST_STEP = 1 / 24  # so that a low frame rate does not make larger steps
_READ_EVERY = 10  # frames. More readings would cost time, and hardly change their mean

_THUMBNAIL_SIDE = 12
# A cut changes the thumbnail by at least this share of its mean level, and by this many times
# what the frame before did. Above the upper share, a change is always a cut.
_CUT_SHARES, _CUT_JUMP = (0.1, 0.3), 3.0


class Steadier:
    """Holds a ``model`` like the given one, whose estimates are running means within a shot."""

    def __init__(self, model: Restorer) -> None:
        self._estimates: list[_Estimate] = []
        self._thumbnail: Tensor | None = None
        self._change, self._time = math.inf, 0.0
        stages = [self._steady(stage) for stage in model.stages]
        network = model.network and self._steady(model.network)
        self.model = Restorer(network, model.domain, stages, model.residual, model.card)

    def _steady(self, part: nn.Module) -> nn.Module:
        """``part``, or a twin that is given its estimate as a second argument."""
        if isinstance(part, Dehazer):
            estimate = _Estimate(lambda twin, image: twin.read(image))
        elif isinstance(part, DREUDC) and part.encoder is not None:
            estimate = _Estimate(lambda twin, image: twin.encoder(image))
        else:
            return part
        self._estimates.append(estimate)
        # The part may be the caller's, or in use on other threads. Its twin shares its weights,
        # and what the kernels have made of them.
        twin = copy.copy(part)
        vars(twin)["forward"] = MethodType(
            lambda twin, image: type(twin).forward(twin, image, estimate(twin, image)), twin
        )
        return twin

    def advance(self, frame: Tensor, time: float) -> bool:
        """Call with each frame, or a small copy, before the model sees it. True at a cut."""
        is_cut = self._is_cut(frame)
        weight = min(time - self._time, _LONGEST_STEP) / _MEMORY
        self._time = time
        for estimate in self._estimates:
            estimate.age, estimate.weight = (0, 1.0) if is_cut else (estimate.age + 1, weight)
        return is_cut

    def _is_cut(self, frame: Tensor) -> bool:
        before, now = self._thumbnail, shrink(frame, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        self._thumbnail = now
        if before is None:
            return True
        level = torch.maximum(now.mean(), before.mean()) + 0.02  # noise in the dark is no cut
        usual, self._change = self._change, float((now - before).abs().mean() / level)
        return self._change > min(max(_CUT_JUMP * usual, _CUT_SHARES[0]), _CUT_SHARES[1])


class _Estimate:
    """A running mean of one reading."""

    latest: Tensor
    mean: Tensor

    def __init__(self, read: Callable[[Any, Tensor], Tensor]) -> None:
        self.read = read
        #: The frames since the cut, and the share of this one in the mean.
        self.age, self.weight = 0, 1.0

    def __call__(self, part: nn.Module, image: Tensor) -> Tensor:
        if self.age % _READ_EVERY == 0:
            self.latest = self.read(part, image)
        # In float32, since half precision would round such small steps away.
        latest = self.latest.float()
        self.mean = self.mean.to(latest).lerp(latest, self.weight) if self.age else latest
        return self.mean.to(self.latest)
