"""SGSFormer's CPU kernels against its plain form in fp64."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.blocks.test_sgsformer_blocks import WITH_LITERAL_FORM, build
from tests.models.test_sgsformer import ABLATIONS, inputs, randomised
from udclib.blocks import GDFN, MGFN, SGSA, GuideTransform, Refine, TopKAttention, TransformerBlock
from udclib.kernels.cpu.workers import scratch

# These ablations take the plain form, between layers that are fused.
WITHOUT_KERNELS = ("conv", "linear", "dot", "mffn", "msfn", "MFFN and conv", "MSFN and dot")


def refuse(*arguments):
    raise AssertionError("the plain form ran")


def check(module, *maps, tolerance=2e-5, fused=True):
    """Compare, with the scratch memory poisoned and PyTorch's convolution out of reach."""
    with torch.no_grad():
        expected = copy.deepcopy(module).double()(*(x.double() for x in maps))
        before = [x.clone() for x in maps]
        scratch(1 << 21).fill(np.nan)
        with pytest.MonkeyPatch.context() as patch:
            if fused:
                patch.setattr(torch.nn.Conv2d, "forward", refuse)
            out = module(*maps)
    assert (out - expected).abs().max() <= tolerance * expected.abs().max()
    assert all(map(torch.equal, maps, before))


@pytest.mark.parametrize("name", WITH_LITERAL_FORM)
@pytest.mark.parametrize(
    ("dim", "heads", "size"),
    [(16, 1, (131, 67)), (32, 2, (1, 1)), (48, 4, (3, 125)), (80, 2, (9, 2))],
)
def test_block_equals_its_plain_form(name, dim, heads, size):
    block, maps = build(name, dim, heads, size, torch.float32)
    if size == (1, 1):  # every cosine is 1 or -1, so rounding alone would pick the top k
        for part in block.modules():
            if getattr(part, "counts", None):
                part.counts = (dim // heads,) * 4
    check(block, *maps, fused=name not in WITHOUT_KERNELS)


@given(
    kind=st.sampled_from([GDFN, MGFN]),
    ratio=st.floats(0.2, 4),
    height=st.integers(1, 12),
    width=st.integers(1, 130),
)
def test_feed_forward_of_any_hidden_width(kind, ratio, height, width):
    torch.manual_seed(0)
    check(kind(16, ratio), torch.randn(1, 16, height, width))


def test_ties_resolve_as_in_the_plain_form():
    torch.manual_seed(0)
    block = TopKAttention(32, 2)
    with torch.no_grad():
        block.query_key.pointwise.weight[[*range(5), *range(50, 62)]] = 0
    check(block, torch.randn(1, 32, 9, 11))


def test_sigmoid_saturates():
    torch.manual_seed(0)
    check(GuideTransform(16), 200 * torch.randn(1, 16, 9, 11))


def test_caab_sums_a_tall_map_in_parts():
    block, (x,) = build("caab", size=(600, 3), dtype=torch.float32)
    check(block, x + torch.linspace(0, 9, 600)[:, None])


@pytest.mark.filterwarnings("error")
def test_attention_passes_overflow_on_in_silence():
    with torch.no_grad():
        assert TopKAttention(16, 1)(1e30 * torch.randn(1, 16, 5, 5)).isnan().all()


def test_refine():
    torch.manual_seed(0)
    block = Refine((12, 20, 16))
    check(block, *(torch.randn(2, block.widths[i], 24 >> i, 20 >> i) for i in range(3)))


@pytest.mark.parametrize("name", ABLATIONS)
def test_network_equals_its_plain_form(name):
    check(
        randomised(**ABLATIONS[name]), *inputs(75, 133, batch=2), fused=name not in WITHOUT_KERNELS
    )


def test_network_takes_any_strides():
    network = randomised()
    image = torch.rand(1, 40, 100, 4)[:, 3:, ::2, :3].permute(0, 3, 1, 2)
    check(network, image, torch.rand(1, 1, 37, 50).expand_as(image))


def test_other_widths_run_the_plain_form():
    network, maps = randomised(widths=(12, 24, 48, 40, 96), heads=(1, 2, 3, 4, 6)), inputs(40, 70)
    with torch.no_grad():
        out = network(*maps)
    torch.testing.assert_close(out, network(*maps), atol=1e-4, rtol=0)


def test_threads_share_the_tiles():
    block, maps = build("encoder", size=(150, 130), dtype=torch.float32)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        check(block, *maps)
    finally:
        torch.set_num_threads(threads)


def test_a_replaced_layer_is_honoured():
    feed_forward = GDFN(16)
    feed_forward.project = torch.nn.Conv2d(32, 16, 1, bias=True)
    block, maps = TransformerBlock(SGSA(16, 1), feed_forward), torch.randn(2, 1, 16, 8, 8)
    with torch.no_grad():
        out = block(*maps)
    torch.testing.assert_close(out, block(*maps))


@pytest.mark.slow
def test_bfloat16_autocast_stays_near_fp32():
    network, maps = randomised(attention="dense", gdfn_ratio=1.2), inputs(75, 133)
    with torch.no_grad():
        exact = network(*maps)
        with torch.autocast("cpu", torch.bfloat16):
            out = network(*maps)
    assert (out - exact).norm() < 0.02 * (exact - maps[0]).norm()
