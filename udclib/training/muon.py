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
        self, parameters: Iterable[Tensor], rate: Tensor, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(parameters, {})
        self.rate, self.weight_decay = rate, weight_decay
        self.dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Move every parameter that has a gradient."""
        by_shape = defaultdict(list)
        for parameter in self.param_groups[0]["params"]:
            if parameter.grad is not None:
                by_shape[parameter.shape].append(parameter)
                if not self.state[parameter]:
                    self.state[parameter]["exp_avg"] = torch.zeros_like(parameter)
        for shape, parameters in by_shape.items():
            gradients = [parameter.grad for parameter in parameters]
            averages = [self.state[parameter]["exp_avg"] for parameter in parameters]
            torch._foreach_lerp_(averages, gradients, 1 - _MOMENTUM)
            directions = torch.stack(torch._foreach_lerp(gradients, averages, _MOMENTUM))
            steps = _orthogonalised(directions.flatten(2).to(self.dtype)).float()
            steps *= self.rate * (0.2 * max(steps.shape[1:]) ** 0.5)
            if self.weight_decay:
                torch._foreach_mul_(parameters, 1 - self.rate * self.weight_decay)
            torch._foreach_sub_(parameters, steps.reshape(-1, *shape).unbind())


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Push all singular values of B x m x n towards 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT.contiguous()).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
