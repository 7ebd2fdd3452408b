from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tools.zoo.recogniser.sources import read_stored, split_pairs
from udclib import UDCError, isp
from udclib.evaluation import psnr
from udclib.panels import Panel, PanelRange, Precompensation, load_family, load_panel


@given(st.sampled_from(["axon30", "zfold3", "random"]), st.integers(0, 2**32))
def test_a_drawn_panel_is_seeded_physical_and_keeps_exposure_and_colour(name, seed):
    panel, again = (load_family(name).sample(torch.Generator().manual_seed(seed)) for _ in range(2))
    assert torch.equal(panel.core, again.core) and panel.noise == again.noise
    assert panel.core.min() >= 0 and panel.veil.kernel().min() >= 0
    torch.testing.assert_close(panel.core, panel.core.flip(1, 2), atol=1e-5, rtol=0)
    grey = torch.full((1, 3, 40, 56), 0.3)
    torch.testing.assert_close(panel.expose(grey), grey, atol=1e-4, rtol=0)


def test_a_range_puts_orders_and_light_where_it_says():
    settings = {"spacing": (10, 10), "blur": (0.5, 0.5), "scattered": (0.4, 0.4)}
    panel = PanelRange(**settings, diffracted=(0.3, 0.3)).typical()
    middle = panel.core.shape[-1] // 2
    first_orders = panel.core[:, middle, middle + 5 : middle + 15].argmax(1) + 5
    assert first_orders[0] > first_orders[1] == 10 > first_orders[2]
    zeroth = panel.core[1, middle - 4 : middle + 5, middle - 4 : middle + 5].sum()
    assert zeroth == pytest.approx(0.6 * 0.7, abs=0.005)


@pytest.mark.parametrize("name", ["axon30", "zfold3", "random"])
def test_a_typical_panel_says_what_was_assumed_and_can_be_saved(name, tmp_path):
    panel = load_family(name).typical()
    assert "measured" in panel.description.lower() and "assumed" in panel.description.lower()
    panel.save(tmp_path / "typical.panel")
    scene = torch.rand(1, 3, 446, 319)
    copy = load_panel(tmp_path / "typical.panel")
    torch.testing.assert_close(copy.expose(scene), panel.expose(scene), atol=2e-3, rtol=0)


def test_a_measured_panel_varies_only_slightly():
    family = load_family("poled")
    ratio = family.sample(torch.Generator().manual_seed(0)).transmittance
    ratio = ratio / family.typical().transmittance
    assert 0 < (ratio - 1).abs().max() < 0.016


def test_an_unknown_name_is_refused():
    with pytest.raises(UDCError, match="axon31"):
        load_family("axon31")


def undo(panel, capture):
    return isp.encode(Precompensation(panel)(isp.decode(capture, "srgb")), "srgb").clamp(0, 1)


def test_inverting_the_typical_zfold3_gains_on_real_validation_pairs(real_data):
    panel = load_family("zfold3").typical()
    pairs = [pair for pair in split_pairs(real_data)[1] if pair.label == "zfold3"]
    lq, hq = (torch.cat([getattr(pair, side) for pair in pairs]) for side in ("lq", "hq"))
    shaded, plain = (psnr(undo(p, lq), hq).mean() for p in (panel, replace(panel, patterns=None)))
    assert shaded > psnr(lq, hq).mean() + 1.5 and shaded > plain


def test_inverting_the_typical_axon30_gains_on_a_pair_it_was_measured_on(real_data):
    lq, hq = (read_stored(real_data / f"pairs/axon20/{side}/3.png") for side in ("LQ", "HQ"))

    def score(image):
        gains = (image * hq).sum((2, 3), keepdim=True) / (image**2).sum((2, 3), keepdim=True)
        return psnr((image * gains).clamp(0, 1), hq)

    assert score(undo(load_family("axon30").typical(), lq)) > score(lq) + 2


def test_a_wide_core_keeps_its_light_and_its_bands_become_rays():
    core = torch.full((3, 121, 121), 1e-6)
    core[:, 54:67] += 1e-5
    core[:, 60, 60] = 0.5
    family = load_family(Panel(core, filter_reach=12))
    drawn = torch.stack([family.sample(torch.Generator().manual_seed(n)).core for n in range(12)])
    torch.testing.assert_close(drawn.sum((2, 3)), core.sum((1, 2)).expand(12, 3), rtol=6e-3, atol=0)
    on_axis, beside = (drawn[..., row, 95:115].mean() for row in (60, 65))
    assert on_axis > 4 * beside and drawn[..., 20, 20:40].std() > 2e-7
