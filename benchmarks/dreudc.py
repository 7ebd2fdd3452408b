"""DREUDC and its blocks, against the textbook form on the same weights."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.harness import SIZES, Call, Row, compare, keep_freed_memory, measure
from benchmarks.matmul_peak import peak_flops
from tests.oracles.dreudc import like_authors
from udclib.blocks import FSAS, DREBlock
from udclib.kernels import fast_kernels
from udclib.models import DREUDC

BASELINE = "textbook form"


def inference(
    module: Callable[..., Tensor], *inputs: Tensor, fast: bool = True, bf16: bool = False
) -> Call:
    """A call of ``module`` without gradients."""

    def call() -> Tensor:
        with torch.no_grad(), fast_kernels(fast), torch.autocast("cpu", enabled=bf16):
            return module(*inputs)

    return call


def training(module: nn.Module, *inputs: Tensor) -> Call:
    """A forward and a backward pass."""
    inputs = tuple(x.detach().requires_grad_() for x in inputs)
    return lambda: module(*inputs).square().mean().backward()


def padded(mosaic: Tensor) -> Tensor:
    """The textbook form takes multiples of 64 only."""
    return F.pad(mosaic, (0, -mosaic.shape[3] % 64, 0, -mosaic.shape[2] % 64))


def direct_flops(network: DREUDC, mosaic: Tensor) -> float:
    """Operations in the convolutions when each is computed directly, as papers count them."""
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        like_authors(network)(mosaic[..., :64, :64])
    return counter.get_total_flops() * mosaic[:, 0].numel() / 64**2


def rows() -> Iterator[Row]:
    torch.manual_seed(0)
    keep_freed_memory()
    paper = DREUDC().eval()
    small = DREUDC(16, (2, 2, 2, 2, 2, 2), encoder_width=16, representation_dim=64).eval()
    for network in (paper, small):
        inference(network, torch.rand(1, 1, 64, 64))()

    # First, while the process holds no memory that the baselines have left.
    large = torch.rand(1, 1, *SIZES["12 MP"])
    for name, network in [("DREUDC, width 16", small), ("DREUDC", paper)]:
        note = "the textbook form would need over 8 GB"
        yield compare(name, "12 MP", inference(network, large), {}, note=note, warm_up=False)
    del large

    mosaic = torch.rand(1, 1, 1024, 1024)
    ours, reduced = (
        measure(inference(paper, mosaic), seconds=4),
        inference(paper, mosaic, bf16=True),
    )
    yield compare("DREUDC, bf16", "1 MP", reduced, {"our fp32": ours})
    peak = peak_flops()
    share = direct_flops(paper, mosaic) / ours.seconds / peak
    baselines = {
        "our plain form": measure(inference(paper, mosaic, fast=False)),
        BASELINE: measure(inference(like_authors(paper), mosaic)),
    }
    yield Row("DREUDC", "1 MP", ours, baselines, f"{share:.0%} of {peak / 1e9:.0f} GFLOP/s")

    for name, network, size in [("DREUDC", paper, "0.07 MP"), ("DREUDC, width 16", small, "2 MP")]:
        mosaic = torch.rand(1, 1, *SIZES[size])
        other = measure(inference(like_authors(network), padded(mosaic)))
        yield compare(name, size, inference(network, mosaic), {BASELINE: other})

    x, y = torch.randn(2, 48, 104, 136), torch.randn(2, 256)
    for module, inputs in [(FSAS(48), (x,)), (DREBlock(48), (x, y))]:
        for mode, suffix in [(inference, ""), (training, ", forward and backward")]:
            name, other = f"{type(module).__name__}(48){suffix}", like_authors(module)
            yield compare(
                name, "2 x 104 x 136", mode(module, *inputs), {BASELINE: mode(other, *inputs)}
            )
    crops = torch.rand(2, 1, 128, 128)
    baselines = {BASELINE: training(like_authors(paper), crops)}
    yield compare(
        "DREUDC, forward and backward", "2 x 128 x 128", training(paper, crops), baselines
    )
