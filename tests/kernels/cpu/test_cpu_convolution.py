"""The convolution, LayerNorm and GELU kernels against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st

from udclib.kernels.cpu.convolution import convolve
from udclib.kernels.cpu.maps import new_map, to_array, to_tensor
from udclib.kernels.recycling import recycling_maps, spare_buffers

REARRANGE = {
    "plain": lambda x: x,
    "unshuffle": lambda x: F.pixel_unshuffle(x, 2),
    "shuffle": lambda x: F.pixel_shuffle(x, 2),
}


@pytest.mark.parametrize("layout", REARRANGE)
@given(
    inputs=st.integers(1, 40),
    outputs=st.integers(1, 90),
    height=st.integers(1, 21),
    width=st.integers(1, 140),
    size=st.sampled_from([1, 3]),
    stride=st.sampled_from([1, 2]),
    add=st.sampled_from([None, "in place", "residual"]),
)
@example(inputs=33, outputs=70, height=19, width=131, size=3, stride=1, add="residual")
def test_convolve(layout, inputs, outputs, height, width, size, stride, add):
    torch.manual_seed(0)
    if layout == "unshuffle":
        height, width = 4 * -(-height // 4), 4 * -(-width // 4)
    elif layout != "plain":
        outputs = 4 * -(-outputs // 4)
    x, bias = torch.randn(2, inputs, height, width), torch.randn(outputs)
    weight = torch.randn(outputs, inputs, size, size) / (size * inputs**0.5)
    expected = REARRANGE[layout](F.leaky_relu(F.conv2d(x, weight, bias, stride, size // 2), 0.1))
    expected = to_array(expected)
    earlier = torch.randn(expected.shape).numpy()
    options = {"stride": stride, "slope": 0.1, "layout": layout}
    if add:
        options["residual"], expected = earlier, expected + earlier
        options["out"] = earlier if add == "in place" else None
    actual = convolve(to_array(x), weight.numpy(), bias.numpy(), **options)
    np.testing.assert_allclose(actual, expected, atol=5e-5, rtol=0)
    assert (actual is earlier) == (add == "in place")


def test_gelu_is_the_exact_one():
    x = torch.cat([torch.linspace(-9, 9, 4001), torch.tensor([-1e30, 1e30, torch.nan])])
    x = x[None, None, None]
    actual = to_tensor(convolve(to_array(x), np.ones((1, 1, 1, 1), np.float32), gelu=True))
    expected = F.gelu(x.double()).float()
    torch.testing.assert_close(actual, expected, atol=2e-6, rtol=0, equal_nan=True)


def test_mismatched_shapes_never_reach_a_kernel():
    x, weight = np.zeros((1, 4, 4, 3), np.float32), np.zeros((8, 5, 3, 3), np.float32)
    with pytest.raises(ValueError, match="cannot map"):
        convolve(x, weight)


def test_only_dead_maps_are_recycled():
    shape = 1, 256, 256, 16
    with recycling_maps():
        first = new_map(*shape)
        place, view = first.ctypes.data, to_tensor(first)[:, :2]
        del first
        second = new_map(*shape)
        assert second.ctypes.data != place
        del view
        assert new_map(*shape).ctypes.data == place


def test_two_sizes_are_recycled_until_a_third_needs_the_memory():
    with recycling_maps():
        maps = [new_map(512, 512, channels) for channels in (2, 3)]
        places = [x.ctypes.data for x in maps]
        del maps
        assert [new_map(512, 512, channels).ctypes.data for channels in (2, 3)] == places
        assert len(spare_buffers.get()) == 2
        held = new_map(512, 512, 4)
        assert not spare_buffers.get() and held.shape == (512, 512, 4)
