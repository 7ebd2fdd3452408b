"""The kernels' results and gradients against fp64 autograd of the literal forms.

The tests run these checks under Triton's interpreter, and ``python -m benchmarks.gpu`` on a GPU.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import torch
from torch import Tensor, nn

from tests.oracles import gpu_cases as cases
from udclib.blocks import GDFN, MGFN, SGSA, DREBlock, TransformerBlock
from udclib.kernels import fast_kernels, strip_budget

FP32, FP16, BF16 = torch.float32, torch.float16, torch.bfloat16
TOLERANCES = {FP32: 1e-4, FP16: 6e-3, BF16: 3e-2}
_TF32 = 3e-3

CHECKS: dict[str, tuple[Callable[[], cases.Case], torch.dtype]] = {
    "top-k sparse fp32": (partial(cases.topk, (2, 32, 19, 23), 2), FP32),
    "top-k ties, zero channels fp32": (partial(cases.topk, (1, 32, 9, 7), 2, "sparse", True), FP32),
    "top-k light, head of 24, fp16": (partial(cases.topk, (1, 72, 7, 11), 3, "light"), FP16),
    "top-k dense, head of 5, bf16": (partial(cases.topk, (2, 10, 5, 15), 2, "dense"), BF16),
    "top-k plain, head of 64, fp32": (partial(cases.topk, (1, 128, 3, 5), 2, "plain"), FP32),
    "FSAS fp32": (partial(cases.fsas, (2, 64, 11, 13)), FP32),
    "FSAS black corner fp32": (partial(cases.fsas, (1, 64, 16, 10), True), FP32),
    "FSAS 40 channels fp16": (partial(cases.fsas, (1, 40, 5, 17)), FP16),
    "FSAS 12 channels bf16": (partial(cases.fsas, (1, 12, 8, 16)), BF16),
    "depth-wise 3 fp32": (partial(cases.depthwise, (2, 42, 9, 11), 3), FP32),
    "depth-wise 5 bf16": (partial(cases.depthwise, (2, 5, 2, 19), 5), BF16),
    "norm fp32": (partial(cases.norm, (2, 24, 7, 9)), FP32),
    "norm bf16": (partial(cases.norm, (1, 160, 5, 3)), BF16),
}


def errors(name: str, device: str) -> dict[str, float]:
    """The relative error of the result and of each gradient."""
    make, dtype = CHECKS[name]
    case = make()
    inputs = case.inputs(device, dtype)
    exact_inputs = {key: x.detach().cpu().double().requires_grad_() for key, x in inputs.items()}
    result, exact = case.triton(**inputs), case.literal(**exact_inputs)
    upstream = torch.randn(result.shape).to(result.dtype)
    result.backward(upstream.to(device))
    exact.backward(upstream.double())
    gradients = {
        key: _error(inputs[key].grad, exact_inputs[key].grad, key in case.maps) for key in inputs
    }
    return {"result": _error(result, exact, True)} | gradients


def check(name: str, device: str) -> str:
    """Check one of ``CHECKS``."""
    return judge(errors(name, device), TOLERANCES[CHECKS[name][1]])


class Blocks(nn.Module):
    """A user's network of the library's blocks, which reaches every kernel through its dispatch."""

    def __init__(self) -> None:
        super().__init__()
        self.first = DREBlock(16, None)
        # Without top-k, which may rightly choose otherwise in another precision.
        self.second = TransformerBlock(SGSA(16, 1, fractions=()), MGFN(16))
        self.third = GDFN(16, ratio=2.5)

    def forward(self, x: Tensor) -> Tensor:
        return self.third(self.second(self.first(x), x))


def check_blocks(device: str, autocast: bool = False, backend: str | None = None) -> str:
    """Check training through the blocks, under bf16 autocast and a compiler's ``backend``."""
    torch.manual_seed(0)
    blocks, x = Blocks().to(device), torch.randn(2, 16, 9, 10)
    exact_blocks = copy.deepcopy(blocks).cpu().double()
    run = torch.compile(blocks, backend=backend, fullgraph=True) if backend else blocks
    with (
        torch.autocast(device, BF16, autocast),
        _expecting("mix_values", "mix_patches", "normalise", "convolve_layer"),
    ):
        result = run(x.to(device))
    result.square().mean().backward()
    with fast_kernels(False):
        exact = exact_blocks(x.double())
    exact.square().mean().backward()
    gradients = (
        torch.cat([p.grad.flatten() for p in b.parameters()]) for b in (blocks, exact_blocks)
    )
    found = {"result": _error(result, exact, True), "parameters": _error(*gradients, False)}
    return judge(found, TOLERANCES[BF16 if autocast else FP32])


@torch.no_grad()
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def check_strips(device: str) -> str:
    """Check inference in strips, where the top-k kernels run one by one."""
    torch.manual_seed(0)
    blocks, x = Blocks(), torch.randn(1, 16, 37, 5)
    with fast_kernels(False):
        exact = copy.deepcopy(blocks).double()(x.double())
    with strip_budget(1), _expecting("convolve_layer"):
        return judge(
            {"result": _error(blocks.to(device)(x.to(device)), exact, True)}, TOLERANCES[FP32]
        )


@torch.no_grad()
def check_whole_block(dim: int, autocast: bool, device: str) -> str:
    """Check a DREBlock's three-kernel form for inference, in strips of 32 rows."""
    torch.manual_seed(0)
    block, x, y = DREBlock(dim, 8), cases.random_map((2, dim, 35, 3)), torch.randn(2, 8)
    for parameter in block.parameters():
        parameter += 0.3 * torch.randn_like(parameter) * (parameter.ndim == 1)
    with fast_kernels(False):
        exact = copy.deepcopy(block).double()(x.double(), y.double())
    with torch.autocast(device, BF16, autocast), strip_budget(1), _expecting("leave_block"):
        result = block.to(device)(x.to(device), y.to(device))
    return judge({"result": _error(result, exact, True)}, TOLERANCES[BF16] if autocast else _TF32)


WHOLE_BLOCKS = {
    "whole DREBlock(20) fp32": partial(check_whole_block, 20, False),
    "whole DREBlock(128) fp32": partial(check_whole_block, 128, False),
    "whole DREBlock(32) bf16": partial(check_whole_block, 32, True),
}


@contextlib.contextmanager
def _expecting(*kernels: str) -> Iterator[None]:
    """Raise if the plain form ran in place of any of the ``kernels``."""
    from udclib.kernels.cuda import (
        depthwise,
        dre_block_pixels,
        fsas_patches,
        norm_pixels,
        topk_pixels,
    )

    spies = {}
    with contextlib.ExitStack() as patches:
        for module in depthwise, dre_block_pixels, fsas_patches, norm_pixels, topk_pixels:
            for name in set(kernels) & set(vars(module)):
                launch = getattr(module, name).__getitem__
                spies[name] = patches.enter_context(mock.patch.object(module, name)).__getitem__
                spies[name].side_effect = launch
        yield
    if skipped := [name for name in kernels if not spies[name].called]:
        raise AssertionError(f"{skipped} did not run")


def judge(found: dict[str, float], tolerance: float) -> str:
    """Raise unless every error is within the tolerance. Returns the largest, in words."""
    if not all(error <= tolerance for error in found.values()):
        raise AssertionError(f"above {tolerance}: {found}")
    return f"largest relative error {max(found.values()):.1e} (limit {tolerance})"


def _error(found: Tensor, exact: Tensor, by_channel: bool) -> float:
    # A zero channel's gradient is 1e12 times the others', and must not hide their errors.
    axes = (0, 2, 3) if by_channel else ()
    error = (found.detach().cpu().double() - exact.detach()).abs().amax(axes)
    size = exact.detach().abs().amax(axes)
    return (error / size.clamp_min(size.median())).max().item()
