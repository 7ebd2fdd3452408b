"""The 5 x 5 weight gradient from four 3 x 3 ones, against PyTorch's own."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from udclib.blocks.layers import Depthwise
from udclib.kernels import fast_kernels


@given(st.integers(1, 20), st.integers(1, 9), st.integers(1, 9))
def test_values_and_gradients_equal_the_plain_form(channels, height, width):
    torch.manual_seed(0)
    layer = Depthwise(channels, 5)
    x, upstream = torch.randn(2, 2, channels, height, width).bfloat16()
    x.requires_grad_()
    results, functions = [], set()
    for fast in True, False:
        with fast_kernels(fast), torch.autocast("cpu", torch.bfloat16):
            out = layer(x)
        functions.add(out.grad_fn.name())
        results.append((out, *torch.autograd.grad(out, (x, layer.weight), upstream)))
    assert len(functions) == 2
    torch.testing.assert_close(*results, atol=0.02, rtol=0.02)
