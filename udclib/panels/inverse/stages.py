"""The ordered list of whole-frame stages that comes before a network."""

from collections.abc import Iterable, Iterator
from typing import Self

import torch
from torch import Tensor, nn


class Stages(nn.Module):
    """Modules that each map whole frames (B x 3 x H x W) from linear RGB to linear RGB, in order.

    They are frozen: they run in float32 and in eval mode, and are not trained with the network
    that follows. A ``Stages`` among the ``stages`` is replaced by its members.
    """

    def __init__(self, stages: nn.Module | Iterable[nn.Module] | None = ()) -> None:
        super().__init__()
        given = [stages] if isinstance(stages, nn.Module) else stages or ()
        for part in given:
            for stage in part if isinstance(part, Stages) else [part]:
                self.add_module(str(len(self)), stage)
        self.requires_grad_(False).eval()

    def __iter__(self) -> Iterator[nn.Module]:
        return (stage for stage in self._modules.values() if stage is not None)

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, index: int) -> nn.Module:
        return list(self)[index]

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode, so that a stage keeps its BatchNorm statistics."""
        return super().train(False)

    def forward(self, light: Tensor) -> Tensor:
        """Run every stage. The result is not clipped."""
        dtype, light = light.dtype, light.float()
        # Taking haze out subtracts nearly equal values, which half precision cannot do.
        with torch.autocast(light.device.type, enabled=False):
            for stage in self:
                light = stage(light)
        return light.to(dtype)
