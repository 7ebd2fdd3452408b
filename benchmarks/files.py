"""Reading and writing, against the bare library calls with the same codec settings.

Both sides take and give float32 in [0, 1], the baseline by NumPy's plainest conversion. For a DNG,
both handle the levels, Bayer order and colour. Only ours keeps EXIF and writes atomically.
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


def _quantised(pixels: np.ndarray, dtype: type) -> np.ndarray:
    return (pixels.clip(0, 1) * np.iinfo(dtype).max + 0.5).astype(dtype)


def _read_jpeg(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image) / np.float32(255)


def _write_jpeg(path: Path, pixels: np.ndarray) -> None:
    Image.fromarray(_quantised(pixels, np.uint8)).save(path, quality=95, subsampling="4:4:4")


def _read_png(path: Path) -> np.ndarray:
    return imagecodecs.png_decode(path.read_bytes()) / np.float32(255)


def _write_png(path: Path, pixels: np.ndarray) -> None:
    settings = {"strategy": imagecodecs.PNG.STRATEGY.RLE, "filter": imagecodecs.PNG.FILTER.PAETH}
    path.write_bytes(imagecodecs.png_encode(_quantised(pixels, np.uint8), level=1, **settings))


def _read_tiff(path: Path) -> np.ndarray:
    return tifffile.imread(path) / np.float32(65535)


def _write_tiff(path: Path, pixels: np.ndarray) -> None:
    tifffile.imwrite(path, _quantised(pixels, np.uint16))


def _read_dng(path: Path) -> tuple:
    with rawpy.imread(str(path)) as raw:
        black = np.float32(raw.black_level_per_channel[0])
        pixels = ((raw.raw_image_visible - black) / (raw.white_level - black)).clip(0, 1)
        return pixels, raw.raw_pattern, raw.camera_whitebalance, raw.color_matrix, raw.sizes.flip


def _write_dng(path: Path, pixels: np.ndarray) -> None:
    tifffile.imwrite(path, _quantised(pixels, np.uint16), photometric="cfa", extratags=_DNG_TAGS)


# The fewest that a reader needs.
_DNG_TAGS = [
    ("DNGVersion", "B", 4, (1, 4, 0, 0)),
    ("UniqueCameraModel", "s", 0, "camera"),
    ("CFARepeatPatternDim", "H", 2, (2, 2)),
    ("CFAPattern", "B", 4, (0, 1, 1, 2)),
    ("AsShotNeutral", "2I", 3, (1, 2, 1, 1, 5, 8)),
    ("ColorMatrix1", "2i", 9, [part for one in np.eye(3, dtype=int).flat for part in (one, 1)]),
]
_FORMATS = {
    "JPEG": (".jpg", _read_jpeg, _write_jpeg),
    "PNG": (".png", _read_png, _write_png),
    "16-bit TIFF": (".tif", _read_tiff, _write_tiff),
    "DNG": (".dng", _read_dng, _write_dng),
}


def _write_anew(write: Callable[[Path, np.ndarray], None], path: Path, pixels: np.ndarray) -> None:
    path.unlink(missing_ok=True)  # replacing a file makes some file systems wait for the disk
    write(path, pixels)


def _format_rows(name: str, size: str, pixels: np.ndarray, folder: Path) -> Iterator[Row]:
    suffix, read, write = _FORMATS[name]
    path, other = folder / f"ours{suffix}", folder / f"bare{suffix}"
    save = partial(io.write_image, bit_depth=16 if suffix == ".tif" else 8)
    if suffix == ".dng":
        pixels = pixels[..., 1].copy()
        save = partial(io.write_dng, like=io.RawImage(pixels, "RGGB", (2.0, 1.0, 1.6)))
    bare = {"bare library": partial(_write_anew, write, other, pixels)}
    yield compare(f"write {name}", size, partial(_write_anew, save, path, pixels), bare)
    bare = {"bare library": partial(read, path)}
    yield compare(f"read {name}", size, partial(io.read_image, path), bare)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for size, shape in SIZES.items():
            photo = _photo(*shape)
            for name in _FORMATS:
                yield from _format_rows(name, size, photo, Path(folder))
