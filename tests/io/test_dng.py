import struct

import imagecodecs
import numpy as np
import pytest
import rawpy
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.io.raw_files import (
    BLACK,
    WHITE,
    X_TRANS,
    area,
    blob,
    cell,
    counts,
    gain_map,
    libraw_rendering,
    make_dng,
    opcode_list,
    psnr,
    rationals,
    sample,
    scene,
)
from udclib import UDCError, io
from udclib.io.libraw import read_vendor_raw
from udclib.isp import CFAS, demosaic

RGGB = cell("RGGB")
LIGHT = sample(scene(), RGGB)
STEP = 1 / (WHITE - BLACK)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.dng"


@pytest.mark.parametrize("cfa", CFAS)
@pytest.mark.parametrize("origin", [(0, 0), (1, 0), (2, 3), (5, 1)])
def test_every_order_and_active_area_gives_the_same_picture(path, cfa, origin):
    top, left = origin
    data = np.pad(counts(sample(scene(), cell(cfa))), ((top, 2), (left, 4)))
    make_dng(path, data, cell(cfa), ActiveArea=(4, 4, (top, left, top + 72, left + 96)))
    raw = io.read_image(path)
    assert raw.cfa == cfa and raw.white_balance == pytest.approx((2, 1, 1.6))
    # LibRaw moves an odd origin on by one pixel.
    assert psnr(raw.develop()[top % 2 :, left % 2 :], libraw_rendering(path)) > 48


def test_black_levels_by_position_row_and_column(path):
    levels = np.array([[250, 256], [262, 270]])
    by_row, by_column = np.arange(72) % 5, np.arange(96) % 7
    black = np.tile(levels, (36, 48)) + by_row[:, None] + by_column
    make_dng(
        path,
        np.pad(black.astype(np.uint16), 1),
        cell("GRBG"),
        ActiveArea=(4, 4, (1, 1, 73, 97)),
        BlackLevelRepeatDim=(3, 2, (2, 2)),
        BlackLevel=rationals(levels.ravel(), 5),
        BlackLevelDeltaV=rationals(by_row),
        BlackLevelDeltaH=rationals(by_column),
    )
    assert not io.read_image(path).pixels.any()
    with tifffile.TiffFile(path, mode="r+") as tiff:  # and nothing more than that is taken off
        tiff.pages.first.tags["BlackLevel"].overwrite(rationals(levels.ravel() - 1, 5)[2])
    assert np.allclose(io.read_image(path).pixels, 1 / (WHITE - 279))


def test_androids_four_gain_maps_are_applied(path):
    y, x = (np.indices((72, 96)) + 0.5) / [[[72]], [[96]]]
    shaded, maps = LIGHT.copy(), []
    for site, (row, column) in enumerate(np.ndindex(2, 2)):
        shaded[row::2, column::2] /= (1 + site * y + x / 2)[row::2, column::2]
        grid = 1 + site * np.linspace(0, 1, 13)[:, None] + np.linspace(0, 0.5, 17)
        maps.append(gain_map(area(row, column, 72, 96, pitch=2), grid))
    make_dng(path, counts(shaded), RGGB, OpcodeList2=blob(opcode_list(*maps, flags=1)))
    raw = io.read_image(path)
    assert abs(raw.pixels - LIGHT).max() < 2.5 * STEP
    io.write_dng(path, raw.pixels, raw, overwrite=True)
    assert abs(io.read_image(path).pixels - raw.pixels).max() < 1e-5  # not applied twice


def test_a_gain_map_for_the_demosaiced_image_goes_by_colour(path):
    opcode = gain_map(area(0, 0, 72, 96, planes=3), [[[2, 1, 1.5]]])
    make_dng(path, counts(LIGHT), RGGB, OpcodeList3=blob(opcode_list(opcode)))
    assert abs(io.read_image(path).pixels - sample(scene() * (2, 1, 1.5), RGGB)).max() < 2 * STEP


def test_vignette_and_polynomial(path):
    vignette = 3, struct.pack(">7d", 1, 0, 0, 0, 0, 0.5, 0.5)
    square = 8, area(0, 0, 72, 96) + struct.pack(">I3d", 2, 0, 0, 1)
    lists = {"OpcodeList2": blob(opcode_list(square)), "OpcodeList3": blob(opcode_list(vignette))}
    pixels = io.read_image(make_dng(path, counts(np.full((72, 96), 0.5)), RGGB, **lists)).pixels
    assert pixels[[36, 0, 71], [48, 0, 95]] == pytest.approx([0.25, 0.494, 0.494], abs=1e-3)


def test_lens_warps_are_passed_on_and_other_opcodes_are_named(path, caplog):
    warp = opcode_list((1, struct.pack(">I8d", 1, 1, 0.01, 0, 0, 0, 0, 0.5, 0.5)))
    trim = opcode_list((6, bytes(8)))
    make_dng(path, counts(LIGHT), RGGB, OpcodeList1=blob(trim), OpcodeList3=blob(warp))
    raw = io.read_image(path)
    assert "opcodes [6]" in caplog.text
    io.write_dng(path, raw.pixels, raw, overwrite=True)
    with tifffile.TiffFile(path) as tiff:
        assert tiff.pages.first.tags["OpcodeList3"].value == warp


@pytest.mark.parametrize(
    ("cfa", "shift", "side"), [("RGGB", 0, 2), ("GBRG", 0, 2), ("BGGR", 1, 2), ("GRBG", 2, 3)]
)
def test_quad_bayer_is_binned(path, caplog, cfa, shift, side):
    light, block = sample(scene(), cell(cfa)), np.ones((side, side), int)
    data = np.pad(np.kron(counts(light), block).astype(np.uint16), (shift, 0))
    raw = io.read_image(make_dng(path, data, np.roll(np.kron(cell(cfa), block), shift, (0, 1))))
    assert raw.cfa == cfa and abs(raw.pixels - light).max() < STEP
    assert f"binned {side}x{side}" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"compression": 52546, "compressionargs": {"lossless": True}, "tile": (32, 48)},
        {"compression": "zlib", "predictor": True},
        {"byteorder": ">", "rowsperstrip": 1},
        {"bigtiff": True},
    ],
    ids=["jpeg-xl", "deflate", "big-endian", "bigtiff"],
)
def test_storage_does_not_matter(path, options):
    raw = io.read_image(make_dng(path, counts(LIGHT), RGGB, options))
    assert abs(raw.pixels - LIGHT).max() < STEP and b"Maker" in raw.exif
    io.write_dng(path, raw.pixels, raw, overwrite=True)
    assert np.array_equal(io.read_image(path).colour_matrix, raw.colour_matrix)


def test_lossless_jpeg_with_two_components(path):
    tile = imagecodecs.jpeg8_encode(
        counts(LIGHT[:64]).reshape(64, 48, 2), lossless=True, bitspersample=16
    )
    options = {"compression": 7, "tile": (64, 96), "shape": (64, 96), "dtype": np.uint16}
    make_dng(path, iter([tile]), RGGB, options)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["BitsPerSample"].overwrite(16)
    assert abs(io.read_image(path).pixels - LIGHT[:64]).max() < STEP


def test_interleaved_fields_and_a_linearisation_table(path):
    stored = np.round(np.sqrt(counts(LIGHT) / 4096) * 255).astype(np.uint8)
    table = np.round((np.arange(256) / 255) ** 2 * 4096).astype(int)
    fields = np.block([[stored[row::2, column::2] for column in (0, 1)] for row in (0, 1)])
    two = (3, 1, 2)
    make_dng(
        path,
        fields,
        RGGB,
        RowInterleaveFactor=two,
        ColumnInterleaveFactor=two,
        LinearizationTable=(3, 256, table.tolist()),
    )
    assert np.allclose(io.read_image(path).pixels, (table[stored] - BLACK) * STEP)


def test_the_raw_image_is_found_behind_a_preview(path):
    with tifffile.TiffWriter(path) as tiff:
        version = [(50706, 1, 4, bytes((1, 4, 0, 0))), (274, 3, 1, 6)]
        tiff.write(np.zeros((80, 120, 3), np.uint8), subfiletype=1, subifds=1, extratags=version)
        tiff.write(counts(LIGHT), photometric="cfa", extratags=[(33422, 1, 4, b"\1\2\0\1")])
    raw = io.read_image(path)
    assert (raw.cfa, raw.orientation, raw.pixels.shape) == ("GBRG", 6, (72, 96))


@pytest.mark.parametrize("pattern", [None, X_TRANS], ids=["linear", "x-trans"])
def test_other_sensors_become_linear_rgb(path, tmp_path, pattern):
    light = scene(600, 600) if pattern is not None else scene()  # LibRaw's X-Trans needs a tile
    light = light.clip(0.05, 0.4)
    make_dng(path, counts(light if pattern is None else sample(light, pattern)), pattern)
    raw = io.read_image(path)
    assert raw.cfa is None and psnr(raw.pixels, light) > 55
    # For LinearRaw, LibRaw does not take the black level off the white level.
    assert psnr(raw.develop(), libraw_rendering(path)) > (35 if pattern is None else 45)
    io.write_dng(tmp_path / "out.dng", raw.pixels, raw)
    assert psnr(raw.develop(), libraw_rendering(tmp_path / "out.dng")) > 50


def test_an_unknown_pattern_is_refused_rather_than_misread(path):
    with pytest.raises(UDCError, match="4x4 colour pattern"):
        io.read_image(make_dng(path, counts(LIGHT), X_TRANS[:4, :4]))


@pytest.mark.parametrize(
    "tags",
    [
        {"AsShotNeutral": None},
        {"ColorMatrix1": None},
        {
            "AnalogBalance": rationals((1.2, 1, 0.9), 5),
            "CameraCalibration1": rationals([1, 0.1, 0, 0, 1, 0, 0, 0, 1.1]),
        },
    ],
    ids=["no-balance", "no-matrix", "calibration"],
)
def test_colours_agree_with_libraw_also_when_written_again(path, tmp_path, tags):
    raw = io.read_image(make_dng(path, counts(LIGHT), RGGB, **tags))
    assert psnr(raw.develop(), libraw_rendering(path)) > 48
    io.write_dng(tmp_path / "out.dng", raw.pixels, raw)
    assert psnr(raw.develop(), libraw_rendering(tmp_path / "out.dng")) > 48


def test_white_given_as_chromaticity(path):
    d65 = rationals((0.3127, 0.3290), 5)
    raw = io.read_image(make_dng(path, counts(LIGHT), RGGB, AsShotNeutral=None, AsShotWhiteXY=d65))
    assert raw.white_balance == pytest.approx((2.651, 1, 1.389), abs=0.01)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(path, tmp_path, orientation):
    raw = io.read_image(make_dng(path, counts(LIGHT), RGGB, Orientation=(3, 1, orientation)))
    io.write_image(tmp_path / "out.png", raw.develop(), raw, encoding="srgb")
    io.write_dng(tmp_path / "out.dng", raw.pixels, raw)
    photo = io.read_image(tmp_path / "out.png")
    assert (photo.orientation, photo.dtype, photo.encoding) == (1, np.uint16, "srgb")
    assert psnr(photo.pixels, libraw_rendering(path)) > 48
    assert psnr(photo.pixels, libraw_rendering(tmp_path / "out.dng")) > 48


def test_exposure_tags_reach_a_jpeg(path, tmp_path):
    raw = io.read_image(make_dng(path, counts(LIGHT), RGGB, ExposureTime=(5, 1, (1, 50))))
    io.write_image(tmp_path / "out.jpg", raw.develop(), raw)
    with Image.open(tmp_path / "out.jpg") as image:
        exif = image.getexif()
    assert set(exif) <= {271, 272, 282, 283, 296, 305, 34665}  # nothing of the raw data's layout
    assert exif[271] == "Maker" and exif.get_ifd(34665)[33434] == 1 / 50


@given(st.sampled_from(CFAS), st.integers(1, 40), st.integers(1, 40))
def test_write_then_read_is_exact(tmp_path_factory, cfa, height, width):
    path = tmp_path_factory.getbasetemp() / "exact.dng"
    stored = np.random.default_rng(0).integers(0, 65536, (height, width), np.uint16)
    raw = io.from_array(stored, cfa=cfa, white_level=65535, white_balance=(2, 1, 1.25))
    io.write_dng(path, raw.pixels, raw, overwrite=True)
    again = io.read_image(path)
    assert np.array_equal(again.pixels, raw.pixels) and np.array_equal(
        tifffile.imread(path), stored
    )
    assert (again.cfa, again.white_balance) == (cfa, (2, 1, 1.25))
    assert np.allclose(again.colour_matrix, np.eye(3), atol=1e-4)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_reader_for_vendors_files_agrees_on_a_dng(path, orientation):
    cfa, levels = CFAS[orientation % 4], np.array([[250, 256], [262, 270]])
    data = counts(sample(scene(), cell(cfa)), np.tile(levels, (36, 48)))
    make_dng(
        path,
        np.pad(data, 2),
        cell(cfa),
        ActiveArea=(4, 4, (2, 2, 74, 98)),
        BlackLevelRepeatDim=(3, 2, (2, 2)),
        BlackLevel=(3, 4, levels.ravel().tolist()),
        Orientation=(3, 1, orientation),
    )
    ours, theirs = io.read_image(path), read_vendor_raw(path, tiff_based=True)
    assert (theirs.cfa, theirs.orientation) == (cfa, orientation)
    assert np.allclose(ours.pixels, theirs.pixels) and psnr(ours.develop(), theirs.develop()) > 80


def test_developing_in_bands_leaves_no_seams():
    raw = io.RawImage(np.random.default_rng(0).random((131, 700), np.float32), "GRBG")
    whole = raw.render(demosaic(io.to_tensor(raw.pixels), "GRBG", "directional"), "linear")
    assert np.allclose(raw.develop("linear"), io.from_tensor(whole), atol=1e-5)


def test_a_users_white_balance_overrides_the_cameras(path):
    make_dng(path, counts(LIGHT), RGGB)
    assert io.read_image(path, white_balance=(3, 2, 4)).white_balance == (1.5, 1, 2)


@pytest.mark.parametrize(
    ("name", "cfa", "shape"),
    [
        ("colorchart.dng", "RGGB", (1156, 1734)),
        ("udcvit.dng", "RGGB", (1080, 1920)),
        ("kodak-dc50.KDC", "GRBG", (512, 768)),
    ],
)
def test_real_raws_agree_with_libraw(real_data, tmp_path, name, cfa, shape):
    source, nameless = real_data / "raw" / name, tmp_path / "no suffix"
    nameless.write_bytes(source.read_bytes())
    raw = io.read_image(nameless)
    assert (raw.cfa, raw.pixels.shape) == (cfa, shape)
    assert psnr(raw.develop(), libraw_rendering(source)) > 37  # against its default, AHD
    ours, bilinear = raw.develop(method="bilinear"), rawpy.DemosaicAlgorithm.LINEAR
    assert psnr(ours, libraw_rendering(source, demosaic_algorithm=bilinear)) > 55
    io.write_dng(tmp_path / "out.dng", raw.pixels, raw)
    assert psnr(ours, libraw_rendering(tmp_path / "out.dng", demosaic_algorithm=bilinear)) > 55
