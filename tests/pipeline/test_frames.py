"""Frames that are not the measured one keep most of what restoring gains on that one."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from skimage.data import coffee

from tests.zoo import tiny
from udclib import UDCError, io, isp, load_pretrained, restore
from udclib.panels import Dehazer, Noise, Panel, Patterns, Precompensation, Veil, load_panel
from udclib.pipeline.frame_choice import locate
from udclib.pipeline.framing import EXIF_TURNS, TURNS
from udclib.zoo import Restorer

SIZE = (384, 512)


def sixteen_by_nine(x):
    height, width = x.shape[2:]
    rows, columns = max(height - width * 9 // 16, 0) // 2, max(width - height * 16 // 9, 0) // 2
    return x[..., rows : height - rows, columns : width - columns]


def resized(x, factor):
    return F.interpolate(x, scale_factor=factor, mode="bicubic", antialias=True).clamp(0, 1)


CHANGES = {
    "binned": lambda x: F.avg_pool2d(x, 2),
    "resized": lambda x: resized(x, 0.75),
    "enlarged": lambda x: resized(x, 1.25),
    "16:9": sixteen_by_nine,
    "small 16:9": lambda x: resized(sixteen_by_nine(x), 0.625),
    "two rows and columns less": lambda x: x[..., 2:, :-2],
    "turned left": lambda x: x.rot90(1, (2, 3)),
    "turned right": lambda x: x.rot90(-1, (2, 3)),
    "mirrored": lambda x: x.flip(3),
    "binned, turned and mirrored": lambda x: F.avg_pool2d(x, 2).mT,
}


def gain(capture, truth, model, **options):
    errors = [(x - truth).square().mean() for x in (capture, restore(capture, model, **options))]
    return 10 * (errors[0] / errors[1]).log10().item()


def lopsided_panel(hot_pixels=0):
    """A slanted streak with a ghost on one side, and a veil that is wider than it is high."""
    y, x = torch.meshgrid(*[torch.arange(-12.0, 13)] * 2, indexing="ij")
    spots = (
        (y**2 + x**2) / 0.8,
        (x - 2 * y) ** 2 / 5 + (2 * x + y) ** 2 / 120,
        (y - 2) ** 2 + (x - 6) ** 2,
    )
    core = sum(
        share * (-spot).exp() / (-spot).exp().sum()
        for share, spot in zip((0.42, 0.2, 0.15), spots, strict=True)
    )
    veil = Veil.from_gaussians(torch.full((3, 1), 0.3), torch.tensor([[12.0, 40.0]]))
    panel = Panel(
        core.expand(3, -1, -1), veil, Noise((1e-4,) * 3, (1e-3,) * 3), "linear", frame_size=SIZE
    )
    if not hot_pixels:
        return panel
    places = tiny.seeded(lambda: (torch.rand(hot_pixels, 2) * torch.tensor(SIZE)).int())
    flat = torch.linspace(0.8, 1.2, 8).expand(3, 6, 8)
    return replace(
        panel, patterns=Patterns(flat, 0 * flat, places, torch.full((hot_pixels, 3), 0.05))
    )


@functools.cache
def simulated(hot_pixels=0):
    panel = lopsided_panel(hot_pixels)
    truth = isp.decode(io.to_tensor(coffee()[: SIZE[0], : SIZE[1]] / np.float32(255)), "srgb")
    light = panel.expose(truth)
    capture = (light + panel.noise.on_rgb(light, torch.Generator().manual_seed(0))).clamp(0, 1)
    return capture, truth, load_pretrained(panel)


@pytest.mark.parametrize("hot_pixels", [0, 200])
@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_frame_keeps_most_of_the_gain(name, hot_pixels):
    (capture, truth, model), change = simulated(hot_pixels), CHANGES[name]
    full = gain(capture, truth, model)
    assert full > 5 and gain(change(capture), change(truth), model) >= 0.85 * full


def test_fitting_a_binned_frame_and_fitting_it_back_hardly_blurs_it():
    clear = Panel(torch.ones(3, 1, 1), encoding="linear", frame_size=SIZE)
    binned = CHANGES["binned"](simulated()[1])
    assert (restore(binned, clear, frame="resized") - binned).square().mean() < 1e-4


@pytest.mark.parametrize("size", [(192, 256), (256, 192), (200, 200), (151, 333), (384, 200)])
def test_a_true_crop_stays_a_crop(size):
    capture, _, model = simulated()
    crop = capture[..., -size[0] :, 100 : 100 + size[1]]
    torch.testing.assert_close(restore(crop, model), model(crop).clamp(0, 1))


@pytest.mark.parametrize("name", ["toled", "poled"])
@pytest.mark.parametrize("factor", [1, 0.5, 0.2])
def test_hot_pixels_are_not_found_in_another_cameras_picture(name, factor):
    assert locate(resized(simulated()[1], factor), load_panel(name)) is None


@pytest.mark.parametrize("words", TURNS)
def test_a_stated_turn_is_undone_exactly(words, caplog):
    model, x = tiny.pseudo_raw(), tiny.model_input(tiny.guided())
    stored = x.rot90({"turned-l": 1, "upside-d": 2, "turned-r": 3}.get(words[:8], 0), (2, 3))
    stored = stored.flip(3) if "mirrored" in words else stored
    restored = restore(stored, model, frame=words)
    torch.testing.assert_close(TURNS[words].undo(restored), restore(x, model))
    assert not caplog.text


def test_a_stated_extent_decides():
    capture, truth, model = simulated()
    binned, crop = F.avg_pool2d(capture, 2), capture[..., :192, :256]
    torch.testing.assert_close(restore(binned, model, frame="crop"), model(binned).clamp(0, 1))
    assert (restore(crop, model, frame="resized") - restore(crop, model)).abs().max() > 0.05
    with pytest.raises(UDCError, match="turned-left"):
        restore(truth, model, frame="sideways")


def test_what_cannot_be_told_is_said_and_does_no_harm(caplog):
    flat = torch.linspace(0.7, 1.3, 8).expand(3, 6, 8)
    patterns = Patterns(flat, 0 * flat, torch.zeros(0, 2, dtype=torch.int32), torch.zeros(0, 3))
    panel = Panel(torch.ones(3, 1, 1), encoding="linear", frame_size=SIZE, patterns=patterns)
    truth = simulated()[1] / 2
    assert gain(*(x.rot90(1, (2, 3)) for x in (panel.expose(truth), truth)), panel) > -1
    assert "cannot tell" in caplog.text and "--frame" in caplog.text


@pytest.mark.parametrize("is_shrunk", [False, True])
def test_a_frame_too_small_to_tell_a_crop_from_a_shrunk_one_is_not_restored(is_shrunk, caplog):
    capture, _, model = simulated()
    small = F.avg_pool2d(capture, 8) if is_shrunk else capture[..., 100:148, 200:264]
    assert torch.equal(restore(small, model), small)
    assert "cut or shrunk" in caplog.text
    assert not torch.equal(restore(small, model, frame="resized" if is_shrunk else "crop"), small)
    raw, mosaic = Restorer(None, tiny.PSEUDO_RAW, model.stages), isp.mosaic(small, "RGGB")
    developed = restore(mosaic, raw, cfa="RGGB", strength=0)
    assert torch.equal(restore(mosaic, raw, cfa="RGGB"), developed)


@pytest.mark.slow
@pytest.mark.parametrize(("panel", "scene"), [("toled", "walnuts"), ("poled", "pipes")])
def test_real_crops_and_shrunk_frames_of_one_shape_are_told_apart(real_data, panel, scene):
    files = (real_data / "pairs" / panel / side / f"{scene}.png" for side in ("LQ", "HQ"))
    pair, model = [io.to_tensor(io.read_image(f).pixels) for f in files], load_pretrained(panel)
    for top, left in ((0, 0), (300, 600), (480, 960), (900, 1500)):
        crops = [x[..., top : top + 64, left : left + 128] for x in pair]
        assert gain(*crops, model) in (0, gain(*crops, model, frame="crop"))
    full = gain(*pair, model)
    for factor in (2, 3, 4, 16):
        shrunk = [(F.avg_pool2d(x, factor) * 255).round() / 255 for x in pair]
        assert gain(*shrunk, model) >= (0.85 * full if factor <= 4 else 0), factor


@pytest.mark.parametrize("orientation", EXIF_TURNS)
def test_the_tag_tells_which_way_a_frame_was_turned(orientation, tmp_path):
    model, exif = tiny.panel_alone(), Image.Exif()
    upright, exif[274] = (tiny.model_input(model) * 255).byte(), orientation
    stored = EXIF_TURNS[orientation].apply(upright)[0].permute(1, 2, 0).numpy()
    Image.fromarray(stored).save(tmp_path / "in.png", exif=exif)
    expected = io.from_tensor(restore(upright / 255, model))
    np.testing.assert_allclose(restore(tmp_path / "in.png", model), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["binned", "turned left", "two rows and columns less"])
def test_a_mosaic_is_fitted_too(name):
    (capture, truth, panel_model), change = simulated(200), CHANGES[name]
    model = Restorer(None, tiny.PSEUDO_RAW, panel_model.stages)

    def error(capture, truth):
        return (restore(isp.mosaic(capture, "RGGB"), model, cfa="RGGB") - truth).square().mean()

    assert error(change(capture), change(truth)) < 1.4 * error(capture, truth)


@torch.no_grad()
def test_a_model_with_a_dehazer_takes_any_frame_as_it_is():
    model = Restorer(None, isp.Domain("rgb"), Precompensation(lopsided_panel(), Dehazer(2))).eval()
    binned = F.avg_pool2d(simulated()[0], 2)
    torch.testing.assert_close(restore(binned, model), model(binned).clamp(0, 1))


@pytest.mark.slow
@pytest.mark.parametrize(("panel", "scene"), [("toled", "walnuts"), ("poled", "pipes")])
def test_real_captures_keep_most_of_the_gain(real_data, panel, scene):
    files = (real_data / "pairs" / panel / side / f"{scene}.png" for side in ("LQ", "HQ"))
    capture, truth = (io.to_tensor(io.read_image(file).pixels) for file in files)
    model = {"toled": "sgsformer-toled", "poled": "dreudc-poled"}[panel]
    full = gain(capture, truth, model)
    for name in ("binned", "16:9", "two rows and columns less", "turned left", "mirrored"):
        changed = (CHANGES[name](capture) * 255).round() / 255
        assert gain(changed, CHANGES[name](truth), model) >= 0.85 * full, name
    turned = [CHANGES["binned, turned and mirrored"](x) for x in (capture, truth)]
    assert gain(*turned, "auto") >= 0.85 * full
    assert torch.equal(restore(turned[1]), turned[1])  # the same sensor, with no panel
    crop = capture[..., 256:768, 600:1624]
    assert torch.equal(restore(crop, model), restore(crop, model, frame="crop"))
