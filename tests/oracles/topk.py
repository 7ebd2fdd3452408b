"""Top-k attention written branch by branch: the oracle of tests and the baseline of benchmarks."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def literal_topk_attention(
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
    """What :func:`udclib.kernels.topk_attention.topk_attention` computes, with nothing folded."""
    shape, heads = value.shape, temperature.shape[0]
    if guide is not None:
        value = value * guide
        key = key * guide if guide_keys else key
    query, key, value = (x.flatten(2).unflatten(1, (heads, -1)) for x in (query, key, value))
    logits = F.normalize(query, dim=-1) @ F.normalize(key, dim=-1).transpose(-1, -2)
    logits = logits * temperature.view(heads, 1, 1)
    if blend is None:
        attended = logits.softmax(-1) @ value
    else:
        order = logits.argsort(dim=-1, descending=True, stable=True)
        branches = [
            weight * (logits.scatter(-1, order[..., count:], -torch.inf).softmax(-1) @ value)
            for weight, count in zip(blend, counts, strict=True)
        ]
        attended = sum(branches[1:], branches[0])
    output = F.conv2d(attended.reshape(shape), projection[:, :, None, None])
    return output if residual is None else residual + output
