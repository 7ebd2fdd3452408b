"""The CPU's shortcuts in pre-compensation, against the plain operations."""

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from udclib.panels.enlarging import enlarge
from udclib.panels.inverse.deblurring import apply_filter

SIDES, REACH = st.integers(1, 300), st.integers(0, 20)


def rand(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@given(st.integers(1, 40), st.integers(1, 40), SIDES, SIDES)
def test_enlarging_is_bilinear_interpolation(rows, columns, height, width):
    coarse = rand(2, 3, rows, columns)
    expected = F.interpolate(coarse, (height, width), mode="bilinear")
    torch.testing.assert_close(enlarge(coarse, (height, width)), expected, atol=1e-5, rtol=0)


@given(SIDES, SIDES, REACH, REACH)
def test_filtering_in_tiles_is_correlation_with_repeated_edges(height, width, rows, columns):
    image, taps = rand(2, 3, height, width), rand(3, 3, 2 * rows + 1, 2 * columns + 1)
    taps /= taps[0].sum()
    expected = F.conv2d(F.pad(image, (columns, columns, rows, rows), mode="replicate"), taps)
    torch.testing.assert_close(apply_filter(image, taps), expected, atol=1e-5, rtol=0)
