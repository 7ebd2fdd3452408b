"""LayerNorm over channels as a PyTorch custom operator on Triton kernels.

PyTorch's own kernel spends a thread block on each pixel, most of it idle with so few channels.
"""

from typing import Any

import torch
from torch import Tensor

from udclib.kernels.cuda import norm_pixels
from udclib.kernels.cuda.layout import block_for, dense, empty_map, tiles
from udclib.kernels.cuda.operators import Launcher, differentiable

_TILE_ELEMENTS = 2048


def channel_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """LayerNorm over the channels of B x C x H x W. Like PyTorch's, it autocasts to fp32."""
    dtype = torch.float32 if torch.is_autocast_enabled(x.device.type) else x.dtype
    return _operator(dense(x), weight, bias, eps, dtype)


def launch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float, dtype: torch.dtype,
    hidden: Tensor | None = None, taps: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Run the forward kernel on maps without gaps. With ``hidden``, the result gates its v."""
    result, (grid, sizes) = empty_map(x, dtype), _geometry(x)
    norm_pixels.normalise[grid](
        x, weight.contiguous(), bias.contiguous(), hidden, taps, result, eps, **sizes
    )
    return result


def launch_norm_gradients(
    d_result: Tensor, x: Tensor, weight: Tensor, bias: Tensor, eps: float,
    hidden: Tensor | None = None, taps: Tensor | None = None, d_qkv: Tensor | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The gradient of ``x``, and those of the weight and bias as 2 x C. Fills v in ``d_qkv``."""
    d_x, (grid, sizes) = empty_map(x), _geometry(x)
    terms = x.new_empty(*grid, 2, x.shape[1], dtype=torch.float32)
    norm_pixels.norm_gradients[grid](
        dense(d_result), x, weight.contiguous(), bias.contiguous(), hidden, taps,
        d_x, terms, d_qkv, eps, **sizes,
    )  # fmt: skip
    return d_x, terms.sum(0)


def _geometry(x: Tensor) -> tuple[tuple[int], dict[str, int]]:
    batch, dim, height, width = x.shape
    pixels, block = batch * height * width, block_for(dim)
    tile = max(1, _TILE_ELEMENTS // block)
    sizes = {"pixels": pixels, "height": height, "width": width}
    return (tiles(pixels, tile),), sizes | {"DIM": dim, "BLOCK": block, "TILE": tile}


def _forward(x: Tensor, weight: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    with torch.cuda.device_of(x):
        return launch_norm(dense(x), weight, bias, eps, dtype)


def _backward(
    d_result: Tensor, x: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    with torch.cuda.device_of(x):
        return launch_norm_gradients(d_result, dense(x), weight, bias, eps)


def _fake_forward(x: Tensor, *others: Any) -> Tensor:
    return empty_map(x, others[-1])


def _fake_backward(d_result: Tensor, x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return empty_map(x), x.new_empty(2, x.shape[1], dtype=torch.float32)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.eps = inputs[3]


def _differentiate(ctx: Any, backward: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
    d_x, d_affine = backward(d_result, *ctx.saved_tensors, ctx.eps)
    return d_x, *d_affine.unbind(), None, None


_operator = differentiable(
    "channel_norm",
    Launcher(_forward, _fake_forward),
    Launcher(_backward, _fake_backward),
    _save,
    _differentiate,
)
