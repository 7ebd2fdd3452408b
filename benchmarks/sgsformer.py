"""SGSFormer and its blocks, forward and backward, against their literal form."""

import functools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from benchmarks.harness import SIZES, Row, compare, keep_freed_memory
from tests.oracles.sgsformer import Literal
from udclib.blocks import (
    CAAB,
    GDFN,
    MGFN,
    SGSA,
    DenseAttention,
    GuideTransform,
    Refine,
    TopKAttention,
    WindowTopKAttention,
)
from udclib.models import SGSFormer

PRESETS = {"SGSFormer": SGSFormer, "SGSFormer small": SGSFormer.small}
_DIM, _SIDES = 32, (200, 296)


def infer(module: nn.Module, maps: Sequence[Tensor]) -> None:
    with torch.no_grad():
        module(*maps)


def learn(module: nn.Module, maps: Sequence[Tensor]) -> None:
    module.zero_grad()
    out = module(*maps)
    # A loss would hand back a contiguous gradient. The next layer hands it back in this layout.
    out.backward(out.detach())


def images(size: Sequence[int], batch: int = 1) -> list[Tensor]:
    """An image and its guide."""
    return [torch.rand(batch, 3, *size) for _ in range(2)]


def network(name: str) -> SGSFormer:
    torch.manual_seed(0)
    module = PRESETS[name]().eval()
    module.head.conv.reset_parameters()  # a zero head would make all gradients zero
    return module


def against_literal(
    name: str, size: str, module: nn.Module, maps: Sequence[Tensor], backward: bool = False
) -> Row:
    """Each form gets the memory layout that it works in."""
    step = learn if backward else infer
    ours = [x.contiguous(memory_format=torch.channels_last) for x in maps]
    return compare(
        f"{name}, forward and backward" if backward else name,
        size,
        functools.partial(step, module, ours),
        {"literal": functools.partial(step, Literal(module), maps)},
    )


def rows() -> Iterator[Row]:
    keep_freed_memory()
    for name in PRESETS:
        yield against_literal(name, "0.07 MP", network(name), images(SIZES["0.07 MP"]))
        yield against_literal(name, "2 x 128 x 128", network(name), images((128, 128), 2), True)
    yield against_literal("SGSFormer", "1 MP", network("SGSFormer"), images((1024, 1024)))
    name = "SGSFormer small"
    yield against_literal(name, "2 MP", network(name), images(SIZES["2 MP"]))

    size, (height, width) = f"{_DIM} x {_SIDES[0]} x {_SIDES[1]}", _SIDES
    x, guide = (torch.randn(1, _DIM, height, width) for _ in range(2))
    scales = [torch.randn(1, _DIM << i, height >> i, width >> i) for i in range(4)]
    blocks = [
        (TopKAttention(_DIM, 2), [x]),
        (SGSA(_DIM, 2), [x, guide]),
        (DenseAttention(_DIM, 2), [x]),
        (MGFN(_DIM), [x]),
        (GDFN(_DIM), [x]),
        (CAAB(_DIM), [x]),
        (GuideTransform(_DIM), [x]),
        (Refine([scale.shape[1] for scale in scales]), scales),
    ]
    for block, maps in blocks:
        for backward in (False, True):
            yield against_literal(type(block).__name__, size, block, maps, backward)

    window, corner = WindowTopKAttention(_DIM, 2), [x[:, :, :96, :96]]
    for step, suffix in ((infer, ""), (learn, ", forward and backward")):
        call = functools.partial(step, window, corner)
        yield compare(f"WindowTopKAttention{suffix}", f"{_DIM} x 96 x 96", call, {}, note="plain")
