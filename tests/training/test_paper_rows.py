"""Each row of the papers' tables trains for two steps, on tiny sets in the public layouts."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import udclib
from tests.training import tiny
from udclib.datasets import open_pairs
from udclib.training import list_recipes, load_recipe

DREUDC = {"width": 4, "depths": [1, 0, 0, 0, 0, 0], "encoder_width": 4, "representation_dim": 8}
ENCODER = {"width": 4, "representation_dim": 8}
SGSFORMER = {
    "widths": [4] * 5,
    "heads": [1] * 5,
    "caabs": [1, 0, 0, 0],
    "encoder_blocks": [1, 0, 0, 0],
    "latent_blocks": 0,
    "decoder_pairs": [1, 0, 0, 0],
}
TINY = {"dreudc": DREUDC, "encoder": ENCODER, "sgsformer": SGSFORMER}

# Each recipe, with the settings of the network that make it that row.
PHONE_ROWS = {
    "dreudc-rgb-to-rgb": {"conditioned": False, "input": "rgb", "output": "rgb"},
    "dreudc-raw-to-raw": {"conditioned": False, "input": "raw", "output": "raw"},
    "dreudc-model1": {"conditioned": False, "input": "raw", "output": "rgb"},
    "dreudc-model2": {"conditioned": True},
    "dreudc-restorer": {"conditioned": True},
}
OLED_ROWS = {
    "dreudc-oled-model1": {"conditioned": False},
    "dreudc-oled-model2": {"conditioned": True},
    "dreudc-oled-restorer": {"conditioned": True},
}
SGSFORMER_ROWS = {
    "sgsformer-paper-toled": {"guided": True, "feed_forward": "mgfn", "fusion": "multiply"},
    "sgsformer-paper-poled": {},
    "sgsformer-synth": {},
    "sgsformer-no-guidance": {"guided": False},
    "sgsformer-no-dense": {"attention": "sparse"},
    "sgsformer-no-sparse": {"attention": "dense"},
    "sgsformer-full-encoder": {"encoder": "full"},
    "sgsformer-no-caab": {"caabs": (0, 0, 0, 0)},
    **{f"sgsformer-{kind}": {"feed_forward": kind} for kind in ("mffn", "gdfn", "msfn")},
    **{f"sgsformer-fusion-{kind}": {"fusion": kind} for kind in ("conv", "linear", "add", "dot")},
}
SETTINGS = PHONE_ROWS | OLED_ROWS | SGSFORMER_ROWS
FIRST_STAGES = {"dreudc-restorer": "dreudc-encoder", "dreudc-oled-restorer": "dreudc-oled-encoder"}
ROWS = [
    *((name, panel) for name in PHONE_ROWS for panel in ("axon", "zfold")),
    *((name, panel) for name in OLED_ROWS for panel in ("toled", "poled")),
    *((name, None) for name in SGSFORMER_ROWS),
]


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")

    def place(name):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        return root / name

    for number in 1, 2:
        scene = tiny.scene(number)
        for panel, gain in ("axon", 0.7), ("zfold", 0.5), ("clean", 1):
            mosaic = np.uint16(scene[1].numpy() * gain * 30000)
            Image.fromarray(mosaic).save(place(f"dataset/raw/train/{panel}/{number}.png"))
        for split in "Train", "Val":
            for panel, gain in ("Toled", 0.7), ("Poled", 0.2):
                tiny.save(scene * gain, root / f"{split}/{panel}/LQ/{number}.png")
                tiny.save(scene, root / f"{split}/{panel}/HQ/{number}.png")
        light = scene.permute(1, 2, 0).numpy() * 5
        np.save(place(f"GT/train/{number}.npy"), light)
        for psf in range(1, 10):
            np.save(place(f"input/ZTE_new_{psf}/train/{number}.npy"), light * (1 - psf / 20))

    widths, weights = [3, 64, 64, 128, 128, 256, 256, 256], {}
    for index, layer in enumerate([0, 2, 5, 7, 10, 12, 14]):  # a random VGG16, up to relu3_3
        conv = torch.nn.Conv2d(widths[index], widths[index + 1], 3)
        weights |= conv.state_dict(prefix=f"features.{layer}.")
    save_file(weights, root / "vgg.safetensors")
    return root


def two_steps(name, sets, panel=None):
    model = load_recipe(name).model
    changes = {"steps": 2, "batch": 2, "crop": 16, "checkpoints": 1, "speed.precision": "fp32"}
    changes |= {"model.config": TINY[model.network] | model.config, "pairs.0.pool": 2}
    changes |= {"vgg_weights": sets / "vgg.safetensors"}
    changes |= {"pairs.0.subset": panel} if panel else {}
    return udclib.train(name, f"runs/{name}", data=sets, overrides=changes, quiet=True)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "panel"), ROWS)
def test_a_row_trains_and_is_scored(name, panel, sets):
    if name in FIRST_STAGES:
        two_steps(FIRST_STAGES[name], sets)
    assert two_steps(name, sets, panel).best.step == 2
    network = udclib.load_pretrained(f"runs/{name}").network
    assert SETTINGS[name].items() <= vars(network.config).items()
    assert network.head.state_dict().popitem()[1].any()  # SGSFormer's starts at zero

    source = load_recipe(name).pairs[0]
    pairs = open_pairs(sets, source.layout, subset=panel or source.subset).select([0])
    scores = udclib.evaluate(f"runs/{name}", pairs, protocol="papers", progress=False).mean
    assert np.isfinite(list(scores.values())).all()


def test_the_manual_names_these_rows_and_each_keeps_its_papers_optimiser():
    page = (Path(__file__).parents[2] / "docs/papers.md").read_text("utf-8")
    names = {*SETTINGS, *FIRST_STAGES.values()}
    assert set(re.findall(r"`((?:dreudc|sgsformer)-[\w-]+)`", page)) == names <= {*list_recipes()}
    for name in names:
        found = load_recipe(name).optimizer
        expected = ("cosine", 2e-4, 1e-6) if name.startswith("dreudc") else ("cyclic", 1e-4, 1e-5)
        assert (found.schedule, found.rate, found.final_rate) == expected
        assert found.betas == (0.9, 0.999)
        assert not any([found.muon, found.warmup, found.weight_decay, found.clip, found.average])
