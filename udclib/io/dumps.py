"""Headerless sensor dumps: plain little-endian samples, or MIPI CSI-2 RAW10, RAW12 and RAW14."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from udclib.errors import UDCError
from udclib.io.arrays import SensorOptions, check_bit_depth, interpret
from udclib.io.images import Metadata, Photo, RawImage
from udclib.io.pixels import check_size, row_bands

_MIPI_GROUPS = {10: (4, 5), 12: (2, 3), 14: (4, 7)}  # bits: so many pixels in so many bytes
_SMALLEST_JUDGED_SIDE = 64
_JUDGED_ROWS = 64
_ROW_ALIGNMENTS = [2**power for power in range(1, 10)]


def parse_size(size: str | Sequence[int]) -> tuple[int, int]:
    found = re.fullmatch(r"[(\[]?\s*(\d{1,9})\s*[x\u00d7X*,]\s*(\d{1,9})\s*[)\]]?", _as_text(size))
    if not found:
        raise UDCError(f"size must be the width and the height, such as '1920x1080', not {size!r}.")
    width, height = int(found[1]), int(found[2])
    check_size(width, height)
    return width, height


def _as_text(size: object) -> str:
    return size.strip() if isinstance(size, str) else "x".join(map(str, np.ravel(np.array(size))))


def _row_bytes(width: int, bit_depth: int) -> dict[str, int]:
    """The length of a row under each packing that exists at this depth."""
    lengths = {"uint8": width} if bit_depth == 8 else {}
    lengths["uint16"] = 2 * width
    if bit_depth in _MIPI_GROUPS:
        pixels, group_bytes = _MIPI_GROUPS[bit_depth]
        lengths["mipi"] = -(-width // pixels) * group_bytes
    return lengths


def _choose_packing(lengths: dict[str, int], height: int, file_size: int) -> str:
    """The packing that explains the file's size: exactly, or else with aligned rows."""
    for alignments in ([1], _ROW_ALIGNMENTS):
        fitting = [
            name
            for name, length in lengths.items()
            if any((length + -length % step) * height == file_size for step in alignments)
        ]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise UDCError(f"Its size fits {' and '.join(fitting)}. Give packing (--packing).")
    expected = " or ".join(f"{length * height} as {name}" for name, length in lengths.items())
    raise UDCError(
        f"It has {file_size} bytes, but that size and bit depth make {expected}. "
        "Check size (width x height), bit_depth and packing."
    )


def unpack_mipi(rows: np.ndarray, bit_depth: int) -> np.ndarray:
    """H x bytes to H x W uint16. A group has each pixel's top 8 bits, then all their low bits."""
    pixels, group_bytes = _MIPI_GROUPS[bit_depth]
    low_bits = bit_depth - 8
    groups = rows.reshape(len(rows), -1, group_bytes)
    counts = np.empty((*groups.shape[:2], pixels), np.uint16)
    for band in row_bands(counts):
        tail = groups[band, :, pixels]
        for index in range(1, group_bytes - pixels):
            tail = tail | groups[band, :, pixels + index].astype(np.uint32) << 8 * index
        for index in range(pixels):
            low = tail >> index * low_bits & (1 << low_bits) - 1
            counts[band, :, index] = groups[band, :, index].astype(np.uint16) << low_bits | low
    return counts.reshape(len(rows), -1)


def _runs_on_in_rows_of_its_height(counts: np.ndarray) -> bool:
    """Whether the sides were swapped: the file's size cannot tell, but the picture does."""
    height, width = counts.shape
    if min(height, width) < _SMALLEST_JUDGED_SIDE:
        return False
    start = height // 3
    samples = counts[start : start + _JUDGED_ROWS].ravel().astype(np.int32)
    if len(samples) <= 4 * height:
        return False
    # Two pixels on and two rows on have the same colour.
    along, stated, swapped = (
        np.abs(samples[step:] - samples[:-step]).mean() for step in (2, 2 * width, 2 * height)
    )
    return bool(swapped < stated / 2 and swapped < 2 * along)


def read_dump(
    path: Path, options: SensorOptions, size: str | Sequence[int] | None, packing: str | None
) -> Photo | RawImage:
    bit_depth = options.bit_depth
    if size is None or options.cfa is None or bit_depth is None:
        raise UDCError(
            "It is not a JPEG, PNG, TIFF, WebP, BMP, HEIC, AVIF, JPEG XL, Radiance, NumPy or "
            "camera raw file. "
            "If it is a headerless sensor dump, give its size, Bayer order and bit depth, such as "
            "size='1920x1080', cfa='RGGB', bit_depth=10 "
            "(--size 1920x1080 --cfa RGGB --bit-depth 10)."
        )
    width, height = parse_size(size)
    check_bit_depth(bit_depth)
    lengths = _row_bytes(width, bit_depth)
    if packing is not None:
        if (packing := packing.lower()) not in lengths:
            raise UDCError(
                f"At {bit_depth} bits, packing is {' or '.join(lengths)}, not {packing!r}."
            )
        lengths = {packing: lengths[packing]}
    packing = _choose_packing(lengths, height, path.stat().st_size)
    rows = np.fromfile(path, np.uint8).reshape(height, -1)[:, : lengths[packing]]
    if packing == "mipi":
        counts = unpack_mipi(rows, bit_depth)[:, :width]
    else:
        counts = rows.view("<u2") if packing == "uint16" else rows
    if (high := int(counts.max())) >> bit_depth:
        raise UDCError(
            f"It holds values up to {high}, more than {bit_depth} bits. If they are in the top "
            "bits of each word, pass bit_depth=16. Words must be little-endian."
        )
    if _runs_on_in_rows_of_its_height(counts):
        raise UDCError(
            f"Its rows do not match up at {width}x{height}, but they do at {height}x{width}. "
            "The size is the width, then the height."
        )
    return interpret(counts, Metadata(format="dump"), options)
