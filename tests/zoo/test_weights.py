"""The packaged checkpoints score what their cards say, and the floors that the project sets."""

from pathlib import Path

import numpy as np
import pytest
import torch

import udclib.zoo
from tools.zoo.scores import measure
from udclib import list_pretrained, load_pretrained, restore
from udclib.io import read_image
from udclib.panels import load_panel, simulate_pair

FLOORS = {
    "sgsformer-toled": 32.2,
    "dreudc-toled": 31.6,
    "sgsformer-poled": 29,
    "dreudc-poled": 28.2,
}


def card_score(name, text):
    return next(score for score in load_pretrained(name).card.scores if text in score.data)


@pytest.mark.parametrize("name", list_pretrained())
def test_a_checkpoint_scores_what_its_card_says(real_data, name):
    scores = load_pretrained(name).card.scores
    assert {score.captures for score in scores} == {"real", "simulated"}
    for stated in scores:
        found = measure(real_data, name, stated.data)
        assert found.psnr == pytest.approx(stated.psnr, abs=0.05), stated.data
        assert found.input_psnr == pytest.approx(stated.input_psnr, abs=0.05), stated.data


def test_the_cards_reach_the_floors():
    for name, floor in FLOORS.items():
        assert card_score(name, "strip").psnr >= floor, name
    for name, text, gain in (
        ("zfold3", "12 val", 2),
        ("axon30", "Axon 20", 1),
        ("axon30", "unseen", 5),
    ):
        score = card_score(f"dreudc-{name}", text)
        assert score.psnr >= score.input_psnr + gain, (name, text)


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


def test_the_weights_stay_under_25_mb():
    package = Path(udclib.__file__).parent
    files = [*package.rglob("*.safetensors"), *package.rglob("*.panel")]
    assert sum(file.stat().st_size for file in files) < 25e6
