"""The zoo's index: its names, and where each one's weights are."""

import json
from dataclasses import dataclass
from pathlib import Path

from udclib.schema import parse

#: Holds ``index.json`` and ``weights/<name>/``.
ZOO_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class HubEntry:
    """One commit of a repository on the Hugging Face Hub."""

    repo: str
    commit: str


@dataclass(frozen=True)
class _Index:
    format_version: int
    models: dict[str, HubEntry | None]


def read_index() -> dict[str, HubEntry | None]:
    """Each name with its place on the Hub, or ``None`` if its weights are in the package."""
    path = ZOO_FOLDER / "index.json"
    return parse(_Index, json.loads(path.read_bytes()), str(path)).models


def packaged_folder(name: str) -> Path:
    """The folder with an entry's ``config.json`` and, unless they are on the Hub, its weights."""
    return ZOO_FOLDER / "weights" / name


def list_pretrained() -> list[str]:
    """The names of the zoo's checkpoints."""
    return list(read_index())
