"""Radiance and NumPy files, which hold linear light without an upper limit."""

import re
from pathlib import Path

import imagecodecs
import numpy as np
import torch

from udclib.errors import UDCError
from udclib.io.arrays import SensorOptions, finite_range, interpret
from udclib.io.images import Metadata, Photo, RawImage
from udclib.io.pixels import check_size
from udclib.isp import decode


def _scene(light: np.ndarray, format: str) -> Photo:
    finite_range(light)
    return Photo(light, dtype=light.dtype, hdr=True, encoding="linear", format=format)


def read_radiance(path: Path) -> Photo:
    data = path.read_bytes()
    size = re.search(rb"\n\n-Y (\d{1,12}) \+X (\d{1,12})\n", data[:65536])
    if not size or b"FORMAT=32-bit_rle_rgbe" not in data[: size.start()]:
        raise UDCError("Only Radiance files in RGBE, stored top to bottom, are read.")
    check_size(int(size[2]), int(size[1]))
    return _scene(imagecodecs.rgbe_decode(data), "HDR")


def read_npy(path: Path, options: SensorOptions) -> Photo | RawImage:
    """Float RGB is a linear scene. Any other array means what it means to ``from_array``."""
    stored = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    if stored.dtype.kind != "f" or stored.shape[2:] != (3,):
        return interpret(stored, Metadata(format="NPY"), options)
    check_size(stored.shape[1], stored.shape[0])
    return _scene(np.array(stored, np.float32, order="C"), "NPY")


def write_radiance(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    light = decode(torch.from_numpy(samples), metadata.encoding or "linear").numpy()
    light = np.broadcast_to(light, (*samples.shape[:2], 3)).clip(min=0)
    path.write_bytes(imagecodecs.rgbe_encode(np.ascontiguousarray(light)))


def public_radiance(data: bytes) -> tuple[bytes, tuple[str, ...]]:
    """The file with the same pixels, and only the header lines that say how to show them."""
    header, _, rest = data.partition(b"\n\n")
    needed = (b"#?", b"FORMAT=", b"EXPOSURE=", b"COLORCORR=", b"PRIMARIES=", b"PIXASPECT=")
    lines = [line for line in header.split(b"\n") if line.startswith(needed)]
    return b"\n".join([*lines, b"", rest]), ()


def write_npy(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    with path.open("wb") as file:
        array = np.ascontiguousarray(samples[..., 0] if samples.shape[2] == 1 else samples)
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)  # np.save would not name a full disk as the cause
