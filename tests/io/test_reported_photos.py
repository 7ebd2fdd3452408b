"""Kinds of photo that users of photo tools report, through ``restore``."""

import hashlib
import re
import struct
import zlib
from io import BytesIO
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

import udclib
from tests.io.photo_files import (
    EXTENSION,
    IDENTITY,
    INPUTS,
    SMOOTH,
    XMP,
    canon_exif,
    encoded,
    extended_xmp,
    packet,
    segment,
    with_segments,
)
from tests.io.raw_files import psnr
from udclib import UDCError, io
from udclib.cli import main
from udclib.io.icc import rgb_profile

NOISE = np.random.default_rng(0).integers(256, size=(40, 56, 3), dtype=np.uint8)


@pytest.fixture
def restored(tmp_path):
    def restore(source, suffix=None, **options):
        if isinstance(source, bytes):
            (tmp_path / "in").write_bytes(source)
        source = tmp_path / "in" if isinstance(source, bytes) else INPUTS / source
        target = tmp_path / f"out{suffix or io.default_suffix(source)}"
        udclib.restore(source, IDENTITY, output=target, overwrite=True, **options)
        return target

    return restore


@pytest.mark.parametrize("model", ["auto", "saved"])
def test_the_command_restores_the_whole_folder_in_its_own_formats(tmp_path, model):
    IDENTITY.save(tmp_path / "saved")
    model = model if model == "auto" else str(tmp_path / model)
    with pytest.raises(SystemExit, match="0"):
        main(["restore", str(INPUTS), "-o", str(tmp_path / "out"), "-m", model])
    for source in INPUTS.iterdir():
        result = io.read_image(tmp_path / "out" / source.name.replace(".dng", ".png"))
        if source.suffix != ".dng":
            photo = io.read_image(source)
            assert result.format == photo.format, source
            assert model == "auto" or psnr(result.pixels, photo.pixels) > 40, source


@pytest.mark.parametrize(
    "options",
    [{}, {"progressive": True}, {"restart_marker_rows": 1}],
    ids=["baseline", "progressive", "restarts"],
)
def test_a_jpeg_needs_its_pixels_but_not_its_end_marker(tmp_path, options):
    data, path = encoded(pixels=NOISE, **options), tmp_path / "a.jpg"
    expected = imagecodecs.jpeg8_decode(data) / np.float32(255)
    trailer = b"\xff\xd8\xff" + NOISE.tobytes() + encoded(pixels=SMOOTH[:8]) + b"SEFT"
    for whole in (data[:-2], data[:-1], data[:-2] + bytes(99), data + trailer, data[:-2] + trailer):
        path.write_bytes(whole)
        assert np.array_equal(io.read_image(path).pixels, expected)
    markers = [found.start() for found in re.finditer(rb"\xff[\xd0-\xd7\xda\xc4]", data)]
    for end in (*markers, len(data) - 8, len(data) - 200):
        path.write_bytes(data[:end])
        with pytest.raises(UDCError, match="truncated"):
            io.read_image(path)


def test_an_end_marker_does_not_hide_missing_pixels_and_grey_is_no_sign_of_them(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(encoded(pixels=NOISE)[:-600] + b"\xff\xd9")
    with pytest.raises(UDCError, match="truncated"):
        io.read_image(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes(encoded(pixels=NOISE)[:-600] + bytes(60000))
    with pytest.raises(UDCError, match="truncated"):
        io.read_image(tmp_path / "cut.jpg")
    (tmp_path / "grey.jpg").write_bytes(encoded(pixels=np.full_like(NOISE, 128)))
    assert np.allclose(io.read_image(tmp_path / "grey.jpg").pixels, 128 / 255)


@pytest.mark.parametrize("channels", [np.s_[:], 0], ids=["rgb", "grey"])
def test_twelve_bit_jpeg(restored, channels):
    data = imagecodecs.jpeg8_encode(SMOOTH[..., channels] * np.uint16(16), 99, bitspersample=12)
    stored = imagecodecs.jpeg8_decode(data).astype(int)
    deep = imagecodecs.png_decode(restored(data, ".png").read_bytes())
    assert np.array_equal(np.round(deep / 65535 * 4095), stored)
    assert psnr(imagecodecs.jpeg8_decode(restored(data).read_bytes()) / 4095, stored / 4095) > 50


@pytest.mark.parametrize("channels", [3, 4])
def test_lossless_stays_lossless(restored, channels):
    pixels = np.dstack([NOISE, NOISE[..., 0]])[..., :channels].copy()
    for data in (
        encoded("WEBP", pixels, lossless=True, exact=True, xmp=packet()),
        imagecodecs.avif_encode(pixels, 100, matrix=0),
        imagecodecs.jpegxl_encode(pixels, lossless=True),
    ):
        assert np.array_equal(imagecodecs.imread(restored(data)), pixels)
    assert b"VP8 " in restored(encoded("WEBP")).read_bytes()


def test_caption_comment_and_dpi(restored):
    data = (INPUTS / "caption.jpg").read_bytes()
    with Image.open(restored(data)) as image:
        assert image.info["photoshop"][0x404].endswith(b"Garden party")
    assert b"Garden party" in restored(restored(data, ".tif").read_bytes(), ".jpg").read_bytes()
    data = encoded(dpi=(300, 240), comment="A comment")
    with Image.open(restored(data)) as image:
        assert (image.info["dpi"], image.info["comment"]) == ((300, 240), b"A comment")
    for suffix in (".png", ".tif"):
        with Image.open(restored(data, suffix)) as image:
            assert list(map(round, image.info["dpi"])) == [300, 240]


def test_a_motion_photo_keeps_its_stars_and_its_video_is_named(restored, caplog):
    with Image.open(restored("rated-motion-photo.jpg")) as image:
        (description,) = ElementTree.fromstring(image.info["xmp"])[0]
    assert description.attrib == {"{http://ns.adobe.com/xap/1.0/}Rating": "5"}
    assert "lacks the input's video" in caplog.text


def test_extended_xmp(restored):
    extension = packet(elements=b"<dc:description>%s</dc:description>" % (b"long " * 30000))
    data = with_segments(encoded(), extended_xmp(b'xmp:Rating="4"', extension))
    assert extended_xmp(b'xmp:Rating="4"', extension)[:400] in restored(data).read_bytes()
    assert io.read_image(restored(data)).xmp_extension == extension
    png = restored(data, ".png").read_bytes()
    merged = io.read_image(restored(png)).xmp
    first, second = ElementTree.fromstring(merged)[0]
    assert list(first.attrib.values()) == ["4"] and len(second[0].text) == 150000
    digest = hashlib.md5(merged).hexdigest().upper().encode()
    assert restored(png, ".jpg").read_bytes().count(EXTENSION + digest) == 3


def test_ultra_hdr_stays_valid(restored, caplog):
    before = imagecodecs.ultrahdr_decode((INPUTS / "ultra-hdr.jpg").read_bytes())
    result = restored("ultra-hdr.jpg")
    after = imagecodecs.ultrahdr_decode(result.read_bytes())
    assert before.max() > 2 and abs(after - before).astype("f4").mean() < 0.02
    with Image.open(result) as image:
        image.seek(1)
        assert image.size == (128, 96) and not caplog.text
    restored("ultra-hdr.jpg", ".png")
    assert "gain map" in caplog.text


def test_a_long_trailer_that_holds_false_starts_is_passed_over(restored):
    false_starts = b"\xff\xd8\xff\xc0\0\2" + b"\xff\xd8\xff\xda\0\2"
    trailer = false_starts + np.random.default_rng(0).bytes(4_000_000)
    photo = io.read_image(restored((INPUTS / "ultra-hdr.jpg").read_bytes() + trailer))
    assert photo.pixels.shape == (96, 128, 3) and photo.gain_map is not None


def test_an_xmp_directory_lists_the_gain_map_and_no_longer_the_video(restored, caplog):
    hdrgm = b'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"'
    levels = b' hdrgm:GainMapMax="2" hdrgm:HDRCapacityMax="2"'
    gain_map = with_segments(
        encoded(pixels=SMOOTH[::2, ::2, 0]), segment(0xE1, XMP + packet(hdrgm + levels))
    )
    directory = b'<C:Directory xmlns:C="http://ns.google.com/photos/1.0/container/">GainMap'
    main = packet(hdrgm + b' xmp:Rating="3"', directory + b"<C:Item/>video/mp4</C:Directory>")
    data = with_segments(encoded(), segment(0xE1, XMP + main)) + gain_map + b"\0\0\0\x10ftypmp42"
    result = restored(data).read_bytes()
    xmp = re.search(rb"<x:xmpmeta.*?</x:xmpmeta>", result)[0]
    assert ElementTree.fromstring(xmp) is not None and b'Rating="3"' in xmp and b"mp4" not in result
    length = int(re.search(rb'Length="(\d+)"', xmp)[1])
    assert result[-length:].startswith(b"\xff\xd8") and result.endswith(gain_map[-200:])
    assert imagecodecs.ultrahdr_decode(result).shape[:2] == (40, 56) and "video" in caplog.text


def heic(pixels, **options):
    file = BytesIO()
    mode = "RGB;16" if pixels.dtype == np.uint16 else "RGB"
    pillow_heif.encode(mode, pixels.shape[1::-1], pixels.tobytes(), file, quality=98, **options)
    return file.getvalue()


# Signals of a light and of half that light. HLG: 1/12 gives 0.5. PQ: 200 and 100 nits.
@pytest.mark.parametrize(("transfer", "full", "half"), [(18, 0.5, 0.3536), (16, 0.5791, 0.5081)])
@pytest.mark.parametrize("suffix", [".heic", ".avif", ".jxl", ".png"])
def test_hdr_is_restored_in_linear_light_and_keeps_its_curve(
    restored, transfer, full, half, suffix
):
    codes = {"color_primaries": 9, "transfer_characteristics": transfer, "matrix_coefficients": 9}
    data = heic(np.full((16, 16, 3), round(full * 65535), np.uint16), **codes)
    result = restored(restored(data, suffix).read_bytes(), gain=0.5)
    stored = (
        np.asarray(pillow_heif.open_heif(result, False))
        if suffix == ".heic"
        else imagecodecs.imread(result)
    )
    top = 1023 if suffix in (".avif", ".jxl") else 65535
    assert stored.mean() / top == pytest.approx(half, abs=0.003)
    assert io.read_image(result).colour_codes[:2] == (9, transfer)
    assert udclib.restore(result, IDENTITY).mean() == pytest.approx(half, abs=0.003)


def test_hdr_is_tone_mapped_for_a_jpeg(restored, caplog):
    white = heic(np.full((16, 16, 3), 49151, np.uint16), transfer_characteristics=18)
    assert 0.7 < io.read_image(restored(white, ".jpg")).pixels.mean() < 0.85
    assert "HDR range" in caplog.text


@pytest.mark.parametrize(("dtype", "profile"), [("u1", 1), ("u2", 2)])
@pytest.mark.parametrize("full_range", [0, 1])
def test_heic_keeps_its_tags_in_a_profile_that_phones_decode(restored, dtype, profile, full_range):
    pixels = SMOOTH[:39, :55].astype(dtype) * (257 if dtype == "u2" else 1)
    codes = {"color_primaries": 9, "transfer_characteristics": 1, "matrix_coefficients": 9}
    codes["full_range_flag"] = full_range
    result = restored(heic(pixels, **codes))
    image, data = pillow_heif.open_heif(result), result.read_bytes()
    assert codes.items() <= image.info["nclx_profile"].items() and image.info["chroma"] == 420
    assert data[data.find(b"hvcC") + 5] & 31 == profile
    assert psnr(np.asarray(image) / 255, SMOOTH[:39, :55] / 255) > 38
    assert io.read_image(restored(data, ".jpg")).icc[128:] == rgb_profile(9)[128:]


def test_a_deep_grey_heic_is_a_photo_even_beside_mosaics():
    for cfa in (None, "RGGB"):
        assert io.read_image(INPUTS / "grey-10-bit.heic", cfa=cfa).grey


@pytest.mark.parametrize("orientation", range(1, 9))
def test_avif_and_jxl_orientation_and_metadata(restored, orientation):
    exif = Image.Exif()
    exif.update({274: orientation, 271: "Maker"})
    tags = {
        "exif": exif.tobytes(),
        "xmp": packet(b'xmp:Rating="5"'),
        "icc_profile": rgb_profile(12),
    }
    data, upright = encoded("AVIF", quality=95, **tags), io.upright(SMOOTH, orientation) / 255
    with Image.open(restored(data)) as image:
        assert psnr(np.asarray(ImageOps.exif_transpose(image)) / 255, upright) > 38
        assert (image.getexif()[271], image.info["xmp"]) == ("Maker", tags["xmp"])
        assert image.info["icc_profile"] == tags["icc_profile"]
    jxl = restored(data, ".jxl")
    assert psnr(imagecodecs.jpegxl_decode(jxl.read_bytes()) / 255, upright) > 38
    photo = io.read_image(jxl)
    assert (photo.orientation, photo.xmp, photo.colour_codes[0]) == (orientation, tags["xmp"], 12)
    assert b"Maker" in photo.exif and psnr(photo.pixels, SMOOTH / 255) > 38


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 700, 4), (9, 3, 1), (16, 24, 2)])
@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("u2", 12), ("u2", 16), ("f4", None)])
def test_jxl_keeps_every_bit(restored, shape, dtype, bits):
    pixels = (np.random.default_rng(0).random(shape) * (2**bits - 1 if bits else 1)).astype(dtype)
    data = imagecodecs.jpegxl_encode(pixels, lossless=True, bitspersample=bits, effort=1)
    again = imagecodecs.jpegxl_decode(restored(data, cfa="grey").read_bytes())
    assert np.allclose(again.reshape(shape), pixels, rtol=0, atol=1e-6)


def test_a_lossy_jxl_with_a_profile_comes_as_linear_light():
    """The file is SMOOTH, from libjxl, with a profile whose curve has these points."""
    points = np.linspace(0, 1, 16)
    light = np.interp(SMOOTH / 255, points, np.interp(points, [0, 0.5, 1], [0, 0.15, 1]))
    photo = io.read_image(INPUTS / "profile.jxl")
    assert (photo.encoding, photo.bits) == ("linear", 12) and psnr(photo.pixels, light) > 42


def test_a_jpeg_repacked_as_jxl_keeps_its_profile(restored):
    data = imagecodecs.jpegxl_encode_jpeg(encoded(icc_profile=rgb_profile(12), quality=95))
    photo = io.read_image(restored(bytes(data)))
    assert photo.colour_codes.primaries == 12 and psnr(photo.pixels, SMOOTH / 255) > 40


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic", ".avif", ".jxl"])
def test_the_exif_block_is_kept_as_it_is(restored, order, suffix):
    block = canon_exif(order)
    result = restored(encoded(exif=b"Exif\0\0" + block), suffix)
    data = result.read_bytes()
    assert block[8:34] + bytes(4) + block[38:212] in data and b"THUMBNAIL" not in data
    assert suffix != ".tif" or data.startswith(b"SECRET", 200)
    assert psnr(udclib.restore(result, IDENTITY), io.upright(SMOOTH, 6) / 255) > 33


def interlaced_png():
    def chunk(name, content):
        checksum = struct.pack(">I", zlib.crc32(name + content))
        return struct.pack(">I", len(content)) + name + content + checksum

    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    rows = [row for y, x, down, on in [*passes, (1, 0, 2, 1)] for row in SMOOTH[y::down, x::on]]
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    header = chunk(b"IHDR", struct.pack(">II5B", 56, 40, 8, 2, 0, 0, 1))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


@pytest.mark.filterwarnings("error")
def test_oddities_are_restored_quietly(restored, caplog, capfd):
    exif = b"Exif\0\0" + canon_exif(orientation=9)
    files = [encoded(format, exif=exif) for format in ("JPEG", "PNG", "WEBP")]
    for data in (
        *files,
        encoded("TIFF", tiffinfo={274: 9}),
        heic(SMOOTH, exif=exif),
        interlaced_png(),
    ):
        photo = io.read_image(restored(data))
        assert photo.orientation == 1 and psnr(photo.pixels, SMOOTH / 255) > 33
    assert not caplog.text and not capfd.readouterr().err
