import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import udclib
from tests.zoo import tiny
from udclib import io
from udclib.cli import COMMANDS, main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny.phone().save("model")
    (tmp_path / "in").mkdir()
    for number in range(4):
        Image.new("RGB", (24, 16), (50 * number, 90, 120)).save(f"in/{number}.png")

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, "".join(capsys.readouterr())

    return run


def modules_after(line):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
        f"from udclib.cli import main; main({line.split()})"
    )
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_does_not_load_torch():
    assert not {"torch", "numpy"} & modules_after("--help")


@pytest.mark.slow
def test_restoring_loads_no_slow_library_that_it_does_not_use(run):
    slow = {"timm", "transformers", "huggingface_hub", "torch._dynamo", "sympy", "skimage"}
    assert not slow & modules_after("restore in/0.png -o out.png -m model")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"udclib {command}" in capsys.readouterr().out


def test_version(run):
    assert run("--version") == (0, f"{udclib.__version__}\n")


def test_a_users_error_is_one_message(run):
    status, text = run("restore in -o out -m nothing")
    assert status == 1 and text.startswith("Error: There is no model") and text.count("\n") == 1


def test_a_bad_file_fails_the_run_but_not_the_others(run, tmp_path):
    (tmp_path / "in/[bold]empty.png").touch()
    assert run("restore in -o out -m model") == (1, "4 restored, 1 failed.\n")


def test_ctrl_c_leaves_whole_files_and_a_rerun_goes_on(run, monkeypatch, tmp_path):
    from udclib.pipeline.engine import Engine

    def interrupted(engine, image, name, *rest, restore=Engine.restore):
        if name.endswith("2.png"):
            raise KeyboardInterrupt
        return restore(engine, image, name, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "restore", interrupted)
        assert run("restore in -o out -m model")[0] == 130
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["0.png", "1.png"]
    assert run("restore in -o out -m model --skip-existing") == (0, "2 restored, 2 skipped.\n")


def test_options_for_a_dump_reach_the_library(run):
    counts = np.random.default_rng(0).integers(64, 500, (16, 24), dtype="<u2")
    counts.tofile("dump.raw")
    options = "--size 24x16 --cfa rggb --bit-depth 10 --black-level 60,61,62,63"
    line = f"restore dump.raw -o out.png -m model {options} --white-balance 2,1,1.5 --gain 1.2"
    assert run(line) == (0, "Wrote out.png\n")
    levels = {"black_level": (60, 61, 62, 63), "white_level": 1023, "white_balance": (2, 1, 1.5)}
    expected = udclib.restore(counts, "model", cfa="RGGB", gain=1.2, **levels)
    np.testing.assert_allclose(io.read_image("out.png").pixels, expected, atol=1e-4)


@pytest.mark.slow
def test_torchrun_shares_the_files_and_a_failure_ends_no_other_process(run, tmp_path):
    (tmp_path / "in/0.png").write_bytes(b"")
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    line = f"{launch} -m udclib restore in -o out -m model"
    result = subprocess.run([sys.executable, *line.split()], capture_output=True, text=True)
    assert result.returncode and "0.png: The file is empty" in result.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["1.png", "2.png", "3.png"]


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        ("in/0.png", "in/0-restored.png"),
        ("in/0.png --format JPG", "in/0-restored.jpg"),
        ("in/", "in-restored/3.png"),
        ("in.png", "in.png-restored/3.png"),
    ],
)
def test_without_an_output_the_result_lands_beside_the_input(run, tmp_path, arguments, result):
    shutil.copytree("in", "in.png")
    status, text = run(f"restore {arguments} -m model")
    assert status == 0 and "-restored" in text and (tmp_path / result).is_file()
    assert run(f"restore {arguments} -m model")[0] == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("my selfie.jpg -o out.jpg", "no file my. Put a name with spaces in quotes"),
        ("in/0.png out.jpg", "-o before the output"),
        ("in/0.png in/1.png", "name a folder"),
    ],
)
def test_a_slip_on_the_command_line_is_named(run, arguments, words):
    status, text = run(f"restore {arguments} -m model")
    assert status == 1 and words in text


def test_export_says_that_it_takes_a_while_before_it_starts(run, monkeypatch, caplog):
    said = []
    monkeypatch.setattr("udclib.export.export_onnx", lambda *_, **__: said.append(caplog.text) or 0)
    assert run("export model -o model.onnx")[0] == 0 and "minute" in said[0]


def test_models_gives_each_a_line_and_a_named_one_its_card(run):
    status, text = run("models")
    listed = [line.split()[0] for line in text.split("\n\n")[0].splitlines()]
    assert status == 0 and listed == udclib.list_pretrained()
    assert "dreudc with" in run("models model")[1]


def test_the_demo_improves_its_capture_and_says_that_it_is_simulated(run):
    status, text = run("demo")
    assert status == 0 and "simulated" in text
    picture = io.read_image("udclib-demo.png").pixels
    assert picture.shape == (548, 1024, 3)
    before, after = map(float, re.findall(r"([\d.]+) dB", text))
    assert after > before + 3
    assert "udclib-demo-2.png" in run("demo")[1]
