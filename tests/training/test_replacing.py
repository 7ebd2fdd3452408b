"""No run loses a model, its licence terms or its own work."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

from tests.training import tiny
from tests.training.test_data import task
from tests.training.test_loop import VALIDATION, before_step, interrupt
from udclib import UDCError
from udclib.cli import main
from udclib.panels import Dehazer
from udclib.training import loop, train
from udclib.training.run_folder import RunFolder
from udclib.zoo import Card, Restorer, Source, load_pretrained

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_an_interrupted_overwrite_keeps_the_old_model_and_resumes(monkeypatch):
    train(tiny.recipe(steps=2), "run")
    old, recipe = contents("run"), tiny.recipe(seed=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_step(patch, 3, interrupt)
        train(recipe, "run", overwrite=True)
    assert contents("run") == old
    train(recipe, "run", resume=True)
    tiny.assert_same_weights(load_pretrained("run"), train(recipe, "whole").model)
    assert not Path("run/candidate").exists()
    assert RunFolder(Path("run")).load()[1].recipe == recipe


@pytest.mark.parametrize("validation", [None, VALIDATION])
def test_a_worse_model_never_replaces_its_own_start(validation):
    good = tiny.recipe(steps=20, simulated=None, optimizer__rate=0.01, validation=validation)
    train(good, "run")
    old = contents("run")
    harmful = {"model": {"start": "./run/", "panel": "dim.panel"}, "steps": 1}
    result = train(good, "run", overrides=harmful, overwrite=True)
    assert contents("run") == old and result.folder == Path("run/candidate")
    assert load_pretrained(result.folder).panel is not None

    helpful = {"model": {"start": "run"}, "optimizer.rate": 0.001, "steps": 8}
    assert train(good, "run", overrides=helpful, overwrite=True).folder == Path("run")
    assert contents("run") != old


def test_overwriting_leaves_the_users_other_files_alone():
    mine = [Path("run", name, "mine.txt") for name in ("training", "candidate")]
    for file in mine:
        file.parent.mkdir(parents=True)
        file.write_text("kept")
    with pytest.raises(UDCError, match="Move it"):
        train(tiny.recipe(steps=1), "run", overwrite=True)
    mine[1].parent.rename("moved")
    train(tiny.recipe(steps=1), "run", overwrite=True)
    assert mine[0].read_text() == "kept" and Path("run/training/state.safetensors").exists()


@pytest.mark.parametrize("moment", [(loop.Run, "begin"), (Restorer, "save")])
def test_a_run_that_is_killed_before_its_first_save_just_starts(moment, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*moment, lambda *_, **__: interrupt(None))
        train(tiny.recipe(steps=2), "run")
    Path("run/.0123.partial").write_bytes(b"cut short")
    resumed = train(tiny.recipe(steps=2), "run", resume=True).model
    tiny.assert_same_weights(load_pretrained("run"), resumed)


def test_an_output_that_cannot_be_written_is_refused_first():
    with pytest.raises(UDCError, match="Cannot write"):
        train(tiny.recipe(pairs__0__path="missing"), "tiny.toml/run")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_loaded_state_does_not_keep_its_file_mapped():
    """Windows would refuse to replace it at the next save."""
    train(tiny.recipe(steps=1), "run")
    tensors, _ = RunFolder(Path("run")).load()
    assert tensors and str(Path("run").resolve()) not in Path("/proc/self/maps").read_text()


def test_a_callers_own_accelerator_is_left_alone():
    try:
        accelerator = Accelerator(cpu=True, mixed_precision="bf16")
        assert train(tiny.recipe(steps=1), "run").best.step == 1
        assert accelerator.mixed_precision == "bf16"
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


def test_every_checkpoint_that_gives_a_part_gives_its_terms():
    def holder(model, terms):
        model.card = Card("Its own summary", terms, (Source(terms, terms),), notices=(terms,))
        return model

    encoder = task(tiny.recipe(model=tiny.ENCODER)).model
    haze = Restorer(None, encoder.domain, Dehazer(2))
    objects = {"encoder": holder(encoder, "A"), "haze": holder(haze, "B")}
    changes = {"model__encoder": "encoder", "model__stages": ["haze"]}
    card = task(tiny.recipe(model__config__conditioned=True, **changes), objects).model.card
    assert card == Card("", "A\nB", (Source("A", "A"), Source("B", "B")), notices=("A", "B"))


def test_a_state_of_format_1_goes_on_without_removed_keys_and_is_stored_as_format_2(monkeypatch):
    run = shutil.copytree(RELEASED / "run-simulated", Path("run").resolve())
    monkeypatch.chdir(RELEASED)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_step(patch, 5, interrupt)
        train("run-simulated.toml", run, data=RELEASED, resume=True)
    header = json.loads((run / "training/history.json").read_text())
    assert header["format_version"] == 2 and "shrink" not in header["recipe"]["simulated"][0]
    assert header["recipe"]["optimizer"]["schedule"] == "cosine"  # the default when it began
    assert train("run-simulated.toml", run, data=RELEASED, resume=True).history[-1].step == 6


def test_the_command_trains_and_continues_a_network_of_ones_own(monkeypatch):
    Path("mine.py").write_text("from torch import nn\ndef build(): return nn.Conv2d(3, 3, 1)")
    monkeypatch.syspath_prepend(".")
    for line in (
        "-o first --set model=",
        "-o second --set model={start='first'} --set optimizer.rate=1e-6",
    ):
        with pytest.raises(SystemExit, match="0"):
            main(["train", "tiny.toml", "--steps=2", "--network=mine:build", *line.split()])
    first, second = (load_pretrained(name, network="mine:build") for name in ("first", "second"))
    tiny.assert_same_weights(first, second, 1e-4)
    assert not torch.equal(first.network.weight, second.network.weight)
