"""Everything private in these files spells SECRET, and all that must stay spells PUBLIC."""

import base64
import dataclasses
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from tests.io.photo_files import (
    IDENTITY,
    INPUTS,
    SMOOTH,
    XMP,
    canon_exif,
    encoded,
    extended_xmp,
    iptc,
    packet,
    segment,
    with_segments,
)
from tests.io.raw_files import cell, counts, make_dng, sample, scene
from udclib import io
from udclib.cli import main

SUFFIXES = [".jpg", ".png", ".tif", ".webp", ".heic", ".avif", ".jxl"]
PACKET = packet(
    b"xmp:Label='PUBLIC label' exif:GPSLatitude='SECRET' aux:SerialNumber=\"SECRET\"",
    b"<photoshop:City>SECRET</photoshop:City><aux:LensSerialNumber>SECRET</aux:LensSerialNumber>"
    b"<Iptc4xmpExt:LocationShown><rdf:Bag><rdf:li>SECRET</rdf:li></rdf:Bag>"
    b"</Iptc4xmpExt:LocationShown><dc:title>PUBLIC title</dc:title>",
)


def exif_block():
    exif = Image.Exif()
    exif.update({271: "PUBLIC maker", 274: 6, 50735: "SECRET", 34853: {18: "SECRET datum"}})
    exif[34665] = {37500: b"SECRET note", 42033: "SECRET", 42037: "SECRET", 42036: "PUBLIC lens"}
    exif[0x9999] = "SECRET in a tag that a maker made up"
    return exif.tobytes() + b"SECRET that only the maker note points to"


@pytest.fixture
def jpeg(tmp_path):
    """An Ultra HDR motion photo with something private in every place."""
    data = (INPUTS / "ultra-hdr.jpg").read_bytes()
    split = data.rindex(b"\xff\xd8\xff")
    embedded = b"<GImage:Data>%s</GImage:Data>" % base64.b64encode(b"SECRET")
    extension = PACKET.replace(b"<dc:title>", embedded + b"<dc:title>" + b" " * 70000)
    first = with_segments(
        data[:split],
        segment(0xE1, exif_block()),
        extended_xmp(b'exif:GPSLongitude="SECRET"', extension),
        iptc((120, b"PUBLIC caption"), (90, b"SECRET city"), (92, b"SECRET street")),
        segment(0xE4, b"SECRET of the maker"),
    )
    second = with_segments(
        data[split:], segment(0xE1, b"Exif\0\0" + canon_exif()), segment(0xE1, XMP + PACKET)
    )
    (tmp_path / "in.jpg").write_bytes(first + second + b"\0\0\0\x10ftypmp42 SECRET")
    return tmp_path / "in.jpg"


def check(path):
    data, photo = path.read_bytes(), io.read_image(path)
    assert b"SECRET" not in data and base64.b64encode(b"SECRET") not in data
    assert b"PUBLIC maker" in photo.exif and b"PUBLIC lens" in photo.exif and photo.orientation == 6
    xmp = photo.xmp_extension or photo.xmp
    assert b"PUBLIC label" in xmp and b"PUBLIC title" in xmp
    ElementTree.fromstring(xmp)
    return photo


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_results_and_copies_in_every_format(jpeg, tmp_path, suffix):
    photo = io.read_image(jpeg)
    kept, written, copied = (tmp_path / f"{name}{suffix}" for name in "abc")
    io.write_image(kept, photo.pixels, photo)
    assert b"SECRET datum" in kept.read_bytes()
    io.write_image(written, photo.pixels, io.without_private(photo))
    check(written)
    io.copy_image(kept, copied, strip_private=True)
    assert np.array_equal(check(copied).pixels, io.read_image(kept).pixels)


@pytest.mark.parametrize("model", ["auto", "saved"])
def test_the_commands_option(jpeg, tmp_path, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    IDENTITY.save("saved")
    with pytest.raises(SystemExit, match="0"):
        main(["restore", str(jpeg), "-o", "out.jpg", "-m", model, "--strip-private"])
    assert check(tmp_path / "out.jpg").gain_map is not None


def test_a_copied_jpeg_keeps_its_scans_caption_and_gain_map(jpeg, tmp_path, caplog):
    io.copy_image(jpeg, tmp_path / "a.jpg", strip_private=True)
    assert b"PUBLIC caption" in check(tmp_path / "a.jpg").iptc and "video" in caplog.text
    files = (INPUTS / "ultra-hdr.jpg", tmp_path / "a.jpg")
    assert np.array_equal(*(imagecodecs.ultrahdr_decode(file.read_bytes()) for file in files))


@pytest.mark.parametrize("format", ["PNG", "WEBP", "AVIF", "TIFF", "HEIC"])
def test_copies_of_other_programs_files(tmp_path, format):
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", PACKET.decode(), zip=True)
    texts.add_text("exif:GPSLatitude", "SECRET")
    texts.add_text("Raw profile type exif", "SECRET")
    source, exif = tmp_path / "in", exif_block()
    if format == "HEIC":  # in tiles, with a thumbnail, as phones write it
        pixels = np.tile(SMOOTH, (3, 3, 1))
        options = {"exif": exif, "xmp": PACKET, "tile_size": 64, "thumbnails": [32]}
        pillow_heif.encode("RGB", pixels.shape[1::-1], pixels.tobytes(), source, **options)
    elif format == "TIFF":
        tags = Image.Exif()
        tags.load(exif)
        tags[700] = PACKET
        source.write_bytes(encoded(format, exif=tags))
    else:
        source.write_bytes(encoded(format, exif=exif, xmp=PACKET, pnginfo=texts))
    io.copy_image(source, tmp_path / "out", strip_private=True)
    assert np.array_equal(check(tmp_path / "out").pixels, io.read_image(source).pixels)


@pytest.mark.parametrize("suffix", [".dng", ".jpg"])
def test_a_raws_results(tmp_path, suffix):
    path, mosaic = tmp_path / "in.dng", counts(sample(scene(), cell("RGGB")))
    raw = io.read_image(make_dng(path, mosaic, cell("RGGB"), CameraSerialNumber=(2, 0, "SECRET")))
    io.write_dng(path, raw.pixels, dataclasses.replace(raw, exif=exif_block()), overwrite=True)
    with tifffile.TiffFile(path) as tiff:
        assert "SECRET datum" in tiff.pages.first.tags["GPSTag"].value.values()
    raw, target = io.without_private(io.read_image(path)), tmp_path / f"out{suffix}"
    if suffix == ".dng":
        io.write_dng(target, raw.pixels, raw)
    else:
        io.write_image(target, raw.develop(), raw)
    assert b"SECRET" not in target.read_bytes() and b"PUBLIC lens" in target.read_bytes()
