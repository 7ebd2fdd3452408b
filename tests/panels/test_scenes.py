import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from udclib.panels import Scenes
from udclib.panels.draws import Draws
from udclib.panels.lights import add_lights, boost_highlights, spill_light
from udclib.panels.scenes import painted_scene, perspective_view

SCENES = Scenes([torch.rand(1, 3, 40, 70).half()], [torch.rand(1, 3, 32, 64) ** 8 * 1e4])


@given(st.integers(1, 90), st.integers(1, 90), st.integers(0, 2**32), st.sampled_from([0, 1]))
def test_scenes_are_seeded_and_come_at_any_size(height, width, seed, lights):
    scene, again = (
        SCENES.sample((height, width), torch.Generator().manual_seed(seed), lights=lights)
        for _ in range(2)
    )
    assert scene.shape == (1, 3, height, width) and torch.equal(scene, again)
    assert scene.dtype == torch.float32 and scene.min() >= 0
    assert lights or scene.max() <= 1


@given(st.integers(1, 90), st.integers(0, 2**32))
def test_painted_scenes_are_seeded_and_hold_no_lamps(side, seed):
    scene, again, other = (
        painted_scene(side, torch.Generator().manual_seed(each)) for each in (seed, seed, seed + 1)
    )
    assert scene.shape == (1, 3, side, side) and 0 <= scene.min() <= scene.max() <= 1
    assert torch.equal(scene, again) and not torch.equal(scene, other)


def test_a_view_looks_where_it_is_pointed():
    latitude, longitude = torch.meshgrid(
        89.5 - torch.arange(180), torch.arange(360) - 179.5, indexing="ij"
    )
    panorama = torch.stack([longitude, latitude, latitude])[None]
    view = perspective_view(panorama, (101, 101), yaw=40, pitch=25, field_of_view=60)
    assert view[0, :2, 50, 50].tolist() == pytest.approx([40, 25], abs=0.01)
    assert view[0, 1, 0, 50] == pytest.approx(55, abs=0.5)
    assert view[0, 0, 50, 100] > 65


def test_boosting_leaves_the_photo_as_it_looked():
    photo = torch.rand(1, 3, 64, 64) * 0.8
    photo[..., :3, :3] = 1
    boosted = boost_highlights(photo, 20)
    assert torch.equal(boosted.clamp(max=1), photo) and boosted.max() == 20


def test_lights_pass_the_clipping_level_and_leave_their_argument_alone():
    scene = torch.zeros(1, 3, 256, 256)
    lit = add_lights(scene, 4, torch.Generator().manual_seed(0))
    assert lit.max() > 3 and (lit > 0).float().mean() < 0.1 and not scene.any()


@given(st.integers(0, 2**32))
def test_a_lamp_lights_the_wall_beside_it_and_turns_nothing_white(seed):
    scene, draws = (
        torch.full((1, 3, 64, 96), 0.4),
        Draws.following(torch.Generator().manual_seed(seed)),
    )
    assert torch.equal(spill_light(scene, draws), scene)
    scene[..., 8:12, 8:12] = 50
    lit = spill_light(scene, draws)
    assert torch.equal(lit > 1, scene > 1) and lit.max() == 50
    assert lit[0, 0, 10, 13] > 0.45 > 0.41 > lit[0, 0, -1, -1] >= 0.4
