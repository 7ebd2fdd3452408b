"""A stage of one's own, trained and put in front; crops near spots; a new network's start."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.training import tiny
from tests.training.test_data import task
from tests.zoo import tiny as models
from udclib import UDCError, evaluate, load_pretrained
from udclib.blocks import MGFN
from udclib.panels import Dehazer
from udclib.training import train
from udclib.training.acceleration import compile_blocks
from udclib.training.data.frames import Frame
from udclib.training.data.simulated import SimulatedSource
from udclib.training.tasks import TASKS, StageTask
from udclib.zoo import STAGES


class SpotSource(SimulatedSource):
    def frame(self, number):
        light = torch.zeros(3, 96, 200)
        light[:, 5, 170] = 0.4
        return Frame(light, 2 * light, spots=np.array([[5, 170]]), near_spots=0.75)


class GainTask(StageTask):
    kind, source = tiny.Gain, SpotSource


@pytest.fixture
def gain_task(monkeypatch):
    monkeypatch.setitem(STAGES, "gain", tiny.Gain)
    monkeypatch.setitem(TASKS, "gain", GainTask)
    return tiny.recipe(model={"network": "gain"}, pairs=None, optimizer__rate=0.1, steps=30)


def test_crops_are_drawn_near_spots_and_hold_them_anywhere(gain_task):
    light, _ = task(replace(gain_task, batch=400)).batches(0, 1)(0)
    assert light.flatten(1).any(1).float().mean() == pytest.approx(0.75, abs=0.07)
    assert len(light[:, 0].nonzero()[:, 2].unique()) > 10


def test_a_new_stage_is_trained_continued_and_kept_in_front(gain_task):
    train(gain_task, "gain")
    (stage,) = load_pretrained("gain").stages
    assert stage.gain.item() == pytest.approx(2, abs=0.15)
    assert isinstance(task(tiny.recipe(model={"start": "gain"})), GainTask)

    def kinds(**model):
        stages = task(tiny.recipe(model=model), objects).model.stages
        return [type(each).__name__ for each in stages]

    objects = {"both": models.phone().with_stages([stage, Dehazer(2)])}
    assert kinds(network="dehazer", stages=["gain"]) == ["Gain", "Dehazer"]
    assert kinds(network="dehazer", start="both") == ["Gain", "Dehazer"]
    assert kinds(start="both", stages=["both:dehazer"]) == ["Dehazer"]
    assert kinds(start="both", stages=[]) == []
    behind_a_panel = kinds(start="both", panel="dim.panel")
    assert behind_a_panel[0] == "Gain" and "Dehazer" not in behind_a_panel[1:] != []
    for stages, message in ((["gain", "both"], "twice"), (["gain:dehazer"], "has no dehazer")):
        with pytest.raises(UDCError, match=message):
            kinds(start="both", stages=stages)


@pytest.mark.parametrize("kind", ["raw", "rgb", "rgb+raw", "sgsformer"])
def test_a_new_network_adds_nothing_and_its_head_sees_fine_detail(kind, monkeypatch):
    config = {"depths": [1] * 6, "conditioned": False, "input": kind}
    model = {"network": "dreudc", "config": config, "residual": True}
    if kind == "sgsformer":
        model = {"network": kind, "config": vars(models.sgsformer().config)}
    image, seen = models.seeded(lambda: 0.3 + 0.02 * torch.randn(1, 3, 64, 64)), []

    def detail_at_the_head():
        restorer = models.seeded(lambda: task(tiny.recipe(model=model)).model)
        restorer.network.head.register_forward_pre_hook(lambda _, maps: seen.append(maps[0]))
        torch.testing.assert_close(restorer(image), image)
        with torch.no_grad():  # less what a flat image gives, which is no detail
            restorer(torch.full_like(image, 0.3))
        return (seen[-2] - seen[-1]).std()

    ours = detail_at_the_head()
    monkeypatch.setattr("udclib.training.model.start_as_correction", lambda net: net.zero_head())
    assert ours > 4 * detail_at_the_head()


def test_a_frozen_part_of_ones_own_network_keeps_its_weights_and_statistics():
    frozen = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.BatchNorm2d(3))
    own = torch.nn.Sequential(frozen.requires_grad_(False), torch.nn.BatchNorm2d(3))
    trained = train(tiny.recipe(model={}, steps=2), "run", network=own).model.network
    tiny.assert_same_weights(trained[0], frozen)
    assert trained[1].bias.any() and trained[1].running_mean.any()


def test_a_plain_network_with_strides_is_validated_as_restore_runs_it():
    own = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 32, 32), torch.nn.ConvTranspose2d(4, 3, 32, 32))
    recipe = tiny.recipe(model={}, steps=1, validation={"pairs": [{"path": "pairs"}]})
    result = train(recipe, "run", network=own)  # the frames' 48 rows are no multiple of 32
    assert result.best.psnr == pytest.approx(evaluate(result.model, "pairs").mean["psnr"], abs=1e-3)


def test_a_stage_without_a_task_is_refused_by_name():
    with pytest.raises(UDCError, match="stage 'core' cannot be trained"):
        task(tiny.recipe(model={"network": "core"}))


def test_compiling_reaches_subclasses_and_networks_without_our_blocks(monkeypatch):
    class Mine(MGFN):
        pass

    compiled = []
    monkeypatch.setattr(torch.nn.Module, "compile", lambda self, **_: compiled.append(self))
    block, plain = Mine(4), torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1))
    compile_blocks(torch.nn.Sequential(plain, block))
    compile_blocks(plain)
    assert compiled == [block, plain]
