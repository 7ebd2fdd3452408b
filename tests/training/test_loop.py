import copy
import itertools
import json
import re
import socket
import subprocess
import sys
import time
import types
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.training import tiny
from udclib import UDCError, restore
from udclib.cli import main
from udclib.datasets import Pair
from udclib.training import loop, running, train
from udclib.training.learner import Learner
from udclib.zoo import Card, load_pretrained

VALIDATION = {"pairs": [{"path": "pairs", "only": ["scene0"]}]}
CONDITIONED = {
    "width": 4,
    "depths": [1, 0, 0, 0, 0, 0],
    "encoder_width": 4,
    "representation_dim": 8,
}
COMMAND = [sys.executable, "-m", "udclib", "train", "tiny.toml", "--device", "cpu"]


def before_step(monkeypatch, number, action):
    step = Learner.step

    def wrapped(self, batch, index, progress):
        return step(self, action(batch) if index == number else batch, index, progress)

    monkeypatch.setattr(Learner, "step", wrapped)


def interrupt(batch):
    raise KeyboardInterrupt


def test_a_run_learns_logs_and_writes_a_checkpoint():
    recipe = tiny.recipe(steps=30, simulated=None, optimizer__rate=0.01, validation=VALIDATION)
    random_state = torch.get_rng_state()
    with torch.no_grad():
        result = train(recipe, "run")
    assert torch.equal(torch.get_rng_state(), random_state)
    assert [checkpoint.step for checkpoint in result.history] == [0, 10, 20, 30]
    assert result.best.psnr > result.history[0].psnr + 3
    saved = load_pretrained("run")
    tiny.assert_same_weights(saved, result.model)
    restored = torch.from_numpy(restore("pairs/LQ/scene0.png", "run")).permute(2, 0, 1)
    error = (restored - tiny.pair(0).hq).square().mean()
    assert -10 * error.log10().item() == pytest.approx(result.best.psnr, abs=0.05)
    curve = EventAccumulator("run/training/tensorboard").Reload().Scalars("validation/psnr")
    assert [point.value for point in curve] == pytest.approx([c.psnr for c in result.history])


def test_the_best_weights_are_kept_not_the_last():
    image = tiny.scene(0)
    recipe = tiny.recipe(optimizer__rate=0.05, validation={"pairs": [{"path": "clean"}]})
    result = train(recipe, "run", objects={"clean": [Pair("clean", image, image)]})
    assert result.best.step == 0
    assert not result.model.network.head.weight.any()
    tiny.assert_same_weights(load_pretrained("run"), result.model)


@pytest.mark.parametrize(("precision", "muon"), [("fp32", True), ("bf16", False), ("fp16", True)])
def test_an_interrupted_run_resumes_to_the_same_weights(monkeypatch, precision, muon):
    losses = [{"l1": 1}, {"start": 0.5, "psnr": 0.1, "ssim": 1}]
    recipe = tiny.recipe(
        model__config=CONDITIONED, loss=losses, speed__precision=precision, optimizer__muon=muon
    )
    whole = train(recipe, "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_step(patch, 3, interrupt)
        train(recipe, "broken")
    resumed = train(recipe, "broken", resume=True)
    tiny.assert_same_weights(resumed.model, whole.model)
    assert [c.loss for c in resumed.history] == [c.loss for c in whole.history]
    assert whole.history[-1].loss < 0 < whole.history[1].loss  # the second [[loss]] took over


def test_nothing_is_overwritten_or_resumed_by_mistake():
    first = train(tiny.recipe(), "run", resume=True)
    with pytest.raises(UDCError, match="exists"):
        train(tiny.recipe(), "run")
    with pytest.raises(UDCError, match="exists"):
        train(tiny.recipe(), "photos", resume=True)
    with pytest.raises(UDCError, match="other settings: seed, batch x"):
        train(tiny.recipe(seed=1, batch=4), "run", resume=True)
    with pytest.raises(UDCError, match="too small"):
        train(tiny.recipe(crop=64), "run", overwrite=True)
    tiny.assert_same_weights(train(tiny.recipe(), "run", resume=True).model, first.model)


def test_a_damaged_or_newer_state_is_refused():
    train(tiny.recipe(steps=1), "run")
    path = Path("run/training/state.safetensors")
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["udclib"])
    save_file({"a": torch.ones(1)}, path, {"udclib": json.dumps(header)})
    with pytest.raises(UDCError, match="does not fit"):
        train(tiny.recipe(steps=1), "run", resume=True)
    save_file({}, path, {"udclib": json.dumps(header | {"format_version": 3})})
    with pytest.raises(UDCError, match="newer"):
        train(tiny.recipe(steps=1), "run", resume=True)
    path.write_bytes(b"\x80\x04pickle")
    with pytest.raises(UDCError, match="not a training state"):
        train(tiny.recipe(steps=1), "run", resume=True)


def test_a_nan_loss_stops_the_run_and_leaves_the_last_good_checkpoint(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_step(patch, 2, interrupt)
        train(tiny.recipe(), "good")
    before_step(monkeypatch, 3, lambda batch: (batch[0] * torch.nan, batch[1]))
    with pytest.raises(UDCError, match=r"NaN.*by step 4.*from step 2"):
        train(tiny.recipe(), "run")
    tiny.assert_same_weights(load_pretrained("run"), load_pretrained("good"))
    assert all(t.isfinite().all() for t in load_file("run/training/state.safetensors").values())


def test_accumulation_equals_a_larger_batch():
    large = train(tiny.recipe(batch=4), "large").model
    tiny.assert_same_weights(train(tiny.recipe(accumulate=2), "parts").model, large, 1e-5)


def test_the_saved_weights_are_the_moving_average():
    recipe = tiny.recipe(steps=1, optimizer__warmup=0)
    plain = train(recipe, "plain", overrides={"optimizer.average": 0}).model.network.head.weight
    assert plain.any()
    torch.testing.assert_close(train(recipe, "mean").model.network.head.weight, 0.9 * plain)


def test_a_budget_in_minutes_follows_the_clock(monkeypatch):
    ticks = itertools.count()
    for module in (loop, running):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: next(ticks)))
    last = train(tiny.recipe(steps=None, minutes=0.5), "run").history[-1]
    assert last.progress == 1 and last.step > 5
    assert 27 <= next(ticks) <= 32


def test_fine_tuning_changes_the_panel_and_leaves_its_start_alone():
    start = train(tiny.recipe(model__panel="dim.panel"), "start").model
    start.card = Card(summary="The old one", terms="Research only")
    before, brighter = copy.deepcopy(start), tiny.panel(torch.full((1, 1), 0.8))
    recipe = tiny.recipe(model={"start": "old", "panel": "new"}, optimizer__rate=1e-5)
    tuned = train(recipe, "tuned", objects={"old": start, "new": brighter}).model
    tiny.assert_same_weights(start, before)
    tiny.assert_same_weights(tuned, start, 1e-4)
    assert not torch.equal(tuned.network.head.weight, start.network.head.weight)
    assert tuned.residual and tuned.panel.core.max() == 0.8
    assert load_pretrained("tuned").card == Card(terms="Research only")
    kept = train(tiny.recipe(model={"start": "start"}, steps=1), "kept").model
    assert kept.panel.core.max() == 0.5


def test_two_stages_and_the_tsne_picture(capsys):
    panels = {"dim.panel": tiny.panel(noise=0.05), "soft": tiny.panel(torch.ones(5, 5) / 50)}
    stage1 = tiny.recipe(
        model=tiny.ENCODER,
        pairs=None,
        simulated__0__panels=list(panels),
        simulated__0__reuse=8,
        steps=100,
        batch=8,
        equalise=True,
        optimizer__rate=0.01,
    )
    result = train(stage1, "encoder", objects=panels)
    assert result.history[-1].loss < 0.5  # chance is 2

    stage2 = tiny.recipe(model__config__conditioned=True, model__encoder="encoder")
    tiny.assert_same_weights(train(stage2, "frozen").model.network.encoder, result.model.network)
    thawed = train(stage2, "thawed", overrides={"model.freeze_encoder": False}).model.network
    assert not torch.equal(thawed.encoder.layers[0].weight, result.model.network.layers[0].weight)

    for seed in range(2):
        noise = torch.rand(3, 48, 64, generator=torch.Generator().manual_seed(seed))
        tiny.save(noise, Path("_$noisy$", f"{seed}.png"))
    with pytest.raises(SystemExit) as stop:
        main(
            ["tsne", "frozen", "photos", "_$noisy$", "-o", "z.svg", "--crop", "32", "--count", "12"]
        )
    assert stop.value.code == 0
    assert float(re.search(r"([0-9.]+)%", capsys.readouterr().out)[1]) > 80  # chance is 48
    assert "_$noisy$" in Path("z.svg").read_text()


@pytest.mark.parametrize("config", [{"output": "raw"}, {"input": "rgb"}])
def test_the_other_input_and_output_settings(config):
    changes = {f"model__config__{key}": value for key, value in config.items()}
    model = train(tiny.recipe(steps=2, **changes), "run").model
    capture, target = tiny.pair(0).in_domain(model.domain)
    assert model(capture).shape == target.shape == capture.shape


def test_sgsformer_starts_as_the_identity_and_trains_from_the_command_line(capsys):
    config = "{widths=[4,4,4,4,4], heads=[1,1,1,1,1], caabs=[1,0,0,0], encoder_blocks=[1,0,0,0], "
    config += "latent_blocks=0, decoder_pairs=[1,0,0,0]}"
    settings = [f"model={{network='sgsformer', config={config}}}", "optimizer.warmup=0"]
    settings += ["simulated=", "validation.pairs=[{path='pairs', only=['scene0']}]"]
    with pytest.raises(SystemExit) as stop:
        main(["train", "tiny.toml", "--steps", "3", *(f"--set={s}" for s in settings)])
    assert stop.value.code == 0 and "step 3" in capsys.readouterr().out
    history = json.loads(Path("runs/tiny/training/history.json").read_text())["history"]
    untouched = -10 * (0.3 * tiny.scene(0)).square().mean().log10().item()
    assert history[0]["psnr"] == pytest.approx(untouched, abs=0.02)
    assert load_pretrained("runs/tiny").guided


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_weights():
    options = ["-o", "killed", "--steps", "150", "--set", "checkpoints=30"]
    history = Path("killed/training/history.json")
    with subprocess.Popen([*COMMAND, *options]) as process:
        while not history.exists() or len(json.loads(history.read_text())["history"]) < 3:
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert json.loads(history.read_text())["history"][-1]["step"] < 150
    recipe = tiny.recipe(steps=150, checkpoints=30)
    subprocess.run([*COMMAND, *options, "--resume"], check=True)
    tiny.assert_same_weights(load_pretrained("killed"), train(recipe, "whole", device="cpu").model)


def in_two_processes(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={port}", *arguments]
    return subprocess.run(launch, check=True, timeout=300, stdout=subprocess.PIPE, text=True).stdout


THREADS_AT_EXIT = """
import atexit, gc, pathlib
tasks = pathlib.Path("/proc/self/task")
atexit.register(lambda: print(*(name.read_text() for name in tasks.glob("*/comm"))))
gc.disable()
import udclib
udclib.train("tiny.toml", "two", device="cpu")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' names from /proc")
def test_no_thread_of_gloo_outlives_python():
    Path("script.py").write_text(THREADS_AT_EXIT)
    names = in_two_processes("script.py")
    assert "python" in names
    assert "gloo" not in names


@pytest.mark.slow
def test_two_processes_equal_one_with_the_doubled_batch():
    settings = ["--set=accumulate=2", "--set=validation.pairs=[{path='pairs'}]"]
    assert in_two_processes(*COMMAND[1:], "-o", "two", *settings).count("holds the model") == 1
    one = train(
        tiny.recipe(batch=8, validation={"pairs": [{"path": "pairs"}]}), "one", device="cpu"
    )
    tiny.assert_same_weights(load_pretrained("two"), one.model, 1e-5)
    last = json.loads(Path("two/training/history.json").read_text())["history"][-1]
    assert (last["loss"], last["psnr"]) == pytest.approx((one.best.loss, one.best.psnr), rel=1e-4)
    assert one.best.step == 6


@pytest.mark.slow
def test_compiled_blocks_train_to_the_same_weights():
    compiled = train(tiny.recipe(speed__compile=True), "compiled").model
    tiny.assert_same_weights(compiled, train(tiny.recipe(), "eager").model, 1e-4)


@pytest.mark.slow
def test_a_short_run_of_sgsformer_beats_precompensation_on_the_real_strip(real_data):
    start, end = train("sgsformer-small-toled", "run", data=real_data).history
    assert end.psnr > start.psnr + 0.05  # untrained, the network adds nothing to pre-compensation
