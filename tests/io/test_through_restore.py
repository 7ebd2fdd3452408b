"""Each kind of file through ``restore`` and the command line, with a model that changes nothing."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import udclib
from tests.io.raw_files import (
    area,
    blob,
    cell,
    counts,
    gain_map,
    libraw_rendering,
    make_dng,
    opcode_list,
    pack_mipi,
    psnr,
    sample,
    scene,
)
from udclib import io, isp
from udclib.zoo import Restorer

DUMP = {"size": "96x72", "cfa": "RGGB", "bit_depth": 12, "black_level": 256}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One scene, as every kind of raw."""
    folder, rggb = tmp_path_factory.mktemp("raws"), cell("RGGB")
    light, block = sample(scene(), rggb), np.ones((2, 2), np.uint16)
    for cfa in isp.CFAS:
        data = np.pad(counts(sample(scene(), cell(cfa))), 1)
        make_dng(folder / f"{cfa}.DNG", data, cell(cfa), ActiveArea=(4, 4, (1, 1, 73, 97)))
    doubled = blob(opcode_list(gain_map(area(0, 0, 72, 96), [[2]])))
    make_dng(folder / "shaded.dng", counts(light / 2), rggb, OpcodeList2=doubled)
    make_dng(folder / "quad.dng", np.kron(counts(light), block), np.kron(rggb, block))
    jpeg_xl = {"compression": 52546, "compressionargs": {"lossless": True}}
    make_dng(folder / "jpeg xl.dng", counts(light), rggb, jpeg_xl)
    make_dng(folder / "linear", counts(scene()))
    return folder


@pytest.mark.parametrize(
    "domain", [isp.PAPER_DOMAIN, isp.Domain("rgb", "linear")], ids=["raw", "rgb"]
)
def test_every_raw_gives_the_same_picture_and_dng(folder, tmp_path, domain):
    expected = io.read_image(folder / "RGGB.DNG").develop()
    for path in folder.iterdir():
        output = tmp_path / f"{path.stem}.dng"
        assert psnr(udclib.restore(path, Restorer(None, domain), output=output), expected) > 55, (
            path
        )
        assert psnr(libraw_rendering(output), expected) > 48, path


@pytest.mark.parametrize("name", ["colorchart.dng", "udcvit.dng", "kodak-dc50.KDC"])
def test_real_raws_come_out_as_libraw_renders_them(real_data, name):
    path = real_data / "raw" / name
    assert (
        psnr(udclib.restore(path, Restorer(None, isp.Domain("rgb"))), libraw_rendering(path)) > 35
    )


@pytest.mark.parametrize("size", [(1, 1), (63, 65), (3, 8000)])
@pytest.mark.parametrize(("suffix", "dtype"), [(".png", "u2"), (".tif", "u2"), (".tif", "f4")])
def test_deep_files_keep_every_bit(tmp_path, size, suffix, dtype):
    values = np.random.default_rng(0).random((*size, 4)) * (65535 if dtype == "u2" else 1)
    photo, source, target = (
        io.from_array(values.astype(dtype)),
        tmp_path / f"a{suffix}",
        tmp_path / f"b{suffix}",
    )
    io.write_image(source, photo.pixels, photo)
    udclib.restore(source, Restorer(None, isp.Domain("rgb")), output=target)
    again = io.read_image(target)
    assert np.array_equal(again.pixels, photo.pixels) and np.array_equal(again.alpha, photo.alpha)


@pytest.mark.slow
def test_a_mixed_folder_on_the_command_line(folder, tmp_path):
    mixed, out, picture = (
        tmp_path / "mixed",
        tmp_path / "out",
        Image.new("RGB", (9, 7), (90, 120, 30)),
    )
    mixed.mkdir()
    pack_mipi(counts(sample(scene(), cell("RGGB"))), 12).tofile(mixed / "dump.raw")
    picture.convert("CMYK").save(mixed / "cmyk.jpg")
    picture.quantize().save(mixed / "palette.jpg", "PNG")
    picture.save(mixed / "自拍.WEBP")
    io.write_image(mixed / "phone.heic", np.asarray(picture) / 255)
    (mixed / "cut.dng").write_bytes((folder / "quad.dng").read_bytes()[:9000])
    Restorer(None, isp.PAPER_DOMAIN).save(tmp_path / "model")
    options = [f"--{name.replace('_', '-')}={value}" for name, value in DUMP.items()]
    command = ["restore", folder, mixed, "-o", out, "-m", tmp_path / "model", *options]
    run = subprocess.run([sys.executable, "-m", "udclib", *command], capture_output=True, text=True)
    assert run.returncode == 1 and "Traceback" not in run.stderr
    assert "cut.dng" in run.stderr and "truncated" in run.stderr and "quad Bayer" in run.stderr
    for name in ("cmyk.jpg", "palette.png", "自拍.WEBP", "phone.heic"):
        assert psnr(io.read_image(out / name).pixels, np.asarray(picture) / 255) > 40, name
    for name in ("dump.png", "linear.png", "quad.png", "jpeg xl.png"):
        assert io.read_image(out / name).pixels.shape == (72, 96, 3)
