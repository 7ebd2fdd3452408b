import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.oracles.topk import literal_topk_attention
from udclib.kernels.topk_attention import (
    descending_rank,
    gram_statistics,
    topk_attention,
    topk_softmax,
)


def operands(heads, per_head, height, width, seed):
    torch.manual_seed(seed)
    dim = heads * per_head
    maps = torch.randn(5, 2, dim, height, width, dtype=torch.float64).unbind()
    names = ("query", "key", "value", "guide", "residual")
    small = {"temperature": (heads,), "projection": (dim, dim), "blend": (3,)}
    tensors = dict(zip(names, maps, strict=True))
    tensors |= {name: torch.randn(shape, dtype=torch.float64) for name, shape in small.items()}
    return {name: x.clone() for name, x in tensors.items()}


@given(
    heads=st.integers(1, 3),
    per_head=st.sampled_from([3, 16, 40]),
    height=st.integers(2, 7),
    width=st.integers(2, 7),
    mode=st.sampled_from(["sparse", "light", "dense", "unguided"]),
    seed=st.integers(0, 99),
)
def test_folded_form_has_the_literal_values_and_gradients(
    heads, per_head, height, width, mode, seed
):
    tensors = operands(heads, per_head, height, width, seed)
    tensors.pop({"dense": "blend", "unguided": "guide"}.get(mode), None)
    leaves = [x.requires_grad_() for x in tensors.values()]
    settings = {"counts": (1, per_head // 2, per_head), "guide_keys": mode != "light"}
    results = []
    for function in (topk_attention, literal_topk_attention):
        out = function(**tensors, **settings)
        results.append((out, *torch.autograd.grad(out.sin().sum(), leaves)))
    torch.testing.assert_close(*results, atol=1e-10, rtol=1e-10)


def test_zero_channels_tie_as_in_the_literal_form():
    tensors = operands(2, 16, 5, 6, seed=0)
    tensors["query"][:, 3], tensors["key"][:, 17:29] = 0, 0
    leaves = [x.requires_grad_() for x in tensors.values()]
    out = topk_attention(**tensors, counts=(8, 10, 12))
    torch.testing.assert_close(out, literal_topk_attention(**tensors, counts=(8, 10, 12)))
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(out.sum(), leaves))


@given(st.lists(st.integers(-2, 2), min_size=1, max_size=64))
def test_rank_puts_the_earlier_of_equals_first(values):
    order = sorted(range(len(values)), key=lambda i: -values[i])
    assert descending_rank(torch.tensor(values).float())[order].tolist() == [*range(len(values))]


def test_equal_logits_keep_exactly_the_first_k():
    weights = topk_softmax(torch.zeros(6), torch.tensor([1.0, 8.0]), (2, 4))
    assert weights.tolist() == [2.5, 2.5, 2, 2, 0, 0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_statistics_stay_in_fp32_under_autocast(dtype):
    x = torch.full((1, 2, 300, 300), 256.0, dtype=dtype)
    with torch.autocast("cpu", dtype):
        gram, query_energy, key_energy = gram_statistics(x, x, 1, x)
    for total, power in ((query_energy, 2), (gram, 3), (key_energy, 4)):
        torch.testing.assert_close(total, torch.full(total.shape, 90_000 * 256.0**power))
