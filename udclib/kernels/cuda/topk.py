"""Top-k attention as a PyTorch custom operator on Triton kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from udclib.errors import UDCError
from udclib.kernels.cuda import topk_matrix, topk_pixels
from udclib.kernels.cuda.layout import as_table, block_for, contiguous, empty_map, tiles
from udclib.kernels.cuda.operators import Launcher, differentiable

Table = tuple[Tensor | None, int]
_ABSENT: Table = (None, 0)
_TILE = 64  # pixels
_PROGRAMS = 2048  # fills the largest GPUs, also for one image with one head


def triton_topk_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    temperature: Tensor,
    projection: Tensor,
    blend: Tensor | None = None,
    counts: Sequence[int] = (),
    guide: Tensor | None = None,
    guide_keys: bool = False,
    residual: Tensor | None = None,
) -> Tensor:
    """:func:`udclib.kernels.topk_attention.topk_attention`, for heads of up to 64 channels."""
    if not query.shape == key.shape == value.shape or projection.shape != (value.shape[1],) * 2:
        raise UDCError("Queries, keys and values must have one shape, and the projection be d x d.")
    guide, residual = _expand(guide, value), _expand(residual, value)
    dtype = _result_dtype(value, guide, residual)
    packed = sum(min(count, 255) << 8 * branch for branch, count in enumerate(counts))
    tensors = query, key, value, temperature, projection, blend, guide
    return _operator(*tensors, residual, packed, guide_keys and guide is not None, dtype)[0]


def triton_gram_statistics(
    query: Tensor, key: Tensor, heads: int, guide: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """:func:`udclib.kernels.topk_attention.gram_statistics` of a strip, without gradients."""
    head, guides = query.shape[1] // heads, _optional_table(_expand(guide, query))
    with torch.cuda.device_of(query):
        sums = _sum_products(query, as_table(key.expand_as(query)), guides, heads)[..., :head]
    return sums[:, :, :head], sums[:, :, -2], sums[:, :, -1]


def triton_apply_mixing(
    matrix: Tensor, value: Tensor, guide: Tensor | None, residual: Tensor | None
) -> Tensor:
    """:func:`udclib.kernels.topk_attention.apply_mixing` on a strip, without gradients."""
    batch, dim = value.shape[:2]
    guides, residual = _optional_table(_expand(guide, value)), _expand(residual, value)
    matrix = matrix.expand(batch, dim, dim).contiguous()
    with torch.cuda.device_of(value):
        return _mix_values(matrix, value, guides, residual, _result_dtype(value, guide, residual))


def _forward(
    query: Tensor, key: Tensor, value: Tensor, temperature: Tensor, projection: Tensor,
    blend: Tensor | None, guide: Tensor | None, residual: Tensor | None,
    counts: int, guide_keys: bool, dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The result, and the statistics and the matrix for the backward pass."""
    batch, dim = query.shape[:2]
    heads, guides = len(temperature), _optional_table(guide)
    sizes = _head_sizes(dim, heads)
    matrix = query.new_empty(batch, dim, dim, dtype=torch.float32)
    with torch.cuda.device_of(query):
        statistics = _sum_products(query, as_table(key), guides if guide_keys else _ABSENT, heads)
        topk_matrix.mixing_matrix[(batch * heads,)](
            statistics, *contiguous(temperature, projection, blend), counts, matrix,
            **sizes, BRANCHES=_branches(blend),
        )  # fmt: skip
        return _mix_values(matrix, value, guides, residual, dtype), statistics, matrix


def _fake_forward(
    query: Tensor, key: Tensor, value: Tensor, temperature: Tensor, *others: Any
) -> Any:
    batch, dim, heads = *query.shape[:2], temperature.shape[0]
    block = block_for(int(dim // heads))
    statistics = query.new_empty(batch, heads, block + 2, block, dtype=torch.float32)
    return empty_map(value, others[-1]), statistics, statistics.new_empty(batch, dim, dim)


def _backward(
    d_result: Tensor, query: Tensor, key: Tensor, value: Tensor, temperature: Tensor,
    projection: Tensor, blend: Tensor | None, guide: Tensor | None,
    statistics: Tensor, matrix: Tensor, counts: int, guide_keys: bool,
) -> list[Tensor]:  # fmt: skip
    """The gradients of the seven tensors after ``d_result``. Parameters' are still to be summed."""
    batch, dim, height, width = query.shape
    heads, guides, values = len(temperature), _optional_table(guide), as_table(value)
    sizes = _head_sizes(dim, heads)
    d_result, d_result_step = as_table(d_result)
    gradients = _empty_gradients(d_result, query, key, value, temperature, projection, blend, guide)
    d_statistics = torch.empty_like(statistics)
    with torch.cuda.device_of(query):
        d_matrix = _sum_products(d_result, values, guides, heads, within_head=False)
        topk_matrix.matrix_gradients[(batch * heads,)](
            statistics, *contiguous(temperature, projection, blend), counts, d_matrix,
            d_statistics, *gradients[3:6], **sizes, BRANCHES=_branches(blend),
        )  # fmt: skip
        topk_pixels.pixel_gradients[(batch * tiles(height * width, _TILE) * heads,)](
            d_result, d_result_step, *as_table(query), *as_table(key), *values, *guides,
            matrix, d_statistics, *gradients[:3], None if guide is None else gradients[6],
            height * width, **sizes, OUTPUTS=min(block_for(dim), 32), GUIDE_KEYS=guide_keys,
            TILE=_TILE, num_stages=2,
        )  # fmt: skip
    return gradients


def _empty_gradients(
    d_result: Tensor, query: Tensor, key: Tensor, value: Tensor, temperature: Tensor,
    projection: Tensor, blend: Tensor | None, guide: Tensor | None, *_: Any,
) -> list[Tensor]:  # fmt: skip
    batch, heads = query.shape[0], temperature.shape[0]
    terms = (batch, heads), (batch, *projection.shape), (batch * heads, _branches(blend))
    return [
        *map(empty_map, (query, key, value)),
        *(query.new_empty(shape, dtype=torch.float32) for shape in terms),
        query.new_empty(0) if guide is None else empty_map(guide),
    ]


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    ctx.save_for_backward(*inputs[:7], *output[1:])
    ctx.settings = inputs[8:10]
    ctx.mark_non_differentiable(*output[1:])


def _differentiate(
    ctx: Any, backward: Any, d_result: Tensor, *_: Tensor
) -> tuple[Tensor | None, ...]:
    gradients = backward(d_result, *ctx.saved_tensors, *ctx.settings)
    gradients[3:6] = (terms.sum(0) for terms in gradients[3:6])
    gradients += [d_result, None, None, None]
    return tuple(
        g if needed else None for g, needed in zip(gradients, ctx.needs_input_grad, strict=True)
    )


_operator = differentiable(
    "topk_attention",
    Launcher(_forward, _fake_forward),
    Launcher(_backward, _empty_gradients),
    _save,
    _differentiate,
)


def _sum_products(
    left: Tensor, right: Table, guide: Table, heads: int, within_head: bool = True
) -> Tensor:
    batch, dim, height, width = left.shape
    sizes = _head_sizes(dim, heads)
    block = sizes["BLOCK"]
    rows = block if within_head else min(block_for(dim), 64)
    groups = 1 if within_head else tiles(dim, rows)
    chunk_size = _TILE * max(4, tiles(batch * height * width * heads * groups, _PROGRAMS * _TILE))
    chunks = tiles(height * width, chunk_size)
    shape = batch, chunks, heads, block + 2 if within_head else dim, block
    partials = left.new_empty(shape, dtype=torch.float32)
    topk_pixels.sum_products[batch * chunks * heads, groups](
        *as_table(left), *right, *guide, partials, height * width, chunk_size, chunks,
        **sizes, ROWS=rows, WITHIN_HEAD=within_head, TILE=_TILE,
        num_warps=2 if rows == 16 else 4, num_stages=2,
    )  # fmt: skip
    return partials.sum(1, dtype=torch.float32)


def _mix_values(
    matrix: Tensor, value: Tensor, guide: Table, residual: Tensor | None, dtype: torch.dtype
) -> Tensor:
    batch, dim, height, width = value.shape
    result, outputs = empty_map(value, dtype), min(block_for(dim), 64)
    topk_pixels.mix_values[(batch * tiles(height * width, _TILE) * tiles(dim, outputs),)](
        matrix, *as_table(value), *guide, *_optional_table(residual), result, height * width,
        DIM=dim, OUTPUTS=outputs, INPUTS=min(outputs, 32), TILE=_TILE, num_stages=2,
    )  # fmt: skip
    return result


def _result_dtype(value: Tensor, guide: Tensor | None, residual: Tensor | None) -> torch.dtype:
    """The dtype that the plain form returns."""
    dtype = value.dtype if guide is None else torch.promote_types(value.dtype, guide.dtype)
    if torch.is_autocast_enabled(value.device.type):
        dtype = torch.get_autocast_dtype(value.device.type)
    return dtype if residual is None else torch.promote_types(dtype, residual.dtype)


def _expand(x: Tensor | None, like: Tensor) -> Tensor | None:
    return None if x is None else x.expand_as(like)


def _head_sizes(dim: int, heads: int) -> dict[str, int]:
    return {"HEADS": heads, "HEAD": dim // heads, "BLOCK": block_for(dim // heads)}


def _branches(blend: Tensor | None) -> int:
    return 1 if blend is None else blend.shape[0]


def _optional_table(x: Tensor | None) -> Table:
    return _ABSENT if x is None else as_table(x)
