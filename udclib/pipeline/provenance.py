"""Whether a file that is in a result's place was made from a given input.

A name does not tell: every camera has an ``IMG_1``. So the digests of each input and its result
are noted in the user's cache, which keeps both the results and their folder as they are.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib import io
from udclib.errors import UDCError
from udclib.pipeline.options import Options

_THUMBNAIL = (32, 32)
_MIN_LIKENESS = 0.6


def note_result(source: Path, result: Path) -> None:
    """Remember that ``result`` was made from ``source``."""
    with _ledger() as ledger:
        ledger.execute(
            "insert or ignore into made values (?, ?)", (_digest(result), _digest(source))
        )


def is_made_from_another(result: Path, source: Path, options: Options) -> bool:
    """Whether ``result`` is known to come from another input, or shows another picture."""
    with _ledger() as ledger:
        rows = ledger.execute("select source from made where result = ?", (_digest(result),))
        if sources := {digest for (digest,) in rows}:
            return _digest(source) not in sources
    try:  # it was made elsewhere
        pictures = (
            io.read_image(result, cfa=options.cfa),
            io.read_image(source, **options.for_files),
        )
    except UDCError:
        return False
    first, second = map(_edges, pictures)
    return bool(first @ second < _MIN_LIKENESS * first.norm() * second.norm())


@contextmanager
def _ledger() -> Iterator[sqlite3.Connection]:
    """The notes. A home folder that cannot be written must not fail a restoration."""
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "udclib")
        cache = Path(os.environ.get("UDCLIB_CACHE") or cache).expanduser()
        cache.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(cache / "results.sqlite")
    except (OSError, RuntimeError, sqlite3.Error):
        connection = sqlite3.connect(":memory:")
    with suppress(OSError, sqlite3.Error), closing(connection), connection:
        with suppress(sqlite3.Error):
            connection.execute("create table made (result, source, primary key (result, source))")
        yield connection


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _edges(image: io.Photo | io.RawImage) -> Tensor:
    """Where a thumbnail gets brighter and darker, which restoring and developing both keep."""
    small = F.adaptive_avg_pool2d(io.to_tensor(image.pixels), _THUMBNAIL).mean((0, 1))
    return torch.cat([small.diff(dim=axis).flatten() for axis in (0, 1)]).sign()
