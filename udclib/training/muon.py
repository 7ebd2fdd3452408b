"""Muon (Jordan et al., 2024): momentum, orthogonalised. Short runs learn faster with it.

PyTorch's own takes only 2-D parameters, one at a time. This one takes convolutions, and does all
of one shape at once.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_SMALLEST_SIDE = 16


def suits_muon(parameter: Tensor) -> bool:
    """Whether it is a hidden layer's matrix, and not a bias, a depth-wise filter or a head."""
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= _SMALLEST_SIDE


class Muon(torch.optim.Optimizer):
    """Its steps are scaled to the size of AdamW's, so that the two can share a learning rate."""

    def __init__(
        self, parameters: Iterable[Tensor], weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})
        self.dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Move every parameter that has a gradient."""
        group, by_shape = self.param_groups[0], defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                by_shape[parameter.shape].append(parameter)
        for parameters in by_shape.values():
            directions = []
            for parameter in parameters:
                state = self.state[parameter]
                if not state:
                    state["exp_avg"] = torch.zeros_like(parameter)
                average = state["exp_avg"].lerp_(parameter.grad, 1 - _MOMENTUM)
                directions.append(parameter.grad.lerp(average, _MOMENTUM).flatten(1))
            steps = _orthogonalised(torch.stack(directions).to(self.dtype))
            rate = group["lr"] * 0.2 * max(steps.shape[1:]) ** 0.5
            for parameter, step in zip(parameters, steps, strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.add_(step.reshape(parameter.shape), alpha=-rate)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Push all singular values of B x m x n towards 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT.contiguous()).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
