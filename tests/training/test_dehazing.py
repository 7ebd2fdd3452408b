"""Training a dehazer, training behind one, and what keeps lamps white."""

import pytest
import torch

from tests.training import tiny
from tests.training.test_data import sources, task
from udclib import UDCError
from udclib.training import Loss, train
from udclib.training.losses import ImageLoss

DEHAZER = {"network": "dehazer", "config": {"width": 2}}


def test_a_trained_dehazer_goes_unchanged_into_the_next_stage_and_can_be_taken_out_again():
    first = train(tiny.recipe(model=DEHAZER, steps=2), "first", quiet=True).model
    assert first.dehazer.veil.weight.abs().sum() > 0
    second = train(tiny.recipe(model__dehazer="first", steps=2), "second", quiet=True).model
    tiny.assert_same_weights(second.dehazer, first.dehazer)
    third = train(tiny.recipe(model={"start": "second"}, steps=1), "third", quiet=True).model
    tiny.assert_same_weights(third.dehazer, first.dehazer)

    for changes in ({"panel": "dim.panel"}, {"dehazer": "none"}):
        assert sources(tiny.recipe(model={"start": "second"} | changes)).restorer.dehazer is None
    again = task(tiny.recipe(model=DEHAZER | {"start": "second"})).model
    assert again.network is None and len(again.stages) == 1
    tiny.assert_same_weights(again.dehazer, first.dehazer)


def test_a_dehazer_behind_a_panel_is_refused():
    with pytest.raises(UDCError, match="by itself"):
        sources(tiny.recipe(model=DEHAZER | {"panel": "dim.panel"}))


@pytest.mark.parametrize("raw_share", [0, 1])
def test_keep_white_makes_the_target_white_where_the_capture_is_saturated(raw_share):
    def pair(keep_white):
        table = {"panels": ["glaring"], "frame": [48, 64], "vary": False, "raw_share": raw_share}
        recipe = tiny.recipe(pairs=None, simulated=[table | {"keep_white": keep_white}])
        objects = {"glaring": tiny.panel(torch.full((1, 1, 1), 50.0))}
        return sources(recipe, objects).training().sources[0].pairs(0)[0]

    assert pair(False).hq.median() < 0.8 and pair(True).hq.median() > 0.99


def test_kept_flare_adds_that_share_of_what_lies_above_white():
    def truth(share):
        table = {"panels": ["wide"], "frame": [48, 64], "lights_share": 1, "kept_flare": share}
        objects = {"wide": tiny.panel(torch.full((1, 15, 15), 1 / 225))}
        source = sources(tiny.recipe(pairs=None, simulated=[table]), objects).training().sources[0]
        return source.pairs(0)[0].hq

    none, some, more = truth(0), truth(0.1), truth(0.2)
    unclipped = more < 1
    assert (more - none)[unclipped].max() > 0.01
    torch.testing.assert_close((more - none)[unclipped], 2 * (some - none)[unclipped])


def test_kept_wider_leaves_the_network_no_change_of_brightness_to_learn():
    def mean_correction(**changes):
        recipe = tiny.recipe(pairs=None, **changes)
        frame = sources(recipe).training().sources[0].frame(0)
        return (frame.target - frame.prepared[1:]).mean().abs()

    assert mean_correction(simulated__0__kept_wider=16) < 0.01 < 0.05 < mean_correction()


def test_a_clipped_loss_forgives_only_what_is_above_a_white_target():
    objective = ImageLoss([])

    def loss(output, target, clipped=True):
        images = (torch.full((1, 3, 4, 4), level) for level in (output, target))
        return objective(Loss(l1=1, clipped=clipped), *images).item()

    assert (loss(1.5, 1.0), loss(1.5, 1.0, False)) == (0, 0.5)
    assert (loss(0.5, 1.0), loss(1.5, 0.5)) == (0.5, 1)
