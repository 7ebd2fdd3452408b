import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from udclib import UDCError, load_pretrained
from udclib.isp import Domain
from udclib.panels import Dehazer, Precompensation, load_family, load_panel
from udclib.panels.inverse.haze_evidence import GRID_SIDE
from udclib.zoo import Restorer, model_card


def dehazer(seed=0):
    """One with wild weights: what is promised must not rest on training."""
    generator, network = (
        torch.Generator().manual_seed(seed),
        Dehazer(4, glare=bool(seed % 2)).eval(),
    )
    for parameter in network.requires_grad_(False).parameters():
        parameter.normal_(0, 0.4, generator=generator)
    return network


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 400), st.integers(1, 400), st.integers(0, 99))
def test_flat_colours_stay_and_white_stays_white_at_any_size(height, width, seed):
    generator = torch.Generator().manual_seed(seed)
    flat = (0.85 * torch.rand(2, 3, 1, 1, generator=generator)).expand(2, 3, height, width)
    torch.testing.assert_close(dehazer(seed)(flat), flat, atol=1e-5, rtol=0)
    lit = flat.clone()
    lit[..., : height // 3 + 1, : width // 2 + 1] = 1
    assert dehazer(seed)(lit)[lit == 1].min() > 1 - 1e-5


def test_glare_is_taken_from_around_lamps_and_stops_at_black():
    network = Dehazer(4, glare=True).eval().requires_grad_(False)
    night = torch.full((1, 3, 192, 192), 0.02)
    night[..., 90:93, 90:93] = 1
    without = Dehazer(4).eval()(night)
    network.excess.bias[1] = 5
    found = network(night)
    assert (found[..., 70, 70] < without[..., 70, 70] / 2).all() and found[
        ..., :75, :
    ].min() > -2e-3
    torch.testing.assert_close(
        network(night.clamp(max=0.4)), Dehazer(4).eval()(night.clamp(max=0.4))
    )


def test_one_clipped_colour_is_not_taken_for_a_lamp():
    skin = torch.tensor([1.0, 0.6, 0.4]).view(1, 3, 1, 1).expand(1, 3, 64, 64)
    half_lit = torch.cat([skin, 0.2 * skin], 3)
    haze = dehazer().estimate(half_lit)[1]
    torch.testing.assert_close(haze, haze[:, :1] * skin[..., :1, :1])


def test_the_veil_is_the_mixture_of_separable_gaussians():
    generator, network = torch.Generator().manual_seed(0), dehazer()
    light = torch.rand(2, 3, GRID_SIDE, GRID_SIDE, generator=generator)
    weights, blurs = torch.rand(2, 6, 6, generator=generator), network.blurs
    weights /= weights.sum((1, 2), keepdim=True)
    expected = sum(
        weights[:, i, j, None, None, None] * (blurs[i] @ light @ blurs[j].T)
        for i in range(6)
        for j in range(6)
    )
    torch.testing.assert_close(
        network._spread(light, (weights.log() - 2 * torch.eye(6)).flatten(1)), expected
    )


def test_beside_a_panel_it_replaces_the_veil_and_keeps_the_brightness():
    flat = torch.full((1, 3, 80, 96), 0.3)
    torch.testing.assert_close(
        Precompensation(load_panel("axon30"), dehazer())(flat), flat, atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("panel", [None, "zfold3"])
def test_a_checkpoint_holds_it_and_training_mode_leaves_it_alone(panel, tmp_path):
    model = Restorer(None, Domain("rgb"), Precompensation(panel and load_panel(panel), dehazer()))
    image = torch.rand(2, 3, 40, 56, generator=torch.Generator().manual_seed(0))
    expected = model.eval()(image)
    assert torch.equal(model.train()(image), expected)
    assert not any(parameter.requires_grad for parameter in model.parameters())
    model.save(tmp_path / "model")
    torch.testing.assert_close(load_pretrained(tmp_path / "model")(image), expected)
    assert "a dehazer" in model_card(tmp_path / "model")


def test_precompensation_of_nothing_is_refused():
    with pytest.raises(UDCError, match="needs a panel"):
        Precompensation(None)


def test_only_a_range_of_panels_takes_another_scale():
    small, large = (load_family("random").at_scale((s, s)).typical() for s in (0.1, 1))
    assert small.core.shape[-1] < large.core.shape[-1] / 5
    with pytest.raises(UDCError, match="one scale"):
        load_family("toled").at_scale((0.1, 0.2))
