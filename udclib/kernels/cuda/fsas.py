"""FSAS between its two 1 x 1 layers, as a PyTorch custom operator on Triton kernels.

The depth-wise convolution is computed where it is used, so q, k and v are never written out.
"""

from typing import Any

import torch
from torch import Tensor

from udclib.kernels.cuda import fsas_patches
from udclib.kernels.cuda.depthwise_layer import as_taps, launch_gradients
from udclib.kernels.cuda.layout import block_for, dense, empty_map, tiles
from udclib.kernels.cuda.norm import launch_norm, launch_norm_gradients
from udclib.kernels.cuda.operators import Launcher, differentiable
from udclib.kernels.fsas import PATCH


def depthwise_fsas_core(
    hidden: Tensor, filters: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5
) -> Tensor:
    """:func:`udclib.kernels.fsas.plain_fsas_core` of the depth-wise convolution of ``hidden``.

    ``hidden`` is B x 3C x H x W, ``filters`` 3C x 1 x 3 x 3, and the result B x C x H x W.
    """
    return _operator(dense(hidden), filters, weight, bias, eps)[0]


def launch_patches(hidden: Tensor, taps: Tensor, precise: bool) -> Tensor:
    """The circular convolution of q and k, in fp32. Unless ``precise``, it is computed in TF32."""
    mixed = empty_map(hidden, torch.float32, hidden.shape[1] // 3)
    grid, sizes = _geometry(hidden)
    fsas_patches.mix_patches[grid](hidden, taps, mixed, **sizes, PRECISE=precise)
    return mixed


def _forward(
    hidden: Tensor, filters: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """The result, and for the backward pass the convolution of q and k in fp32."""
    hidden, taps = dense(hidden), as_taps(filters)
    with torch.cuda.device_of(hidden):
        mixed = launch_patches(hidden, taps, _is_precise(hidden))
        return launch_norm(mixed, weight, bias, eps, hidden.dtype, hidden, taps), mixed


def _backward(
    d_result: Tensor, hidden: Tensor, filters: Tensor, weight: Tensor, bias: Tensor,
    mixed: Tensor, eps: float,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The gradients of ``hidden``, of the filters as 9 x 3C, and of weight and bias as 2 x C."""
    hidden, taps, (grid, sizes) = dense(hidden), as_taps(filters), _geometry(hidden)
    d_qkv = empty_map(hidden)
    with torch.cuda.device_of(hidden):
        d_mixed, d_affine = launch_norm_gradients(
            d_result, dense(mixed), weight, bias, eps, hidden, taps, d_qkv
        )
        fsas_patches.patch_gradients[grid](
            hidden, taps, d_mixed, d_qkv, **sizes, PRECISE=_is_precise(hidden)
        )
        return *launch_gradients(d_qkv, hidden, taps, 3), d_affine


def _fake_forward(
    hidden: Tensor, filters: Tensor, weight: Tensor, *others: Any
) -> tuple[Tensor, Tensor]:
    dim = weight.shape[0]
    return empty_map(hidden, channels=dim), empty_map(hidden, torch.float32, dim)


def _fake_backward(d_result: Tensor, hidden: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    d_taps = hidden.new_empty(9, hidden.shape[1], dtype=torch.float32)
    return empty_map(hidden), d_taps, d_taps.new_empty(2, d_result.shape[1])


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    ctx.save_for_backward(*inputs[:4], output[1])
    ctx.eps = inputs[4]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(
    ctx: Any, backward: Any, d_result: Tensor | None, _: None
) -> tuple[Tensor | None, ...]:
    if d_result is None:
        return (None,) * 5
    d_hidden, d_taps, d_affine = backward(d_result, *ctx.saved_tensors, ctx.eps)
    return d_hidden, d_taps.T.contiguous().view(-1, 1, 3, 3), *d_affine.unbind(), None


_operator = differentiable(
    "fsas_core",
    Launcher(_forward, _fake_forward),
    Launcher(_backward, _fake_backward),
    _save,
    _differentiate,
)


def _is_precise(hidden: Tensor) -> bool:
    return hidden.dtype == torch.float32  # TF32 is as precise as half-precision inputs are


def _geometry(hidden: Tensor) -> tuple[tuple[int], dict[str, Any]]:
    batch, channels, height, width = hidden.shape
    dim = channels // 3
    group = min(block_for(dim), 32 if dim % 64 else 64)
    patches = batch * tiles(height, PATCH) * tiles(width, PATCH)
    sizes = {"height": height, "width": width, "DIM": dim, "CHANNELS": group}
    return (patches * tiles(dim, group),), sizes
