"""HDR frames through a wide PSF come back without the rings of a linear filter."""

from dataclasses import replace

import pytest
import torch

from udclib import load_pretrained, restore
from udclib.datasets import open_pairs
from udclib.evaluation import psnr
from udclib.isp import decode, encode
from udclib.panels import Precompensation, load_panel, simulate_pair
from udclib.panels.inverse.precompensation import Deconvolver

MIXING = ((0.9, 0.1, 0.0), (0.1, 0.8, 0.1), (0.0, 0.2, 0.8))


@pytest.mark.parametrize("changes", [{}, {"frame_size": (200, 240)}, {"crosstalk": MIXING}])
def test_a_lamp_on_a_coloured_wall_loses_its_flare(changes):
    panel = replace(load_panel("axon20"), **changes)
    scene = torch.tensor([0.2, 0.1, 0.04]).view(1, 3, 1, 1).repeat(1, 1, 200, 240)
    scene[..., 90:104, 110:124] = 40
    capture, truth = simulate_pair(scene, panel, generator=torch.Generator().manual_seed(0))
    light = decode((capture * 255).round() / 255, "reinhard")

    def score(stages):
        return psnr(encode(stages(light), "reinhard").clamp(0, 1), truth).item()

    linear = Precompensation(replace(panel, encoding="linear"))
    assert score(Precompensation(panel)) > max(psnr(capture, truth).item() + 8, score(linear) + 5)


def test_it_is_stored_with_a_checkpoint_and_takes_black_and_white(tmp_path):
    load_pretrained("axon20").save(tmp_path / "model")
    model = load_pretrained(tmp_path / "model")
    assert [type(stage) for stage in model.stages] == [Deconvolver]
    for level in (0.0, 1.0):
        assert (restore(torch.full((3, 40, 56), level), model) - level).abs().max() < 0.01


def test_the_synth_pairs_need_no_network_for_34_db(real_data):
    pairs = open_pairs(real_data / "pairs/synth")
    scores = [psnr(restore(pair.lq, "axon20")[None], pair.hq[None]).item() for pair in pairs]
    assert min(scores) > 34
