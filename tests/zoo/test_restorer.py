"""Stages, what a network declares, and how a checkpoint keeps them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tests.zoo import tiny
from udclib import UDCError, io, isp, load_pretrained, restore
from udclib.isp import PAPER_DOMAIN, Domain
from udclib.kernels import strip_budget
from udclib.models import DREUDC, NetworkSpec
from udclib.panels import Dehazer, Precompensation
from udclib.pipeline.running import Runner
from udclib.zoo import STAGES, Restorer

RELEASED = Path(__file__).parents[1] / "released/0.1.0"


class Lift(nn.Module):
    @dataclass(frozen=True)
    class Config:
        level: float = 0.0

    def __init__(self, level=0.0):
        super().__init__()
        self.config, self.gain = self.Config(level), nn.Parameter(torch.ones(()))

    def forward(self, light):
        return self.gain * light + self.config.level


class Declared(nn.Module):
    def __init__(self, function, **spec):
        super().__init__()
        self.function, self.spec, self.seen = function, NetworkSpec(**spec), []

    def forward(self, x):
        self.seen.append(x)
        return self.function(x)


def kinds(model):
    names = {kind: name for name, kind in STAGES.items()}
    return [names[type(stage)] for stage in model.stages]


def test_stages_run_in_order_in_linear_light():
    double = Lift()
    double.gain.data.fill_(2)
    model = Restorer(None, Domain("rgb", "srgb"), [Lift(0.1), double])
    light = torch.full((1, 3, 4, 4), 0.2)
    torch.testing.assert_close(model(isp.encode(light, "srgb")), isp.encode(light * 3, "srgb"))
    other = model.with_stages([double, Lift(0.1)])
    torch.testing.assert_close(other(light, encoding="linear"), isp.encode(light * 2.5, "srgb"))


def test_a_listed_stage_is_stored_and_any_other_refused(tmp_path, monkeypatch):
    stages = [Lift(0.01), Precompensation(tiny.panel(), Dehazer(2))]
    model = Restorer(tiny.dreudc(), PAPER_DOMAIN, stages, residual=True).eval()
    model.stages[0].gain.fill_(0.9)
    with pytest.raises(UDCError, match="STAGES"):
        model.save(tmp_path)
    monkeypatch.setitem(STAGES, "lift", Lift)
    model.save(tmp_path)
    loaded, x = load_pretrained(tmp_path), tiny.model_input(model)
    assert kinds(loaded) == ["lift", "patterns", "dehazer", "core"]
    torch.testing.assert_close(loaded(x), model(x))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("raw-to-raw", []),
        ("with-dehazer", ["dehazer"]),
        ("raw-with-panel", ["patterns", "veil", "core"]),
        ("with-panel-and-dehazer", ["patterns", "dehazer", "core"]),
    ],
)
def test_version_1_becomes_a_list_of_stages(name, expected, tmp_path):
    model = load_pretrained(RELEASED / name)
    model.save(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert kinds(model) == [stage["name"] for stage in config["stages"]] == expected
    assert config["format_version"] == 2


@pytest.mark.parametrize("cfa", isp.CFAS)
def test_a_network_gets_the_sensors_own_samples_beside_the_base(cfa):
    network = Declared(lambda x: x[:, :3], input="rgb+raw")
    mosaic = tiny.model_input(tiny.phone(), (9, 12))
    model = Restorer(network, PAPER_DOMAIN, Lift(0.1))
    restored = restore(mosaic, model, cfa=cfa)
    torch.testing.assert_close(
        restored, restore(mosaic, Restorer(None, PAPER_DOMAIN, Lift(0.1)), cfa=cfa)
    )
    expected = isp.convert_cfa(mosaic, cfa, "GBRG")
    assert torch.equal(network.seen[0][:, 3:, : expected.shape[2]], expected)


def test_a_declared_network_gets_padding_strips_and_progress():
    layers = tiny.seeded(
        lambda: nn.Sequential(
            nn.Conv2d(3, 12, 5, 2, 2), nn.PixelShuffle(2), nn.Conv2d(3, 3, 3, 1, 1)
        )
    )
    network, steps = Declared(layers, multiple=2, reach=4), []
    x = tiny.model_input(tiny.guided(), (71, 9))
    with strip_budget(1):
        found = restore(x, network, progress=steps.append)
    torch.testing.assert_close(
        found, layers(isp.mirror_pad(x, 0, 1, 0, 1))[..., :71, :9].clamp(0, 1)
    )
    assert max(strip.shape[2] for strip in network.seen) <= 24
    assert len(steps) > 3 and sum(steps) == pytest.approx(1)


def test_a_subclass_works_as_ours_does():
    class Mine(DREUDC):
        pass

    ours, steps = tiny.dreudc(depths=(1, 1, 0, 0, 0, 1)).eval(), []
    mine = Mine(**vars(ours.config)).eval()
    mine.load_state_dict(ours.state_dict())
    x = tiny.model_input(tiny.phone())
    with torch.no_grad():
        Runner(Restorer(mine, PAPER_DOMAIN), torch.device("cpu"), advance=steps.append)(x)
    assert len(steps) > 3 and sum(steps) == pytest.approx(1)
    mosaic = io.from_tensor(x)
    np.testing.assert_allclose(restore(mosaic, mine, cfa="RGGB"), restore(mosaic, ours, cfa="RGGB"))
