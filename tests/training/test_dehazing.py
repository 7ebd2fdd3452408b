"""Training the learned stages, and training behind them."""

import pytest
import torch

from tests.training import tiny
from tests.training.test_data import sources, task
from udclib import UDCError
from udclib.isp import Domain
from udclib.panels.inverse.dehazer import Dehazer
from udclib.panels.inverse.flare import FlareRemover
from udclib.training import Loss, train
from udclib.training.losses import ImageLoss
from udclib.zoo import Restorer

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


def test_behind_a_dehazer_the_network_has_no_change_of_brightness_to_learn():
    def mean_correction(**changes):
        frame = sources(tiny.recipe(pairs=None, **changes), objects).training().sources[0].frame(0)
        return (frame.target - frame.prepared[1:].clamp(0, 1)).mean().abs()

    objects = {"hazeless": Restorer(None, Domain("rgb", "linear"), Dehazer(2))}
    assert mean_correction(model__dehazer="hazeless") < mean_correction() / 4


def test_the_dehazer_learns_from_thumbnails_of_whole_frames():
    changes = {"pairs": None, "simulated__0__frame": [200, 400], "crop": 192}
    dehazing = task(tiny.recipe(model=DEHAZER, simulated__0__pool=1, **changes))
    whole = dehazing.sources.training().sources[0].frame(0).prepared
    assert (dehazing.batches(0, 1)(0)[0].mean() - whole.mean()).abs() < 1e-3


def test_a_flare_stage_learns_and_goes_in_front_of_a_dehazer():
    table = {"panels": ["random"], "frame": [64, 64], "lights_share": 1, "frames": 4}
    model = {"network": "flare", "config": {"widths": [4, 4, 4, 4]}}
    data = {"pairs": None, "simulated": [table], "validation": {"simulated": [table]}}
    result = train(
        tiny.recipe(model=model, steps=60, crop=48, optimizer__rate=5e-3, **data), "flare"
    )
    assert result.best.psnr > result.history[0].psnr + 0.2
    both = train(tiny.recipe(model=DEHAZER | {"stages": ["flare"]}, steps=1), "both").model
    assert [type(stage) for stage in both.stages] == [FlareRemover, Dehazer]
    tiny.assert_same_weights(both.stages[0], result.model.stages[0])


def test_dazzling_lamps_give_nearly_every_frame_flare_to_learn_from():
    table = {"panels": ["random"], "frame": [128, 128], "dazzle_share": 1, "exposure": [-2, -2]}
    model = {"network": "flare", "config": {"widths": [4, 4, 4, 4]}}
    (source,) = sources(tiny.recipe(model=model, pairs=None, simulated=[table])).training().sources
    frames = map(source.frame, range(20))
    assert sum(frame.psnr(frame.prepared) < 30 for frame in frames) >= 17


def test_a_clipped_loss_forgives_only_what_is_above_a_white_target():
    objective = ImageLoss([])

    def loss(output, target, clipped=True):
        images = (torch.full((1, 3, 4, 4), level) for level in (output, target))
        return objective(Loss(l1=1, clipped=clipped), *images).item()

    assert (loss(1.5, 1.0), loss(1.5, 1.0, False)) == (0, 0.5)
    assert (loss(0.5, 1.0), loss(1.5, 0.5)) == (0.5, 1)
