"""A depth-wise 5 x 5 convolution that trains fast on a CPU in bfloat16.

oneDNN has a vectorised weight gradient only for 3 x 3 filters. Four of those cover a 5 x 5, and
together take a fifth of the time or less.
"""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from udclib.kernels.switch import kernels_enabled


def accepts(x: Tensor, weight: Tensor) -> bool:
    """Whether this is a 5 x 5 filter that is being trained in bfloat16 on the CPU."""
    return (
        x.is_cpu
        and x.dtype == torch.bfloat16
        and x.ndim == 4
        and weight.shape[1:] == (1, 5, 5)
        and weight.requires_grad
        and torch.is_grad_enabled()
        and kernels_enabled()
    )


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """``F.conv2d(x, weight, padding=2, groups=C)`` for B x C x H x W."""
    return _Convolution.apply(x, weight.to(x.dtype))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return F.conv2d(x, weight, padding=2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        _, channels, height, width = x.shape
        d_result = d_result.contiguous(memory_format=torch.channels_last)
        padded, d_weight = F.pad(x, (2, 2, 2, 2)), torch.empty_like(weight)
        for top, left in itertools.product((0, 2), repeat=2):
            read = padded[..., top : top + height + 2, left : left + width + 2]
            read = read.contiguous(memory_format=torch.channels_last)
            corner = conv2d_weight(read, (channels, 1, 3, 3), d_result, groups=channels)
            d_weight[..., top : top + 3, left : left + 3] = corner
        return F.conv2d(d_result, weight.flip(2, 3), padding=2, groups=channels), d_weight
