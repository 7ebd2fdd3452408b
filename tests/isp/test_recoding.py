import pytest
import torch

from udclib import isp
from udclib.isp import recoding


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("curves", [("srgb", "linear"), ("linear", "srgb"), ("srgb", "srgb")])
def test_the_kernel_follows_the_plain_curves(curves, clip, layout, monkeypatch):
    monkeypatch.setattr(recoding, "_KERNEL_VALUES", 0)
    monkeypatch.setattr(recoding, "by_rows", lambda *_: pytest.fail("the plain form ran"))
    values = torch.cat(
        [torch.logspace(-6, 3, 2 * 3 * 101 * 7 - 3), torch.tensor([0, -0.2, torch.nan])]
    )
    image = values.view(2, 3, 101, 7).contiguous(memory_format=layout)[:, :, 1:]
    expected = isp.recode(image.double(), *curves).float()
    torch.testing.assert_close(
        recoding.recode_frames(image, *curves, clip),
        expected.clamp(0, 1) if clip else expected,
        atol=1e-7,
        rtol=3e-6,
        equal_nan=True,
    )
