"""FSAS and DREBlock: their definition, their CPU kernel, and when that must stand aside."""

import copy
import pickle

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from tests.oracles.dreudc import like_authors
from udclib import UDCError
from udclib.blocks import FSAS, DREBlock
from udclib.kernels import fast_kernels, strip_budget
from udclib.kernels.cpu import dre_block as cpu
from udclib.kernels.cpu.workers import scratch


def make_block(dim=12, representation_dim=5):
    torch.manual_seed(0)
    block = DREBlock(dim, representation_dim)
    with torch.no_grad():
        for parameter in block.parameters():
            if parameter.ndim == 1:
                parameter.add_(0.3 * torch.randn_like(parameter))
    return block


def plain(module, *inputs):
    with fast_kernels(False), strip_budget(1 << 40), torch.no_grad():
        return module(*inputs)


@pytest.fixture
def kernel_runs(monkeypatch):
    runs, run = [], cpu._run
    monkeypatch.setattr(cpu, "_run", lambda *arguments: runs.append(1) or run(*arguments))
    return runs


def test_values_and_gradients_are_those_of_the_fft():
    block = make_block().double()
    inputs = [torch.randn(shape).double().requires_grad_() for shape in [(2, 12, 16, 24), (2, 5)]]
    results = []
    for form in (block, like_authors(block)):
        out = form(*inputs)
        results.append([out, *torch.autograd.grad(out.sin().sum(), [*inputs, *block.parameters()])])
    assert_close(*results, atol=1e-9, rtol=1e-9)


@given(dim=st.integers(3, 70), height=st.integers(1, 30), width=st.integers(1, 80))
@example(dim=16, height=300, width=33)
@example(dim=32, height=8, width=64)
@example(dim=1, height=1, width=1)
def test_fast_kernel_matches_plain(dim, height, width):
    block, x, y = make_block(dim), torch.randn(2, dim, height, width), torch.randn(2, 5)
    before = x.clone()
    for module, inputs in [(block, (x, y)), (block.attention, (x,))]:
        scratch(1 << 20).fill(float("nan"))  # what an earlier call left must not matter
        with torch.no_grad():
            assert_close(module(*inputs), plain(module, *inputs), atol=5e-5, rtol=1e-5)
    assert torch.equal(x, before)


def test_a_large_mean_does_not_cancel_the_variance():
    block, x, y = make_block(), 300 + torch.randn(1, 12, 8, 8), torch.randn(1, 5)
    exact = plain(copy.deepcopy(block).double(), x.double(), y.double())
    with torch.no_grad():
        assert_close(block(x, y).double(), exact, atol=1e-3, rtol=0)


def test_strips_are_exact():
    block, x, y = make_block().double(), torch.randn(2, 12, 75, 13).double(), torch.randn(1, 5)
    with torch.no_grad(), strip_budget(1):
        assert_close(block(x, y.double()), plain(block, x, y.double()), atol=1e-12, rtol=0)


def test_the_kernel_runs_in_a_users_network_but_only_for_inference(kernel_runs):
    network = nn.Sequential(nn.Conv2d(3, 8, 1), FSAS(8), DREBlock(8, None))
    x = torch.rand(1, 3, 9, 9)
    network(x).sum().backward()
    plain(network, x)
    assert not kernel_runs
    with torch.inference_mode():
        assert network(x).is_contiguous()
    assert len(kernel_runs) == 2


def test_a_frozen_block_passes_gradients_to_the_representation():
    block, y = make_block().requires_grad_(False), torch.randn(1, 5, requires_grad=True)
    block(torch.randn(1, 12, 8, 8), y).sum().backward()
    assert y.grad.abs().min() > 0


CHANGES = {
    "in place": lambda block: block.expand.weight.mul_(2),
    "through data": lambda block: block.attention.expand.weight.data.neg_()[:5].mul_(3),
    "through numpy": lambda block: block.contract.bias.detach().numpy().fill(1),
    "reloaded": lambda block: block.load_state_dict(DREBlock(12, 5).state_dict(), assign=True),
    "hook": lambda block: block.contract.register_forward_hook(lambda *call: call[2] * 2),
    "wider": lambda block: setattr(block, "expand", nn.Conv2d(12, 48, 21, padding=10)),
    "removed": lambda block: setattr(block, "attention_norm", nn.Identity()),
    "padding": lambda block: setattr(block.attention.depthwise, "padding_mode", "circular"),
    "weight norm": lambda block: nn.utils.parametrizations.spectral_norm(block.expand).eval(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changes_to_a_block_take_effect(change):
    block, x, y = make_block(), torch.randn(1, 12, 50, 9), torch.randn(1, 5)
    with torch.no_grad(), strip_budget(1):
        before = block(x, y)
        change(block)
        after = block(x, y)
    assert (after - before).abs().max() > 0.01
    assert_close(after, block(x, y), atol=5e-5, rtol=0)


def test_a_pickled_block_stays_fast(kernel_runs):
    with torch.no_grad():
        pickle.loads(pickle.dumps(DREBlock(8, None)))(torch.rand(1, 8, 4, 4))
    assert kernel_runs


@pytest.mark.parametrize("dim", [5, 6, 24, 48])
@pytest.mark.parametrize("fast", [False, True])
def test_bfloat16_autocast(dim, fast):
    block, x, y = make_block(dim), torch.randn(2, dim, 19, 45), torch.randn(2, 5)
    scratch(1 << 20).fill(float("nan"))
    with torch.no_grad(), fast_kernels(fast), torch.autocast("cpu", torch.bfloat16):
        out = block(x, y)
    assert out.dtype == torch.float32
    assert 0 < (out - plain(block, x, y)).square().mean().sqrt() < 0.01


def test_float16_does_not_overflow_on_strong_features():
    attention, x = make_block().attention, torch.full((1, 12, 8, 8), 150.0)
    assert_close(
        plain(attention.half(), x.half()).float(), plain(attention.float(), x), atol=2, rtol=0
    )


def test_vmap_and_forward_gradients_see_the_plain_form():
    block, x = make_block(8, None).requires_grad_(False), torch.randn(3, 8, 8, 8)
    assert_close(torch.vmap(block)(x[:, None])[:, 0], block(x), atol=5e-5, rtol=0)
    assert torch.func.jvp(block, (x,), (x.cos(),))[1].abs().max() > 0


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (torch.zeros(1, 7, 8, 8), torch.zeros(1, 5), "B x 12 x H x W"),
        (torch.zeros(12, 8, 8), torch.zeros(1, 5), "B x 12 x H x W"),
        (torch.zeros(1, 12, 8, 8, dtype=torch.uint8), torch.zeros(1, 5), "float tensor"),
        (torch.zeros(1, 12, 8, 8), None, "must be 1 x 5"),
        (torch.zeros(3, 12, 8, 8), torch.zeros(2, 5), "must be 3 x 5"),
    ],
)
def test_wrong_input(x, y, message):
    with pytest.raises(UDCError, match=message):
        make_block()(x, y)
