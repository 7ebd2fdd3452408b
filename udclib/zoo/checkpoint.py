"""Reading and writing a checkpoint: a folder with ``config.json`` and ``model.safetensors``."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import safetensors.torch
import torch
from torch import Tensor, nn

from udclib.atomic import atomic_file, refuse_existing
from udclib.errors import UDCError
from udclib.isp import Domain
from udclib.panels.inverse.precompensation import PanelStage, panel_of
from udclib.panels.inverse.stages import Stages
from udclib.panels.panel import Panel
from udclib.panels.panel_file import panel_from_data, panel_to_data
from udclib.schema import parse
from udclib.zoo.card import Card
from udclib.zoo.config import (
    CONFIG_FILE,
    CUSTOM,
    FORMAT_VERSION,
    WEIGHTS_FILE,
    CheckpointConfig,
    NetworkConfig,
    StageConfig,
    read_config,
    tensor_prefix,
)
from udclib.zoo.registry import NETWORKS, STAGES
from udclib.zoo.state import check_finite, load_state

_PANEL = "panel."


class Contents(Protocol):
    """What a checkpoint holds. A ``Restorer`` is one."""

    network: nn.Module | None
    domain: Domain
    stages: Stages
    residual: bool
    card: Card


def read_checkpoint(
    folder: Path, network: nn.Module | None = None
) -> tuple[CheckpointConfig, nn.Module | None, list[nn.Module]]:
    """A checkpoint's config, its network (loaded into ``network``, if given) and its stages."""
    config, where = read_config(folder), str(folder / CONFIG_FILE)
    if config.network is None and network is not None:
        raise UDCError(f"{folder} holds a panel alone, so it has no weights for network=.")
    if config.network is not None and network is None:
        if config.network.name == CUSTOM:
            raise UDCError(
                f"{where} is for a network of your own ({config.network.arguments.get('class')}), "
                "and no code runs from files. Build it, and call "
                "load_pretrained(folder, network=your_module), or pass --network package:function."
            )
        network = _build(NETWORKS, "network", config.network, None, where)
    path = folder / WEIGHTS_FILE
    try:
        tensors = safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise UDCError(
            f"Cannot read {path}; it is missing, cut short or damaged: {error}"
        ) from error
    panel = None
    if config.panel is not None:
        names = [name for name in tensors if name.startswith(_PANEL)]
        stored = {name.removeprefix(_PANEL): tensors.pop(name).clone() for name in names}
        panel = panel_from_data(config.panel, stored, where)
    stages = [_build(STAGES, "stage", stage, panel, where) for stage in config.stages]
    load_state(_holder(config, network, stages), tensors, str(path))
    return config, network, stages


def write_checkpoint(
    model: Contents, folder: str | os.PathLike[str], half: bool, overwrite: bool
) -> None:
    """Write ``model``. Other files in the folder stay as they are."""
    folder = Path(folder)
    refuse_existing(folder, overwrite)
    config = parse(CheckpointConfig, describe(model), f"Cannot save {folder}")
    if any(stage.name == CUSTOM for stage in config.stages):
        raise UDCError(
            f"Cannot save {folder}: a stage of your own needs a Config dataclass, and a name in "
            "udclib.zoo.STAGES."
        )
    if len({stage.panel for stage in model.stages if isinstance(stage, PanelStage)}) > 1:
        raise UDCError(f"Cannot save {folder}: its stages are built from different panels.")
    tensors = _learned_tensors(_holder(config, model.network, model.stages), half)
    check_finite(tensors, f"Cannot save {folder}")
    if (panel := panel_of(model.stages)) is not None:
        tensors |= {_PANEL + name: tensor for name, tensor in panel_to_data(panel)[1].items()}
    text = json.dumps(asdict(config), indent=2, ensure_ascii=False) + "\n"
    write = _replace_files if folder.is_dir() else _create_folder
    write(folder, text.encode(), safetensors.torch.save(tensors))


def describe(model: Contents) -> CheckpointConfig:
    """What ``model``'s ``config.json`` holds."""
    network = None
    if model.network is not None:
        size = sum(parameter.numel() for parameter in model.network.parameters())
        network = NetworkConfig(*_name_and_arguments(NETWORKS, model.network), size)
    stages = tuple(StageConfig(*_name_and_arguments(STAGES, stage)) for stage in model.stages)
    panel = panel_of(model.stages)
    settings = None if panel is None else panel_to_data(panel)[0]
    return CheckpointConfig(
        FORMAT_VERSION, network, model.domain, stages, model.residual, settings, model.card
    )


def _name_and_arguments(table: dict[str, Any], module: Any) -> tuple[str, dict[str, Any]]:
    """How to build ``module`` again. A subclass is a class of its own, which no name builds."""
    name = {kind: name for name, kind in table.items()}.get(type(module))
    return (name, asdict(module.config)) if name else (CUSTOM, {"class": type(module).__qualname__})


def _build(
    table: dict[str, Any],
    role: str,
    config: NetworkConfig | StageConfig,
    panel: Panel | None,
    where: str,
) -> nn.Module:
    """A module without memory for its weights, which only a file that fits it can fill."""
    if config.name not in table:
        raise UDCError(f"{where}: unknown {role} '{config.name}'. Known: {', '.join(table)}.")
    kind = table[config.name]
    arguments = vars(parse(kind.Config, config.arguments, f"{where}: {role}.arguments"))
    if issubclass(kind, PanelStage):
        if panel is None:
            raise UDCError(f"{where}: the stage '{config.name}' needs a panel.")
        return kind(panel, **arguments)
    with torch.device("meta"):
        return kind(**arguments)


def _holder(
    config: CheckpointConfig, network: nn.Module | None, stages: Iterable[nn.Module]
) -> nn.Module:
    """The learned parts, under the prefixes that they have in the file."""
    holder = nn.ModuleDict({"stages": nn.Module()})
    holder.add_module("network", network)
    for index, stage in enumerate(stages):
        parent, _, name = tensor_prefix(config, index).rpartition(".")
        holder.get_submodule(parent).add_module(name, stage)
    return holder


def _learned_tensors(holder: nn.Module, half: bool) -> dict[str, Tensor]:
    # Buffers keep their precision: BatchNorm's variances span more than 16 bits can hold.
    halved = {name for name, _ in holder.named_parameters()} if half else set()
    tensors = {}
    for name, tensor in holder.state_dict().items():
        tensor = tensor.detach().to("cpu", copy=True).contiguous()
        fits = name in halved and tensor.is_floating_point() and tensor.half().isfinite().all()
        tensors[name] = tensor.half() if fits else tensor
    return tensors


def _create_folder(folder: Path, config: bytes, weights: bytes) -> None:
    draft = folder.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        draft.mkdir(parents=True)
        (draft / WEIGHTS_FILE).write_bytes(weights)
        (draft / CONFIG_FILE).write_bytes(config)
        draft.rename(folder)
    except OSError as error:
        raise UDCError(f"Cannot write {folder}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _replace_files(folder: Path, config: bytes, weights: bytes) -> None:
    config_path = folder / CONFIG_FILE
    with atomic_file(config_path) as new_config, atomic_file(folder / WEIGHTS_FILE) as new_weights:
        new_config.write_bytes(config)
        new_weights.write_bytes(weights)
        # Both are on disk. A kill between the two renames must not pair new with old.
        if config_path.exists() and config_path.read_bytes() != config:
            config_path.unlink()
