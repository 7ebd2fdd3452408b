"""The packaged checkpoints reach floors that are written by hand, and compute what they did."""

from pathlib import Path

import numpy as np
import pytest
import torch

import udclib.zoo
from tools.zoo import stored_outputs
from tools.zoo.scores import SYNTH, measure
from udclib import list_pretrained, load_pretrained, restore
from udclib.io import read_image
from udclib.isp import decode
from udclib.panels import load_panel, simulate_pair

T_STRIP, P_STRIP = "T-OLED validation strip", "P-OLED validation strip"
ZFOLD3, AXON20 = "Z Fold 3, 12 validation pairs", "Axon 20 validation photo, gains matched"
AXON20_LAMPS = "Axon 20 validation photo, near lamps, gains matched"
UNSEEN = "13 unseen photos through the {} family".format
# PSNR in dB. Raise a floor when better weights are accepted, and never lower one to let any pass.
FLOORS = {
    "sgsformer-toled": {T_STRIP: 32.7, UNSEEN("toled"): 32.9},
    "dreudc-toled": {T_STRIP: 32.55, UNSEEN("toled"): 32.4},
    "sgsformer-poled": {P_STRIP: 30.6, UNSEEN("poled"): 29.1},
    "dreudc-poled": {P_STRIP: 30.7, UNSEEN("poled"): 29.3},
    "dreudc-zfold3": {ZFOLD3: 26.3},
    "dreudc-axon30": {AXON20: 24.9, AXON20_LAMPS: 20.8},
    "dreudc-blind": {ZFOLD3: 22.4, AXON20: 24.0, AXON20_LAMPS: 20.2},
    "sgsformer-synth": {SYNTH: 35.9, UNSEEN("axon20"): 34.1},
}
# The phones' simulated captures change with the simulator, so their floors are gains in dB.
GAINS = {
    "dreudc-zfold3": {UNSEEN("zfold3"): 5},
    "dreudc-axon30": {UNSEEN("axon30"): 5},
    "dreudc-blind": {UNSEEN("random"): 4},
}


def card_score(name, text):
    return next(score for score in load_pretrained(name).card.scores if text in score.data)


@pytest.mark.parametrize("name", list_pretrained())
def test_a_checkpoint_reaches_its_floors(real_data, name):
    for what, floor in FLOORS[name].items():
        assert measure(real_data, name, what).psnr >= floor, what
    for what, gain in GAINS.get(name, {}).items():
        found = measure(real_data, name, what)
        assert found.psnr >= found.input_psnr + gain, what


@pytest.mark.parametrize("name", list_pretrained())
def test_a_checkpoint_computes_what_it_did_when_it_was_accepted(name):
    found = stored_outputs.compute(load_pretrained(name))
    torch.testing.assert_close(found, stored_outputs.load(name), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("panel", ["toled", "poled"])
def test_with_no_model_given_the_best_one_is_used(real_data, panel):
    scores = [card_score(f"{network}-{panel}", "strip") for network in ("dreudc", "sgsformer")]
    assert measure(real_data, "auto", scores[0].data).psnr > max(s.psnr for s in scores) - 0.1


def test_with_no_model_given_the_axon_20_gains_and_a_colour_chart_is_only_developed(real_data):
    score = measure(real_data, "auto", "Axon 20 validation photo, gains matched")
    assert score.psnr >= score.input_psnr + 1
    chart = real_data / "raw/colorchart.dng"
    assert np.abs(restore(chart) - read_image(chart).develop()).mean() < 0.005


@pytest.mark.parametrize("name", list_pretrained())
@pytest.mark.parametrize("level", [0.0, 0.2, 1.0])
def test_a_flat_colour_stays_flat(name, level):
    assert restore(torch.full((3, 192, 256), level), name).std((1, 2)).max() < 0.015


@pytest.mark.parametrize("name", ["blind", "axon30", "zfold3"])
def test_the_phone_checkpoints_gain_on_whole_frames_and_keep_lamps_white(name):
    model = load_pretrained(f"dreudc-{name}")
    assert all(
        score.psnr > score.input_psnr for score in model.card.scores if "crop" not in score.data
    )
    scene = torch.full((1, 3, 256, 320), 0.05)
    scene[..., 100:140, 120:200] = 30
    capture, _ = simulate_pair(scene, load_panel("axon30"), generator=torch.Generator())
    assert restore(capture, model)[..., 100:140, 120:200].min() > 0.95


@pytest.mark.parametrize("name", ["blind", "axon30", "zfold3"])
def test_a_lamp_shrinks_with_no_dark_ring_and_a_white_shirt_stays(name):
    model, panel = load_pretrained(f"dreudc-{name}"), load_panel("axon30")
    scene = torch.full((1, 3, 256, 320), 0.1)
    scene[..., 125:131, 157:163] = 300
    capture, truth = simulate_pair(scene, panel, generator=torch.Generator())
    restored = restore(capture, model)
    assert restored[..., 127:129, 159:161].min() > 0.9
    assert (restored.amin(1) > 0.8).sum() < (capture.amin(1) > 0.8).sum() / 2
    assert torch.nn.functional.avg_pool2d(restored.mean(1), 8).min() > 0.75 * truth.min()

    scene[..., 60:200, 80:240] = 1.3
    shirt = decode(simulate_pair(scene, panel, generator=torch.Generator())[0], "srgb")
    assert (model.stages[0](shirt) - shirt).abs().mean() < 0.01


def test_the_blind_checkpoint_rests_on_open_images_alone():
    card = load_pretrained("dreudc-blind").card
    assert "commercial use is allowed" in card.terms
    assert all("CC0" in source.terms for source in card.sources)


def test_the_weights_stay_under_40_mb():
    package = Path(udclib.__file__).parent
    files = [*package.rglob("*.safetensors"), *package.rglob("*.panel")]
    assert sum(file.stat().st_size for file in files) < 40e6
