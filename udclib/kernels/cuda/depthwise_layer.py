"""A depth-wise convolution as a PyTorch custom operator, and GDFN's gate fused behind one."""

from typing import Any

import torch
from torch import Tensor

from udclib.kernels.cuda import depthwise
from udclib.kernels.cuda.layout import block_for, dense, empty_map, tiles
from udclib.kernels.cuda.operators import Launcher, differentiable

_TILE_ELEMENTS = 2048
_GRADIENT_TILE = 128, 32  # pixels, channels


def depthwise_convolution(x: Tensor, filters: Tensor) -> Tensor:
    """Convolve each channel of B x C x H x W with its filter (C x 1 x K x K), padded with zeros."""
    return _operator(dense(_autocast(x)), filters)


def gated_depthwise_convolution(x: Tensor, filters: Tensor) -> Tensor:
    """GELU of the first half of :func:`depthwise_convolution`, times the second. No gradients."""
    return _launch(_autocast(x), filters, gated=True)


def as_taps(filters: Tensor) -> Tensor:
    """The filters as most kernels read them: K * K x C in fp32."""
    return filters.flatten(1).T.contiguous().float()


def launch_gradients(d_result: Tensor, x: Tensor, taps: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The gradients of ``x`` and of ``taps``, for maps without gaps."""
    batch, channels, height, width = x.shape
    pixels, (tile, group) = batch * height * width, _GRADIENT_TILE
    d_x, terms = empty_map(x), taps.new_empty(tiles(pixels, tile), size * size, channels)
    depthwise.convolution_gradients[(len(terms) * tiles(channels, group),)](
        d_result, x, taps, d_x, terms, pixels, height, width,
        STEP=channels, CHANNELS=group, TILE=tile, SIZE=size,
    )  # fmt: skip
    return d_x, terms.sum(0)


def _autocast(x: Tensor) -> Tensor:
    kind = x.device.type
    return x.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else x


def _launch(x: Tensor, filters: Tensor, gated: bool) -> Tensor:
    batch, channels, height, width = x.shape
    outputs, pixels = channels // 2 if gated else channels, batch * height * width
    result, group = empty_map(x, channels=outputs), min(block_for(outputs), 32)
    tile = _TILE_ELEMENTS // group
    with torch.cuda.device_of(x):
        depthwise.convolve_layer[(tiles(pixels, tile) * tiles(outputs, group),)](
            dense(x), filters.contiguous(), result, pixels, height, width,
            STEP=channels, CHANNELS=group, TILE=tile, SIZE=filters.shape[-1], GATED=gated,
        )  # fmt: skip
    return result


def _forward(x: Tensor, filters: Tensor) -> Tensor:
    return _launch(x, filters, gated=False)


def _backward(d_result: Tensor, x: Tensor, filters: Tensor) -> tuple[Tensor, Tensor]:
    with torch.cuda.device_of(x):
        return launch_gradients(dense(d_result), dense(x), as_taps(filters), filters.shape[-1])


def _fake_backward(d_result: Tensor, x: Tensor, filters: Tensor) -> tuple[Tensor, Tensor]:
    return empty_map(x), x.new_empty(filters.shape[-1] ** 2, x.shape[1], dtype=torch.float32)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate(ctx: Any, backward: Any, d_result: Tensor) -> tuple[Tensor, Tensor]:
    x, filters = ctx.saved_tensors
    d_x, d_taps = backward(d_result, x, filters)
    return d_x, d_taps.T.contiguous().view(filters.shape)


_operator = differentiable(
    "depthwise_convolution",
    Launcher(_forward, lambda x, filters: empty_map(x)),
    Launcher(_backward, _fake_backward),
    _save,
    _differentiate,
)
