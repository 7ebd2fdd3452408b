"""Writes that leave either the whole result or nothing under the final name."""

import os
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
