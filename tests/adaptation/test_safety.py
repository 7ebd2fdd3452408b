"""No adaptation loses a model, its licence terms or its own work."""

import copy
from dataclasses import replace
from pathlib import Path

import pytest

from tests.adaptation.test_adapt import NOISY
from tests.panels.rig import pairs_through, scene, write_folder
from tests.training.test_loop import before_step, interrupt
from tests.training.test_replacing import contents
from tests.training.tiny import Gain, assert_same_weights, save
from tests.zoo import tiny
from udclib import UDCError, adapt, calibrate, load_pretrained
from udclib.adaptation.flare import plan_flare
from udclib.adaptation.plan import plan_training
from udclib.adaptation.starts import for_encoding
from udclib.cli import main
from udclib.panels import Dehazer
from udclib.panels.inverse.flare import FlareRemover
from udclib.training import load_recipe
from udclib.training.initialisation import start_as_correction
from udclib.training.run_folder import FORMAT_VERSION, Checkpoint, Header, RunFolder
from udclib.zoo import STAGES, Card

PAIRS = pairs_through(NOISY)


@pytest.fixture(scope="module")
def calibration():
    """It makes results too dark, which a network learns to mend in a few steps."""
    found = calibrate(PAIRS, encoding="linear")
    return replace(found, panel=replace(found.panel, core=1.3 * found.panel.core))


@pytest.fixture(autouse=True)
def quick(calibration, tmp_path, monkeypatch):
    """One calibration for all, and a budget in steps, which no machine's speed changes."""

    def plan(*arguments):
        recipe, objects = plan_training(*arguments)
        optimizer = replace(recipe.optimizer, rate=1e-3)
        changes = {"minutes": None, "steps": 6, "checkpoints": 2, "crop": 64, "simulated": ()}
        return replace(recipe, **changes, optimizer=optimizer), objects

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("udclib.adaptation.run.plan_training", plan)
    monkeypatch.setattr("udclib.adaptation.run.calibrate", lambda *_, **__: calibration)
    monkeypatch.setattr(type(calibration), "draw", lambda *_, **__: None)


def restricted():
    start = tiny.rgb_on_raw()
    start_as_correction(start.network)
    start.card = Card(terms="Research only")
    return start


def test_an_interrupted_run_leaves_no_model_keeps_the_terms_and_goes_on(monkeypatch, caplog):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_step(patch, 4, interrupt)
        adapt(PAIRS, "out", start=restricted())
    assert not contents("out")
    assert load_pretrained("out/candidate").card.sources[0].terms == "Research only"
    with pytest.raises(UDCError, match="unfinished run with other"):
        adapt(PAIRS, "out", start=tiny.phone())

    resumed = adapt(PAIRS, "out", start=restricted())
    assert "Resuming at step 3" in caplog.text and resumed.steps == 6
    assert_same_weights(load_pretrained("out"), adapt(PAIRS, "whole", start=restricted()).model)
    assert load_pretrained("out").card.sources[0].terms == "Research only"
    assert not Path("out/candidate").exists()


def test_the_whole_plan_is_the_same_run_once_it_has_been_stored(calibration):
    """The plan has integers where a stored recipe is read back with floats."""
    recipe, _ = plan_training(calibration, restricted(), [], 1, on_gpu=False)
    folder = RunFolder(Path("out"))
    folder.save({}, Header(FORMAT_VERSION, recipe, recipe.batch, (Checkpoint(0, 0.0, 0.0),)))
    stored = folder.load()[1]
    assert recipe.simulated and folder.continued(stored, recipe, recipe.batch) == recipe
    with pytest.raises(UDCError, match="other settings: simulated"):
        folder.continued(stored, replace(recipe, simulated=()), recipe.batch)


def test_a_model_adapted_onto_itself_only_gets_better(monkeypatch):
    first = adapt(PAIRS, "out", start=restricted())
    old = contents("out")
    assert first.psnr > first.precompensation_psnr
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_step(patch, 0, interrupt)
        adapt(PAIRS, "out", start="out", overwrite=True)
    assert contents("out") == old
    assert_same_weights(load_pretrained("out/candidate"), first.model)  # not from a zeroed head

    second = adapt(PAIRS, "out", start="out", resume=True)
    assert second.psnr > first.psnr and second.model.card.sources == first.model.card.sources
    old = contents("out")
    idle = adapt(PAIRS, "out", start="out", overwrite=True, minutes=0.001)
    assert contents("out") == old and idle.psnr == pytest.approx(second.psnr, abs=1e-3)


def test_a_stage_that_is_tied_to_no_panel_stays_in_front(monkeypatch):
    monkeypatch.setitem(STAGES, "gain", Gain)
    start = tiny.phone().with_stages([Gain(), Dehazer(2)])
    untouched = copy.deepcopy(start)
    adapt(PAIRS, "out", start=start, minutes=0.001)
    model = load_pretrained("out")
    assert isinstance(model.stages[0], Gain) and model.dehazer is None and model.panel is not None
    assert_same_weights(start, untouched)


def test_the_flare_stage_is_tuned_first_and_that_resumes_too(monkeypatch, caplog):
    def plan(*arguments):
        changes = {"minutes": None, "steps": 4, "checkpoints": 2, "validation": None, "crop": 64}
        return load_recipe(plan_flare(*arguments), changes | {"simulated.0.frame": [96, 96]})

    monkeypatch.setattr("udclib.adaptation.flare.plan_flare", plan)
    start = restricted().with_stages(tiny.seeded(lambda: FlareRemover((4, 4, 4, 4))))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_step(patch, 3, interrupt)
        adapt(PAIRS, "out", start=start)
    adapt(PAIRS, "out", start=start)
    model = load_pretrained("out")
    assert "Resuming at step 2" in caplog.text and "Research only" in model.card.terms
    assert model.stages[0].head.weight.any() and not start.stages[0].head.weight.any()
    assert not for_encoding(start, "reinhard").stages


def test_the_command_starts_from_nothing_and_prints_one_held_out_score(capsys):
    write_folder(Path("pairs"), PAIRS)
    with pytest.raises(SystemExit, match="0"):
        main(["adapt", "pairs", "-o", "out", "--start", "none"])
    said = capsys.readouterr().out
    assert said.count("held-out") == 1 and "Encoding: linear" in said
    assert load_pretrained("out").card.sources == ()
    with pytest.raises(SystemExit, match="1"):
        main(["adapt", "pairs", "-o", "other", "--minutes", "-5"])
    assert "not -5." in capsys.readouterr().err


def test_the_output_and_the_photos_are_checked_before_the_pairs_are_read():
    save(scene(0)[0], Path("photos/good.png"))
    Path("photos/bad.jpg").write_bytes(b"\xff\xd8\xff not a photo")
    with pytest.raises(UDCError, match=r"bad\.jpg"):
        adapt("missing", "out", photos="photos", start=tiny.phone())
    assert not Path("out").exists()
    with pytest.raises(UDCError, match="Cannot write"):
        adapt("missing", "photos/good.png/out", start=tiny.phone())
