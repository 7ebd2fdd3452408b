import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.oracles.sgsformer import Literal
from udclib.blocks import (
    CAAB,
    GDFN,
    MFFN,
    MGFN,
    MSFN,
    SGSA,
    DenseAttention,
    GuideTransform,
    Refine,
    TopKAttention,
    TransformerBlock,
    WindowTopKAttention,
)
from udclib.errors import UDCError
from udclib.kernels import strip_budget

# Name: how to build the block from a width and heads, and how many maps it takes.
BLOCKS = {
    "top-k": (TopKAttention, 1),
    "sgsa": (SGSA, 2),
    "light": (lambda dim, heads: SGSA(dim, heads, light=True), 2),
    "added": (lambda dim, heads: SGSA(dim, heads, fusion="add"), 2),
    "added light": (lambda dim, heads: SGSA(dim, heads, light=True, fusion="add"), 2),
    "conv": (lambda dim, heads: SGSA(dim, heads, fusion="conv"), 2),
    "linear": (lambda dim, heads: SGSA(dim, heads, light=True, fusion="linear"), 2),
    "dot": (lambda dim, heads: TransformerBlock(SGSA(dim, heads, fusion="dot"), GDFN(dim)), 2),
    "mffn": (lambda dim, heads: MFFN(dim), 1),
    "msfn": (lambda dim, heads: TransformerBlock(TopKAttention(dim, heads), MSFN(dim)), 1),
    "dense": (DenseAttention, 1),
    "plain": (lambda dim, heads: DenseAttention(dim, heads, self_guided=False), 1),
    "gdfn": (lambda dim, heads: GDFN(dim), 1),
    "mgfn": (lambda dim, heads: MGFN(dim), 1),
    "caab": (lambda dim, heads: CAAB(dim), 1),
    "transform": (lambda dim, heads: GuideTransform(dim), 1),
    "encoder": (lambda dim, heads: TransformerBlock(SGSA(dim, heads, light=True), MGFN(dim)), 2),
    "decoder": (lambda dim, heads: TransformerBlock(DenseAttention(dim, heads), GDFN(dim)), 1),
    "window": (lambda dim, heads: WindowTopKAttention(dim, heads, window=4), 2),
}
WITH_LITERAL_FORM = [name for name in BLOCKS if name != "window"]


def build(name, dim=16, heads=2, size=(23, 9), dtype=torch.float64):
    """A block with no parameter at a neutral value, and its inputs."""
    torch.manual_seed(0)
    make, count = BLOCKS[name]
    block = make(dim, heads).to(dtype)
    with torch.no_grad():
        for parameter in block.parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
    return block, [torch.randn(2, dim, *size, dtype=dtype) for _ in range(count)]


@pytest.mark.parametrize("name", WITH_LITERAL_FORM)
def test_values_and_gradients_equal_the_literal_form(name):
    block, maps = build(name)
    leaves = [*(x.requires_grad_() for x in maps), *block.parameters()]
    outputs = block(*maps), Literal(block)(*maps)
    results = [(out, *torch.autograd.grad(out.sin().sum(), leaves)) for out in outputs]
    torch.testing.assert_close(*results, atol=1e-10, rtol=1e-10)


@pytest.mark.parametrize("name", BLOCKS)
def test_strips_equal_the_whole_map(name):
    block, maps = build(name, size=(47, 6))
    whole = block(*maps)
    with torch.no_grad(), strip_budget(1):
        torch.testing.assert_close(block(*maps), whole, atol=1e-12, rtol=0)


@pytest.mark.parametrize("name", BLOCKS)
def test_autocast_trains_and_stays_near_fp32(name):
    block, maps = build(name, dtype=torch.float32)
    exact = block(*maps)
    with torch.autocast("cpu", torch.bfloat16):
        out = block(*maps)
    assert (out - exact).norm() < 0.1 * exact.norm()
    out.float().square().sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in block.parameters())


@pytest.mark.parametrize("name", BLOCKS)
def test_output_keeps_the_input_layout(name):
    block, maps = build(name, dtype=torch.float32)
    for layout, grad in itertools.product((torch.contiguous_format, torch.channels_last), (0, 1)):
        with torch.set_grad_enabled(bool(grad)):
            out = block(*(x.contiguous(memory_format=layout) for x in maps))
        assert out.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("name", ["conv", "linear", "dot", "mffn", "msfn"])
def test_a_variant_without_a_kernel_is_not_given_another_ones(name):
    block, maps = build(name, dtype=torch.float32)
    with torch.no_grad():
        torch.testing.assert_close(block(*maps), Literal(block)(*maps), atol=1e-4, rtol=1e-4)


def test_refine_equals_the_literal_form():
    block = Refine((8, 12, 16)).double()
    maps = [torch.randn(2, block.widths[i], 12 >> i, 20 >> i).double() for i in range(3)]
    torch.testing.assert_close(block(*maps), Literal(block)(*maps))


@given(height=st.integers(1, 7), width=st.integers(1, 7), light=st.booleans())
def test_window_attention_equals_a_loop_over_windows(height, width, light):
    torch.manual_seed(0)
    block = WindowTopKAttention(4, 2, window=3, fractions=(0.25, 0.7), light=light).double()
    x, guide = torch.randn(2, 1, 4, height, width, dtype=torch.float64)
    (query, key), value = block.query_key(x).chunk(2, 1), block.value(x) * guide
    key = key if light else key * guide
    expected = torch.zeros_like(x)
    for head, top, left in itertools.product((0, 2), range(0, height, 3), range(0, width, 3)):
        window = (0, slice(head, head + 2), slice(top, top + 3), slice(left, left + 3))
        q, k, v = (part[window].flatten(1) for part in (query, key, value))
        for weight, count in zip(block.blend, (2, 6), strict=True):
            best, index = (q.T @ k / 2**0.5).topk(min(count, q.shape[1]))
            attended = (v[:, index] * F.softmax(best, -1)).sum(-1)
            expected[window] += weight * attended.view_as(expected[window])
    torch.testing.assert_close(block(x, guide), block.project(expected))


def test_branch_counts_round_down_exactly():
    assert TopKAttention(16, 1).counts == (8, 10, 12, 12)
    assert TopKAttention(100, 1, fractions=(0.29, 0.001)).counts == (29, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: TopKAttention(16, 3), "3 heads"),
        (lambda x: TopKAttention(16, 1, fractions=(0,)), "fractions"),
        (lambda x: SGSA(16, 1, fusion="concat"), "fusion"),
        (lambda x: SGSA(16, 1)(x), "guide must have the shape"),
        (lambda x: SGSA(16, 1)(x, x[:, :3]), "guide must have the shape"),
        (lambda x: TopKAttention(16, 1)(x, x), "takes no guide"),
        (lambda x: MGFN(8)(x), "B x 8 x H x W"),
        (lambda x: MGFN(1, ratio=1), "no hidden channels"),
        (lambda x: WindowTopKAttention(16, 1, window=0), "window"),
        (lambda x: TransformerBlock(SGSA(16, 1), GDFN(8)), "16 wide"),
        (lambda x: Refine((16, 16))(x), "takes 2 maps"),
        (lambda x: Refine((16, 16))(x, x), "half the sides"),
        (lambda x: Refine((16, 16))(x.repeat(2, 1, 1, 1), x[..., :2, :2]), "number of images"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(UDCError, match=message):
        call(torch.zeros(1, 16, 4, 4))


@pytest.mark.slow
@pytest.mark.parametrize("name", BLOCKS)
def test_export_with_free_sides_and_compile_in_one_graph(name):
    block, maps = build(name, dtype=torch.float32)
    free = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    program = torch.export.export(block, tuple(maps), dynamic_shapes=[free] * len(maps))
    maps = [torch.randn(2, 16, 12, 17) for _ in maps]
    torch.testing.assert_close(program.module()(*maps), block(*maps))
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*maps), block(*maps))
