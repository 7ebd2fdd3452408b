import dataclasses
import struct
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from tests.io.raw_files import psnr, scene
from udclib import UDCError, io
from udclib.io.icc import rgb_profile

SMOOTH = (scene(40, 56) * 600).astype(np.uint8)
TAGGED_SUFFIXES = [".jpg", ".png", ".tif", ".webp", ".heic"]


def random_samples(shape, dtype):
    values = np.random.default_rng(0).random(shape)
    return (values if np.dtype(dtype).kind == "f" else values * np.iinfo(dtype).max).astype(dtype)


def copy(source, target, **options):
    photo = io.read_image(source, **options)
    io.write_image(target, photo.pixels, photo, overwrite=True)
    return photo


def shown(path):
    """The picture as another program shows it."""
    if path.suffix == ".heic":
        return np.asarray(pillow_heif.open_heif(path)) / 255
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image)) / 255


@given(
    kind=st.sampled_from(
        [(".png", "u1"), (".png", "u2"), (".tif", "u1"), (".tif", "u2"), (".tif", "f4")]
    ),
    height=st.integers(1, 9),
    width=st.integers(1, 9),
    channels=st.integers(1, 4),
)
def test_write_then_read_is_exact(tmp_path_factory, kind, height, width, channels):
    path = tmp_path_factory.getbasetemp() / f"exact{kind[0]}"
    samples = random_samples((height, width, channels), kind[1])
    photo = io.from_array(samples, cfa="grey")
    io.write_image(path, photo.pixels, photo, overwrite=True)
    stored = (
        imagecodecs.png_decode(path.read_bytes()) if kind[0] == ".png" else tifffile.imread(path)
    )
    assert stored.dtype == samples.dtype and np.array_equal(stored.ravel(), samples.ravel())
    assert np.array_equal(io.read_image(path, cfa="grey").pixels, photo.pixels)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_every_level_survives_in_colour_and_in_grey(dtype):
    levels = np.arange(np.iinfo(dtype).max + 1, dtype=dtype).reshape(16, -1)
    for samples in (levels, np.dstack([levels] * 3)):
        photo = io.from_array(samples, cfa="grey")
        assert np.array_equal(io.to_array(photo.pixels, photo), samples)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA"])
def test_modes_that_pillow_writes(tmp_path, suffix, mode):
    image = Image.fromarray(random_samples((9, 11, 4), "u1"))
    image = image.convert("RGB").quantize(12) if mode == "P" else image.convert(mode)
    image.save(tmp_path / f"in{suffix}")
    copy(tmp_path / f"in{suffix}", tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as result:
        assert result.mode == {"1": "L", "P": "RGB"}.get(mode, mode)
        assert np.array_equal(result.convert("RGBA"), image.convert("RGBA"))


def test_a_transparent_palette_entry_becomes_alpha(tmp_path):
    image = Image.fromarray(SMOOTH).quantize(8)
    image.save(tmp_path / "a.png", transparency=2)
    assert np.array_equal(io.read_image(tmp_path / "a.png").alpha == 0, np.asarray(image) == 2)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "CMYK", {}),
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.jpg", "RGB", {"keep_rgb": True}),
        ("a.tif", "CMYK", {}),
        ("a.tif", "YCbCr", {"compression": "jpeg"}),
        ("a.tif", "RGB", {"compression": "tiff_lzw"}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.bmp", "RGB", {}),
    ],
)
def test_colour_models_and_codecs(tmp_path, name, mode, options):
    Image.fromarray(SMOOTH).convert(mode).save(tmp_path / name, **options)
    photo = io.read_image(tmp_path / name)
    assert photo.alpha is None and psnr(photo.pixels, SMOOTH / 255) > 38


def test_planar_and_premultiplied_tiffs(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", SMOOTH.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    )
    assert np.allclose(io.read_image(tmp_path / "a.tif").pixels, SMOOTH / 255)
    half = np.dstack([SMOOTH / 510, np.full((40, 56), 0.5)]).astype("f4")
    tifffile.imwrite(tmp_path / "a.tif", half, photometric="rgb", extrasamples=["assocalpha"])
    assert np.allclose(io.read_image(tmp_path / "a.tif").pixels, SMOOTH / 255)


@pytest.mark.parametrize("suffix", TAGGED_SUFFIXES)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    source, target = tmp_path / "in.jpg", tmp_path / f"out{suffix}"
    Image.fromarray(SMOOTH).save(source, exif=exif, quality=98)
    photo = copy(source, target)
    assert psnr(io.upright(photo.pixels, photo.orientation), shown(source)) > 55
    assert psnr(shown(target), shown(source)) > 38
    again = io.read_image(target)
    assert again.orientation == orientation and psnr(again.pixels, SMOOTH / 255) > 38


def exif_with_thumbnail():
    exif = Image.Exif()
    exif.endian = "<"
    exif.update({271: "Maker", 34665: {33434: 0.02, 37500: b"note"}, 34853: {1: "N"}})
    block = bytearray(exif.tobytes()[6:])
    link = 10 + 12 * block[8]
    block[link : link + 4] = struct.pack("<I", len(block))
    block += struct.pack("<HHHIIHHIII", 2, 513, 4, 1, len(block) + 30, 514, 4, 1, 9, 0)
    return b"Exif\0\0" + bytes(block) + b"THUMBNAIL"


@pytest.mark.parametrize("suffix", TAGGED_SUFFIXES)
def test_profile_exif_and_xmp_are_kept_but_not_the_thumbnail(tmp_path, suffix):
    icc, xmp, target = (
        rgb_profile(12),
        b"<x:xmpmeta>rating</x:xmpmeta>",
        tmp_path / f"b{suffix}",
    )
    Image.fromarray(SMOOTH).save(
        tmp_path / "a.jpg", exif=exif_with_thumbnail(), icc_profile=icc, xmp=xmp
    )
    copy(tmp_path / "a.jpg", target)
    assert b"THUMBNAIL" not in target.read_bytes()
    with (
        pillow_heif.open_heif(target).to_pillow()
        if suffix == ".heic"
        else Image.open(target) as image
    ):
        exif = image.getexif()
        assert image.info["icc_profile"] == icc and image.info["xmp"] == xmp
        assert exif[271] == "Maker" and exif.get_ifd(34853)[1] == "N"
        assert exif.get_ifd(34665) == {33434: 0.02, 37500: b"note"}
    again = io.read_image(target)
    assert (again.icc, again.xmp, again.encoding) == (icc, xmp, "srgb") and b"Maker" in again.exif


def test_a_motion_photos_pointers_are_dropped_and_its_tail_is_ignored(tmp_path):
    Image.fromarray(SMOOTH).save(tmp_path / "a.jpg", xmp=b"<Container:Directory/>", quality=95)
    with (tmp_path / "a.jpg").open("ab") as file:
        file.write(b"\0\0\0\x18ftypmp42" + bytes(500))
    photo = io.read_image(tmp_path / "a.jpg")
    assert photo.xmp is None and psnr(photo.pixels, SMOOTH / 255) > 40


def test_a_tag_of_the_wrong_type_costs_only_that_tag(tmp_path):
    entries = struct.pack("<HHI4sHHI4s", 274, 3, 1, b"\6", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + entries + bytes(4)
    Image.fromarray(SMOOTH).save(tmp_path / "a.jpg", exif=exif, dpi=(72, 72))
    copy(tmp_path / "a.jpg", tmp_path / "b.jpg")
    assert io.read_image(tmp_path / "b.jpg").orientation == 6


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_a_wrong_type_in_the_gps_directory_is_kept(tmp_path, suffix):
    first = struct.pack("<HHHIII", 1, 34853, 4, 1, 26, 0)
    details = struct.pack("<HHHI4sHHI4sI", 2, 1, 2, 2, b"N", 2, 2, 2, b"x", 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + first + details
    photo = dataclasses.replace(io.from_array(SMOOTH), exif=exif)
    io.write_image(tmp_path / f"a{suffix}", photo.pixels, photo)
    with Image.open(tmp_path / f"a{suffix}") as image:
        assert image.getexif().get_ifd(34853) == {1: "N", 2: "x"}


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
@pytest.mark.parametrize("pixels", [SMOOTH / 255, SMOOTH[..., 0] / 255], ids=["rgb", "grey"])
def test_encoding_tags(tmp_path, suffix, pixels):
    io.write_image(tmp_path / f"a{suffix}", pixels, encoding="linear")
    assert copy(tmp_path / f"a{suffix}", tmp_path / "b.png").encoding == "linear"
    assert io.read_image(tmp_path / "b.png").encoding == "linear"
    io.write_image(tmp_path / f"c{suffix}", pixels)
    assert io.read_image(tmp_path / f"c{suffix}").encoding == ("srgb" if suffix == ".jpg" else None)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_jpeg_stays_srgb_in_other_formats(tmp_path, suffix):
    Image.fromarray(SMOOTH).save(tmp_path / "a.jpg")
    copy(tmp_path / "a.jpg", tmp_path / f"b{suffix}")
    assert io.read_image(tmp_path / f"b{suffix}").encoding == "srgb"


def test_png_chunks_are_kept(tmp_path):
    info = PngImagePlugin.PngInfo()
    info.add(b"gAMA", struct.pack(">I", 100_000))
    info.add_text("Author", "Someone")
    Image.fromarray(SMOOTH).save(tmp_path / "a.png", pnginfo=info)
    assert copy(tmp_path / "a.png", tmp_path / "b.png").encoding == "linear"
    with Image.open(tmp_path / "b.png") as image:
        assert (image.info["gamma"], image.info["Author"]) == (1, "Someone")


def test_deep_heic_keeps_more_than_eight_bits(tmp_path):
    ramp = np.linspace(0.4, 0.42, 64)[None, :, None] * np.ones((64, 1, 3))
    io.write_image(tmp_path / "a.heic", ramp, bit_depth=16, quality=100)
    photo = io.read_image(tmp_path / "a.heic")
    assert photo.dtype == np.uint16 and len(np.unique(photo.pixels)) > 15
    assert psnr(photo.pixels, ramp) > 55


def test_heic_names_its_extra(tmp_path, monkeypatch):
    io.write_image(tmp_path / "a.heic", SMOOTH / 255)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UDCError, match=r"udclib\[heic\]"):
        io.read_image(tmp_path / "a.heic")


@pytest.mark.parametrize("suffix", [".hdr", ".npy"])
def test_scenes_keep_their_highlights(tmp_path, suffix):
    light = (scene() * 400).astype("f4")
    io.write_image(tmp_path / f"a{suffix}", light)
    photo = io.read_image(tmp_path / f"a{suffix}")
    assert photo.hdr and photo.encoding == "linear" and np.allclose(photo.pixels, light, atol=1)


def test_a_pickled_array_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(UDCError, match="objects"):
        io.read_image(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["A.PNG", "no suffix", "wrong.jpg", "wrong.dng", "自拍 é.png"])
def test_the_name_does_not_matter(tmp_path, name):
    (tmp_path / name).write_bytes(imagecodecs.png_encode(SMOOTH))
    assert np.allclose(io.read_image(tmp_path / name).pixels, SMOOTH / 255)
    assert io.default_suffix(tmp_path / name).lower() == ".png"


@pytest.mark.parametrize("suffix", [*TAGGED_SUFFIXES, ".hdr", ".npy"])
@pytest.mark.parametrize("share", [0, 0.1, 0.6, 0.97])
def test_truncated_files_are_named(tmp_path, suffix, share):
    path = tmp_path / f"cut{suffix}"
    io.write_image(path, random_samples((64, 64, 3), "f4"))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UDCError, match=r"cut\..*(empty|truncated)"):
        io.read_image(path)


def test_missing_files_folders_and_text(tmp_path):
    (tmp_path / "text.png").write_text("BMW notes")
    for name, cause in (("gone.png", "no such file"), ("", "folder"), ("text.png", "not a JPEG")):
        with pytest.raises(UDCError, match=cause):
            io.read_image(tmp_path / name)


def test_pillows_own_limit_is_neither_felt_nor_changed(tmp_path, monkeypatch):
    io.write_image(tmp_path / "a.jpg", SMOOTH / 255)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert copy(tmp_path / "a.jpg", tmp_path / "b.jpg").pixels.shape == SMOOTH.shape
    assert Image.MAX_IMAGE_PIXELS == 10


def test_writing_refuses_what_would_lose_something(tmp_path):
    photo = io.from_array(random_samples((4, 4, 4), "u1"))
    (tmp_path / "taken.png").write_text("mine")
    for name, pixels, cause in (
        ("taken.png", photo.pixels, "exists"),
        ("a.jpg", photo.pixels, "transparency"),
        ("a.dng", photo.pixels, "raw input"),
        ("a.gif", photo.pixels, "suffix"),
        ("a.png", photo.pixels * np.nan, "NaN"),
        ("a.png", SMOOTH, "floats"),
        ("taken.png/a.png", photo.pixels, "Cannot write"),
    ):
        with pytest.raises(UDCError, match=cause):
            io.write_image(tmp_path / name, pixels, photo)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "f2", "f4", "f8"])
def test_arrays_in_any_memory_layout(dtype):
    samples = random_samples((6, 14, 3), dtype)[::-1, ::2]
    samples.flags.writeable = False
    photo = io.from_array(samples)
    assert photo.pixels.flags.c_contiguous and not np.shares_memory(photo.pixels, samples)
    back = io.to_array(photo.pixels, photo)
    assert back.dtype.name == samples.dtype.name and np.allclose(back, samples)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "I;16", "F"])
def test_pil_images_come_back_as_they_came(mode):
    image = Image.fromarray(SMOOTH[..., 0] // (200 if mode == "F" else 1)).convert(mode)
    photo = io.from_array(image, cfa="grey")
    back = io.to_array(photo.pixels, photo)
    assert back.mode == mode and np.allclose(back, image)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.full((4, 4, 3), 200.0), "from 200 to 200"),
        (np.full((4, 4, 3), -1.0), r"in \[0, 1\]"),
        (np.full((4, 4, 3), np.nan), "NaN"),
        (np.zeros((3, 8, 8)), "channels last"),
        (np.zeros((0, 4, 3)), "no pixels"),
        (np.zeros(5), "H x W"),
        (np.zeros((4, 4, 3), int), "int64"),
        (np.zeros((4, 4, 3), bool), "bool"),
        (np.zeros((4, 4)), "mosaic or a grey photo"),
    ],
)
def test_bad_arrays(array, message):
    with pytest.raises(UDCError, match=message):
        io.from_array(array)


def test_masks(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.uint16([[0, 65535, 13107]])))
    assert np.allclose(io.read_mask(tmp_path / "a.png"), [[0, 1, 0.2]])
