"""Reading and writing, against the bare library calls with the same codec settings.

Ours take and give float32. The first baseline does too, by NumPy's plainest conversion; the second
is the codec alone, on integers.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import rawpy
import tifffile
from PIL import Image
from skimage import data

from benchmarks.harness import SIZES, Row, compare
from udclib import io


def _photo(height: int, width: int) -> np.ndarray:
    """A real picture with sensor-like noise, so that it compresses as a photo does."""
    picture = np.asarray(Image.fromarray(data.astronaut()).resize((width, height)))
    noise = np.random.default_rng(0).standard_normal(picture.shape, np.float32)
    return (picture / np.float32(255) + noise * np.float32(0.01)).clip(0, 1)


def _read_jpeg(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image)


def _write_jpeg(path: Path, samples: np.ndarray) -> None:
    Image.fromarray(samples).save(path, quality=95, subsampling="4:4:4")


def _read_png(path: Path) -> np.ndarray:
    return imagecodecs.png_decode(path.read_bytes())


def _write_png(path: Path, samples: np.ndarray) -> None:
    settings = {"strategy": imagecodecs.PNG.STRATEGY.RLE, "filter": imagecodecs.PNG.FILTER.PAETH}
    path.write_bytes(imagecodecs.png_encode(samples, level=1, **settings))


def _read_dng(path: Path) -> np.ndarray:
    with rawpy.imread(str(path)) as raw:
        return raw.raw_image_visible.copy()


_FORMATS = {
    "JPEG": ("a.jpg", np.uint8, _read_jpeg, _write_jpeg),
    "PNG": ("a.png", np.uint8, _read_png, _write_png),
    "16-bit TIFF": ("a.tif", np.uint16, tifffile.imread, tifffile.imwrite),
    "DNG": ("a.dng", np.uint16, _read_dng, tifffile.imwrite),
}


def _format_rows(name: str, size: str, photo: np.ndarray, folder: Path) -> Iterator[Row]:
    file, dtype, read, write = _FORMATS[name]
    path, other, top = folder / file, folder / f"bare-{file}", np.iinfo(dtype).max
    save: Callable[[], None]
    if name == "DNG":
        pixels = photo[..., 1].copy()
        raw = io.RawImage(pixels, "RGGB", (2.0, 1.0, 1.6))
        save = partial(io.write_dng, path, pixels, raw, overwrite=True)
    else:
        pixels = photo
        save = partial(io.write_image, path, pixels, bit_depth=top.bit_length(), overwrite=True)

    def quantise() -> np.ndarray:
        return (pixels.clip(0, 1) * top + 0.5).astype(dtype)

    bare = {
        "library + NumPy": lambda: write(other, quantise()),
        "library alone": partial(write, other, quantise()),
    }
    yield compare(f"write {name}", size, save, bare)
    bare = {
        "library + NumPy": lambda: read(path) / np.float32(top),
        "library alone": partial(read, path),
    }
    yield compare(f"read {name}", size, partial(io.read_image, path), bare)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for size in ("0.07 MP", "12 MP"):
            photo = _photo(*SIZES[size])
            for name in _FORMATS:
                yield from _format_rows(name, size, photo, Path(folder))
