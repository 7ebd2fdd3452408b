"""Files that were written by release 0.1.0 open, and compute what they did then.

Never write these files again: a new format version gets a folder of its own.
"""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.released import cases
from udclib import load_pretrained
from udclib.training import train

STORED = Path(__file__).with_name("0.1.0")
OUTPUTS = load_file(STORED / "outputs.safetensors")


def assert_as_released(found, name, tolerance=2e-4):
    torch.testing.assert_close(found, OUTPUTS[name], rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", cases.CHECKPOINTS)
def test_a_stored_model_gives_the_same_output(name):
    assert_as_released(cases.restored(STORED / name), name)


@pytest.mark.parametrize("name", cases.CHECKPOINTS)
def test_it_gives_the_same_output_once_saved_again(name, tmp_path):
    load_pretrained(STORED / name).save(tmp_path / "again")
    assert_as_released(cases.restored(tmp_path / "again"), name)


def test_a_stored_panel_degrades_as_it_did():
    assert_as_released(cases.exposed(STORED / "measured.panel"), "exposed")


@pytest.mark.parametrize("name", ["run", "run-simulated", "run-dehazer"])
def test_an_interrupted_run_goes_on(name, tmp_path, monkeypatch):
    """Each was stopped at step 2 of 6."""
    monkeypatch.chdir(STORED)
    run = shutil.copytree(STORED / name, tmp_path / name)
    result = train(f"{name}.toml", run, data=STORED, resume=True, device="cpu")
    assert [checkpoint.step for checkpoint in result.history] == [0, 2, 4, 6]
    if name == "run":  # real pairs: the simulator may change what the others see
        assert_as_released(cases.restored(run), "run, finished", 1e-3)
