"""Calibration on the rigs that people have, against a simulator that shares nothing with ours."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from tests.panels import camera
from tests.panels.camera import MARGIN, Rig, moved, without_display
from udclib import UDCError, restore
from udclib.cli import main
from udclib.datasets import Pair, open_pairs
from udclib.evaluation import psnr
from udclib.isp import Domain, decode, encode
from udclib.panels import Precompensation, calibrate, load_panel, measure_panel, register
from udclib.panels.calibration.aligning import aligned, refuse_swapped
from udclib.panels.capture.alignment import check_pair, measure_shift
from udclib.panels.report.figures import FREQUENCIES, whole_psf

SIZE, RIG = (256, 384), Rig()
GAINS = tuple(camera.WHITE_BALANCE)
SCENES = [camera.from_photo(photo(), SIZE) for photo in (data.astronaut, data.coffee)]
NEW_SCENE = camera.from_photo(data.chelsea(), SIZE) * np.linspace(0.1, 1.2, 640)[:, None]


def tensor(image):
    return torch.from_numpy(np.atleast_3d(image)).permute(2, 0, 1).float().contiguous()


def raw_pair(seed, scene, reference=None, gain=1):
    lq = RIG.mosaic(RIG.through_display(scene), seed, gain)
    hq = RIG.mosaic(without_display(scene if reference is None else reference), seed + 50)
    return Pair(str(seed), tensor(lq), tensor(hq), "RGGB", GAINS)


@functools.cache
def new_pair(gain=1):
    return raw_pair(9, NEW_SCENE, gain=gain).in_domain(Domain("rgb", "srgb"))


def score(panel, gain=1):
    """The PSNR on a new scene, whatever the exposure of the references was."""
    capture, truth = new_pair(gain)
    light = Precompensation(panel)(decode(capture, "srgb"))
    light *= decode(truth, "srgb").mean((2, 3), True) / light.mean((2, 3), True)
    return float(psnr(encode(light, "srgb").clamp(0, 1), truth))


@pytest.fixture(scope="module")
def tripod(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    for seed, scene in enumerate(SCENES):
        pair = raw_pair(seed, scene)
        for side, image in (("LQ", pair.lq), ("HQ", pair.hq)):
            camera.write_dng(folder / side / f"{seed}.dng", image[0].numpy())
    return calibrate(folder)


def test_two_photos_give_the_shading_and_restore_a_new_scene(tripod):
    panel = tripod.panel
    assert tripod.gaps == () and panel.surround is None
    assert all(pair.allowed.float().mean() > 0.97 and len(pair.hq) == 1 for pair in tripod.pairs)
    corners = panel.patterns.flat[1, [0, 0, -1, -1], [0, -1, 0, -1]]
    assert corners.mean() == pytest.approx(1 - RIG.corner_loss, abs=0.04)
    assert score(panel) > 31


def test_the_reports_figures_are_the_simulators(tripod):
    figures, psf = measure_panel(tripod.panel), RIG.psf()
    assert figures["transmittance"] == pytest.approx(RIG.transmittance, rel=0.04)
    far = np.hypot(*np.mgrid[-256:257, -256:257]) > 20
    glare = psf[far].sum(0) / psf.sum((0, 1))
    assert figures["veiling_glare"] == pytest.approx(glare, abs=0.03)

    def green_mtf(kernel, summed):
        line = kernel[..., 1].sum(summed)
        waves = np.exp(-2j * np.pi * np.outer(FREQUENCIES.numpy(), np.arange(len(line))))
        return abs(waves @ line) / line.sum()

    for summed, axis in enumerate(("horizontal", "vertical")):
        truth = green_mtf(psf, summed) / green_mtf(camera.diffraction(), summed)
        assert abs(figures["mtf"][axis][1] - truth)[FREQUENCIES < 0.2].max() < 0.07
        spacing = RIG.spacing[1 - summed] * np.array(camera.BANDS) / 535
        assert figures["orders"]["spacing"][axis] == pytest.approx(spacing, rel=0.08)
    strongest = psf[256 + 14 - 3 : 256 + 14 + 4, 256 - 11 - 3 : 256 - 11 + 4, 1].sum() / 0.38
    assert figures["orders"]["strength"][1] == pytest.approx(strongest, rel=0.3)
    electrons = 0.18 * RIG.transmittance[1] * RIG.electrons
    assert figures["noise"]["snr_db"][1] == pytest.approx(10 * np.log10(electrons), abs=2.5)


def test_mtf50_is_where_the_contrast_halves():
    places = torch.arange(-15.0, 16)
    blur = torch.exp(-0.5 * ((places[:, None] / 1.5) ** 2 + (places / 3) ** 2))
    found = measure_panel(replace(load_panel("axon20"), core=blur.expand(3, -1, -1), veil=None))
    for axis, sigma in (("horizontal", 3), ("vertical", 1.5)):
        assert found["mtf50"][axis] == pytest.approx([0.1874 / sigma] * 3, rel=0.01)
        assert found["orders"]["spacing"][axis] == [None] * 3


def test_the_page_stands_alone_and_keeps_text_as_text(tripod, tmp_path):
    replace(tripod.panel, description="</script><b>").save(tmp_path / "<i>.panel")
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(tmp_path / "<i>.panel"), "toled", "-o", str(tmp_path / "r.html")])
    page, figures = (tmp_path / "r.html").read_text(), json.loads((tmp_path / "r.json").read_text())
    assert list(figures) == ["<i>.panel", "toled"]
    assert json.loads(page.split('id="figures">')[1].split("</script>")[0]) == figures
    assert not any(text in page for text in ("<b>", "<i>", 'src="http', str(tmp_path)))


def test_a_frames_own_noise_steers_the_inverse(tripod):
    fixed = replace(tripod.panel, follows_noise=False)
    assert score(tripod.panel, gain=16) > score(fixed, gain=16) + 2
    assert score(tripod.panel) > score(fixed) - 0.3


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([0.0, 0.3, 1.0]))
@settings(max_examples=5)
def test_flat_frames_of_any_size_stay_flat(tripod, height, width, level):
    result = Precompensation(tripod.panel)(torch.full((2, 3, height, width), level))
    assert (result - result.mean((2, 3), keepdim=True)).abs().max() < 1e-3


def test_dead_leaves_do_nearly_as_well_and_say_what_they_leave_open(tripod):
    result = calibrate([raw_pair(n, camera.dead_leaves(n, SIZE, largest=20)) for n in (0, 1)])
    assert score(result.panel) > score(tripod.panel) - 1
    assert len(result.gaps) == 1 and "wide veil" in result.summary()


@pytest.mark.slow
def test_our_charts_in_a_dark_room_leave_nothing_open(tripod, tmp_path):
    pairs = []
    for number in (1, 2):
        path = tmp_path / f"{number}.png"
        with pytest.raises(SystemExit, match="0"):
            main(["chart", "-o", str(path), "--size", "384x256", "--number", str(number)])
        light = (np.array(Image.open(path)) / 255) ** 2.2
        pairs.append(raw_pair(number, np.pad(light, ((MARGIN,) * 2, (MARGIN,) * 2, (0, 0)))))
    result = calibrate(pairs)
    assert result.gaps == () and score(result.panel) > score(tripod.panel) - 1


def test_a_hand_held_second_camera_does_nearly_as_well_as_the_tripod(tripod, tmp_path):
    (tmp_path / "HQ").mkdir()
    for seed, scene in enumerate(SCENES):
        camera.write_dng(tmp_path / f"LQ/{seed}.dng", raw_pair(seed, scene).lq[0].numpy())
        view = moved(scene, (1, -3)[seed], (1.015, 0.97)[seed], (4.3, -6.1), tilt=0.005)
        if seed == 0:
            view[200:260, 280:340] = view[215:275, 260:320].copy()
        light = camera.convolve(view, camera.diffraction())[96:-96, 80:-80] * (1.0, 0.7)[seed]
        stored = light.clip(0, 1) ** (1 / 2.2)
        stored += 0.5 * (stored**2 * (3 - 2 * stored) - stored)
        photo = Image.fromarray((255 * stored).round().astype("u1"))
        photo.resize((720, 480), Image.LANCZOS).save(tmp_path / f"HQ/{seed}.jpg", quality=97)
    result = calibrate(tmp_path)
    assert score(result.panel) > score(tripod.panel) - 1.5
    kept = result.pairs[0].allowed.float()
    assert kept[85:125, 160:200].mean() < 0.3 and kept.mean() > 0.8


def test_a_reference_is_found_under_a_large_turn_and_zoom():
    lq, truth = (tensor(f(SCENES[0]))[None] for f in (RIG.through_display, without_display))
    warped, covered = register(lq, tensor(without_display(moved(SCENES[0], 20, 0.75)))[None])
    assert covered.float().mean() > 0.95
    assert psnr(warped[..., 40:-40, 40:-40], truth[..., 40:-40, 40:-40]) > 33


@pytest.mark.parametrize(
    ("shifts", "kept"),
    [
        ([(0.5, 0), (2.0, -1.5)], (0.5, 0)),
        ([(1.5, 0), (1.5, 0)], (1.5, 0)),
        ([(1.4, 1.2)], (0, 0)),
    ],
)
def test_only_the_shift_that_is_the_panels_is_kept(shifts, kept):
    pairs = [
        raw_pair(seed, SCENES[seed], moved(SCENES[seed], shift=(-y, -x)))
        for seed, (y, x) in enumerate(shifts)
    ]
    for pair in aligned(pairs):
        assert measure_shift(*pair.in_domain(Domain("rgb"))) == pytest.approx(kept, abs=0.15)


def test_swapped_folders_are_named():
    pair = raw_pair(0, SCENES[0])
    with pytest.raises(UDCError, match="swapped"):
        calibrate([replace(pair, lq=pair.hq, hq=pair.lq)])


@pytest.mark.parametrize("name", ["toled", "poled", "synth", "axon20", "zfold3-small"])
def test_real_pairs_are_told_from_swapped_ones(real_data, name):
    pair = open_pairs(real_data / "pairs" / name)[0]
    refuse_swapped([pair])
    with pytest.raises(UDCError, match="swapped"):
        refuse_swapped([replace(pair, lq=pair.hq, hq=pair.lq)])


def test_a_noisy_crop_is_one_scene(real_data):
    fox = open_pairs(real_data / "pairs/poled").only("fox")[0]
    lq, hq = (image[:, 300:556, 600:984] for image in (fox.lq, fox.hq))
    check_pair(lq[None], hq[None], "fox")
    (pair,) = aligned([Pair("fox", lq, hq)])
    assert measure_shift(pair.lq[None], pair.hq[None]) == pytest.approx((0, 0), abs=0.8)


@pytest.mark.slow
def test_clipped_lamps_show_the_far_orders():
    scenes = [0.15 * scene for scene in SCENES]
    for scene, (y, x), level in zip(scenes, ((230, 280), (270, 370)), (400, 250), strict=True):
        scene[y : y + 4, x : x + 4] = level
    panel = calibrate([raw_pair(seed, scene) for seed, scene in enumerate(scenes)]).panel
    found, truth = whole_psf(panel)[:, 68:-68, 68:-68], tensor(RIG.psf())[:, 196:-196, 196:-196]
    far = torch.from_numpy(np.hypot(*np.mgrid[-60:61, -60:61]) > 30)
    orders = [(psf - F.avg_pool2d(psf, 9, 1, 4))[:, far].flatten() for psf in (found, truth)]
    assert torch.corrcoef(torch.stack(orders))[0, 1] > 0.8


def test_the_axon20_profile_predicts_and_helps_the_synth_pairs(real_data):
    panel, predictions = load_panel("axon20"), []
    for pair in open_pairs(real_data / "pairs/synth"):
        scene = decode(pair.hq[None].clamp(max=254.5 / 255), "reinhard")
        predictions.append(psnr(encode(panel.expose(scene), "reinhard"), pair.lq[None]))
    assert sum(predictions) / 3 > 42
    assert psnr(restore(pair.lq[None], panel), pair.hq[None]) > psnr(pair.lq[None], pair.hq[None])


def test_an_output_that_cannot_be_written_is_refused_before_the_pairs_are_read(tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="1"):
        main(["calibrate", str(tmp_path / "no pairs"), "-o", str(tmp_path / "file/my.panel")])
    assert "my.panel" in capsys.readouterr().err


def test_darker_references_at_several_exposures_leave_white_white():
    pairs = []
    for seed, scene in enumerate(SCENES):
        capture = RIG.through_display(scene) / RIG.transmittance
        both = capture, without_display(scene) * (0.7, 0.4)[seed] * (1, 0.9, 0.7)
        pairs.append(Pair(str(seed), *(encode(tensor(x).clamp(0, 1), "srgb") for x in both)))
    panel = calibrate(pairs, encoding="srgb").panel
    assert restore(torch.ones(3, *SIZE), panel).min() > 0.95
