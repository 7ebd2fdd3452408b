"""Damaged and oversized files. UDCLIB_FUZZ sets the number of mutations for a longer run."""

import contextlib
import errno
import os
import struct
import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.io.raw_files import (
    area,
    blob,
    cell,
    counts,
    gain_map,
    make_dng,
    opcode_list,
    sample,
    scene,
)
from udclib import UDCError, io
from udclib.io.arrays import SensorOptions
from udclib.io.dumps import read_dump
from udclib.io.opcodes import apply_opcode, parse_opcodes

ROUNDS = int(os.environ.get("UDCLIB_FUZZ", 200))
RGGB = cell("RGGB")
MOSAIC = counts(sample(scene(8, 12), RGGB))
OPCODES = opcode_list(
    gain_map(area(1, 0, 8, 12, pitch=2), np.full((2, 3), 1.5)),
    (8, area(0, 0, 8, 12, planes=3) + struct.pack(">I3d", 2, 0, 0.5, 0.5)),
    (3, struct.pack(">7d", 1, 0, 0, 0, 0, 0.5, 0.5)),
)
EXTREMES = [bytes(4), b"\xff" * 4, b"\x7f\xff\xff\xff", b"\x80\0\0\0", b"\x7f\xf0\0\0", b"\0\0\0\1"]


def mutations(data):
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS):
        mutated = bytearray(data)
        for at in rng.integers(len(data), size=rng.integers(1, 4)):
            if rng.random() < 0.5:
                mutated[at] = rng.integers(256)
            else:
                mutated[at & ~3 : (at & ~3) + 4] = EXTREMES[rng.integers(len(EXTREMES))]
        yield bytes(mutated[: rng.integers(len(data))] if rng.random() < 0.1 else mutated)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("channels", "colours"), [(1, None), (1, RGGB), (3, None)])
def test_fuzzed_opcodes(channels, colours):
    for data in mutations(OPCODES):
        image = np.full((8, 12, channels), 0.25, np.float32)
        with contextlib.suppress(UDCError):
            for opcode in parse_opcodes(data):
                apply_opcode(opcode, image, colours)
        assert image.min() >= 0 and image.max() <= 1, data


@pytest.mark.filterwarnings("error")
def test_fuzzed_dumps(tmp_path):
    rng, path, accepted = np.random.default_rng(0), tmp_path / "a.raw", 0
    for _ in range(ROUNDS * 3):
        width, height, bits = (int(rng.integers(*span)) for span in ((-1, 9), (0, 4), (7, 18)))
        path.write_bytes(rng.bytes(max(height, 1) * rng.integers(1, 17)))
        packing = rng.choice([None, "mipi", "uint16", "uint8", ""])
        with contextlib.suppress(UDCError):
            raw = read_dump(path, SensorOptions("RGGB", bit_depth=bits), (width, height), packing)
            assert raw.pixels.shape == (height, width) and raw.pixels.max() <= 1
            accepted += 1
    assert accepted


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".dng", ".png", ".tif", ".jpg"])
def test_fuzzed_files_are_refused_or_can_be_written_again(tmp_path, suffix):
    tags = {"OpcodeList2": blob(OPCODES), "ActiveArea": (4, 4, (0, 0, 8, 12))}
    path = make_dng(tmp_path / "a.dng", MOSAIC, RGGB, ExposureTime=(5, 1, (1, 50)), **tags)
    if suffix != ".dng":
        raw, path = io.read_image(path), path.with_suffix(suffix)
        io.write_image(path, raw.develop(), raw, encoding="linear")
    for data in mutations(path.read_bytes()):
        path.write_bytes(data)
        try:
            image = io.read_image(path)
        except UDCError:
            continue
        assert np.isfinite(image.pixels).all(), data
        if image.pixels.size < 10**5:
            write = io.write_dng if isinstance(image, io.RawImage) else io.write_image
            write(tmp_path / f"out{suffix}", image.pixels, image, overwrite=True)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"OpcodeList2": blob(b"\xff" * 4)}, "claims 4294967295 opcodes"),
        ({"OpcodeList2": blob(OPCODES[:50])}, "ends too early"),
        ({"OpcodeList2": blob(opcode_list(gain_map(area(0, 0, 8, 8), [[np.nan]])))}, "a gain"),
        ({"OpcodeList2": blob(opcode_list(gain_map(area(0, 0, 8, 8, 0), [[1]])))}, "pitch"),
        ({"ActiveArea": (4, 4, (9, 0, 20, 12))}, "ActiveArea"),
        ({"WhiteLevel": (3, 1, 0)}, "above the black level"),
        ({"BlackLevel": (3, 3, (1, 2, 3))}, "BlackLevel tag has 3 values"),
        ({"BlackLevelRepeatDim": (3, 2, (60000, 60000))}, "BlackLevelRepeatDim"),
        ({"CFAPattern": None}, "CFAPattern"),
    ],
)
def test_damaged_tags_are_named(tmp_path, tags, message):
    with pytest.raises(UDCError, match=message):
        io.read_image(make_dng(tmp_path / "a.dng", MOSAIC, RGGB, **tags))


def oversized(path):
    """A small file whose header claims 100,000 pixels a side, or as many as it can."""
    if path.suffix in (".dng", ".tif"):
        make_dng(path, MOSAIC, RGGB) if path.suffix == ".dng" else tifffile.imwrite(path, MOSAIC)
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                tiff.pages.first.tags[name].overwrite(100_000)
    elif path.suffix == ".hdr":
        path.write_bytes(b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 100000 +X 100000\n")
    else:
        Image.new("RGB", (8, 8)).save(path, xmp=b"x")
        data = bytearray(path.read_bytes())
        at, claim = {
            ".png": (16, struct.pack(">II", 100_000, 100_000)),
            ".jpg": (data.find(b"\xff\xc0") + 5, b"\xff" * 4),
            ".bmp": (18, struct.pack("<II", 100_000, 100_000)),
            ".webp": (24, (99_999).to_bytes(3, "little") * 2),
        }[path.suffix]
        data[at : at + len(claim)] = claim
        path.write_bytes(data)
    return path


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".dng", ".bmp", ".webp", ".hdr"])
def test_an_oversized_header_is_refused_before_decoding(tmp_path, suffix):
    with pytest.raises(UDCError, match="over the limit of 256 megapixels"):
        io.read_image(oversized(tmp_path / f"a{suffix}"))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".dng"])
def test_no_full_size_temporaries(tmp_path, suffix):
    path, pixels = tmp_path / f"a{suffix}", np.full((1500, 2000, 3), 0.5, np.float32)
    like = io.RawImage(pixels[..., 0], "RGGB") if suffix == ".dng" else None
    pixels = like.pixels if like else pixels
    tracemalloc.start()
    (io.write_dng if like else io.write_image)(path, pixels, like)
    io.read_image(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (1.7 if like else 1.4) * pixels.size * 4  # the floats and the stored samples


@pytest.mark.parametrize("suffix", [".tif", ".dng", ".npy", ".png", ".jpg", ".heic"])
def test_a_full_disk_is_named(tmp_path, suffix):
    resource = pytest.importorskip("resource")  # a limit on file size fails a write as a disk does
    raw = io.RawImage(np.random.default_rng(0).random((200, 200), np.float32), "RGGB")
    write = io.write_dng if suffix == ".dng" else io.write_image
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(UDCError, match=os.strerror(errno.EFBIG)):
            write(tmp_path / f"a{suffix}", raw.pixels, raw)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
