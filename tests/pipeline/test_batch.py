import threading

import numpy as np
import pytest
from PIL import Image
from torch import nn

from udclib import UDCError, io, restore, restore_files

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
    assert all(word in caplog.text for word in ("truncated", "is empty", "no such file"))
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
