"""Tensors as the arrays that the pipeline works on, and back."""

import numpy as np
import torch
from torch import Tensor

from udclib.errors import UDCError


def split_tensor(tensor: Tensor) -> list[np.ndarray]:
    """The H x W x C arrays in H x W, C x H x W or B x C x H x W. They may share its memory."""
    if (
        not 2 <= tensor.ndim <= 4
        or not tensor.numel()
        or (tensor.ndim > 2 and tensor.shape[-3] > 4)
    ):
        raise UDCError(
            "A tensor must be H x W, C x H x W or B x C x H x W with 1 to 4 channels and no empty "
            f"axis, not {tuple(tensor.shape)}. Put the channels first."
        )
    tensor = tensor.detach().cpu()
    tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor  # NumPy lacks it
    return list(tensor[(None,) * (4 - tensor.ndim)].permute(0, 2, 3, 1).numpy())


def join_tensor(arrays: list[np.ndarray], like: Tensor, from_mosaic: bool) -> Tensor:
    """The inverse of `split_tensor`. A mosaic gives float32 RGB."""
    batch = torch.from_numpy(np.stack([array.transpose(2, 0, 1) for array in arrays])).contiguous()
    if from_mosaic:
        return (batch if like.ndim == 4 else batch[0]).to(like.device)
    return batch.view(like.shape).to(like.device, like.dtype)
