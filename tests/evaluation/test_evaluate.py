"""``evaluate`` and its command, on folders, models and raw pairs."""

import csv
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import udclib
from tests.zoo import tiny
from udclib import UDCError, io, isp
from udclib.cli import main
from udclib.datasets import Pair, open_pairs
from udclib.evaluation import Scorer, count_macs, count_parameters, evaluate
from udclib.models import DREUDC, SGSFormer
from udclib.zoo import Card


def decibels(levels):
    return pytest.approx(20 * math.log10(255 / levels), abs=1e-3)


def test_a_folder_of_outputs_is_scored_beside_the_input(make_pairs):
    pairs, outputs = make_pairs("a", "b.1")
    (outputs / "a.png").rename(outputs / "A.PNG")
    result = evaluate(outputs, pairs)
    assert (result.mean["psnr"], result.input_mean["psnr"]) == (decibels(5), decibels(20))
    assert len(result.images) == 2 and result.parameters is None and not result.notices
    assert "34.15" in str(result) and "standard: unrounded floats" in str(result)


def test_one_name_and_one_metric_need_no_list(make_pairs):
    result = evaluate(*make_pairs("ab", "a", "b")[::-1], only="ab", metrics="psnr")
    assert [image.name for image in result.images] == ["ab"] and list(result.mean) == ["psnr"]


def test_a_papers_table_keeps_names_as_text_and_states_its_protocol(make_pairs, capsys):
    pairs, outputs = make_pairs("a")
    result = replace(
        evaluate(outputs, pairs, metrics="psnr"), parameters=1_236_744, macs=449 * 10**8
    )
    assert result.paper_table("latex", "[my_net] & 5%").splitlines()[:6] == [
        r"\begin{tabular}{lrrrr}",
        r"Method & PSNR (dB) & Params (M) & GMACs & Time (s) \\",
        r"\hline",
        r"Input & 22.11 & - & - & - \\",
        r"{[}my\_net] \& 5\% & 34.15 & 1.24 & 44.90 & - \\",
        r"\end{tabular}",
    ]
    assert r"| a\|\<b> | 34.15 | 1.24 | 44.90 |" in result.paper_table("markdown", "a|<b>")
    with pytest.raises(SystemExit, match="0"):
        main(["evaluate", str(outputs), str(pairs), "--table", "latex"])
    assert "% Mean of 1 pair. Protocol standard" in capsys.readouterr().out


def test_pairs_without_an_output_are_named(make_pairs):
    pairs, outputs = make_pairs("a", "b")
    (outputs / "b.png").unlink()
    (notice,) = evaluate({"theirs": outputs}, pairs)[0].notices
    assert notice == "1 of 2 pairs have no output in theirs and are left out of every mean: b"
    Image.new("RGB", (9, 7)).save(outputs / "b.png")
    with pytest.raises(UDCError, match="is 9 x 7, but its ground truth is 64 x 48"):
        evaluate(outputs, pairs)


@pytest.mark.parametrize("build", [tiny.phone, tiny.pseudo_raw, tiny.raw_to_raw, tiny.panel_alone])
def test_a_model_scores_what_restore_returns(build, make_pairs):
    pairs, model = make_pairs("a")[0], build()
    restored = torch.from_numpy(udclib.restore(pairs / "LQ/a.png", model)).permute(2, 0, 1)
    expected = Scorer()(restored, open_pairs(pairs)[0].hq)
    assert evaluate(model, pairs).mean == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("cfa", ["GBRG", "RGGB", "GRBG"])
@pytest.mark.parametrize("gains", [None, (2.0, 1.0, 1.4)])
@pytest.mark.parametrize("build", [tiny.phone, tiny.raw_to_raw, tiny.rgb_on_raw])
def test_a_raw_model_that_changes_nothing_scores_as_its_input(build, gains, cfa):
    model = build()
    model.network.zero_head()
    truth = tiny.model_input(model, (33, 48))[0] * 0.8
    result = evaluate(model, [Pair("a", truth * 0.8, truth, cfa, gains)])
    assert result.mean == pytest.approx(result.input_mean, abs=0.02)
    assert ("four Bayer planes" in result.protocol) == (build is tiny.raw_to_raw)
    assert ("developed to" in result.protocol) == (build is not tiny.raw_to_raw)
    if build is tiny.raw_to_raw:
        planes = isp.pack(truth[None, :, :32])[0]
        assert result.mean == pytest.approx(Scorer()(planes * 0.8, planes), abs=1e-4)


def test_regions_and_masks_are_upright_and_intersect(make_pairs, tmp_path):
    pairs, outputs = make_pairs("a")
    pair = open_pairs(pairs)[0]
    spoiled = np.array(Image.open(outputs / "a.png"))
    spoiled[:, 40:], spoiled[30:] = 0, 0
    painted = np.zeros((48, 64), np.uint8)
    painted[:30] = 255
    (tmp_path / "masks").mkdir()
    # Orientation 6 is shown turned clockwise, where the first 30 rows are the last 30 columns.
    for orientation, turns, region in (1, 0, (4, 0, 36, 48)), (6, -1, (0, 4, 48, 36)):
        Image.fromarray(np.rot90(spoiled, turns)).save(outputs / "a.png")
        Image.fromarray(np.rot90(painted, turns)).save(tmp_path / "masks/a.png")
        turned = [replace(pair, orientation=orientation)]
        for mask in tmp_path / "masks", tmp_path / "masks/a.png":
            assert evaluate(outputs, turned, region=region, mask=mask).mean["psnr"] == decibels(5)
        assert evaluate(outputs, turned, region=region).mean["psnr"] < 25
    with pytest.raises(UDCError, match="beyond the image, which is 48 x 64"):
        evaluate(outputs, turned, region=(0, 0, 64, 48))


def test_the_command_writes_its_files_and_repeats_the_cards_notice(make_pairs, tmp_path, capsys):
    pairs, model = make_pairs("=1+1", "ü, b")[0], tiny.phone()
    model.card = Card(notices=("Two benchmark images were trained on.",))
    model.save(tmp_path / "model")
    table, page = tmp_path / "scores.csv", tmp_path / "report.html"
    command = ["evaluate", tmp_path / "model", pairs, "--protocol", "papers", "--match-gain"]
    command += ["--csv", table, "--html", page, "--region", 0, 0, 32, 32]

    def run(*more):
        with pytest.raises(SystemExit) as exit:
            main([*map(str, command), *more])
        return exit.value.code

    assert run() == 0
    printed = capsys.readouterr().out
    for fact in "were trained on", "SSIM range 2 (inflated)", "region 32 x 32", "GMACs", "gain":
        assert fact in printed and fact in page.read_text("utf-8")
    rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert [row["name"] for row in rows] == ["'=1+1", "ü, b"]
    assert f"{np.mean([float(row['psnr']) for row in rows]):.2f}" in printed

    assert run() == 1 and "--overwrite" in capsys.readouterr().err
    assert run("--overwrite", "--only", "=1+1") == 0
    assert len(table.read_text("utf-8-sig").splitlines()) == 2
    assert run("--overwrite", "--csv", str(pairs / "HQ/=1+1.png")) == 1
    assert io.read_image(pairs / "HQ/=1+1.png").pixels.shape == (48, 64, 3)


def test_a_benchmarks_layout_is_read(make_pairs, tmp_path):
    from scipy.io import savemat

    pairs, outputs = make_pairs("1", "2")
    for side, folder in ("display", "LQ"), ("gt", "HQ"):
        stack = np.stack([Image.open(pairs / folder / f"{n}.png") for n in (1, 2)])
        savemat(tmp_path / f"toled_test_{side}.mat", {f"test_{side}": stack})
    result = evaluate(outputs, open_pairs(tmp_path, "oled", subset="toled", split="test"))
    assert (result.mean["psnr"], result.input_mean["psnr"]) == (decibels(5), decibels(20))


def test_the_papers_networks_have_their_published_size():
    network = DREUDC()
    assert count_parameters(network) == 5_180_072 + 1_279_360
    assert count_macs(network) == pytest.approx(200e9, rel=0.03)
    assert count_macs(SGSFormer.small(), 256, 256) == pytest.approx(0.94e9, rel=0.03)
    assert count_macs(tiny.with_sensor()) > count_macs(tiny.phone())
    assert count_macs(torch.nn.Conv2d(3, 3, 5), 14, 24) == 10 * 20 * 3 * 3 * 25


@pytest.mark.parametrize(
    ("panel", "whole", "strip"), [("toled", 34.00, 34.21), ("poled", 32.55, 32.49)]
)
def test_ucmnets_published_outputs_get_their_known_scores(real_data, panel, whole, strip):
    outputs, pairs = real_data / "peer-results/ucmnet" / panel, real_data / "pairs" / panel
    for region, expected in (None, whole), ((1280, 0, 512, 1024), strip):
        result = evaluate(outputs, pairs, region=region, metrics=["psnr"])
        assert round(result.mean["psnr"], 2) == expected
