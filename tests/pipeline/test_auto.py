"""What follows from the automatic choice. Recognition itself is tested with the zoo."""

import numpy as np
import pytest
import torch
from PIL import Image

from tests.zoo import tiny
from udclib import io, isp, restore, restore_files
from udclib.pipeline import engine
from udclib.zoo import recognition


@pytest.fixture
def finds(monkeypatch):
    def arrange(name, model=None):
        seen = []
        monkeypatch.setattr(recognition, "recognise", lambda rgb: seen.append(rgb) or name)
        monkeypatch.setattr(engine, "_zoo_model", lambda asked, _: {name: model}[asked])
        return seen

    return arrange


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_a_file_with_no_panel_is_copied(photo, finds, tmp_path, caplog, suffix):
    finds(None)
    source, output = tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix.upper()}"
    Image.fromarray(photo).save(source)
    np.testing.assert_allclose(restore(source, output=output) * 255, Image.open(source), atol=1e-3)
    assert output.read_bytes() == source.read_bytes()
    assert "found no panel" in caplog.text and "udclib models" in caplog.text


@pytest.mark.parametrize("suffix", ["jpg", "bmp"])
def test_no_panel_into_another_format_keeps_the_pixels(photo, finds, tmp_path, suffix):
    finds(None)
    Image.fromarray(photo).save(tmp_path / f"in.{suffix}")
    restore(tmp_path / f"in.{suffix}", output=tmp_path / "out.png")
    written = Image.open(tmp_path / "out.png")
    assert written.format == "PNG"
    assert np.array_equal(written, Image.open(tmp_path / f"in.{suffix}"))


def test_arrays_with_no_panel_come_back_as_exact_copies(photo, finds):
    finds(None)
    doubles = photo / 257
    tensor = torch.from_numpy(doubles).permute(2, 0, 1)
    for image in (photo, doubles, Image.fromarray(photo), tensor):
        restored = restore(image)
        assert type(restored) is type(image) and np.array_equal(restored, image)
        assert not np.shares_memory(np.asarray(restored), np.asarray(image))


def test_a_raw_with_no_panel_is_only_developed(photo, finds, caplog):
    finds(None)
    mosaic = isp.inverse_paper_isp(io.to_tensor(photo / np.float32(255)))
    expected = io.from_tensor(isp.paper_isp(mosaic))
    np.testing.assert_allclose(restore(io.from_tensor(mosaic), cfa="GBRG"), expected, atol=1e-5)
    raw = io.from_array(io.from_tensor(mosaic), cfa="GBRG", white_balance=(2.2, 1, 1.3))
    np.testing.assert_allclose(restore(raw), raw.develop(), atol=1e-5)
    assert "only developed" in caplog.text


@pytest.mark.parametrize(("name", "words"), [("dreudc-blind", "not know"), ("x", "known panel")])
def test_the_choice_is_used_and_told(photo, phone, finds, caplog, name, words):
    finds(name, phone)
    assert np.array_equal(restore(photo), restore(photo, phone))
    assert words in caplog.text and f"using {name}" in caplog.text


def test_a_linear_capture_saved_as_jpeg_is_judged_and_restored_as_stored(photo, finds, tmp_path):
    model, path = tiny.pseudo_raw(), tmp_path / "in.jpg"
    seen = finds("linear", model)
    Image.fromarray(photo).save(path)
    assert np.array_equal(restore(path), restore(path, model, encoding="linear"))
    np.testing.assert_allclose(io.from_tensor(seen[0]) * 255, Image.open(path), atol=1e-3)
    assert not np.array_equal(restore(path, encoding="srgb"), restore(path))


@pytest.mark.parametrize(
    ("found", "encoding"), [("dreudc-poled", "linear"), ("dreudc-blind", "srgb"), (None, "srgb")]
)
def test_a_named_model_judges_a_jpeg_as_auto_does(photo, finds, tmp_path, found, encoding):
    model, path = tiny.pseudo_raw(), tmp_path / "in.jpg"
    finds(found, model if encoding == "linear" else tiny.phone())
    Image.fromarray(photo).save(path)
    assert np.array_equal(restore(path, model), restore(path, model, encoding=encoding))


@pytest.mark.slow
def test_naming_the_model_that_auto_picks_gives_the_same_picture(real_data, tmp_path):
    path = tmp_path / "pipes.jpg"
    Image.open(real_data / "pairs/poled/LQ/pipes.png").save(path, quality=95)
    assert np.array_equal(restore(path), restore(path, "dreudc-poled"))


@pytest.mark.parametrize("found", [None, "x"])
def test_private_tags_are_stripped_from_restored_and_copied_photos(
    photo, phone, finds, tmp_path, found
):
    finds(found, phone)
    exif, source = Image.Exif(), tmp_path / "in.jpg"
    exif[271], exif.get_ifd(0x8825)[1] = "Maker", "N"
    Image.fromarray(photo).save(source, exif=exif)
    restore(source, output=tmp_path / "kept.jpg")
    assert Image.open(tmp_path / "kept.jpg").getexif().get_ifd(0x8825)
    restore(source, output=tmp_path / "one.jpg", strip_private=True)
    restore_files(source, tmp_path / "batch.jpg", strip_private=True)
    results = [Image.open(tmp_path / name) for name in ("one.jpg", "batch.jpg")]
    for result in (*results, restore(Image.open(source), strip_private=True)):
        assert result.getexif()[271] == "Maker" and not result.getexif().get_ifd(0x8825)
        assert np.array_equal(result, Image.open(source)) == (found is None)
