"""Top-k attention over channels, in the folded form.

Three exact rewrites leave two passes over the pixels and a small step between them:

1. :func:`gram_statistics` sums over the pixels. The sums are normalised, not the queries and keys.
2. :func:`mixing_matrix` blends the top-k branches and folds the output projection into them.
3. :func:`apply_mixing` multiplies every pixel by that one matrix.
"""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor

from udclib.kernels import cuda
from udclib.kernels.cuda import MIN_SQUARED_NORM
from udclib.kernels.fallback import or_plain

_LONGEST_COMPARED_ROW = 32


def topk_attention(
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
    """Attend over the channels of each head, and project the result. Returns B x d x H x W.

    :param query: B x d x H x W with any strides, as are ``key``, ``value``, ``guide`` and
        ``residual``. Under autocast their dtypes may differ.
    :param temperature: One factor on the cosine logits for each head.
    :param projection: The d x d output projection.
    :param blend: One weight for each branch, or ``None`` for dense attention.
    :param counts: How many entries of a row each branch keeps. Of equal entries, the one with the
        lower index is kept.
    :param guide: Multiplies the values, and also the keys if ``guide_keys`` is set.
    :param residual: Added to the result.
    """
    arguments = (
        query, key, value, temperature, projection, blend, counts, guide, guide_keys, residual
    )  # fmt: skip
    head = query.shape[1] // temperature.shape[0]
    if cuda.accepts(query) and head <= cuda.MAX_HEAD_CHANNELS and len(counts) <= cuda.MAX_BRANCHES:
        with or_plain("GPU"):
            from udclib.kernels.cuda.topk import triton_topk_attention

            return triton_topk_attention(*arguments)
    return folded_topk_attention(*arguments)


def folded_topk_attention(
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
    """:func:`topk_attention` in plain PyTorch."""
    statistics = gram_statistics(query, key, temperature.shape[0], guide if guide_keys else None)
    matrix = mixing_matrix(*statistics, temperature, projection, blend, counts)
    return apply_mixing(matrix, value, guide, residual)


def gram_statistics(
    query: Tensor, key: Tensor, heads: int, guide: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Sum ``query * key``, ``query ** 2`` and ``key ** 2`` over the pixels, in at least fp32.

    The keys are multiplied by ``guide`` first. With c channels in a head, the results are
    B x heads x c x c, B x heads x c and B x heads x c.
    """
    if cuda.accepts_for_inference(query) and query.shape[1] // heads <= cuda.MAX_HEAD_CHANNELS:
        with or_plain("GPU"):
            from udclib.kernels.cuda.topk import triton_gram_statistics

            return triton_gram_statistics(query, key, heads, guide)
    dtype = torch.promote_types(query.dtype, torch.float32)

    def by_head(x: Tensor) -> Tensor:
        x = x.unflatten(1, (heads, -1)).permute(0, 1, 3, 4, 2)
        return x.to(dtype, memory_format=torch.contiguous_format).contiguous()

    with full_precision(query):
        query = by_head(query)
        key = by_head(key if guide is None else key.to(dtype) * guide)
        # One product for each image row: a single long one would leave most of a GPU idle.
        gram = (query.transpose(-1, -2) @ key).sum(2)
        return gram, (query * query).sum(3).sum(2), (key * key).sum(3).sum(2)


def mixing_matrix(
    gram: Tensor,
    query_energy: Tensor,
    key_energy: Tensor,
    temperature: Tensor,
    projection: Tensor,
    blend: Tensor | None = None,
    counts: Sequence[int] = (),
) -> Tensor:
    """Turn :func:`gram_statistics` into the B x d x d matrix that maps values to the output."""
    heads = gram.shape[1]
    with full_precision(gram):
        query_norm = query_energy.clamp_min(MIN_SQUARED_NORM).sqrt().unsqueeze(-1)
        key_norm = key_energy.clamp_min(MIN_SQUARED_NORM).sqrt().unsqueeze(-2)
        logits = gram / query_norm / key_norm * temperature.view(heads, 1, 1)
        attention = topk_softmax(logits, blend, counts)
        by_head = projection.to(gram.dtype).unflatten(1, (heads, -1)).transpose(0, 1)
        return (by_head @ attention).transpose(1, 2).flatten(2)


def apply_mixing(
    matrix: Tensor, value: Tensor, guide: Tensor | None = None, residual: Tensor | None = None
) -> Tensor:
    """Return ``residual + matrix @ (value * guide)`` for every pixel."""
    if cuda.accepts_for_inference(value):
        with or_plain("GPU"):
            from udclib.kernels.cuda.topk import triton_apply_mixing

            return triton_apply_mixing(matrix, value, guide, residual)
    if guide is not None:
        value = value * guide
    pixels = value.permute(0, 2, 3, 1)
    mixed = pixels.flatten(1, 2) @ matrix.to(value.dtype).transpose(1, 2)
    mixed = mixed.view(pixels.shape).permute(0, 3, 1, 2)
    return mixed if residual is None else residual + mixed


def topk_softmax(logits: Tensor, blend: Tensor | None, counts: Sequence[int]) -> Tensor:
    """Blend the softmaxes over the ``counts[m]`` largest entries of the last axis."""
    if blend is None:
        return logits.softmax(-1)
    rank = descending_rank(logits.detach())
    dropped = torch.stack([rank >= count for count in counts], -2)
    branches = torch.where(dropped, -torch.inf, logits.unsqueeze(-2)).softmax(-1)
    return (branches * blend.unsqueeze(-1)).sum(-2)


def descending_rank(rows: Tensor) -> Tensor:
    """Count, for each entry of the last axis, the entries that are larger, or equal and earlier."""
    length = rows.shape[-1]
    # Comparing all pairs is quadratic, but it fuses, and ONNX has no stable sort.
    if length > _LONGEST_COMPARED_ROW and not torch.compiler.is_exporting():
        return rows.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    index = torch.arange(length, device=rows.device)
    entry, other = rows.unsqueeze(-1), rows.unsqueeze(-2)
    return ((other > entry) | ((other == entry) & (index < index.unsqueeze(-1)))).sum(-1)


def full_precision(x: Tensor) -> contextlib.AbstractContextManager:
    """Turn autocast off on the device of ``x``: sums over all pixels overflow fp16."""
    if x.is_meta or not torch.is_autocast_enabled(x.device.type):
        return contextlib.nullcontext()
    return torch.autocast(x.device.type, enabled=False)
