from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from tests.panels.rig import KNOWN, SIZE, pairs_through, scene, write_folder
from udclib import UDCError, restore
from udclib.cli import main
from udclib.datasets import Pair, open_pairs
from udclib.evaluation import psnr
from udclib.isp import encode, mosaic
from udclib.panels import Patterns, calibrate, load_panel, simulate
from udclib.panels.calibration.frames import Frame
from udclib.panels.calibration.spectra import noise_band, sample_noise
from udclib.panels.capture.alignment import shift_image
from udclib.panels.detail import radial_frequencies
from udclib.panels.inverse.deblurring import frequency_response


@pytest.fixture(scope="module")
def found():
    return calibrate(pairs_through(KNOWN))


def test_the_known_psf_gains_and_noise_are_recovered(found):
    panel = found.panel
    assert panel.encoding == "linear"
    grey = torch.full((1, 3, *SIZE), 0.4)
    gains = [each.expose(grey)[0, :, 100:-100, 100:-100].mean((1, 2)) for each in (panel, KNOWN)]
    torch.testing.assert_close(*gains, rtol=0.02, atol=0)
    radius = radial_frequencies(64)
    band = (radius > 0.05) & (radius < 0.25)
    responses = [frequency_response(each.core, 64)[:, band] for each in (panel, KNOWN)]
    # At this size and noise, each frequency is known to about 3 % of the gain.
    assert (responses[0] - responses[1]).abs().mean() < 0.04 * KNOWN.core.sum((1, 2)).mean()
    torch.testing.assert_close(
        torch.tensor(panel.crosstalk), torch.tensor(KNOWN.crosstalk), rtol=0, atol=0.04
    )
    level = torch.full((1, 3, 1, 1), 0.2)
    spreads = [each.noise.variance(level).sqrt() for each in (panel, KNOWN)]
    torch.testing.assert_close(*spreads, rtol=0.12, atol=0)


def test_the_fit_predicts_a_scene_that_it_never_saw(found):
    unseen = scene(7)
    assert psnr(found.panel.expose(unseen), KNOWN.expose(unseen)) > 47
    assert found.noise_psnr - 1 < found.prediction_psnr < found.noise_psnr + 0.5
    assert found.restored_psnr > found.input_psnr + 10


def test_the_summary_says_when_the_fit_is_poor(found):
    assert "poor" not in found.summary()
    advice = replace(found, prediction_psnr=found.noise_psnr - 10).summary()
    assert "clipping" in advice and "outside the frame" in advice


def test_srgb_files_are_recognised_and_a_moved_pair_is_aligned():
    first, second = pairs_through(KNOWN, "srgb")
    moved = replace(second, hq=shift_image(second.hq[None], (2.0, -5.0))[0].clamp(0, 1))
    result = calibrate([first, moved])
    assert result.panel.encoding == "srgb"
    assert psnr(result.panel.expose(scene(7)), KNOWN.expose(scene(7))) > 44


def test_hot_pixels_and_stray_light_are_found():
    dark = F.pad(torch.full((3, 3, 3), 0.04), (4, 25, 4, 17))
    hot = torch.tensor([[100, 200], [250, 40]], dtype=torch.int32)
    patterns = Patterns(torch.ones(3, 1, 1), dark, hot, torch.full((2, 3), 0.2))
    fitted = calibrate(pairs_through(replace(KNOWN, patterns=patterns)), encoding="linear").panel
    black = torch.zeros(1, 3, *SIZE)
    added = fitted.patterns.apply(black)[0]
    assert added[:, 100, 200].min() > 0.15 and added[:, 250, 40].min() > 0.15
    assert added[:, 65:80, 70:85].mean() == pytest.approx(0.04, abs=0.008)
    assert added[:, 150:240, 220:].abs().mean() < 0.002


def test_masked_pixels_have_no_say(tmp_path, capsys):
    first, second = pairs_through(KNOWN)
    first.lq[:, :, 250:330] = torch.rand(3, SIZE[0], 80)
    write_folder(tmp_path / "pairs", [first, second])
    mask = np.full(SIZE, 255, np.uint8)
    mask[:, 250:330] = 0
    (tmp_path / "masks").mkdir()
    Image.fromarray(mask).save(tmp_path / "masks/0.png")
    arguments = ["calibrate", str(tmp_path / "pairs"), "-o", str(tmp_path / "mine")]
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, "--mask", str(tmp_path / "masks"), "--encoding", "linear"])
    assert "held-out" in capsys.readouterr().out
    assert Image.open(tmp_path / "mine.png").size == (1500, 1100)
    assert psnr(load_panel(tmp_path / "mine").expose(scene(7)), KNOWN.expose(scene(7))) > 44
    with pytest.raises(SystemExit, match="1"):
        main(arguments)
    assert "exists" in capsys.readouterr().err


def test_one_raw_pair_is_enough_to_restore_another_mosaic():
    seed, truth = torch.Generator().manual_seed(0), [scene(0), scene(7)]
    captures = [simulate(each, KNOWN, cfa="GRBG", generator=seed) for each in truth]
    panel = calibrate([Pair("a", captures[0][0], mosaic(truth[0], "GRBG")[0], cfa="GRBG")]).panel
    assert psnr(restore(captures[1], panel, cfa="GRBG"), encode(truth[1], "srgb")) > 24


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda pair: replace(pair, hq=scene(9)[0]), "pair 0 do not show the same scene"),
        (lambda pair: replace(pair, lq=pair.lq[:, :50], hq=pair.hq[:, :50]), "too small"),
        (lambda pair: replace(pair, mask=torch.zeros(SIZE, dtype=torch.bool)), "mask is white"),
        (lambda pair: replace(pair, lq=F.pad(pair.lq[:2], (0, 0, 0, 0, 0, 1))), "no blue light"),
    ],
)
def test_unusable_pairs_are_refused(change, message):
    with pytest.raises(UDCError, match=message):
        calibrate([change(pairs_through(KNOWN)[0])])


@pytest.mark.parametrize(
    ("name", "stem", "floor"), [("toled", "walnuts", 31), ("poled", "pipes", 29.1)]
)
def test_the_profiles_restore_the_real_validation_strips(real_data, name, stem, floor):
    pair = open_pairs(real_data / "pairs" / name).only([stem])[0]
    restored = restore(pair.lq[None], name)
    assert psnr(restored[..., 1280:1792], pair.hq[None, ..., 1280:1792]) > floor


@pytest.mark.parametrize("name", ["toled", "poled"])
def test_simulated_and_real_noise_have_one_spectrum(real_data, name):
    pair, panel = open_pairs(real_data / "pairs" / name).only(["fox"])[0], load_panel(name)
    clean = panel.expose(pair.hq[None])
    simulated = simulate(pair.hq[None], panel, generator=torch.Generator().manual_seed(0))
    spectra = []
    for capture in (pair.lq[None], (simulated * 255).round() / 255):
        samples = sample_noise([Frame(capture, clean, torch.ones_like(clean[:, :1]))])
        power = torch.stack([sample.spectrum for sample in samples]).mean(0).diagonal(0, 2, 3)
        spectra.append(power[noise_band()].sqrt())
    ratio = spectra[1] / spectra[0]
    print(f"{name}: simulated over real {ratio.mean(0)}, rms {(ratio - 1).square().mean().sqrt()}")
    assert (ratio.mean(0) - 1).abs().max() < 0.1 and (ratio - 1).square().mean().sqrt() < 0.15


@pytest.mark.slow
def test_calibrating_the_real_pairs_reaches_the_floor(real_data):
    fox, pipes = open_pairs(real_data / "pairs/poled")
    mask = torch.ones(pipes.lq.shape[1:], dtype=torch.bool)
    mask[:, 1280:1792] = False
    panel = calibrate([fox, replace(pipes, mask=mask)]).panel
    assert (
        psnr(restore(pipes.lq[None], panel)[..., 1280:1792], pipes.hq[None, ..., 1280:1792]) > 29.0
    )


def test_headerless_dumps_are_calibrated_and_scored_from_the_command_line(tmp_path, capsys):
    seed = torch.Generator().manual_seed(0)
    sides = {
        "LQ": simulate(scene(0), KNOWN, cfa="RGGB", generator=seed),
        "HQ": mosaic(scene(0), "RGGB"),
    }
    for side, image in sides.items():
        (tmp_path / side).mkdir()
        (image * 959 + 64).round().numpy().astype("<u2").tofile(tmp_path / side / "a.raw")
    dump = ["--cfa", "RGGB", "--size", "448x320", "--bit-depth", "10", "--black-level", "64"]
    panel = str(tmp_path / "my.panel")
    for command in (["calibrate", str(tmp_path), "-o", panel], ["evaluate", panel, str(tmp_path)]):
        with pytest.raises(SystemExit, match="0"):
            main([*command, *dump])
    printed = capsys.readouterr().out
    assert "PSNR" in printed
    assert psnr(load_panel(panel).expose(scene(7)), KNOWN.expose(scene(7))) > 40
