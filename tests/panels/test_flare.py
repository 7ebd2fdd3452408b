import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from udclib.kernels import fast_kernels, strip_budget
from udclib.panels import Camera, layout_psf, load_family
from udclib.panels.draws import Draws
from udclib.panels.inverse.flare import FlareRemover
from udclib.panels.lights import tame_lights
from udclib.panels.simulation.diffraction import diffracted_light, random_cell
from udclib.panels.simulation.flare import ToneCurve, flare_pair


def remover(widths=(4, 4, 4, 4)):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        stage = FlareRemover(widths)
        for layer in (stage.head, stage.backdrop, stage.beacons.receive):
            torch.nn.init.normal_(layer.weight, std=0.03)
        stage.head.bias.data.zero_()
    return stage.eval()


def scene_with_lamp(size=(200, 240), level=500.0):
    scene = torch.full((1, 3, *size), 0.03)
    scene[..., 98:102, 118:122] = level
    return scene


def test_the_orders_are_those_of_the_whole_pupil():
    cell = random_cell(Draws(3), 0.3, stripes=False)
    green = Camera(wavelengths=((530e-9,),) * 3)
    whole = layout_psf(cell, 530e-9 * green.focal_length / green.pixel_size / 16, green, 81)[1]
    only_green = torch.zeros(3, 53)
    only_green[:, 23] = 1
    quick = diffracted_light(cell, 16 * torch.eye(2), only_green, 120)[1, 80:161, 80:161]
    whole, quick = (each[:80, :80].reshape(5, 16, 5, 16).sum((1, 3)) for each in (whole, quick))
    whole[2, 2] = 0
    torch.testing.assert_close(quick / quick.sum(), whole / whole.sum(), atol=0.01, rtol=0)


@given(st.integers(0, 2**32))
def test_without_bright_lights_a_flare_pair_is_one_picture_twice(seed):
    generator = torch.Generator().manual_seed(seed)
    scene = 2 * torch.rand(1, 3, 40, 50, generator=generator)
    panel = load_family("random").sample(generator)
    capture, target = flare_pair(scene, panel, ToneCurve.draw(Draws(seed)), generator)
    assert torch.equal(capture, target)


def test_a_flare_target_keeps_the_lamp_white_and_loses_its_orders():
    panel, generator = load_family("axon30").typical(), torch.Generator().manual_seed(0)
    capture, target = flare_pair(scene_with_lamp(), panel, ToneCurve(), generator)
    assert target[..., 99:101, 119:121].min() > 0.99
    assert (capture > 0.3).sum() > 8 * (target > 0.3).sum()
    assert target[..., :90, :].max() < 0.2 < 0.9 < capture[..., :90, :].max()


def test_taming_keeps_a_lamps_hue_and_all_dimmer_light():
    lights = torch.tensor([[300.0, 15, 6], [2.0, 1, 0.01]])[..., None, None]
    red, dim = tame_lights(lights, 2.5).flatten(1)
    assert red[0] == pytest.approx(2.5) and red[1] < 0.5 and torch.equal(dim, lights[1].flatten())


@torch.no_grad()
def test_with_nothing_saturated_the_network_does_not_run():
    stage, capture = remover(), 0.8 * torch.rand(1, 3, 70, 90)
    stage.stem.register_forward_hook(lambda *_: pytest.fail("the network ran"))
    assert stage(capture) is capture


@given(st.integers(1, 600), st.integers(1, 700), st.integers(0, 2**32))
def test_windows_strips_and_kernels_give_the_plain_form(height, width, seed):
    stage, draws = remover(), Draws(seed)
    capture = 0.5 * torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(seed))
    for _ in range(2):
        capture[0, draws.randrange(3), draws.randrange(height), draws.randrange(width)] = 1
    given = capture.clone()
    plain = stage(capture).detach()
    for fast in (False, True):
        with torch.no_grad(), strip_budget(1 << 22), fast_kernels(fast):
            torch.testing.assert_close(stage(capture), plain, atol=2e-4, rtol=0)
    assert torch.equal(capture, given)


def test_the_kernels_leave_no_seam_between_bands(monkeypatch):
    stage, capture = remover((10, 20, 8, 8)), 1.1 * torch.rand(2, 3, 603, 45) - 0.05
    for weight in stage.parameters():
        weight.data *= 2  # so that the furthest pixels count too
    stage.head.weight.data /= 4  # the fade's steep curve would magnify rounding
    plain = stage(capture).detach()
    monkeypatch.setattr("udclib.kernels.cpu.streaming._BAND_PIXELS", 1)
    monkeypatch.setattr(FlareRemover, "correct", lambda *_: pytest.fail("the plain form ran"))
    with torch.no_grad():
        torch.testing.assert_close(stage(capture), plain, atol=2e-4, rtol=0)


@torch.no_grad()
def test_the_background_under_flare_is_the_wall_around_it():
    wall = torch.tensor([0.5, 0.4, 0.2])[:, None, None].repeat(1, 1, 20, 20)
    means, backdrop = wall.clone(), torch.zeros(1, 4, 20, 20)
    means[..., 7:13, 7:13], backdrop[:, 3, 7:13, 7:13] = 1, -3
    torch.testing.assert_close(remover().background(backdrop, means), wall, atol=0.02, rtol=0)


@torch.no_grad()
def test_only_saturated_cells_are_heard_from_afar():
    beacons, x, peaks = remover().beacons, torch.randn(1, 4, 3, 30), torch.full((1, 1, 3, 30), 0.8)
    assert torch.equal(beacons(x, peaks), x)
    peaks[..., 1, 0] = 1
    assert (beacons(x, peaks) != x).any(1)[0, 1].tolist() == [True] * 9 + [False] * 21


def test_dead_units_of_the_coarse_levels_come_back_in_training():
    stage, image = remover().train(), torch.rand(2, 3, 64, 64)
    layer, hidden = stage.middle[0].first, []
    layer.bias -= 5
    layer.register_forward_hook(lambda _, __, out: hidden.append(out.detach()))
    for _ in range(200):
        stage.correct(image)
    assert hidden[0].max() < 0 < hidden[-1].amax((0, 2, 3)).min()


@torch.no_grad()
def test_only_pixels_near_a_lamp_change():
    capture = scene_with_lamp((200, 600), 1.0)
    changed = remover()(capture) != capture
    assert changed[..., 120:200].float().mean() > 0.9 and not changed[..., 122 + 208 :].any()


@torch.no_grad()
def test_a_large_white_area_and_its_edge_stay_as_they_are():
    capture = torch.full((1, 3, 300, 300), 0.3)
    capture[..., 110:175, 110:175] = 1
    stage = remover()
    stage.stem.register_forward_hook(lambda *_: pytest.fail("the network ran"))
    assert torch.equal(stage(capture), capture)
