"""Vendors' raw formats, and the sensors that only LibRaw can develop."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from udclib.errors import UDCError
from udclib.io.camera_colour import camera_to_srgb
from udclib.io.exif import read_exif
from udclib.io.images import RawImage
from udclib.io.pixels import check_size, to_float
from udclib.io.sensor import find_bayer, grey_world, normalise, usable_gains
from udclib.isp import CFA, site_colours

T = TypeVar("T")
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's, by LibRaw's flip code


class UnsupportedRaw(UDCError):
    """LibRaw does not know the file."""


def with_libraw(path: Path, job: Callable[[Any], T]) -> T:
    """Run ``job`` on the opened file, in a thread of its own.

    OpenMP keeps a pool of workers for each calling thread, and a forked child that inherits one
    hangs on it. A thread that ends takes its pool along, and a new one starts without any.
    """
    import rawpy

    def run() -> T:
        try:
            with rawpy.RawPy() as raw, path.open("rb") as file:
                raw.open_buffer(file)
                check_size(raw.sizes.raw_width, raw.sizes.raw_height)
                return job(raw)
        except rawpy.LibRawFileUnsupportedError as error:
            raise UnsupportedRaw(
                "LibRaw does not know this raw format. Convert it to DNG."
            ) from error
        except rawpy.LibRawError as error:
            cause = error.args[0].decode() if isinstance(error.args[0], bytes) else error
            raise UDCError(f"The raw data is damaged or truncated (LibRaw: {cause}).") from error

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


def _render(raw: Any, srgb: bool, **options: Any) -> np.ndarray:
    """Linear uint16 in stored orientation, in sRGB's primaries or the camera's own."""
    import rawpy

    return raw.postprocess(
        output_color=rawpy.ColorSpace.sRGB if srgb else rawpy.ColorSpace.raw,
        gamma=(1, 1),
        no_auto_bright=True,
        adjust_maximum_thr=0,
        output_bps=16,
        user_flip=0,
        **options,
    )


def develop_linear(raw: Any, srgb: bool = False) -> np.ndarray:
    """Demosaic to float32 H x W x 3: camera RGB before white balance, or else linear sRGB."""
    rgb = _render(raw, srgb, use_camera_wb=srgb, user_wb=None if srgb else [1.0] * 4)
    return to_float(np.broadcast_to(rgb, (*rgb.shape[:2], 3)))


def _probe_matrix(raw: Any, black: np.ndarray, cfa: CFA) -> np.ndarray | None:
    """Measure the matrix that LibRaw keeps for some cameras, and rawpy does not show.

    It paints three known colours over the raw data, and has LibRaw render them.
    """
    colours = 0.3 + 0.05 * np.eye(3)
    counts = raw.raw_image_visible
    third = len(counts) // 6 * 2
    for index, (row, column) in itertools.product(range(3), np.ndindex(2, 2)):
        light = colours[site_colours(cfa)[2 * row + column], index]
        level = black[row, column] + light * (raw.white_level - black.min())
        counts[index * third + row :: 2, column::2] = round(level)
    centres = np.s_[third // 4 :: third // 2, counts.shape[1] // 4]
    camera, shown = (
        _render(raw, srgb, user_wb=[1.0] * 4, half_size=True)[centres][:3].T
        for srgb in (False, True)
    )
    matrix = shown @ np.linalg.pinv(camera)
    return None if np.allclose(matrix, np.eye(3), atol=1e-3) else matrix.astype(np.float32)


def _read(raw: Any, exif: bytes | None) -> RawImage:
    orientation = _ORIENTATIONS[raw.sizes.flip & 7]  # developing resets it
    common: dict[str, Any] = {"orientation": orientation, "exif": exif, "format": "RAW"}
    if raw.num_colors != 3 or raw.color_desc != b"RGBG":
        return RawImage(develop_linear(raw, srgb=True), None, (1.0, 1.0, 1.0), **common)
    gains = usable_gains(raw.camera_whitebalance[:3])
    # LibRaw's own order: the file's matrix, or else its table of cameras.
    embedded = raw.color_matrix[:, :3]
    matrix = embedded if embedded[0, 0] > 0.125 else camera_to_srgb(raw.rgb_xyz_matrix[:3])
    sizes, pattern, bayer = raw.sizes, raw.raw_pattern, None
    on_grid = raw.raw_image_visible.shape == (sizes.height, sizes.width) and sizes.pixel_aspect == 1
    if pattern is not None and pattern.shape == (2, 2) and on_grid:
        # rawpy's pattern starts at the margin's corner, and 3 is the second green.
        pattern = np.roll(pattern, (-sizes.top_margin, -sizes.left_margin), (0, 1))
        bayer = find_bayer(np.where(pattern == 3, 1, pattern))
    if bayer:
        black = np.array(raw.black_level_per_channel)[pattern]
        pixels, cfa = normalise(raw.raw_image_visible, black, raw.white_level), bayer[0]
        if matrix is None:
            matrix = _probe_matrix(raw, black, cfa)
    else:
        pixels, cfa = develop_linear(raw), None
    return RawImage(pixels, cfa, gains or grey_world(pixels, cfa), matrix, **common)


def read_vendor_raw(path: Path, tiff_based: bool) -> RawImage:
    exif = read_exif(path)[0] if tiff_based else None
    return with_libraw(path, lambda raw: _read(raw, exif))
