"""A checkpoint's ``config.json``."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from udclib.errors import UDCError
from udclib.isp import Domain
from udclib.schema import Range, parse
from udclib.zoo.card import Card

FORMAT_VERSION = 2
CONFIG_FILE, WEIGHTS_FILE, CARD_FILE = "config.json", "model.safetensors", "README.md"
#: The network's name when it is a user's own class, which no file can build.
CUSTOM = "custom"
_MAX_CONFIG_BYTES = 1 << 20


@dataclass(frozen=True)
class NetworkConfig:
    """A name in ``NETWORKS`` with its constructor's arguments, and the number of parameters."""

    name: str
    arguments: dict[str, Any]
    parameters: int


@dataclass(frozen=True)
class StageConfig:
    """A name in ``STAGES`` with its constructor's arguments."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CheckpointConfig:
    """Everything in a checkpoint but its tensors. ``format_version`` is that of its file."""

    format_version: int
    network: NetworkConfig | None
    domain: Domain
    stages: Annotated[tuple[StageConfig, ...], Range(0, 16)] = ()
    residual: bool = False
    panel: dict[str, Any] | None = None
    card: Card = field(default_factory=Card)


def read_config(folder: Path) -> CheckpointConfig:
    """Read and check the ``config.json`` in ``folder``."""
    path = folder / CONFIG_FILE
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise UDCError(f"{path} is over 1 MB, so it is not a checkpoint's config.")
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise UDCError(
            f"Cannot read {path}: {error.strerror}. "
            f"A checkpoint is a folder with {CONFIG_FILE} and {WEIGHTS_FILE}."
        ) from error
    except (ValueError, RecursionError) as error:
        raise UDCError(f"{path} is not valid JSON: {error}") from error
    version = data.get("format_version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise UDCError(f"{path} has no valid format_version, so it is not a udclib checkpoint.")
    if version > FORMAT_VERSION:
        raise UDCError(
            f"{path} has format version {version}, newer than this udclib reads "
            f"({FORMAT_VERSION}). Run: pip install --upgrade udclib"
        )
    return parse(CheckpointConfig, _from_version_1(data) if version == 1 else data, str(path))


def _from_version_1(data: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had a ``panel`` and a ``dehazer``, which stood for a fixed order of stages."""
    dehazer = data.pop("dehazer", None)
    stages = [{"name": "veil"} if dehazer is None else {"name": "dehazer", "arguments": dehazer}]
    if data.get("panel") is not None:
        core = {"name": "core", "arguments": {"holds_veil_light": dehazer is not None}}
        return data | {"stages": [{"name": "patterns"}, *stages, core]}
    return data | {"stages": [] if dehazer is None else stages}


def tensor_prefix(config: CheckpointConfig, index: int) -> str:
    """What the names of stage ``index``'s tensors begin with."""
    return config.stages[index].name if config.format_version == 1 else f"stages.{index}"
