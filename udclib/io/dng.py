"""Reading DNG by its specification (1.7).

LibRaw ignores gain maps, misreads quad Bayer patterns and lacks JPEG XL, so the tags are read here.
"""

from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from udclib.errors import UDCError
from udclib.io.camera_colour import camera_neutral, camera_to_srgb, dng_to_srgb
from udclib.io.dng_tags import DngTags
from udclib.io.exif import read_exif
from udclib.io.images import RawImage, TiffTag
from udclib.io.jxl_header import codestream, parse_header
from udclib.io.libraw import develop_linear, with_libraw
from udclib.io.opcodes import (
    BAD_PIXELS,
    WARPS,
    Opcode,
    apply_opcode,
    bad_pixels,
    pack_opcodes,
    parse_opcodes,
)
from udclib.io.pixels import check_size, widen
from udclib.io.sensor import (
    Gains,
    bin_blocks,
    fill_in,
    find_bayer,
    grey_world,
    normalise,
    scaled_gains,
    usable_gains,
)
from udclib.io.tiff import RAW_PHOTOMETRICS, check_page, directories, page_samples
from udclib.isp import CFA
from udclib.messages import tell

_BASELINE_EXPOSURE, _OPCODE_LIST_3 = 50730, 51022
_LONGEST_PATTERN = 8


def read_dng(path: Path, tiff: TiffFile) -> RawImage:
    exif, orientation = read_exif(path)
    page = _raw_page(tiff)
    tags = DngTags(page)
    pattern = _pattern(tags) if page.photometric == PHOTOMETRIC.CFA else None
    bayer = None if pattern is None else find_bayer(pattern)
    if page.samplesperpixel not in ((1, 3) if pattern is None else (1,)):
        raise UDCError(f"DNGs with {page.samplesperpixel} colours a pixel are not read.")
    is_srgb = False
    warps: list[TiffTag] = []
    if pattern is not None and bayer is None:
        pixels, is_srgb = _develop_other_sensor(path, pattern)
    else:
        pixels = _linear_values(_stored_samples(path, page, tags, pattern), page, tags)
        warps = _apply_opcodes(path, pixels, tags, pattern)
    crop = tags.crop(*pixels.shape[:2])
    cfa = None
    if bayer:
        cfa, side, top, left = bayer
        pixels = pixels[..., 0]
        if side > 1:
            pixels = bin_blocks(pixels[top:, left:], side)
            check_size(*pixels.shape[::-1])
            if crop:
                corner = max(crop[0] - top, 0) // side, max(crop[1] - left, 0) // side
                crop = (*corner, max(crop[2] // side, 1), max(crop[3] // side, 1))
            tell(
                f"{path} is from a {'quad Bayer' if side == 2 else 'block Bayer'} sensor. It is "
                f"binned {side}x{side} to a Bayer mosaic of {pixels.shape[1]} x {len(pixels)}."
            )
    elif pixels.shape[2] == 1:
        pixels = pixels.repeat(3, axis=2)
    gains, matrix = ((1.0, 1.0, 1.0), None) if is_srgb else _colour(tags, pixels, cfa)
    kept = [tag for tag in tags.profile() if matrix is not None or tag[0] == _BASELINE_EXPOSURE]
    # Brightening comes before the clip at white. Darkening comes after it, or else saturated
    # areas would take on the colour of the gains.
    if (exposure := tags.exposure()) < 1:
        matrix = (np.eye(3, dtype=np.float32) if matrix is None else matrix) * exposure
    return RawImage(
        pixels,
        cfa,
        scaled_gains(gains, max(exposure, 1)),
        matrix,
        dng_tags=(*kept, *warps),
        crop=crop,
        noise_profile=tags.noise_profile(),
        orientation=orientation,
        exif=exif,
        format="DNG",
    )


def _colour(tags: DngTags, pixels: np.ndarray, cfa: CFA | None) -> tuple[Gains, np.ndarray | None]:
    """The white balance, and the matrix to sRGB if the file has one."""
    calibrations = tags.calibrations()
    neutral, xy = tags.numbers("AsShotNeutral"), tags.numbers("AsShotWhiteXY")
    if from_xy := bool(neutral.size != 3 and xy.size == 2 and xy.min() > 0 and calibrations):
        neutral = camera_neutral(calibrations, np.array([*xy, 1 - xy.sum()]))
    as_shot = usable_gains(1 / neutral) if (neutral > 1e-9).all() else None
    gains = as_shot or grey_world(pixels, cfa)
    if not calibrations:
        return gains, None
    only = calibrations[0]
    if len(calibrations) == 1 and only.forward is None and not from_xy:
        return gains, camera_to_srgb(only.unit @ only.colour)  # as for vendors' raws
    return gains, dng_to_srgb(calibrations, 1 / np.array(gains))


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


def _stored_samples(
    path: Path, page: TiffPage, tags: DngTags, pattern: np.ndarray | None
) -> np.ndarray:
    """H x W x C counts, with bad pixels mended, after the linearisation table."""
    table = tags.numbers("LinearizationTable")
    if page.compression == COMPRESSION.JPEG:
        # Cameras lay lossless JPEG out in many ways, and LibRaw knows them. It applies the table.
        samples = with_libraw(path, lambda raw: np.atleast_3d(raw.raw_image).copy())
        if samples.shape[:2] != (page.imagelength, page.imagewidth):
            raise UDCError("Its compressed data does not have the size that its tags state.")
        samples = samples[..., : page.samplesperpixel]
        _mend(samples, tags, pattern, table)
        return samples
    samples = page_samples(page)
    if page.compression in (COMPRESSION.JPEGXL, COMPRESSION.JPEGXL_DNG):
        # Adobe's SDK stretches a stream of 10 or 12 bits to 16, and the levels refer to that.
        # Levels that fit the stream's own bits show a writer that did not.
        page.parent.filehandle.seek(page.dataoffsets[0])
        bits = parse_header(codestream(page.parent.filehandle.read(8192))).bits
        white = tags.numbers("WhiteLevel").max(initial=0) or 2**page.bitspersample - 1
        if (table.size - 1 if table.size else white) >= 2**bits:
            samples = widen(samples, bits)
    for axis, name in enumerate(("RowInterleaveFactor", "ColumnInterleaveFactor")):
        if (fields := int(tags.sized(name, 1, 1)[0])) > 1:
            stored_order = np.argsort(np.arange(samples.shape[axis]) % fields, kind="stable")
            samples = samples.take(np.argsort(stored_order), axis)
    _mend(samples, tags, pattern)
    if table.size and samples.dtype.name in ("uint8", "uint16"):
        samples = table.astype(np.float32).take(np.arange(65536), mode="clip")[samples]
    return samples


def _opcodes(tags: DngTags, stage: int) -> list[Opcode]:
    return parse_opcodes(tags.data(f"OpcodeList{stage}") or bytes(4))


def _mend(
    samples: np.ndarray, tags: DngTags, pattern: np.ndarray | None, table: np.ndarray | None = None
) -> None:
    """Mend the bad pixels that the first list names. ``table`` has been applied to the samples."""
    for opcode in _opcodes(tags, 1):
        if opcode.id in BAD_PIXELS:
            fill_in(samples, bad_pixels(opcode, samples, table), pattern)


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
        for opcode in _opcodes(tags, stage):
            if stage == 1 and opcode.id in BAD_PIXELS:
                continue  # done on the stored samples
            if stage == 3 and opcode.id in WARPS:
                warps.append(opcode)
            elif stage == 1 or not apply_opcode(opcode, pixels, pattern if stage == 3 else None):
                skipped |= set() if opcode.optional else {opcode.id}
    if skipped:
        tell(f"{path} asks for corrections that are not applied: DNG opcodes {sorted(skipped)}.")
    packed = pack_opcodes(warps)
    return [(_OPCODE_LIST_3, 7, len(packed), packed)] if warps else []
