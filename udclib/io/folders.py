"""Finding images, and pairs of them, in folders."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from udclib.errors import UDCError
from udclib.io.formats import INPUT_SUFFIXES, signature
from udclib.messages import tell

LQ_FOLDERS = ("LQ", "input", "blur", "display", "UDC")
HQ_FOLDERS = ("HQ", "GT", "sharp", "clean", "target")


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """``2.png`` before ``10.png``, the same on every system."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def _entries(folder: Path) -> list[Path]:
    """What a folder holds, without hidden files such as macOS's ``._1.png``."""
    try:
        found = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise UDCError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    return sorted(found, key=_natural_order)


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in INPUT_SUFFIXES:
        return True  # also when it is broken: reading it then says so
    try:
        return path.is_file() and signature(path) is not None
    except OSError:
        return False


def _files(folder: Path, recursive: bool) -> Iterator[Path]:
    for path in _entries(folder):
        if not path.is_dir():
            yield path
        elif recursive and not path.is_symlink():
            yield from _files(path, recursive)


def list_images(folder: str | os.PathLike[str], recursive: bool = False) -> list[Path]:
    """The files with an image's suffix or content, in natural order, without hidden ones."""
    return [path for path in _files(Path(folder), recursive) if _is_image(path)]


def list_other_files(folder: str | os.PathLike[str], recursive: bool = False) -> list[Path]:
    """The files that :func:`list_images` passes over, without hidden ones."""
    return [path for path in _files(Path(folder), recursive) if not _is_image(path)]


def find_folder(parent: str | os.PathLike[str], names: Sequence[str]) -> Path | None:
    """The subfolder with the earliest of ``names``, in any case; None if there is none."""
    folders = {path.name.casefold(): path for path in _entries(Path(parent)) if path.is_dir()}
    return next((folders[name.casefold()] for name in names if name.casefold() in folders), None)


def image_stem(path: Path) -> str:
    """A file's name without its suffix, if that is an image's."""
    return path.stem if path.suffix.lower() in INPUT_SUFFIXES else path.name


def name_key(name: str) -> str:
    """Names that differ only in case or in how accents are stored are one file on many disks."""
    return unicodedata.normalize("NFC", name).casefold()


def images_by_stem(folder: Path) -> dict[str, Path]:
    """A folder's images, by the `name_key` of their stems."""
    images: dict[str, Path] = {}
    for path in list_images(folder):
        if (other := images.setdefault(name_key(image_stem(path)), path)) != path:
            raise UDCError(
                f"{other} and {path.name} have the same stem, so their partner is not clear. "
                "Move one of them away."
            )
    if not images:
        raise UDCError(f"{folder} holds no images.")
    return images


def _listed(paths: list[Path]) -> str:
    names = ", ".join(f"{path.parent.name}/{path.name}" for path in paths[:20])
    return names + f" and {len(paths) - 20} more" * (len(paths) > 20)


def pair_files(
    lq_folder: str | os.PathLike[str], hq_folder: str | os.PathLike[str], *, by_order: bool = False
) -> list[tuple[Path, Path]]:
    """Pair two folders' images by stem, in any case and format, and name those left over.

    With ``by_order``, folders of equal count whose stems differ are paired in sorted order.
    """
    lq, hq = images_by_stem(Path(lq_folder)), images_by_stem(Path(hq_folder))
    if by_order and len(lq) == len(hq) and lq.keys() != hq.keys():
        # As text, since paths compare without regard to case on Windows.
        return list(zip(sorted(lq.values(), key=str), sorted(hq.values(), key=str), strict=True))
    pairs = [(path, hq[stem]) for stem, path in lq.items() if stem in hq]
    orphans = [path for stem, path in (lq | hq).items() if stem not in lq or stem not in hq]
    if not pairs:
        raise UDCError(
            f"No image in {lq_folder} has a partner in {hq_folder}: {_listed(orphans)}. "
            "Give both files of a pair the same name."
        )
    if orphans:
        tell(f"Left out, since they have no partner of the same name: {_listed(orphans)}.")
    return pairs


def find_pairs(folder: str | os.PathLike[str]) -> list[tuple[Path, Path]]:
    """The (degraded, clean) files under ``folder``'s ``LQ/`` and ``HQ/``, paired by stem.

    The folders may be in any case, or be called ``input``, ``blur``, ``display`` or ``UDC``, and
    ``GT``, ``sharp``, ``clean`` or ``target``. Files without a partner are named and left out.
    """
    lq, hq = find_folder(folder, LQ_FOLDERS), find_folder(folder, HQ_FOLDERS)
    if lq is None or hq is None:
        raise UDCError(
            f"{folder} must hold a folder LQ/ (photos through the panel) and a folder HQ/ (the "
            "same scenes without it), with the same file names in both."
        )
    return pair_files(lq, hq)
