"""The zoo's command, on a table of tiny recipes and a package of its own."""

import shutil
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.training import tiny
from tools.zoo import scores, stored_outputs, table
from tools.zoo.__main__ import app
from tools.zoo.jobs import minutes_for, plan_jobs
from tools.zoo.parcels import read_parcel, write_parcel
from tools.zoo.recogniser.task import FILE, accuracy_on_held_out
from tools.zoo.shelf import Caps, Shelf
from tools.zoo_index import write_index
from udclib import UDCError, list_pretrained, load_pretrained, restore
from udclib.training import load_recipe
from udclib.training.inputs import Inputs
from udclib.training.processes import Processes
from udclib.training.run_folder import RunFolder
from udclib.training.running import run_recipe
from udclib.training.tasks import make_task
from udclib.zoo import Card, index
from udclib.zoo.recognition.network import Recogniser

CPU = torch.device("cpu")
COMMON = "minutes = 1\nbatch = 2\ncrop = 32\n[[pairs]]\npath = 'pairs'\n"
RECIPES = {
    "haze": "[model]\nnetwork = 'dehazer'\nconfig = { width = 2 }",
    "small": """[[validation.pairs]]
        path = 'pairs'
        [optimizer]
        rate = 0.003
        [model]
        network = 'dreudc'
        config = { width = 4, depths = [1, 0, 0, 0, 0, 0], conditioned = false }
        residual = true
        stages = ['runs/haze']""",
}


def zoo(*arguments):
    app([str(argument) for argument in arguments], standalone_mode=False)


def shelf_in(place, scratch):
    shutil.rmtree(scratch, ignore_errors=True)
    return Shelf(Path(place), Path(scratch), Caps())


@pytest.fixture
def tiny_zoo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parents[2])  # for the jobs' processes
    tiny.write_data(tmp_path / "data")
    Path("data/photos.csv").write_text("source,licence,credit\nGenerated,CC0,nobody\n")
    for name, text in RECIPES.items():
        Path(f"{name}.toml").write_text(COMMON + text)
    monkeypatch.setattr(table, "RECIPES", tmp_path)
    monkeypatch.setattr(index, "ZOO_FOLDER", tmp_path / "package")
    monkeypatch.setattr(stored_outputs, "FOLDER", tmp_path / "outputs")
    write_index({})

    def new_scene(data, model):
        pair = tiny.pair(7)
        yield pair.lq, restore(pair.lq, model), pair.hq

    monkeypatch.setitem(scores.MEASURES, "a new scene", new_scene)
    small = table.Entry(Card("Tiny", "CC0"), ["a new scene"])
    with patch.dict(table.TABLE, haze=table.Entry(inside="small"), small=small, clear=True):
        yield


@pytest.mark.slow
def test_the_round_trip(tiny_zoo, capsys):
    """Pack, unpack elsewhere, a leg, copy back, another leg, accept."""
    zoo("pack", "packed", "--data", "data", "--file-mb", 0.02)
    shutil.copytree("packed", "rented/packed")
    zoo("unpack", "rented/packed", "rented/data")
    # Steps end these legs, so that no result depends on the machine's speed.
    leg = "--minutes", 30, "--set", "steps=15", "--file-mb", 0.01, "--device", "cpu"
    zoo("train", "rented/weights", "--data", "rented/data", *leg)
    sizes = [file.stat().st_size for file in Path("rented/weights").iterdir()]
    assert 1 < len(sizes) <= 8 and max(sizes) <= 10_000

    for copy in ("weights", "first"):
        shutil.copytree("rented/weights", copy)
    shutil.rmtree("rented")
    zoo("train", "weights", "small", "--data", "data", *leg)
    before, after = shelf_in("first", "a"), shelf_in("weights", "b")
    assert [after.records[name].legs for name in ("haze", "small")] == [1, 2]
    assert after.records["small"].psnr > before.records["small"].psnr
    assert after.held_stages() == {"haze": 1}
    trained = load_pretrained(after.trained("small"))
    tiny.assert_same_weights(trained.dehazer, load_pretrained(before.trained("haze")).dehazer)

    zoo("accept", "weights", "--data", "data")
    zoo("accept", "first", "--data", "data")
    said = capsys.readouterr().out
    assert said.index("packaged the new") < said.index("kept the old")
    packaged = load_pretrained("small")
    tiny.assert_same_weights(packaged, trained)
    (score,) = packaged.card.scores
    assert packaged.card.summary == "Tiny" and score.psnr > score.input_psnr
    torch.testing.assert_close(
        stored_outputs.load("small"), stored_outputs.compute(packaged), rtol=1e-3, atol=1e-3
    )
    continued = plan_jobs(["haze", "small"], shelf_in("none", "c"), False, False, {})
    assert [job.recipe.model.start for job in continued] == ["runs/haze", "runs/small"]


def test_what_cannot_work_is_refused_before_any_training(tiny_zoo):
    leg = "--data", "data", "--minutes", 1
    with pytest.raises(UDCError, match="needs haze"):
        zoo("train", "weights", "small", *leg)
    with pytest.raises(UDCError, match="not in the table"):
        zoo("train", "weights", "large", *leg)
    with pytest.raises(UDCError, match="over the caps"):
        zoo("train", "weights", *leg, "--max-files", 1, "--file-mb", 0.001)
    with pytest.raises(UDCError, match="no weights"):
        zoo("accept", "weights", "--data", "data")
    assert not Path("weights").exists()


def test_weights_with_stricter_terms_than_their_card_are_not_accepted(tiny_zoo):
    model = load_pretrained("data/dim.panel")
    model.card = Card(terms="Non-commercial research.")
    model.save("runs/small")
    with pytest.raises(UDCError, match="non-commercial"):
        zoo("accept", "runs", "--data", "data")


@pytest.mark.parametrize("fresh", [False, True])
def test_the_real_table_fits_the_default_caps_and_builds(fresh, tmp_path):
    assert {name for name, entry in table.TABLE.items() if entry.card} >= set(list_pretrained())
    shelf = Shelf(tmp_path / "weights", tmp_path, Caps(8, 16, 30))
    done = set()
    for job in plan_jobs(list(table.TABLE), shelf, fresh, True, {}):
        assert done >= set(job.needs), "the table lists an entry before one that it needs"
        done.add(job.name)
        if set(job.needs) <= set(job.weights):
            task = make_task(job.timed(1), Inputs(objects=job.objects(shelf)), CPU)
            assert any(parameter.requires_grad for parameter in task.network.parameters())


def test_jobs_share_the_time_so_that_the_last_ends_with_the_leg(monkeypatch):
    for name, share in (("stage", 1), ("behind", 3), ("apart", 2)):
        monkeypatch.setitem(table.TABLE, name, table.Entry(share=share))
    needs = {"stage": (), "behind": ("stage",), "apart": ()}
    jobs = [SimpleNamespace(name=name, needs=each) for name, each in needs.items()]
    assert [minutes_for(job, jobs, 1, 12) for job in jobs] == [2, 6, 4]
    assert [minutes_for(job, jobs, 8, 12) for job in jobs[::2]] == [3, 12]


@given(st.binary(max_size=400), st.integers(40, 600))
def test_a_parcel_comes_back_whole_from_parts_of_any_size(tmp_path_factory, content, size):
    root = tmp_path_factory.mktemp("parcel")
    for text in (b"older", content):
        (root / "a").write_bytes(text)
        parts = write_parcel(root / "sent", "x", root, [root / "a"], size)
    assert set((root / "sent").iterdir()) == set(parts)
    assert max(part.stat().st_size for part in parts) <= size
    assert read_parcel(root / "sent", "x", root / "out")
    assert (root / "out/a").read_bytes() == content


def test_a_half_copied_edition_gives_way_to_the_last_whole_one(tmp_path):
    file, sent, home = tmp_path / "a", tmp_path / "sent", tmp_path / "home"
    file.write_text("first")
    write_parcel(sent, "x", tmp_path, [file], 60)
    shutil.copytree(sent, home)
    file.write_text("second")
    parts = write_parcel(sent, "x", tmp_path, [file], 60)
    shutil.move(parts[0], home)
    read_parcel(home, "x", tmp_path / "out")
    assert (tmp_path / "out/a").read_text() == "first"
    with pytest.raises(UDCError, match="only 1 of the 2 parts"):
        read_parcel(sent, "x", tmp_path / "out")
    parts[0].write_bytes(bytes(60))
    with pytest.raises(UDCError, match="Cannot unpack"):
        read_parcel(sent, "x", tmp_path / "out")


@pytest.mark.slow
def test_the_recogniser_trains_on_the_one_loop(real_data, tmp_path):
    changes = {"steps": 3, "batch": 3, "model.config.pool": 64, "model.dehazer": "dreudc-blind"}
    recipe = load_recipe(table.RECIPES / "recogniser.toml", changes)
    folder, inputs = RunFolder(tmp_path), Inputs(real_data)
    _, history = run_recipe(recipe, inputs, folder, Processes(CPU), time.monotonic(), quiet=True)
    assert history[-1].step == 3 and 0 < history[-1].loss < 5
    assert "real, clean photos" in accuracy_on_held_out(
        Recogniser.load(tmp_path / FILE), real_data, 2
    )
