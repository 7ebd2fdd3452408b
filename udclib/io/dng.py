"""Reading DNG by its specification (1.7).

LibRaw ignores gain maps, misreads quad Bayer patterns and lacks JPEG XL, so the tags are read here.
"""

from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from udclib.errors import UDCError
from udclib.io.dng_tags import DngTags
from udclib.io.exif import read_exif
from udclib.io.images import RawImage, TiffTag
from udclib.io.libraw import develop_linear, with_libraw
from udclib.io.opcodes import WARPS, apply_opcode, pack_opcodes, parse_opcodes
from udclib.io.pixels import check_size
from udclib.io.sensor import bin_blocks, find_bayer, grey_world, normalise
from udclib.io.tiff import RAW_PHOTOMETRICS, check_page, directories, page_samples
from udclib.messages import tell

_OPCODE_LIST_3 = 51022
_LONGEST_PATTERN = 8


def read_dng(path: Path, tiff: TiffFile) -> RawImage:
    exif, orientation = read_exif(path)
    page = _raw_page(tiff)
    tags = DngTags(page)
    pattern = _pattern(tags) if page.photometric == PHOTOMETRIC.CFA else None
    bayer = None if pattern is None else find_bayer(pattern)
    gains, matrix = tags.colour()
    kept = tags.profile() if matrix is not None else []
    if page.samplesperpixel not in ((1, 3) if pattern is None else (1,)):
        raise UDCError(f"DNGs with {page.samplesperpixel} colours a pixel are not read.")
    if pattern is not None and bayer is None:
        pixels, is_srgb = _develop_other_sensor(path, pattern)
        if is_srgb:
            gains, matrix, kept = (1.0, 1.0, 1.0), None, []
    else:
        pixels = _linear_values(_stored_samples(path, page, tags), page, tags)
        kept += _apply_opcodes(path, pixels, tags, pattern)
    cfa = None
    if bayer:
        cfa, side, top, left = bayer
        pixels = pixels[..., 0]
        if side > 1:
            pixels = bin_blocks(pixels[top:, left:], side)
            check_size(*pixels.shape[::-1])
            tell(
                f"{path} is from a {'quad Bayer' if side == 2 else 'block Bayer'} sensor. It is "
                f"binned {side}x{side} to a Bayer mosaic of {pixels.shape[1]} x {len(pixels)}."
            )
    elif pixels.shape[2] == 1:
        pixels = pixels.repeat(3, axis=2)
    return RawImage(
        pixels,
        cfa,
        gains or grey_world(pixels, cfa),
        matrix,
        dng_tags=tuple(kept),
        orientation=orientation,
        exif=exif,
        format="DNG",
    )


def _raw_page(tiff: TiffFile) -> TiffPage:
    """The main raw image: not a preview, a mask or an enhanced copy."""
    pages = [page for page in directories(tiff) if page.photometric in RAW_PHOTOMETRICS]
    if not pages:
        raise UDCError("The DNG holds no raw image. It may be truncated.")
    page = max(pages, key=lambda page: (page.subfiletype == 0, page.size))
    check_page(page)
    return page


def _repeat_shape(tags: DngTags, name: str, default: int) -> tuple[int, int]:
    rows, columns = map(int, tags.sized(name, 2, default))
    if not (1 <= rows <= _LONGEST_PATTERN and 1 <= columns <= _LONGEST_PATTERN):
        raise UDCError(f"Its {name} tag is damaged ({rows} x {columns}).")
    return rows, columns


def _pattern(tags: DngTags) -> np.ndarray:
    """The colours (0 to 2 for RGB) of the cell that repeats from the active area's corner."""
    shape, planes = _repeat_shape(tags, "CFARepeatPatternDim", 2), tags.numbers("CFAPattern")
    if planes.size != shape[0] * shape[1]:
        raise UDCError("Its CFAPattern tag is missing or damaged.")
    if tags.sized("CFALayout", 1, 1)[0] != 1:
        raise UDCError("Sensors with staggered pixels are not read. Convert it to a linear DNG.")
    return planes.astype(np.int64).reshape(shape)


def _develop_other_sensor(path: Path, pattern: np.ndarray) -> tuple[np.ndarray, bool]:
    """Linear RGB from LibRaw, and whether it is sRGB already, as for a sensor of four colours."""
    if pattern.shape != (6, 6) and (pattern.shape[1] != 2 or 8 % pattern.shape[0]):
        raise UDCError(
            f"Its {pattern.shape[0]}x{pattern.shape[1]} colour pattern is not Bayer, quad Bayer "
            "or X-Trans. Convert it to a linear DNG."
        )
    is_srgb = bool(pattern.max() > 2)
    return with_libraw(path, lambda raw: develop_linear(raw, is_srgb)), is_srgb


def _stored_samples(path: Path, page: TiffPage, tags: DngTags) -> np.ndarray:
    """H x W x C counts, after the linearisation table."""
    if page.compression == COMPRESSION.JPEG:
        # Cameras lay lossless JPEG out in many ways, and LibRaw knows them. It applies the table.
        samples = with_libraw(path, lambda raw: np.atleast_3d(raw.raw_image).copy())
        if samples.shape[:2] != (page.imagelength, page.imagewidth):
            raise UDCError("Its compressed data does not have the size that its tags state.")
        return samples[..., : page.samplesperpixel]
    samples = page_samples(page)
    for axis, name in enumerate(("RowInterleaveFactor", "ColumnInterleaveFactor")):
        if (fields := int(tags.sized(name, 1, 1)[0])) > 1:
            stored_order = np.argsort(np.arange(samples.shape[axis]) % fields, kind="stable")
            samples = samples.take(np.argsort(stored_order), axis)
    table = tags.numbers("LinearizationTable")
    if table.size and samples.dtype.name in ("uint8", "uint16"):
        samples = table.astype(np.float32).take(np.arange(65536), mode="clip")[samples]
    return samples


def _linear_values(samples: np.ndarray, page: TiffPage, tags: DngTags) -> np.ndarray:
    """The active area, from 0 at black to 1 at white."""
    height, width, channels = samples.shape
    top, left, bottom, right = map(int, tags.sized("ActiveArea", 4, (0, 0, height, width)))
    if not (0 <= top < min(bottom, height) and 0 <= left < min(right, width)):
        raise UDCError("Its ActiveArea tag lies outside the image.")
    samples = samples[top:bottom, left:right]
    is_float = page.sampleformat == 3
    if is_float and not np.isfinite(samples).all():
        raise UDCError("Its raw data holds NaN or infinity.")
    cell = (*_repeat_shape(tags, "BlackLevelRepeatDim", 1), channels)
    if cell[:2] == (1, 1) and channels == 1 and tags.numbers("BlackLevel").size == 4:
        cell = (2, 2, 1)  # some writers leave the pattern's size out
    black = tags.sized("BlackLevel", int(np.prod(cell)), 0).reshape(cell)
    white = tags.sized("WhiteLevel", channels, 1 if is_float else 2**page.bitspersample - 1)
    row_black, column_black = (
        tags.sized(name, size, 0) if tags.numbers(name).size else None
        for name, size in zip(("BlackLevelDeltaV", "BlackLevelDeltaH"), samples.shape, strict=False)
    )
    return normalise(samples, black, white, row_black, column_black)


def _apply_opcodes(
    path: Path, pixels: np.ndarray, tags: DngTags, pattern: np.ndarray | None
) -> list[TiffTag]:
    """Correct the pixels in place. Returns the lens warps, as a tag for whoever renders later."""
    warps, skipped = [], set()
    for stage in (1, 2, 3):
        for opcode in parse_opcodes(tags.data(f"OpcodeList{stage}") or bytes(4)):
            if stage == 3 and opcode.id in WARPS:
                warps.append(opcode)
            elif stage == 1 or not apply_opcode(opcode, pixels, pattern if stage == 3 else None):
                skipped |= set() if opcode.optional else {opcode.id}
    if skipped:
        tell(f"{path} asks for corrections that are not applied: DNG opcodes {sorted(skipped)}.")
    packed = pack_opcodes(warps)
    return [(_OPCODE_LIST_3, 7, len(packed), packed)] if warps else []
