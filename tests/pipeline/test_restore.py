from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps
from torch import nn

from tests.zoo import tiny
from udclib import UDCError, io, isp, restore
from udclib.devices import pick_device
from udclib.isp import PAPER_DOMAIN, Domain
from udclib.kernels import strip_budget
from udclib.models import NetworkSpec
from udclib.pipeline.running import Runner
from udclib.zoo import Restorer


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.seen = function, None

    def forward(self, x):
        self.seen = x
        return self.function(x)


HALVE = Apply(lambda x: x / 2)
SIDES = st.integers(1, 70)


def noise(*shape):
    return np.random.default_rng(0).uniform(0.1, 0.5, shape).astype(np.float32)


@given(SIDES, SIDES, st.sampled_from(["u1", "u2", "f2", "f4", "f8"]), st.sampled_from(tiny.ALL))
def test_any_rgb_array_comes_back_as_it_came(height, width, dtype, build):
    image = io.pixels.from_float(noise(height, width, 3), dtype)
    restored = restore(image, build())
    assert (restored.shape, restored.dtype) == (image.shape, image.dtype)


@given(SIDES, SIDES, st.sampled_from(isp.CFAS), st.sampled_from(tiny.ALL))
def test_any_mosaic_gives_float_rgb(height, width, cfa, build):
    restored = restore(noise(height, width), build(), cfa=cfa)
    assert (restored.shape, restored.dtype) == ((height, width, 3), np.float32)
    assert restored.min() >= 0 and restored.max() <= 1


@pytest.mark.parametrize("build", [tiny.phone, tiny.pseudo_raw, tiny.rgb_on_raw])
@torch.no_grad()
def test_a_bare_mosaic_gets_the_modules_own_output(build):
    model, mosaic = build(), noise(*tiny.FRAME)
    expected = io.from_tensor(model(io.to_tensor(mosaic)).clamp(0, 1))
    np.testing.assert_allclose(restore(mosaic, model, cfa="GBRG"), expected, atol=1e-5)


@torch.no_grad()
def test_plain_networks_take_their_usual_domain():
    network, mosaic = tiny.dreudc().eval(), noise(32, 32)
    expected = io.from_tensor(network(io.to_tensor(mosaic)).clamp(0, 1))
    np.testing.assert_allclose(restore(mosaic, network, cfa="GBRG"), expected, atol=1e-6)
    for network in (tiny.dreudc(output="raw"), tiny.dreudc(input="rgb"), tiny.sgsformer()):
        assert restore(noise(9, 7, 3), network).shape == (9, 7, 3)


@pytest.mark.parametrize("size", [(45, 61), (3, 64), (64, 128)])
@pytest.mark.parametrize("skip", [False, True])
def test_a_network_with_strides_takes_any_size(size, skip):
    def u_net(x):
        coarse = nn.functional.avg_pool2d(x, 8).repeat_interleave(8, 2).repeat_interleave(8, 3)
        return (x + coarse) / 2 if skip else coarse

    image = noise(*size, 3)
    padded = isp.mirror_pad(io.to_tensor(image), 0, -size[0] % 8, 0, -size[1] % 8)
    expected = io.from_tensor(u_net(padded))[: size[0], : size[1]]
    np.testing.assert_allclose(restore(image, Apply(u_net)), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("build", [tiny.phone, tiny.guided])
def test_a_compiled_checkpoint_keeps_its_domain(build):
    model, mosaic = build(), noise(16, 16)
    compiled = torch.compile(model, backend="eager")
    compiled.forward = model.forward  # only the wrapper is under test
    restored = restore(mosaic, compiled, cfa="RGGB")
    np.testing.assert_allclose(restored, restore(mosaic, model, cfa="RGGB"), atol=1e-5)


@pytest.mark.parametrize("cfa", isp.CFAS)
@pytest.mark.parametrize("size", [(8, 12), (7, 9)])
def test_any_order_and_white_balance_reach_the_model_as_its_own(cfa, size):
    colour, gains = torch.tensor([0.6, 0.3, 0.1]), (2.4, 1.0, 1.3)
    scene = colour.view(1, 3, 1, 1).expand(1, 3, *size)
    counts = io.from_tensor(isp.mosaic(isp.undo_white_balance(scene, gains), cfa)) * 959 + 64
    network = Apply(isp.paper_isp)
    levels = {"black_level": 64, "white_level": 1023, "white_balance": gains}
    restored = restore(counts, Restorer(network, PAPER_DOMAIN), cfa=cfa, **levels)
    np.testing.assert_allclose(restored, io.from_tensor(isp.encode(scene, "srgb")), atol=1e-5)
    cell = network.seen[0, 0, :2, :2].flatten()
    torch.testing.assert_close(cell, torch.tensor([0.3, 0.1 / 1.61, 0.6 / 1.82, 0.3]))


@pytest.mark.parametrize(("rows", "columns"), [(0, 1), (1, 0), (1, 1)])
def test_shifting_the_image_equals_shifting_the_order(rows, columns):
    model, mosaic = Restorer(Apply(isp.paper_isp), PAPER_DOMAIN), noise(20, 22)
    whole = restore(mosaic, model, cfa="RGGB")[rows:, columns:]
    part = restore(mosaic[rows:, columns:], model, cfa=isp.shift_cfa("RGGB", rows, columns))
    np.testing.assert_allclose(part[2:-2, 2:-2], whole[2:-2, 2:-2], atol=1e-6)


def test_a_panels_patterns_apply_in_every_bayer_order():
    model = Restorer(None, tiny.PSEUDO_RAW, tiny.panel_alone().stages)
    flat = np.full(tiny.FRAME, 0.3, np.float32)
    first, second = (restore(flat, model, cfa=cfa) for cfa in ("GBRG", "RGGB"))
    assert np.ptp(first[24]) > 0.03
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_a_photo_loses_nothing_to_a_raw_model_that_changes_nothing(photo):
    network = tiny.dreudc()
    network.zero_head()
    assert np.array_equal(restore(photo, Restorer(network, PAPER_DOMAIN, residual=True)), photo)


def test_encodings_and_gain(tmp_path):
    grey, linear = np.full((8, 8, 3), 128, np.uint8), Restorer(HALVE, Domain("rgb", "linear"))
    for name in ("untagged.png", "says-srgb.jpg"):
        Image.fromarray(grey).save(tmp_path / name)
    half_light = 92.4  # the sRGB code of half the light of code 128
    for image, options, expected in [
        (grey / 255, {}, 64),
        (grey / 255, {"encoding": "srgb"}, half_light),
        (grey / 255, {"encoding": "srgb", "gain": 2}, 128),
        (tmp_path / "untagged.png", {}, 64),
        (tmp_path / "says-srgb.jpg", {}, half_light),
        (tmp_path / "says-srgb.jpg", {"encoding": "linear"}, 64),
    ]:
        np.testing.assert_allclose(restore(image, linear, **options) * 255, expected, atol=0.1)


def test_odd_memory_layouts_give_the_same_result_and_stay_untouched(photo, phone):
    expected = restore(photo, phone)
    for view in (np.asfortranarray(photo), photo[::-1].copy()[::-1]):
        assert np.array_equal(restore(view, phone), expected)
    image = noise(8, 8, 3)
    restore(image, Apply(torch.Tensor.zero_))
    assert np.array_equal(image, noise(8, 8, 3))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(3, 5, 3), (2, 3, 6, 7), (1, 3, 1, 1)])
def test_tensors_keep_shape_and_dtype(dtype, shape):
    image = (torch.arange(np.prod(shape)) % 100 * 2).view(shape)
    image = (image if dtype == torch.uint8 else image / 256).to(dtype)
    restored = restore(image, HALVE)
    torch.testing.assert_close(restored, (image / 2).to(dtype))
    assert not restored.is_inference()


def test_mosaic_tensors_give_rgb_tensors(phone):
    mosaic = torch.from_numpy(noise(6, 8))
    assert restore(mosaic, phone, cfa="RGGB").shape == (3, 6, 8)
    assert restore(mosaic.expand(2, 1, 6, 8), phone, cfa="RGGB").shape == (2, 3, 6, 8)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA"])
def test_pil_images_and_files_keep_their_mode_and_alpha(photo, phone, mode, tmp_path):
    image = Image.fromarray(np.dstack([photo, photo[::-1, :, 0]])).convert(mode)
    restored = restore(image, phone)
    assert (restored.mode, restored.size) == (mode, image.size)
    assert restored.tobytes() != image.tobytes()
    if "A" in mode:
        assert restored.getchannel("A").tobytes() == image.getchannel("A").tobytes()
    image.save(tmp_path / "in.png")
    array = restore(tmp_path / "in.png", phone, output=tmp_path / "out.png")
    assert Image.open(tmp_path / "out.png").tobytes() == restored.tobytes()
    np.testing.assert_allclose(array * 255, restored.convert("RGB"), atol=0.51)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpegs_are_restored_as_stored_and_returned_upright(photo, orientation, tmp_path):
    exif, icc = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[274], exif[271] = orientation, "Maker"
    Image.fromarray(photo).save(tmp_path / "in.jpg", exif=exif, icc_profile=icc)
    model = Apply(lambda x: x / 2)
    restored = restore(tmp_path / "in.jpg", model, output=tmp_path / "out.jpg")
    before, after = Image.open(tmp_path / "in.jpg"), Image.open(tmp_path / "out.jpg")
    np.testing.assert_allclose(io.from_tensor(model.seen) * 255, before, atol=1e-3)
    np.testing.assert_allclose(restored * 510, ImageOps.exif_transpose(before), atol=1e-3)
    assert np.abs(restored * 255 - ImageOps.exif_transpose(after)).mean() < 2
    assert after.getexif()[271] == "Maker" and after.info["icc_profile"] == icc


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("level", [0, 1])
def test_black_and_white_stay_finite_in_every_precision(phone, precision, level):
    image = np.full((16, 16, 3), level, np.float32)
    np.testing.assert_allclose(restore(image, phone, precision=precision), image, atol=0.1)


def test_reduced_precision_is_used_and_falls_back_on_overflow(photo, phone):
    image = photo / 255
    assert 0 < np.abs(restore(image, phone, precision="bf16") - restore(image, phone)).max() < 0.01
    overflowing = Apply(lambda x: (x * 1e6 @ torch.eye(x.shape[3])).float() / 1e6)
    np.testing.assert_allclose(restore(image, overflowing, precision="fp16"), image, atol=1e-6)


def test_strips_do_not_change_the_result():
    mosaic, options = noise(70, 40), {"cfa": "RGGB", "white_balance": (2, 1, 1.5)}
    for model in (tiny.phone(), tiny.pseudo_raw(), tiny.raw_to_raw()):
        whole = restore(mosaic, model, **options)
        with strip_budget(1):
            np.testing.assert_allclose(restore(mosaic, model, **options), whole, atol=1e-5)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ([[1]], {}, "not list"),
        ("missing.jpg", {}, "no such file"),
        (torch.zeros(8, 8, 3), {}, "channels first"),
        (noise(8, 8), {}, "cfa="),
        (noise(8, 8, 3) * 255, {}, r"\[0, 1\]"),
        (noise(8, 8, 3), {"model": "nothing"}, "dreudc-blind"),
        (noise(8, 8, 3), {"model": None}, "NoneType"),
        (noise(8, 8, 3), {"model": nn.Conv2d(1, 3, 1)}, "Restorer"),
        (noise(8, 8, 3), {"model": nn.AvgPool2d(2)}, "not an image"),
        (noise(8, 8, 3), {"model": Apply(lambda x: x * torch.nan), "output": "o.png"}, "NaN"),
        (noise(8, 8, 3), {"device": "abacus"}, "device"),
        (noise(8, 8, 3), {"precision": "int4"}, "precision"),
        (noise(8, 8, 3), {"gain": 0}, "gain"),
        (noise(8, 8, 3), {"output": "o.txt"}, "suffix"),
        (noise(8, 8, 3), {"output": "o.dng"}, "raw input"),
        (torch.zeros(2, 3, 8, 8), {"output": "o.png"}, "batch"),
    ],
)
def test_mistakes_are_named_and_write_nothing(image, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UDCError, match=message):
        restore(image, **{"model": HALVE} | options)
    assert not list(tmp_path.iterdir())


def test_outputs_are_replaced_only_when_asked_and_inputs_never(photo, tmp_path):
    source, target = tmp_path / "in.png", tmp_path / "out.png"
    Image.fromarray(photo).save(source)
    target.write_bytes(b"mine")
    with pytest.raises(UDCError, match="exists"):
        restore(source, HALVE, output=target)
    restore(source, HALVE, output=target, overwrite=True)
    assert Image.open(target).size == (96, 64)
    (tmp_path / "link.png").hardlink_to(source)
    for image, output in [(source, tmp_path / "link.png"), (Image.open(source), source)]:
        with pytest.raises(UDCError, match="never overwritten"):
            restore(image, HALVE, output=output, overwrite=True)


def test_the_callers_state_is_untouched_and_does_not_matter(photo):
    model = tiny.phone()
    expected = restore(photo, model)
    model.train().network.stem.eval()
    modes = [part.training for part in model.modules()]
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.autocast("cpu"):
        assert np.array_equal(restore(photo, model), expected)
    assert torch.is_grad_enabled() and torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads
    assert [part.training for part in model.modules()] == modes
    torch.testing.assert_close(model.state_dict(), weights)


def test_four_threads_share_a_model_in_training_mode():
    model, images = tiny.phone().train(), list(noise(12, 32, 32, 3))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda image: restore(image, model), images))
    assert all(part.training for part in model.network.modules())
    np.testing.assert_allclose(together, [restore(image, model) for image in images], atol=1e-6)


@pytest.mark.parametrize("build", [tiny.phone, tiny.guided])
def test_progress_adds_up_to_one_and_leaves_no_hooks(build):
    model, steps = build(), []
    with torch.no_grad():
        Runner(model, pick_device("cpu"), advance=steps.append)(torch.zeros(1, 3, 8, 8))
    assert len(steps) > 3 and sum(steps) == pytest.approx(1)
    assert not any(part._forward_hooks for part in model.modules())


@pytest.mark.parametrize("build", [tiny.phone, tiny.pseudo_raw, tiny.raw_to_raw])
def test_strength_goes_from_the_input_to_the_full_result(build, photo, tmp_path):
    model, image = build(), photo / np.float32(255)
    raw = io.from_array(image[..., 1] / 2, cfa="RGGB", white_balance=(2, 1, 1.5))
    assert np.array_equal(restore(photo, model, strength=0), photo)
    for source, plain in ((image, image), (raw, raw.develop())):
        none, part, full = (restore(source, model, strength=s) for s in (0, 0.25, 1))
        np.testing.assert_allclose(none, plain, atol=1e-5)
        np.testing.assert_allclose(part, 0.75 * plain + 0.25 * full, atol=1e-5)
        assert np.abs(full - plain).mean() > 1e-3
    assert np.array_equal(image, photo / np.float32(255))
    restore(raw, model, strength=0, output=tmp_path / "same.dng")
    np.testing.assert_allclose(io.read_image(tmp_path / "same.dng").pixels, raw.pixels, atol=1e-5)
    for strength in (-0.1, 1.5, float("nan")):
        with pytest.raises(UDCError, match="from 0 to 1"):
            restore(image, model, strength=strength)


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_a_lack_of_memory_is_named(photo, allocate):
    with pytest.raises(UDCError, match="not enough memory"):
        restore(photo, Apply(lambda _: allocate(2**50)))


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA"),
        RuntimeError("MPS backend out of memory (MPS allocated: 8.00 GB, other allocations: 1 GB)"),
        RuntimeError("Invalid buffer size: 12.00 GB"),
    ],
)
@pytest.mark.parametrize("reach", [None, 0])
def test_a_full_gpu_gives_way_to_host_memory(error, reach, caplog, monkeypatch):
    def needs_much(x):
        if not x.is_cpu:
            raise error
        return x / 2

    network, x = Apply(needs_much), torch.ones(1, 3, 8, 8)
    network.spec = NetworkSpec(reach=reach)
    gpu = torch.device("meta")  # it stands in for one, but has no autocast
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    assert torch.equal(Runner(Restorer(network, Domain()), gpu)(x), x / 2)
    assert "host memory" in caplog.text
