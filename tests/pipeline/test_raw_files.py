import numpy as np
import pytest
import rawpy
import torch
from torch import nn

from tests.zoo import tiny
from udclib import io, isp, restore
from udclib.isp import PAPER_DOMAIN
from udclib.zoo import Restorer

GAINS = (2.4, 1.0, 1.4)
MATRIX = np.array([[1.5, -0.4, -0.1], [-0.2, 1.4, -0.2], [0.0, -0.5, 1.5]])


class PaperISP(nn.Module):
    """A raw network that restores nothing, and whose output ends at white as a trained one's."""

    def __init__(self, gain=1.0):
        super().__init__()
        self.gain = gain

    def forward(self, x):
        return isp.paper_isp(x * self.gain)


def write_raw(path, camera_rgb, cfa="RGGB", orientation=1):
    pixels = io.from_tensor(isp.mosaic(camera_rgb, cfa) if cfa else camera_rgb)
    like = io.RawImage(pixels, cfa, GAINS, MATRIX, orientation=orientation)
    io.write_dng(path, pixels, like)
    return io.read_image(path)


def smooth_scene():
    coarse = torch.rand(1, 3, 3, 4, generator=torch.Generator().manual_seed(0))
    scene = nn.functional.interpolate(0.2 + 0.3 * coarse, (64, 96), mode="bilinear")
    return isp.undo_white_balance(scene, GAINS)


def libraw(path):
    with rawpy.imread(str(path)) as raw:
        settings = {"use_camera_wb": True, "no_auto_bright": True, "adjust_maximum_thr": 0}
        linear = raw.postprocess(gamma=(1, 1), output_bps=16, **settings) / np.float32(65535)
    return isp.encode(torch.from_numpy(linear), "srgb").numpy()


def psnr(a, b):
    return -10 * np.log10(np.mean((a - b) ** 2))


@pytest.mark.parametrize("cfa", [*isp.CFAS, None])
@pytest.mark.parametrize("build", [tiny.phone, tiny.pseudo_raw, tiny.raw_to_raw, tiny.panel_alone])
def test_libraw_renders_our_dng_as_we_render_our_rgb(tmp_path, cfa, build):
    write_raw(tmp_path / "in.dng", smooth_scene(), cfa, orientation=6)
    restored = restore(tmp_path / "in.dng", build(), output=tmp_path / "out.dng")
    assert restored.shape == (96, 64, 3)
    assert io.read_image(tmp_path / "out.dng").cfa == cfa
    assert psnr(restored, libraw(tmp_path / "out.dng")) > 35


@pytest.mark.parametrize("model", [Restorer(PaperISP(), PAPER_DOMAIN), nn.Identity()])
def test_highlights_that_the_sensor_held_reach_the_dng(tmp_path, model):
    raw = write_raw(tmp_path / "in.dng", torch.linspace(0, 1, 96).expand(1, 3, 64, 96))
    restore(tmp_path / "in.dng", model, output=tmp_path / "out.dng")
    np.testing.assert_allclose(io.read_image(tmp_path / "out.dng").pixels, raw.pixels, atol=1e-4)


def test_flare_that_the_model_removed_is_not_put_back(tmp_path):
    write_raw(tmp_path / "in.dng", torch.full((1, 3, 64, 96), 0.5))
    model = Restorer(PaperISP(gain=0.4), PAPER_DOMAIN)
    restore(tmp_path / "in.dng", model, output=tmp_path / "out.dng")
    np.testing.assert_allclose(io.read_image(tmp_path / "out.dng").pixels, 0.2, atol=1e-4)


def test_saturated_areas_are_white_and_the_png_is_the_array(tmp_path):
    scene = smooth_scene()
    scene[..., :32, :48] = 1
    write_raw(tmp_path / "in.dng", scene, orientation=3)
    model = Restorer(PaperISP(), PAPER_DOMAIN)
    restored = restore(tmp_path / "in.dng", model, output=tmp_path / "out.png")
    assert restored[40:, 56:].min() > 0.999
    np.testing.assert_allclose(io.read_image(tmp_path / "out.png").pixels, restored, atol=1e-5)


@pytest.mark.parametrize("name", ["colorchart.dng", "udcvit.dng", "kodak-dc50.KDC"])
def test_a_raw_model_that_restores_nothing_gives_the_plain_development(real_data, name):
    path = real_data / "raw" / name
    raw = io.read_image(path)
    developed = io.upright(raw.develop(), raw.orientation)
    np.testing.assert_allclose(restore(path, nn.Identity()), developed, atol=1e-4)
    # The paper demosaics before it balances, so single pixels differ, but colours must not.
    restored = restore(path, Restorer(PaperISP(), PAPER_DOMAIN))
    developed = io.upright(raw.develop(method="malvar"), raw.orientation)
    means = (nn.functional.avg_pool2d(io.to_tensor(x), 8).numpy() for x in (restored, developed))
    assert psnr(*means) > 45
