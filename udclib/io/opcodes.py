"""DNG opcode lists: the corrections that a file asks its reader to make.

Bad pixels, lens shading (GainMap, FixVignetteRadial) and MapPolynomial are handled.
Lists are big-endian.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from udclib.errors import UDCError
from udclib.io.pixels import row_bands

WARPS = (1, 2, 14)
_BAD_CONSTANT, _BAD_LIST = 4, 5
BAD_PIXELS = (_BAD_CONSTANT, _BAD_LIST)
_VIGNETTE, _POLYNOMIAL, _GAIN_MAP = 3, 8, 9
_MOST_OPCODES = 64  # each can cost a pass over the image; cameras write up to about ten
_MOST_MAP_POINTS = 4096
_LARGEST_VALUE = 1e6


class Opcode(NamedTuple):
    id: int
    version: int
    flags: int
    parameters: bytes

    @property
    def optional(self) -> bool:
        return bool(self.flags & 1)


def _damaged(cause: str) -> UDCError:
    return UDCError(f"Its opcode list is damaged: {cause}.")


def _unpack(layout: str, data: bytes, at: int = 0) -> tuple:
    if at + struct.calcsize(layout) > len(data):
        raise _damaged("it ends too early")
    values = struct.unpack_from(layout, data, at)
    if not all(abs(value) < _LARGEST_VALUE for value in values if isinstance(value, float)):
        raise _damaged("a parameter is out of range")
    return values


def parse_opcodes(data: bytes) -> list[Opcode]:
    """Split the content of an OpcodeList tag."""
    (count,), at = _unpack(">I", data), 4
    if count > _MOST_OPCODES:
        raise _damaged(f"it claims {count} opcodes")
    opcodes = []
    for _ in range(count):
        *header, length = _unpack(">4I", data, at)
        opcodes.append(Opcode(*header, *_unpack(f">{length}s", data, at + 16)))
        at += 16 + length
    return opcodes


def pack_opcodes(opcodes: list[Opcode]) -> bytes:
    """The inverse of :func:`parse_opcodes`."""
    parts = [struct.pack(">4I", *op[:3], len(op.parameters)) + op.parameters for op in opcodes]
    return struct.pack(">I", len(opcodes)) + b"".join(parts)


def apply_opcode(opcode: Opcode, image: np.ndarray, colours: np.ndarray | None = None) -> bool:
    """Apply an opcode to H x W x C floats in place. Returns False for one that is not known here.

    ``colours`` is a mosaic's pattern, for an opcode that is meant for the demosaiced image.
    """
    if opcode.id == _VIGNETTE:
        _fix_vignette(opcode.parameters, image)
    elif opcode.id == _POLYNOMIAL:
        _map_polynomial(opcode.parameters, image, colours)
    elif opcode.id == _GAIN_MAP:
        _gain_map(opcode.parameters, image, colours)
    else:
        return False
    return True


def bad_pixels(opcode: Opcode, samples: np.ndarray, table: np.ndarray | None) -> np.ndarray:
    """The H x W mask of FixBadPixelsConstant or FixBadPixelsList."""
    if opcode.id == _BAD_CONSTANT:
        (constant,) = _unpack(">I", opcode.parameters)
        if table is not None and table.size:
            constant = table.take(constant, mode="clip")
        return (samples == constant).any(axis=2)
    _, points, rectangles = _unpack(">3I", opcode.parameters)
    if 12 + 8 * points + 16 * rectangles > len(opcode.parameters):
        raise _damaged("it ends too early")
    numbers = np.frombuffer(opcode.parameters, ">u4", 2 * points + 4 * rectangles, 12)
    mask = np.zeros(samples.shape[:2], bool)
    places = numbers[: 2 * points].reshape(-1, 2)
    mask[tuple(places[(places < mask.shape).all(axis=1)].T)] = True
    covered = 0
    for top, left, bottom, right in numbers[2 * points :].reshape(-1, 4):
        mask[top:bottom, left:right] = True
        if (covered := covered + mask[top:bottom, left:right].size) > mask.size:
            raise _damaged("it calls the whole image bad")
    return mask


def _areas(
    parameters: bytes, image: np.ndarray, colours: np.ndarray | None, is_gain_map: bool = False
) -> Iterator[tuple[int, slice, slice, np.ndarray]]:
    """For each part of the image that an opcode covers: its plane, rows, columns and view."""
    top, left, bottom, right, first, planes, row_pitch, column_pitch = _unpack(">4i4I", parameters)
    if not (planes and row_pitch and column_pitch):
        raise _damaged("an area has no planes or no pitch")
    if top >= bottom or left >= right:  # an empty rectangle stands for the whole image
        top, left, bottom, right = 0, 0, *image.shape[:2]
    if is_gain_map and (bottom + 1, right + 1) == image.shape[:2]:
        bottom, right = image.shape[:2]  # older Android gives the last row and column, not the end
    top, left = max(top, top % row_pitch), max(left, left % column_pitch)
    bottom, right = max(bottom, 0), max(right, 0)
    if colours is None:
        parts = [(plane, plane, 0, 0) for plane in range(image.shape[2])]
        period = (1, 1)
    else:
        period = colours.shape
        parts = []
        for row, column in np.ndindex(period):
            y, x = row * row_pitch, column * column_pitch
            parts.append((int(colours[(top + y) % period[0], (left + x) % period[1]]), 0, y, x))
    for plane, channel, y, x in parts:
        rows = slice(top + y, bottom, row_pitch * period[0])
        columns = slice(left + x, right, column_pitch * period[1])
        if first <= plane < first + planes and (view := image[rows, columns, channel]).size:
            yield plane, rows, columns, view


def _map_positions(
    size: int, pixels: slice, points: int, spacing: float, origin: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The map points on either side of each pixel's centre, and the second one's weight."""
    if points == 1:
        spacing = 1.0
    elif spacing < 1e-9:
        raise _damaged("a gain map has no spacing")
    position = (((np.arange(size)[pixels] + 0.5) / size - origin) / spacing).clip(0, points - 1)
    before = position.astype(np.intp)
    return before, np.minimum(before + 1, points - 1), (position - before).astype(np.float32)


def _gain_map(parameters: bytes, image: np.ndarray, colours: np.ndarray | None) -> None:
    points_v, points_h, spacing_v, spacing_h, origin_v, origin_h, planes = _unpack(
        ">2I4dI", parameters, 32
    )
    count = points_v * points_h * planes
    if not count or max(points_v, points_h) > _MOST_MAP_POINTS or 76 + 4 * count > len(parameters):
        raise _damaged(f"a gain map claims {points_v} x {points_h} x {planes} points")
    gains = np.frombuffer(parameters, ">f4", count, 76).reshape(points_v, points_h, planes)
    if not ((gains >= 0) & (gains < _LARGEST_VALUE)).all():
        raise _damaged("a gain is negative or not a number")
    for plane, rows, columns, view in _areas(parameters, image, colours, is_gain_map=True):
        grid = gains[..., min(plane, planes - 1)].astype(np.float32)
        left, right, across = _map_positions(image.shape[1], columns, points_h, spacing_h, origin_h)
        above, below, down = _map_positions(image.shape[0], rows, points_v, spacing_v, origin_v)
        lines = np.ascontiguousarray(grid[:, left] * (1 - across) + grid[:, right] * across)
        for band in row_bands(view):
            gain = lines[above[band]]
            gain += (lines[below[band]] - gain) * down[band, None]
            gain *= view[band]
            view[band] = gain.clip(0, 1, out=gain)


def _map_polynomial(parameters: bytes, image: np.ndarray, colours: np.ndarray | None) -> None:
    (degree,) = _unpack(">I", parameters, 32)
    if degree > 8:
        raise _damaged(f"a polynomial has the degree {degree}")
    coefficients = np.array(_unpack(f">{degree + 1}d", parameters, 36)[::-1], np.float32)
    for *_, view in _areas(parameters, image, colours):
        for band in row_bands(view):
            view[band] = np.polyval(coefficients, view[band]).clip(0, 1)


def _fix_vignette(parameters: bytes, image: np.ndarray) -> None:
    """The gain is 1 + k0 r^2 + ... + k4 r^10, with r = 1 at the farthest corner."""
    *terms, centre_x, centre_y = _unpack(">7d", parameters)
    height, width = image.shape[:2]
    dy2 = (np.arange(height, dtype=np.float32) + 0.5 - centre_y * height) ** 2
    dx2 = (np.arange(width, dtype=np.float32) + 0.5 - centre_x * width) ** 2
    corner2 = (max(centre_y, 1 - centre_y) * height) ** 2 + (
        max(centre_x, 1 - centre_x) * width
    ) ** 2
    coefficients = np.array([*terms[::-1], 1], np.float32)
    for band in row_bands(image):
        gain = np.polyval(coefficients, (dy2[band, None] + dx2) / corner2)
        image[band] = (image[band] * gain[..., None]).clip(0, 1)
