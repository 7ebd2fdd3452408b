"""Several methods at once: one table, one figure, and no score lost."""

import csv
import math
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data, transform

import udclib
from tests.zoo import tiny
from udclib import UDCError, isp
from udclib.cli import main
from udclib.datasets import Pair
from udclib.evaluation import Comparison, Evaluation, ImageScores, WriteError, evaluate, figure, run
from udclib.zoo import Restorer


def command(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(["evaluate", *map(str, arguments)])
    return exit.value.code


def test_each_method_scores_as_it_does_alone_on_the_pairs_that_all_have(make_pairs):
    pairs, outputs = make_pairs("a", "b", "c")
    (outputs / "b.png").unlink()
    methods = {"theirs": outputs, "ours": tiny.phone(), "linear": tiny.pseudo_raw()}
    result = udclib.evaluate(methods, pairs)
    for name, method in methods.items():
        assert result[name].images == evaluate(method, pairs, only=["a", "c"]).images
    assert result["theirs"].seconds is None and result["ours"].seconds > 0
    assert str(result).count("left out of every mean: b") == 1
    twins = evaluate([tiny.phone(), tiny.phone()], pairs, only="a")
    assert [one.method for one in twins] == ["DREUDC", "DREUDC (2)"]


@pytest.mark.parametrize("gains", [None, (2.0, 1.0, 1.4)])
def test_raw_pairs_are_developed_one_way_for_all_models(gains):
    other = Restorer(tiny.dreudc(), isp.Domain("raw", "srgb", "RGGB", (1.3, 1, 1.2)), residual=True)
    models = [tiny.phone(), tiny.raw_to_raw(), other.eval()]
    for model in models:
        model.network.zero_head()
    scene = torch.from_numpy(data.coffee()[:48, :64]).permute(2, 0, 1)[None] / 255 * 0.4 + 0.2
    truth = isp.PAPER_DOMAIN.capture(scene)[0]
    pairs = [Pair("a", truth * 0.8, truth, "GBRG", gains)]
    result = evaluate(models, pairs, metrics="psnr")
    assert "developed to srgb" in result[0].protocol
    assert [one.mean for one in result] == [pytest.approx(result[0].input_mean, abs=0.05)] * 3
    assert evaluate(models[1], pairs, metrics="psnr", develop=True).mean == result[1].mean


def test_the_best_of_each_metric_is_bold_and_names_stay_text():
    def method(name, psnr, lpips, **more):
        scores = ImageScores("a", {"psnr": 20.0, "lpips": 0.5}, {"psnr": psnr, "lpips": lpips})
        return Evaluation(name, "standard", (scores,), **more)

    ours = method("=ours_1", 30.004, 0.2, parameters=12_345, macs=2 * 10**9, seconds=0.0042)
    result = Comparison((ours, method("tie", 29.996, 0.3), method("*soft*", 25, 0.1, notices="!")))
    assert result.paper_table("markdown").splitlines()[2:6] == [
        "| Input | 20.00 | 0.5000 | - | - | - |",
        r"| =ours\_1 | **30.00** | 0.2000 | 0.012 | 2.00 | 0.0042 |",
        "| tie | **30.00** | 0.3000 | - | - | - |",
        r"| \*soft\* | 25.00 | **0.1000** | - | - | - |",
    ]
    assert r"{*}soft{*} & 25.00 & \textbf{0.1000} & - & - & - \\" in result.paper_table("latex")
    rows = list(csv.reader(result.paper_table("csv").splitlines()))
    assert rows[2][:3] == ["'=ours_1", "30.00", "0.2000"] and rows[3][3] == ""
    assert "Protocol standard" in rows[1][-1] and "Notice on *soft*: !" in str(result)


def test_the_command_writes_every_table_and_a_figure_of_the_same_crops(
    make_pairs, tmp_path, monkeypatch, capsys
):
    pairs, outputs = make_pairs("a", "$\\b", size=(120, 160))
    monkeypatch.chdir(tmp_path)
    options = ["--name", "Theirs $\\x$", "--name", "Copy", "--csv", "all.csv", "--figure", "f.png"]
    for table in "t.md", "t.tex", "t.csv", "markdown":
        options += ["--table", table]
    assert command(outputs, pairs / "LQ", pairs, *options, "--crop", 30, 20, 40, 40) == 0
    assert capsys.readouterr().out == (tmp_path / "t.md").read_text("utf-8")
    assert r"\textbf{34.15}" in (tmp_path / "t.tex").read_text("utf-8")
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text("utf-8-sig").splitlines()))
    assert [row["method"] for row in rows] == ["Theirs $\\x$"] * 2 + ["Copy"] * 2

    # The last four columns of the second row show the crop, darker by 20, 5, 20 and 0 levels.
    drawn = np.array(Image.open("f.png").convert("RGB"), float)
    truth = np.array(Image.open(pairs / "HQ/a.png"), float)[20:60, 30:70]
    bottom = drawn.shape[0] - 45
    for place, error in enumerate([0, 20, 5, 20], 1):
        left = drawn.shape[1] - 330 * place
        cell = drawn[bottom - 320 : bottom, left : left + 320][4::8, 4::8]
        assert np.abs(cell - (truth - error)).mean() < 0.5


def test_the_figure_picks_the_place_that_lost_its_detail_within_what_is_scored():
    truth = np.random.default_rng(0).integers(0, 200, (320, 400, 3), np.uint8)
    capture = truth // 2
    capture[200:264, 40:104], capture[24:56, 300:332] = 50, 50
    assert figure.cut_row([capture, truth], None, None).box == (40, 200, 64, 64)
    upper = np.zeros((320, 400), bool)
    upper[:100] = True
    left, top, *_ = figure.cut_row([capture, truth], None, upper).box
    assert 268 <= left <= 300 and top <= 24


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"csv": "pairs/HQ/a.png/scores.csv"}, "Cannot write"),
        ({"html": "pairs"}, "is a folder"),
        ({"table": "pairs/HQ/a.png/t.md"}, "Cannot write"),
        ({"table": "t.txt"}, r"\.md, \.tex or \.csv"),
        ({"table": "t.csv", "csv": "./t.csv"}, "different names"),
        ({"figure": "f.gif"}, r"\.png, \.pdf or \.svg"),
        ({"figure": "outputs/a.png", "overwrite": True}, "own image"),
        ({"figure": "f.png"}, r"pip install 'udclib\[plot\]'"),
        ({"crop": (0, 0, 8, 8)}, "--figure"),
    ],
)
def test_outputs_are_checked_before_any_work(options, cause, make_pairs, tmp_path, monkeypatch):
    pairs, outputs = make_pairs("a")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    monkeypatch.delattr(run, "open_method")
    with pytest.raises(UDCError, match=cause):
        evaluate(outputs, pairs, **options)


def test_a_write_that_fails_late_loses_no_score_and_no_other_file(
    make_pairs, tmp_path, monkeypatch, capsys
):
    pairs, outputs = make_pairs("a")
    gone, open_method = tmp_path / "gone", run.open_method

    def after_the_check(*arguments):
        gone.touch()
        return open_method(*arguments)

    monkeypatch.setattr(run, "open_method", after_the_check)
    assert command(outputs, pairs, "--csv", gone / "s.csv", "--html", tmp_path / "r.html") == 1
    printed = capsys.readouterr()
    assert "34.15" in printed.out and "Cannot write" in printed.err
    assert (tmp_path / "r.html").exists()
    gone.unlink()
    with pytest.raises(WriteError) as failure:
        evaluate(outputs, pairs, csv=gone / "s.csv")
    assert round(failure.value.result.mean["psnr"], 2) == 34.15


def test_near_lamps_scores_the_zone_with_its_own_gain_and_leaves_out_unlit_pairs():
    truth = torch.full((3, 140, 300), 0.8)
    capture = torch.full((3, 140, 300), 0.1)
    capture[:, 6:135, 6:135] = 0.4
    capture[:, 70, 70] = truth[:, 70, 70] = 1
    pairs = [Pair("lit", capture, truth), Pair("dark", capture / 2, truth)]
    same = torch.nn.Identity()
    result = evaluate(same, pairs, near_lamps=True, metrics="psnr")
    assert result.mean["psnr"] == pytest.approx(-20 * math.log10(0.4), abs=1e-3)
    assert "near lamps" in result.protocol and result.notices[0].endswith("mean: dark")
    assert evaluate(same, pairs, near_lamps=True, match_gain=True).mean["psnr"] > 60
    with pytest.raises(UDCError, match="No capture has a lamp"):
        evaluate(same, pairs[1:], near_lamps=True)


def test_a_reference_from_another_camera_is_registered_and_exposed_alike(tmp_path):
    scene = data.coffee() / 255
    view = transform.SimilarityTransform(scale=1.1, rotation=0.03, translation=(30, 10))
    images = {"HQ": 0.7 * transform.warp(scene, view, output_shape=(300, 440), order=3)}
    images["LQ"] = 0.8 * scene[:320, :480] + 0.1
    images["outputs"] = scene[:320, :480]
    for folder, image in images.items():
        (tmp_path / folder).mkdir()
        Image.fromarray(np.uint8(image.clip(0, 1) * 255 + 0.5)).save(tmp_path / folder / "a.png")
    with pytest.raises(UDCError, match="size"):
        evaluate(tmp_path / "outputs", tmp_path)
    result = evaluate(tmp_path / "outputs", tmp_path, register=True, match_gain=True)
    assert result.mean["psnr"] > 32 and result.input_mean["psnr"] < 28
    assert "registered" in result.protocol


NETWORKS = """
from torch import nn

def wide():
    return nn.Conv2d(3, 3, 3, padding=1)

def same():
    return nn.Identity()
"""


def test_the_command_builds_only_the_networks_that_the_user_names(
    make_pairs, tmp_path, monkeypatch, capsys
):
    pairs, _ = make_pairs("a")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "compared_networks.py").write_text(NETWORKS)
    mine = Restorer(torch.nn.Conv2d(3, 3, 3, padding=1), isp.Domain("rgb")).eval()
    mine.save("mine")
    shutil.copytree("mine", "again")
    tiny.phone().save("ours")
    assert command("mine", pairs) == 1 and "--network" in capsys.readouterr().err

    expected = f"{evaluate(mine, pairs).mean['psnr']:.2f}"
    assert command("ours", "mine", "again", pairs, "--network", "compared_networks:wide") == 0
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert rows[2][0] == "ours" and rows[3:5] == [["mine", expected], ["again", expected]]
    assert command(pairs, "--network", "compared_networks:same") == 0
    assert capsys.readouterr().out.splitlines()[2].split()[:2] == [
        "compared_networks:same",
        "22.11",
    ]


def test_a_raw_reference_is_registered_in_rgb():
    scene = torch.from_numpy(data.coffee()).permute(2, 0, 1)[None] / 255
    views = scene[..., :200, :300], scene[..., 6:206, 10:310]  # even, so both demosaic alike
    pairs = [Pair("a", *(isp.PAPER_DOMAIN.capture(view)[0] for view in views), "GBRG")]
    model = tiny.raw_to_raw()
    model.network.zero_head()
    assert evaluate(model, pairs, develop=True).mean["psnr"] < 20
    result = evaluate(model, pairs, register=True)
    assert result.mean["psnr"] > 30 and "developed to srgb" in result.protocol
