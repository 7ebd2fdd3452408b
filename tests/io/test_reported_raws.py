"""Kinds of DNG that users of photo tools report, through ``restore``."""

import struct

import numpy as np
import pytest
import tifffile

import udclib
from tests.io.photo_files import IDENTITY, INPUTS
from tests.io.raw_files import (
    XYZ_TO_CAMERA,
    area,
    blob,
    cell,
    counts,
    gain_map,
    make_dng,
    opcode_list,
    psnr,
    rationals,
    sample,
    scene,
)
from udclib import io

RGGB = cell("RGGB")
LIGHT = sample(scene(), RGGB)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.dng"


@pytest.mark.parametrize("model", [IDENTITY, "dreudc-axon30"], ids=["identity", "zoo"])
def test_the_reported_files_come_out_as_the_plain_one(tmp_path, model, caplog):
    plain = udclib.restore(INPUTS / "plain.dng", model)
    for name in ("baseline-exposure.dng", "bad-pixels.dng", "jxl-12-bit.dng"):
        assert psnr(udclib.restore(INPUTS / name, model), plain) > 48, name
    cropped = udclib.restore(INPUTS / "default-crop.dng", model, output=tmp_path / "a.png")
    assert np.array_equal(cropped, plain[4:92, 8:120])
    assert psnr(io.read_image(tmp_path / "a.png").pixels, cropped) > 90
    assert "opcodes" not in caplog.text


def test_a_written_dng_keeps_crop_and_exposure(path, tmp_path):
    tags = {"DefaultCropOrigin": (3, 2, (7, 3)), "DefaultCropSize": rationals((80, 60), 5)}
    tags |= {"BaselineExposure": rationals([0.5]), "Orientation": (3, 1, 6)}
    data = np.pad(counts(LIGHT), 2)
    make_dng(path, data, RGGB, ActiveArea=(4, 4, (2, 2, 74, 98)), **tags)
    shown = udclib.restore(path, IDENTITY, output=tmp_path / "out.dng")
    assert shown.shape == (80, 60, 3)
    assert psnr(udclib.restore(tmp_path / "out.dng", IDENTITY), shown) > 55
    with tifffile.TiffFile(tmp_path / "out.dng") as tiff:
        page = tiff.pages.first
        assert page.shape == (72, 96) and page.tags["DefaultCropOrigin"].value == (7, 3)
        assert abs(page.asarray() / 65535 - LIGHT).mean() < 0.001


def test_the_crop_of_a_quad_bayer_sensor_is_binned_too(path):
    block = np.ones((2, 2), np.uint16)
    tags = {"DefaultCropOrigin": (3, 2, (8, 4)), "DefaultCropSize": (3, 2, (160, 120))}
    raw = io.read_image(make_dng(path, np.kron(counts(LIGHT), block), np.kron(RGGB, block), **tags))
    assert raw.crop == (2, 4, 60, 80)


@pytest.mark.parametrize("stops", [-1, 1])
@pytest.mark.parametrize("balance", [None, (2, 1, 1.6)])
def test_baseline_exposure_scales_the_light_and_leaves_saturation_neutral(path, stops, balance):
    light = np.where(np.arange(96) < 80, LIGHT / 2, 1)
    options = {"encoding": "linear", "white_balance": balance}
    plain = udclib.restore(make_dng(path, counts(light), RGGB), IDENTITY, **options)
    make_dng(path, counts(light), RGGB, BaselineExposure=rationals([stops]))
    result = udclib.restore(path, IDENTITY, **options)
    assert np.allclose(result[:, :60], plain[:, :60] * 2.0**stops, atol=1e-3)
    assert np.ptp(result[:, 92:]) < 1e-3


def test_listed_bad_pixels_and_columns_are_mended(path):
    data = counts(LIGHT)
    data[0, 0] = data[30, 41] = data[:, 50] = data[10:14, 20:24] = 4095
    places = struct.pack(">3I4I8I", 0, 2, 2, 0, 0, 30, 41, 0, 50, 72, 51, 10, 20, 14, 24)
    raw = io.read_image(make_dng(path, data, RGGB, OpcodeList1=blob(opcode_list((5, places)))))
    assert abs(raw.pixels - LIGHT).max() < 0.01


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("stretched", [True, False])
def test_jpeg_xl_levels_of_sixteen_bits_or_of_the_streams_own(path, bits, stretched):
    options = {"compression": 52546, "compressionargs": {"lossless": True, "bitspersample": bits}}
    white = (3, 1, 65535 if stretched else 2**bits - 1)
    data = np.round(LIGHT * (2**bits - 1)).astype(np.uint16)
    raw = io.read_image(make_dng(path, data, RGGB, options, BlackLevel=None, WhiteLevel=white))
    assert abs(raw.pixels - LIGHT).max() < 1e-3


def test_an_older_android_gain_map_reaches_the_last_row_and_column(path):
    maps = [gain_map(area(top, left, 71, 95, 2), [[2]]) for top in (0, 1) for left in (0, 1)]
    raw = io.read_image(
        make_dng(path, counts(LIGHT / 2), RGGB, OpcodeList2=blob(opcode_list(*maps)))
    )
    assert abs(raw.pixels - LIGHT).max() < 1e-3


DAYLIGHT = np.reshape(XYZ_TO_CAMERA, (3, 3))
TUNGSTEN = np.array([[0.80, -0.22, -0.02], [-0.33, 1.10, 0.28], [-0.02, 0.10, 0.75]])
FORWARDS = (
    np.array([[0.62, 0.20, 0.1442], [0.20, 0.85, -0.05], [0.03, -0.35, 1.1449]]),
    np.array([[0.70, 0.15, 0.1142], [0.28, 0.90, -0.18], [0.02, -0.15, 0.9549]]),
)
D50_TO_SRGB = np.array(
    [[3.1339, -1.6169, -0.4906], [-0.9788, 1.9161, 0.0335], [0.0719, -0.2290, 1.4052]]
)
BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


@pytest.mark.parametrize(
    ("xy", "kelvins"), [((0.4476, 0.4074), 2856), ((0.3805, 0.3768), 4000), ((0.299, 0.3149), 7504)]
)
@pytest.mark.parametrize("as_xy", [False, True])
@pytest.mark.parametrize("forward", [False, True])
def test_two_illuminants_follow_chapter_6(path, xy, kelvins, as_xy, forward):
    share = np.clip((1 / kelvins - 1 / 6500) / (1 / 2850 - 1 / 6500), 0, 1)
    white = np.array([*xy, 1 - sum(xy)]) / xy[1]
    to_camera = share * TUNGSTEN + (1 - share) * DAYLIGHT
    neutral = to_camera @ white
    tags = {"ColorMatrix2": rationals(TUNGSTEN.ravel()), "CalibrationIlluminant2": (3, 1, 17)}
    tags["AsShotNeutral"] = None if as_xy else rationals(neutral / neutral.max(), 5)
    tags["AsShotWhiteXY"] = rationals(xy, 5) if as_xy else None
    if forward:
        tags |= {"ForwardMatrix1": rationals(FORWARDS[1].ravel())}
        tags |= {"ForwardMatrix2": rationals(FORWARDS[0].ravel())}
        to_xyz = share * FORWARDS[0] + (1 - share) * FORWARDS[1]
    else:
        ratios = np.diag(BRADFORD @ (0.9642, 1, 0.8249) / (BRADFORD @ white))
        to_xyz = np.linalg.inv(BRADFORD) @ ratios @ BRADFORD @ np.linalg.inv(to_camera) * neutral
    raw = io.read_image(make_dng(path, counts(LIGHT), RGGB, **tags))
    assert raw.white_balance == pytest.approx(neutral.max() / neutral, rel=2e-3)
    assert np.allclose(raw.colour_matrix, D50_TO_SRGB @ to_xyz, atol=3e-3)
