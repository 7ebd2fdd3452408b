"""Where a model runs, in which precision, and what it looks like when memory runs out there."""

import copy
import functools
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeVar

import torch
from torch import nn

from udclib.errors import UDCError

Precision = Literal["fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
HOST = torch.device("cpu")
Module = TypeVar("Module", bound=nn.Module)

# Only CUDA and XPU have an error class for it. The rest raise a plain RuntimeError.
_OUT_OF_MEMORY_TEXTS = (
    "out of memory",  # MPS, and CUDA's libraries
    "Invalid buffer size",  # MPS, for one tensor that is too large
    "DefaultCPUAllocator",
    "bad_alloc",
)


def pick_device(requested: torch.device | str | None, model: object = None) -> torch.device:
    """The device asked for; else the accelerator that ``model`` is on; else the best there is.

    Under torchrun, each process on a machine gets a GPU of its own.
    """
    if requested in (None, "auto"):
        if isinstance(model, nn.Module) and (home := device_of(model)).type != "cpu":
            return home
        requested = "cpu"
        # A forked worker sees its parent's GPU, but cannot use it.
        if torch.cuda.is_available() and not torch.cuda._is_in_bad_fork():
            requested = "cuda"
        elif torch.backends.mps.is_available():
            requested = "mps"
    if requested == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        requested = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    try:
        return torch.empty(0, device=requested).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise UDCError(f"Cannot use the device '{requested}'; try 'cpu'. {cause}") from error


@functools.cache
def keep_forks_usable() -> None:
    """From now on, give forked children one thread, as PyTorch's ``DataLoader`` does.

    Once a process has computed on several threads, its children inherit OpenMP's pool without the
    threads in it, and would wait for them for ever.
    """
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def device_of(model: nn.Module) -> torch.device:
    """Where ``model``'s tensors are."""
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next((tensor.device for tensor in tensors), HOST)


def placed(model: Module, device: torch.device) -> Module:
    """``model`` on ``device``. It is copied if it is elsewhere, since it may be the caller's."""
    return model if device_of(model) == device else copy.deepcopy(model).to(device)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether ``error`` says that the host, a CUDA device or an Apple GPU has run out of memory."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(text in str(error) for text in _OUT_OF_MEMORY_TEXTS)
    )


@contextmanager
def naming_out_of_memory() -> Iterator[None]:
    """Turn a lack of memory within the block into a `UDCError` that says so."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        detail = str(error).partition("\n")[0][:200]
        raise UDCError(
            "There is not enough memory for this. Close other programs, or use a smaller image. "
            f"({detail or 'MemoryError'})"
        ) from error
