"""Which files are videos. Content decides, since names are often wrong."""

import re
from pathlib import Path

#: The muxer for each suffix that can be written.
MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}

_SOUND = (".m4a", ".mka", ".weba")
# HEIC, AVIF, Canon's raws and sound files share MP4's structure, and differ in their brand.
_SIGNATURES = {
    ".mov": rb"....(ftypqt  |moov|mdat|wide)",
    ".mp4": rb"....ftyp(?!he[iv]|m[is]f|mia|avi[fs]|crx |jp|jx|M4[ABP])",
    ".webm": rb"\x1aE\xdf\xa3.*B\x82.webm",
    ".mkv": rb"\x1aE\xdf\xa3",
}


def container_of(path: Path) -> str | None:
    """The usual suffix of the video container that the file starts with, if any."""
    try:
        if not path.is_file():  # a pipe would block
            return None
        with path.open("rb") as file:
            head = file.read(64)
    except OSError:
        return None
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head, re.S)), None)


def is_video(path: Path) -> bool:
    """Whether ``path`` holds a video, or is named as one: reading it then says what is wrong."""
    suffix = path.suffix.lower()
    return suffix in MUXERS or (suffix not in _SOUND and container_of(path) is not None)


def video_suffix(path: Path) -> str:
    """The suffix for a video's result: its own, unless that belies the content."""
    named, found = path.suffix.lower(), container_of(path)
    if named in MUXERS and (found is None or is_matroska(named) == is_matroska(found)):
        return path.suffix
    return found or ".mp4"


def is_matroska(suffix: str) -> bool:
    """Whether ``suffix`` is of Matroska's family, and not of MP4's."""
    return suffix in (".mkv", ".webm")
