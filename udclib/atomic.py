"""Writes that leave either the whole result or nothing under the final name."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from udclib.errors import UDCError


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden path to write to, which replaces ``path`` if the block succeeds."""
    path = Path(path)
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UDCError(f"Cannot write {path}: {error.strerror or error}") from error


def refuse_existing(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Raise if ``path`` is a file or a folder with something in it, unless ``overwrite``."""
    path = Path(path)
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise UDCError(f"{path} exists. Choose another name, or pass --overwrite (overwrite=True).")


def check_writable(path: str | os.PathLike[str], overwrite: bool, *, folder: bool = False) -> None:
    """Refuse, before any work, an output file (or ``folder``) that may not or cannot be written.

    Nothing is left behind, and missing parent folders are not made.
    """
    path = Path(path)
    try:
        if path.is_dir() and not folder:
            raise UDCError(f"The output {path} is a folder. Name a file in it.")
        if folder and path.exists() and not path.is_dir():
            raise UDCError(f"The output {path} is a file. Name a folder.")
        refuse_existing(path, overwrite)
        places = [path, *path.absolute().parents] if folder else path.absolute().parents
        # Only a real write tells: permission bits miss read-only mounts, quotas and full disks.
        with tempfile.TemporaryFile(dir=next(p for p in places if os.path.lexists(p))) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise UDCError(f"Cannot write {path}: {error.strerror or error}") from error
    except ValueError as error:
        raise UDCError(f"Cannot write {path}: {error}") from error
