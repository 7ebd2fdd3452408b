"""A whole DREBlock in three Triton kernels, for inference."""

from typing import Any

import torch
from torch import Tensor

from udclib.kernels.cuda import dre_block_pixels
from udclib.kernels.cuda.depthwise_layer import as_taps
from udclib.kernels.cuda.fsas import launch_patches
from udclib.kernels.cuda.layout import block_for, contiguous, dense, empty_map, tiles

_TILE = 64  # pixels


def run_dre_block(block: Any, x: Tensor, beta: Tensor | None) -> Tensor:
    """``block`` on ``x``, B x dim x H x W, with its attention scaled by ``beta``, B x dim."""
    batch, dim, height, width = x.shape
    attention, first, last = block.attention, block.attention_norm, block.feed_forward_norm
    gate, expand, contract = attention.norm, block.expand, block.contract
    device = x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    x, taps = dense(x), as_taps(attention.depthwise.weight)
    hidden, result = empty_map(x, dtype, 6 * dim), empty_map(x)
    pixels = batch * height * width
    grid, sizes = (tiles(pixels, _TILE),), {"DIM": dim, "BLOCK": block_for(dim), "TILE": _TILE}
    entering = first.weight, first.bias, attention.expand.weight
    leaving = (
        gate.weight, gate.bias, attention.project.weight, beta, last.weight, last.bias,
        expand.weight, expand.bias, contract.weight, contract.bias,
    )  # fmt: skip
    with torch.cuda.device_of(x):
        dre_block_pixels.enter_block[grid](
            x, *contiguous(*entering), hidden, first.eps, pixels, **sizes, num_stages=1
        )
        mixed = launch_patches(hidden, taps, precise=False)
        dre_block_pixels.leave_block[grid](
            x, mixed, hidden, taps, *contiguous(*leaving), result,
            gate.eps, last.eps, pixels, height, width, **sizes, num_stages=1,
        )  # fmt: skip
    return result
