"""Mosaics without a header: arrays, one-channel files and sensor dumps."""

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.data import camera

from tests.io.raw_files import cell, pack_mipi, sample
from udclib import UDCError, io


def random_counts(bits, shape=(6, 8)):
    return np.random.default_rng(0).integers(0, 2**bits, shape, np.uint16)


def test_one_channel_files(tmp_path):
    path, deep = tmp_path / "a.png", random_counts(16)
    path.write_bytes(imagecodecs.png_encode(deep))
    raw = io.read_image(path, cfa="gbrg")
    assert raw.bare and raw.cfa == "GBRG" and np.allclose(raw.pixels, deep / 65535)
    assert io.read_image(path, cfa="grey").grey
    with pytest.raises(UDCError, match=r"Bayer mosaic or a grey photo.*cfa='RGGB'.*cfa='grey'"):
        io.read_image(path)
    path.write_bytes(imagecodecs.png_encode(deep.astype(np.uint8)))
    assert io.read_image(path).grey and io.read_image(path, cfa="RGGB").bare


def test_ten_bit_data_needs_its_levels():
    data = random_counts(10)
    with pytest.raises(UDCError, match="10- or 12-bit"):
        io.from_array(data, cfa="RGGB")
    raw = io.from_array(data, cfa="RGGB", black_level=64, white_level=1023)
    assert not raw.bare and np.allclose(raw.pixels, ((data - 64.0) / 959).clip(0))
    assert not io.from_array(data * 0, cfa="RGGB").pixels.any()


def test_four_black_levels_go_by_position():
    black = np.tile(np.uint16([[60, 62], [64, 66]]), (3, 3))[:5, :5]
    raw = io.from_array(black + 1, cfa="BGGR", black_level=(60, 62, 64, 66), white_level=1066)
    assert np.allclose(raw.pixels, 0.001)


def test_automatic_white_balance_leaves_out_saturated_areas():
    light = sample(np.full((32, 40, 3), (0.2, 0.4, 0.25)), cell("GRBG"))
    light[:8] = 1
    gains = io.from_array(light, cfa="GRBG", white_balance="auto").white_balance
    assert gains == pytest.approx((2, 1, 1.6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cfa": "RGBG"}, "Bayer order"),
        ({"black_level": (1, 2, 3)}, "black_level must be"),
        ({"black_level": 70000}, "above the black level"),
        ({"white_level": float("nan")}, "white_level must be"),
        ({"white_level": 1023}, "far above its white level"),
        ({"white_balance": (1, 0, 1)}, "positive"),
        ({"white_balance": "daylight"}, "three gains"),
        ({"bit_depth": 40}, "bit_depth"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UDCError, match=message):
        io.from_array(random_counts(16), **{"cfa": "RGGB"} | options)


def test_mipi_byte_order(tmp_path):
    (tmp_path / "a").write_bytes(bytes([0xFF, 0x00, 0x80, 0x01, 0b00_10_01_11]))
    raw = io.read_image(tmp_path / "a", size=(4, 1), cfa="RGGB", bit_depth=10)
    assert (raw.pixels * 1023).round().tolist() == [[1023, 1, 514, 4]]


@given(
    bits=st.sampled_from([10, 12, 14]),
    packing=st.sampled_from(["mipi", "uint16"]),
    height=st.integers(1, 9),
    groups=st.integers(1, 40),
    alignment=st.sampled_from([1, 16, 64]),
)
def test_dumps(tmp_path_factory, bits, packing, height, groups, alignment):
    path, data = tmp_path_factory.getbasetemp() / "a.raw", random_counts(bits, (height, 4 * groups))
    rows = pack_mipi(data, bits) if packing == "mipi" else data.astype("<u2").view(np.uint8)
    np.pad(rows, ((0, 0), (0, -rows.shape[1] % alignment))).tofile(path)
    stated = None if alignment == 1 else packing
    size = f"{4 * groups}x{height}"
    raw = io.read_image(path, size=size, cfa="GRBG", bit_depth=bits, packing=stated)
    assert np.array_equal((raw.pixels * (2**bits - 1)).round(), data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": None}, "size, Bayer order and bit depth"),
        ({"size": "8x5"}, "96 bytes"),
        ({"size": "eight"}, "width and the height"),
        ({"size": "100000x100000"}, "over the limit"),
        ({"bit_depth": 10}, "more than 10 bits"),
        ({"packing": "zip"}, "packing is uint16 or mipi"),
    ],
)
def test_dump_errors(tmp_path, options, message):
    random_counts(12).tofile(tmp_path / "a.raw")
    with pytest.raises(UDCError, match=message):
        io.read_image(
            tmp_path / "a.raw", **{"size": "8x6", "cfa": "RGGB", "bit_depth": 12} | options
        )


@pytest.mark.parametrize("turned", [False, True])
def test_a_dump_with_its_sides_swapped_is_refused(tmp_path, turned):
    rows, columns = np.mgrid[:200, :320]
    charts = rows, columns, rows // 3 % 2 * 255, columns // 3 % 2 * 255, 0 * rows
    for picture in (*charts, camera()[100:300, 100:420]):
        picture = picture.T if turned else picture
        picture.astype("<u2").tofile(tmp_path / "a.raw")
        io.read_image(tmp_path / "a.raw", size=picture.shape[::-1], cfa="RGGB", bit_depth=10)
    with pytest.raises(UDCError, match="the width, then the height"):
        io.read_image(tmp_path / "a.raw", size=picture.shape, cfa="RGGB", bit_depth=10)


def test_the_real_dump_is_not_guessed_at(real_data):
    path = real_data / "raw" / "dump_1920x1080_10bit_rggb.raw"
    with pytest.raises(UDCError, match="headerless"):
        io.read_image(path)
    raw = io.read_image(path, size="1920x1080", cfa="RGGB", bit_depth=10)
    assert np.allclose(raw.pixels.ravel() * 1023, np.fromfile(path, "<u2"))
    with pytest.raises(UDCError, match="but they do at 1920x1080"):
        io.read_image(path, size="1080x1920", cfa="RGGB", bit_depth=10)
