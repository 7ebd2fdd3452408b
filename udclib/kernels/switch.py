"""The one switch between the fused kernels and plain PyTorch."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from udclib.kernels.fallback import failures, or_plain, reads_torch_internals

_default = os.environ.get("UDCLIB_FAST_KERNELS") != "0"
_override: ContextVar[bool] = ContextVar("fast_kernels")


def set_fast_kernels(enabled: bool) -> None:
    """Turn the fused CPU and CUDA kernels on or off for the whole process.

    They start on, unless the environment variable ``UDCLIB_FAST_KERNELS`` is ``0``.
    """
    global _default
    _default = enabled


@contextmanager
def fast_kernels(enabled: bool) -> Iterator[None]:
    """Turn the fused kernels on or off inside a ``with`` block, for this thread only."""
    token = _override.set(enabled)
    try:
        yield
    finally:
        _override.reset(token)


def is_tracing() -> bool:
    """Whether a compiler or exporter is recording. It must see the plain form, in one piece."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


@reads_torch_internals
def kernels_enabled() -> bool:
    """Whether the switch is on and nothing is recording or transforming the operations."""
    return (  # PyTorch has no public way to ask about torch.func, dispatch modes or forward AD
        not is_tracing()
        and _override.get(_default)
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and torch.autograd.forward_ad._current_level < 0
    )


@reads_torch_internals
def kernels_enabled_in_graph() -> bool:
    """Whether ``torch.compile`` may record the GPU kernels. An exporter gets the plain form."""
    # While it compiles, PyTorch 2.11 takes the public is_exporting() to be always true.
    return _default and not torch.compiler._is_exporting_flag


def is_inference(module: nn.Module, *inputs: Tensor) -> bool:
    """Whether calling ``module`` on ``inputs`` runs eagerly and records no gradients."""
    if is_tracing():
        return False
    return not torch.is_grad_enabled() or not (
        any(x.requires_grad for x in inputs) or any(p.requires_grad for p in module.parameters())
    )


@reads_torch_internals
def use_cpu_kernels(module: nn.Module, *inputs: Tensor) -> bool:
    """Whether the CPU kernels may stand in for ``module`` on ``inputs``.

    They read float32 weights directly and call no submodule, so it must be :func:`has_own_layers`.
    """
    if not (
        kernels_enabled()
        and "CPU" not in failures
        and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0"
        and all(_is_ordinary(x, _input_types()) and x.numel() > 0 for x in inputs)
        and is_inference(module, *inputs)
    ):
        return False
    weights = [weight for part in _parts(module) for weight in _own_weights(part)]
    return all(_is_ordinary(w, (torch.float32,)) for w in weights) and has_own_layers(module)


def import_cpu_kernels() -> None:
    """Load Numba now, for a caller who would otherwise be waiting."""
    if use_cpu_kernels(nn.Identity()):
        with or_plain("CPU"):
            importlib.import_module("udclib.kernels.cpu.simd")


@reads_torch_internals
def has_own_layers(module: nn.Module) -> bool:
    """Whether ``module`` computes what it was built to, with nobody watching its inner maps."""
    return all(map(is_untouched, _parts(module)[1:])) and (
        "_built_as" not in vars(module) or is_as_built(module)
    )


@reads_torch_internals
def remember_layers(module: nn.Module) -> bool:
    """Note the layers that ``module`` has now, which are the ones that its kernels implement."""
    vars(module)["_built_as"] = _describe(module)
    return True


@reads_torch_internals
def is_as_built(module: nn.Module) -> bool:
    """Whether no layer was replaced, resized or reconfigured since :func:`remember_layers`."""
    return vars(module).get("_built_as") == _describe(module)


def _describe(module: nn.Module) -> list[object]:
    """Each layer's kind, its settings (which PyTorch lists as constants) and its weights' sizes."""
    return [
        (
            type(part).__name__,
            [*map(vars(part).get, getattr(type(part), "__constants__", ()))],
            [tuple(weight.shape) for weight in _own_weights(part)],
        )
        for part in _parts(module)
    ]


# These run for every block on every call, where modules() and parameters() are too slow.
def _parts(module: nn.Module) -> list[nn.Module]:
    parts = [module]
    for part in parts:
        parts += [child for child in part._modules.values() if child is not None]
    return parts


def _own_weights(part: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in part._parameters.values() if weight is not None]


def _input_types() -> tuple[torch.dtype, ...]:
    if torch.is_autocast_enabled("cpu"):
        return torch.float32, torch.get_autocast_dtype("cpu")
    return (torch.float32,)


def _is_ordinary(x: Tensor, dtypes: tuple[torch.dtype, ...]) -> bool:
    # A subclass, such as a sharded or a fake tensor, may have no memory for a kernel to read.
    return type(x) in (Tensor, nn.Parameter) and x.is_cpu and x.dtype in dtypes


@reads_torch_internals
def is_untouched(part: nn.Module) -> bool:
    """Whether a kernel may skip calling ``part``: no hook, adapter or running statistics."""
    return (
        type(part).__module__.startswith(("udclib.", "torch.nn.modules."))
        and not (part._forward_hooks or part._forward_pre_hooks or "forward" in part.__dict__)
        and not (part.training and isinstance(part, nn.BatchNorm2d))
    )
