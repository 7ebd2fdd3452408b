"""Triton kernels for NVIDIA GPUs. Triton is imported only once :func:`accepts` has said yes."""

import importlib.util
import os
import shutil

import torch
from torch import Tensor, nn

from udclib.kernels import switch
from udclib.kernels.fallback import failures, reads_torch_internals

MAX_CHANNELS = 4096
MAX_BLOCK_CHANNELS = 128
MAX_HEAD_CHANNELS = 64
MAX_BRANCHES = 7
#: Squared norms are raised to this, so that a channel of zeros gives logits of zero.
MIN_SQUARED_NORM = 1e-24
_DTYPES = torch.float32, torch.float16, torch.bfloat16


def _can_run() -> bool:
    """Whether the kernels are wanted, and Triton has the C compiler that its launcher needs."""
    return (
        os.environ.get("UDCLIB_TRITON") != "0"
        and torch.version.cuda is not None
        and importlib.util.find_spec("triton") is not None
        and any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    )


_ENABLED = _can_run()


def accepts(x: Tensor) -> bool:
    """Whether the kernels may stand in for the plain form on the map ``x``."""
    if not (_ENABLED and x.is_cuda and x.dtype in _DTYPES and x.ndim == 4):
        return False
    if torch.compiler.is_compiling():
        wanted = switch.kernels_enabled_in_graph()
    else:
        wanted = switch.kernels_enabled()
    return (
        wanted
        and "GPU" not in failures
        and x.numel() > 0
        and x.shape[1] <= MAX_CHANNELS
        and torch.cuda.get_device_properties(x.device).major >= 8
    )


@reads_torch_internals
def accepts_whole_block(block: nn.Module, x: Tensor) -> bool:
    """Whether a DREBlock may run as a whole, which is for inference and multiplies in TF32."""
    return (
        accepts_for_inference(x)
        and x.shape[1] <= MAX_BLOCK_CHANNELS
        and (
            torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
            or x.dtype != torch.float32
            or torch.is_autocast_enabled(x.device.type)
        )
        and switch.has_own_layers(block)
    )


def accepts_for_inference(x: Tensor) -> bool:
    """:func:`accepts`, for a kernel that is launched directly, with no autograd or compiler."""
    return not torch.compiler.is_compiling() and not torch.is_grad_enabled() and accepts(x)
