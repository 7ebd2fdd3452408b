"""Writing the index that `udclib.zoo.index` reads."""

import json
from dataclasses import asdict

from udclib.atomic import atomic_file
from udclib.zoo import index


def write_index(models: dict[str, index.HubEntry | None]) -> None:
    """Replace the index."""
    text = json.dumps({"format_version": 1, "models": models}, indent=2, default=asdict)
    with atomic_file(index.ZOO_FOLDER / "index.json") as draft:
        draft.write_bytes(text.encode() + b"\n")
