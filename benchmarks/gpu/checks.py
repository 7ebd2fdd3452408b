"""The kernels' results and gradients against fp64 autograd of the literal forms.

The tests run these checks under Triton's interpreter, and ``python -m benchmarks.gpu`` on a GPU.
"""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.gpu import cases
from udclib.blocks import MGFN, SGSA, DREBlock, TransformerBlock
from udclib.kernels import fast_kernels, strip_budget

FP32, FP16, BF16 = torch.float32, torch.float16, torch.bfloat16
TOLERANCES = {FP32: 1e-4, FP16: 6e-3, BF16: 3e-2}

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

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), x)


def check_blocks(device: str, autocast: bool = False, backend: str | None = None) -> str:
    """Check training through the blocks, under bf16 autocast and a compiler's ``backend``."""
    torch.manual_seed(0)
    blocks, x = Blocks().to(device), torch.randn(2, 16, 9, 10)
    exact_blocks = copy.deepcopy(blocks).cpu().double()
    run = torch.compile(blocks, backend=backend, fullgraph=True) if backend else blocks
    with torch.autocast(device, BF16, autocast), torch.autograd.profiler.profile() as profile:
        result = run(x.to(device))
    missing = {f"udclib::{name}" for name in ("topk_attention", "fsas_core", "channel_norm")}
    if missing := missing - {event.name for event in profile.function_events}:
        raise AssertionError(f"the blocks did not call {missing}")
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
def check_strips(device: str) -> str:
    """Check inference in strips, where the top-k kernels run one by one."""
    torch.manual_seed(0)
    blocks, x = Blocks(), torch.randn(1, 16, 37, 5)
    with fast_kernels(False):
        exact = copy.deepcopy(blocks).double()(x.double())
    with strip_budget(1):
        return judge(
            {"result": _error(blocks.to(device)(x.to(device)), exact, True)}, TOLERANCES[FP32]
        )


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
