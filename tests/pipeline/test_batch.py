import threading

import numpy as np
import pytest
from PIL import Image
from torch import nn

from udclib import UDCError, io, restore, restore_files
from udclib.cli import main
from udclib.pipeline import engine
from udclib.zoo import as_restorer, recognition

SAME = nn.Identity()


@pytest.fixture
def save(photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith(".dng"):
                mosaic = photo[..., 1] / np.float32(255)
                io.write_dng(name, mosaic, io.RawImage(mosaic, "RGGB", (2, 1, 1.5)))
            else:
                Image.fromarray(photo).save(name)

    return save


def targets(report):
    return {source.as_posix(): target.as_posix() for source, target in report.written.items()}


def test_bad_files_are_named_and_the_rest_restored(save, phone, tmp_path, caplog):
    save("in/good 写真.png", "in/cut.jpg", "in/z.png")
    folder = tmp_path / "in"
    (folder / "cut.jpg").write_bytes((folder / "cut.jpg").read_bytes()[:900])
    (folder / "empty.png").touch()
    (folder / "notes.txt").write_text("not an image")
    report = restore_files(["in", "gone.png"], "out", phone)
    assert {path.name for path in report.failed} == {"cut.jpg", "empty.png", "gone.png"}
    assert report.summary() == "2 restored, 1 skipped, 3 failed"
    assert all(
        word in caplog.text for word in ("notes.txt", "truncated", "is empty", "no such file")
    )
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"good 写真.png", "z.png"}
    written = io.read_image("out/z.png").pixels
    np.testing.assert_allclose(written, restore("in/z.png", phone), atol=0.51 / 255)


def test_colliding_names_get_distinct_outputs(save):
    save("in/a.jpg", "in/a.dng", "in/b.dng", "in/B.png", "x/c.png", "y/c.png", "z/y/c.png")
    assert targets(restore_files(["in", "x", "y", "z/y", "in/a.jpg"], "out", SAME)) == {
        "in/a.jpg": "out/a.jpg",
        "in/a.dng": "out/a.png",
        "in/b.dng": "out/b_dng.png",
        "in/B.png": "out/B_png.png",
        "x/c.png": "out/c_x.png",
        "y/c.png": "out/c_y.png",
        "z/y/c.png": "out/c_y_2.png",
    }


def test_a_rerun_refuses_skips_or_overwrites(save, tmp_path):
    save("in/a.png", "in/b.png")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a.png").write_bytes(b"mine")
    report = restore_files("in", "out", SAME)
    assert (len(report.written), len(report.failed)) == (1, 1)
    report = restore_files("in", "out", SAME, skip_existing=True)
    assert (len(report.skipped), report.failed, report.written) == (2, {}, {})
    assert (tmp_path / "out/a.png").read_bytes() == b"mine"
    assert len(restore_files("in", "out", SAME, overwrite=True).written) == 2


def test_inputs_are_never_overwritten(save, phone, tmp_path):
    save("in/a.png", "in/b.png")
    before = (tmp_path / "in/a.png").read_bytes()
    with pytest.raises(UDCError, match="input folder"):
        restore_files("in", "in/../in", phone, overwrite=True)
    report = restore_files(["in/a.png", "in/b.png"], "in", phone, overwrite=True)
    assert len(report.failed) == 2 and (tmp_path / "in/a.png").read_bytes() == before


def test_subfolders_are_mirrored_and_earlier_results_left_out(save):
    save("in/a.png", "in/day/a.png")
    for _ in range(2):
        report = restore_files("in", "in/out", SAME, recursive=True, format="JPG", overwrite=True)
        assert targets(report) == {"in/a.png": "in/out/a.jpg", "in/day/a.png": "in/out/day/a.jpg"}


def test_one_file_goes_to_a_file_or_a_folder(save):
    save("a.dng")
    for output, target in [("b.dng", "b.dng"), ("new", "new/a.png"), ("v1.0/", "v1.0/a.png")]:
        assert targets(restore_files("a.dng", output, SAME)) == {"a.dng": target}


def test_shards_cover_every_file_once(save):
    save(*(f"in/{number}.png" for number in range(5)))
    reports = [restore_files("in", "out", SAME, shard=(index, 3)) for index in range(3)]
    assert [(len(r.written), len(r.failed)) for r in reports] == [(2, 0), (2, 0), (1, 0)]


@pytest.mark.parametrize(
    ("inputs", "output", "options", "message"),
    [
        ("in", "one.png", {}, "must be a folder"),
        ("in", "out", {"format": "gif"}, "suffix"),
        ("in/a.png", "b.png", {"format": "jpg"}, "contradicts"),
        (".", "out", {}, "--recursive"),
        ("in", "out", {"overwrite": True, "skip_existing": True}, "Choose one"),
    ],
)
def test_mistakes_stop_before_any_work(save, inputs, output, options, message):
    save("in/a.png")
    with pytest.raises(UDCError, match=message):
        restore_files(inputs, output, SAME, **options)


def test_reading_and_writing_overlap_with_the_network(save, monkeypatch):
    save("in/1.png", "in/2.png", "in/3.png")
    meeting, calls = threading.Barrier(3, timeout=20), []

    def meet_on_call(number, function):
        def wrapper(*arguments, **options):
            calls.append(function)
            if calls.count(function) == number:
                meeting.wait()
            return function(*arguments, **options)

        return wrapper

    model = nn.Identity()
    model.forward = meet_on_call(2, model.forward)
    monkeypatch.setattr(io, "read_image", meet_on_call(3, io.read_image))
    monkeypatch.setattr(io, "write_image", meet_on_call(1, io.write_image))
    assert len(restore_files("in", "out", model).written) == 3


@pytest.mark.parametrize("has_notes", [True, False])
def test_the_result_of_another_input_with_the_same_name_is_not_skipped(
    save, photo, phone, has_notes, tmp_path, monkeypatch
):
    save("day1/IMG_1.png", "day2/IMG_1.png")
    # With notes, even a second shot of the same scene is told apart.
    Image.fromarray(photo ^ 1 if has_notes else photo[::-1]).save("day2/IMG_1.png")
    restore_files("day1", "out", phone)
    first = (tmp_path / "out/IMG_1.png").read_bytes()
    if not has_notes:
        monkeypatch.setenv("UDCLIB_CACHE", "day1/IMG_1.png/cannot be made")
    report = restore_files("day2", "out", phone, skip_existing=True)
    assert targets(report) == {"day2/IMG_1.png": "out/IMG_1_day2.png"}
    for day in ("day1", "day2"):
        assert restore_files(day, "out", phone, skip_existing=True).summary() == "1 skipped"
    report = restore_files("day2/IMG_1.png", "out/IMG_1.png", phone, skip_existing=True)
    assert "another input" in str(report.failed)
    assert (tmp_path / "out/IMG_1.png").read_bytes() == first


def test_copies_are_not_counted_as_restored(save, phone, monkeypatch):
    save("in/a.png", "in/b.png", "in/c.dng")
    choices, steps = iter(["x", None, None]), []
    monkeypatch.setattr(recognition, "recognise", lambda _: next(choices))
    monkeypatch.setattr(engine, "_zoo_model", lambda *_: phone)
    report = restore_files(["in", "gone.png"], "out", progress=steps.append)
    assert report.summary() == "1 restored, 2 unchanged, 1 failed" and len(report.written) == 3
    assert list(report.models.values()) == ["x", None, None] and sum(steps) == pytest.approx(4)


def test_one_camera_gets_one_choice(save, monkeypatch):
    save(*(f"in/{number}.png" for number in range(14)))
    monkeypatch.setattr(recognition, "recognise_together", lambda seen: f"of {len(list(seen))}")
    monkeypatch.setattr(engine, "_zoo_model", lambda *_: as_restorer(SAME))
    report = restore_files("in", "out", same_camera=True)
    assert set(report.models.values()) == {"of 12"} and len(report.restored) == 14


def test_an_output_that_cannot_be_written_is_refused_before_the_model_runs(save):
    save("in/a.png")
    model = nn.Identity()
    model.forward = lambda _: pytest.fail("The model ran.")
    with pytest.raises(UDCError, match="Cannot write"):
        restore_files("in", "in/a.png/out", model)
    for name in ("in/a.png/b.png", "x" * 300 + ".png"):
        with pytest.raises(UDCError, match="Cannot write"):
            restore("in/a.png", model, output=name)


def test_the_command_takes_a_network_of_ones_own_and_a_strength(save, photo, tmp_path):
    save("a.png")
    (tmp_path / "my_zero.py").write_text("from torch import nn\nbuild = lambda: nn.Threshold(2, 0)")
    as_restorer(nn.Threshold(2, 0)).save("model")
    with pytest.raises(SystemExit, match="0"):
        main(["restore", "a.png", "-m", "model", "--network", "my_zero:build", "--strength", "0.5"])
    np.testing.assert_allclose(Image.open("a-restored.png"), photo / 2, atol=0.51)
