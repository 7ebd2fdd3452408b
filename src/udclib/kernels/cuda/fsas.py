"""FSAS between its two 1 x 1 layers, as a PyTorch custom operator on Triton kernels.

The depth-wise convolution is computed where it is used, so q, k and v are never written out.
"""

from typing import Any

import torch
from torch import Tensor

from udclib.kernels.cuda import depthwise, fsas_patches
from udclib.kernels.cuda.layout import block_for, dense, empty_map, tiles
from udclib.kernels.cuda.norm import launch_norm, launch_norm_gradients
from udclib.kernels.fsas import PATCH

_GRADIENT_TILE = 128, 32  # pixels, channels


def depthwise_fsas_core(
    hidden: Tensor, filters: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5
) -> Tensor:
    """:func:`udclib.kernels.fsas.fsas_core` of the depth-wise convolution of ``hidden``.

    ``hidden`` is B x 3C x H x W, ``filters`` 3C x 1 x 3 x 3, and the result B x C x H x W.
    """
    return _forward(dense(hidden), filters, weight, bias, eps)[0]


@torch.library.custom_op("udclib::fsas_core", mutates_args=())
def _forward(
    hidden: Tensor, filters: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """The result, and for the backward pass the convolution of q and k in fp32."""
    hidden, taps = dense(hidden), _taps(filters)
    mixed, (grid, sizes) = empty_map(hidden, torch.float32, len(weight)), _geometry(hidden)
    with torch.cuda.device_of(hidden):
        fsas_patches.mix_patches[grid](hidden, taps, mixed, **sizes)
        return launch_norm(mixed, weight, bias, eps, hidden.dtype, hidden, taps), mixed


@torch.library.custom_op("udclib::fsas_core_backward", mutates_args=())
def _backward(
    d_result: Tensor, hidden: Tensor, filters: Tensor, weight: Tensor, bias: Tensor,
    mixed: Tensor, eps: float,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The gradients of ``hidden``, of the filters as 9 x 3C, and of weight and bias as 2 x C."""
    batch, channels, height, width = hidden.shape
    hidden, taps, (grid, sizes) = dense(hidden), _taps(filters), _geometry(hidden)
    d_qkv, d_hidden = empty_map(hidden), empty_map(hidden)
    pixels, (tile, group) = batch * height * width, _GRADIENT_TILE
    terms = taps.new_empty(tiles(pixels, tile), 9, channels)
    with torch.cuda.device_of(hidden):
        d_mixed, d_affine = launch_norm_gradients(
            d_result, dense(mixed), weight, bias, eps, hidden, taps, d_qkv
        )
        fsas_patches.patch_gradients[grid](hidden, taps, d_mixed, d_qkv, **sizes)
        depthwise.convolution_gradients[(len(terms) * tiles(channels, group),)](
            d_qkv, hidden, taps, d_hidden, terms, pixels, height, width,
            STEP=channels, CHANNELS=group, TILE=tile,
        )  # fmt: skip
    return d_hidden, terms.sum(0), d_affine


@_forward.register_fake
def _(hidden: Tensor, filters: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    dim = weight.shape[0]
    return empty_map(hidden, channels=dim), empty_map(hidden, torch.float32, dim)


@_backward.register_fake
def _(d_result: Tensor, hidden: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    d_taps = hidden.new_empty(9, hidden.shape[1], dtype=torch.float32)
    return empty_map(hidden), d_taps, d_taps.new_empty(2, d_result.shape[1])


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    ctx.save_for_backward(*inputs[:4], output[1])
    ctx.eps = inputs[4]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, d_result: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if d_result is None:
        return (None,) * 5
    d_hidden, d_taps, d_affine = _backward(d_result, *ctx.saved_tensors, ctx.eps)
    return d_hidden, d_taps.T.contiguous().view(-1, 1, 3, 3), *d_affine.unbind(), None


_forward.register_autograd(_differentiate, setup_context=_save)


def _taps(filters: Tensor) -> Tensor:
    return filters.reshape(-1, 9).T.contiguous().float()


def _geometry(hidden: Tensor) -> tuple[tuple[int], dict[str, Any]]:
    batch, channels, height, width = hidden.shape
    dim = channels // 3
    group = min(block_for(dim), 32 if dim % 64 else 64)
    patches = batch * tiles(height, PATCH) * tiles(width, PATCH)
    # One TF32 product is as precise as the half-precision inputs are.
    precise = hidden.dtype == torch.float32
    sizes = {"height": height, "width": width, "DIM": dim, "CHANNELS": group}
    return (patches * tiles(dim, group),), sizes | {"PRECISE": precise}
