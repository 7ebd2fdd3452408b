"""A folder as a few files of bounded size, to be copied between machines.

A parcel is one zip archive, cut into parts named ``NAME-EDITION.PARTofPARTS``. A new edition is
whole before the old one goes, and copying a parcel over an older one needs no cleaning up.
"""

import math
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from udclib.atomic import atomic_file
from udclib.errors import UDCError
from udclib.messages import tell


def write_parcel(
    folder: Path, name: str, root: Path, files: Iterable[Path], part_bytes: int
) -> list[Path]:
    """Pack ``files``, which lie under ``root``, into ``folder``. Returns the parts."""
    earlier = _editions(folder, name)
    edition, parts = max((number for number, _ in earlier), default=0) + 1, []
    with tempfile.TemporaryFile() as whole:
        with zipfile.ZipFile(whole, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for file in sorted(files):
                archive.write(file, file.relative_to(root))
        count = math.ceil(whole.tell() / part_bytes)
        whole.seek(0)
        for index in range(1, count + 1):
            parts.append(folder / f"{name}-{edition}.{index}of{count}")
            with atomic_file(parts[-1]) as draft:
                draft.write_bytes(whole.read(part_bytes))
    for old in earlier.values():
        for path in old.values():
            path.unlink()
    return parts


def read_parcel(folder: Path, name: str, destination: Path) -> bool:
    """Unpack the newest whole edition. Returns whether ``folder`` holds such a parcel at all."""
    editions = _editions(folder, name)
    complete = [key for key, parts in editions.items() if len(parts) == key[1]]
    if not editions:
        return False
    newest, count = max(editions)
    lacking = f"{folder} holds only {len(editions[newest, count])} of the {count} parts of "
    if not complete:
        raise UDCError(f"{lacking}{name}-{newest}.")
    if max(complete)[0] != newest:
        tell(f"{lacking}{name}-{newest}. Using {name}-{max(complete)[0]}.")
    with tempfile.TemporaryFile() as whole:
        for _, path in sorted(editions[max(complete)].items()):
            with path.open("rb") as part:
                shutil.copyfileobj(part, whole)
        try:
            with zipfile.ZipFile(whole) as archive:
                archive.extractall(destination)
        except (zipfile.BadZipFile, zlib.error, OSError) as error:
            raise UDCError(f"Cannot unpack {name} from {folder}: {error}") from error
    return True


def _editions(folder: Path, name: str) -> dict[tuple[int, int], dict[int, Path]]:
    """From an edition's number and its count of parts, to the parts that are there."""
    found: dict[tuple[int, int], dict[int, Path]] = {}
    for path in folder.glob(f"{name}-*"):
        if match := re.fullmatch(rf"{name}-(\d+)\.(\d+)of(\d+)", path.name):
            edition, index, count = map(int, match.groups())
            found.setdefault((edition, count), {})[index] = path
    return found
