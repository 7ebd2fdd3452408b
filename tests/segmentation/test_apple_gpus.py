"""Apple's GPUs refuse adaptive pooling where the sizes don't divide (PyTorch issue 96056)."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from torch.utils._python_dispatch import TorchDispatchMode

import udclib
from udclib.segmentation import SLIC, Felzenszwalb, Masks, guide_image
from udclib.segmentation.thumbnail import shrink


class RefusingAsMPS(TorchDispatchMode):
    refusals = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if "adaptive_avg_pool" in operation.name() and any(
            max(sides) % min(sides) for sides in zip(args[0].shape[-2:], args[1], strict=True)
        ):
            self.refusals += 1
            raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes.")
        return operation(*args, **kwargs or {})


@given(*[st.integers(1, 70)] * 4)
def test_shrinking_gives_the_same_areas(height, width, rows, columns):
    image = torch.rand(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    with RefusingAsMPS():
        found = shrink(image, (rows, columns))
    torch.testing.assert_close(found, F.interpolate(image, (rows, columns), mode="area"))


@pytest.mark.parametrize(
    "segmenter", [SLIC(), Felzenszwalb(max_pixels=5000), Masks(torch.eye(77, 90, dtype=int))]
)
def test_every_segmenter_gives_the_same_guide(segmenter):
    image = torch.from_numpy(data.chelsea()[:283, :331]).permute(2, 0, 1)[None] / 255
    with RefusingAsMPS() as device:
        found = guide_image(image, segmenter)
    assert device.refusals
    assert (found - guide_image(image, segmenter)).abs().mean() < 1e-5


def test_no_other_code_pools_adaptively():
    pooling = re.compile(r"""["']area["']|adaptive_?(avg|max)_?pool""", re.IGNORECASE)
    files = Path(udclib.__file__).parent.rglob("*.py")
    found = {file.name for file in files if pooling.search(file.read_text("utf-8"))}
    on_the_host = {"chart.py", "gaps.py", "provenance.py"}
    assert found - on_the_host == {"thumbnail.py"}, "use udclib.segmentation.thumbnail.shrink"
