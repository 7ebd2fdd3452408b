"""Small constant tensors that are copied to a device once."""

import functools
from typing import Any

import torch
from torch import Tensor


def constant(values: tuple[Any, ...], like: Tensor) -> Tensor:
    """Return nested tuples as a tensor with the dtype and device of ``like``. Do not change it."""
    if torch.compiler.is_compiling() or type(like) is not Tensor:  # traced tensors must not be kept
        return torch.tensor(values, dtype=like.dtype, device=like.device)
    return _cached(values, like.dtype, like.device)


@functools.lru_cache(maxsize=256)
def _cached(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # a later caller may need it in a backward pass
        return torch.tensor(values, dtype=dtype, device=device)
