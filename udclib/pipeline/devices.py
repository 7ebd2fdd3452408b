"""Where a model runs, and in which precision."""

import copy
import itertools
from typing import Literal

import torch
from torch import nn

from udclib.errors import UDCError
from udclib.zoo import Restorer

Precision = Literal["fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(requested: torch.device | str | None, model: object = None) -> torch.device:
    """The device asked for; else the accelerator that ``model`` is on; else the best there is."""
    if requested in (None, "auto"):
        if isinstance(model, nn.Module) and (home := device_of(model)).type != "cpu":
            return home
        requested = "cpu"
        # A forked worker sees its parent's GPU, but cannot use it.
        if torch.cuda.is_available() and not torch.cuda._is_in_bad_fork():
            requested = "cuda"
        elif torch.backends.mps.is_available():
            requested = "mps"
    try:
        return torch.empty(0, device=requested).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise UDCError(f"Cannot use the device '{requested}'; try 'cpu'. {cause}") from error


def device_of(model: nn.Module) -> torch.device:
    """Where ``model``'s tensors are."""
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def placed(model: Restorer, device: torch.device) -> Restorer:
    """``model`` on ``device``. It is copied if it is elsewhere, since it may be the caller's."""
    return model if device_of(model) == device else copy.deepcopy(model).to(device)
