"""Reading and writing a checkpoint: a folder with ``config.json`` and ``model.safetensors``."""

import json
import os
import shutil
import uuid
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from udclib.atomic import atomic_file, refuse_existing
from udclib.errors import UDCError
from udclib.panels import Dehazer, Precompensation
from udclib.panels.panel_file import panel_from_data, panel_to_data
from udclib.schema import parse
from udclib.zoo.config import (
    CONFIG_FILE,
    CUSTOM,
    FORMAT_VERSION,
    WEIGHTS_FILE,
    CheckpointConfig,
    NetworkConfig,
    read_config,
)
from udclib.zoo.networks import NETWORKS
from udclib.zoo.restorer import Restorer
from udclib.zoo.state import check_finite, check_shapes, load_state

_PANEL = "panel."


def read_checkpoint(folder: Path, network: nn.Module | None = None) -> Restorer:
    """Open a checkpoint, into ``network`` if one is given."""
    config, where = read_config(folder), str(folder / CONFIG_FILE)
    if config.network is None and network is not None:
        raise UDCError(f"{folder} holds a panel alone, so it has no weights for network=.")
    if config.network is not None and network is None:
        network = _build_empty(config.network, where)
    dehazer = None
    if config.dehazer is not None:
        with torch.device("meta"):
            dehazer = Dehazer(**vars(config.dehazer))
    path, holder = folder / WEIGHTS_FILE, _holder(network, dehazer)
    try:
        with safetensors.safe_open(path, "pt") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
            panel_names = {name for name in shapes if config.panel and name.startswith(_PANEL)}
            names = [name for name in shapes if name not in panel_names]
            check_shapes(holder, {name: shapes[name] for name in names}, str(path))
            load_state(holder, {name: file.get_tensor(name) for name in names}, str(path))
            tensors = {n.removeprefix(_PANEL): file.get_tensor(n).clone() for n in panel_names}
    except (OSError, safetensors.SafetensorError) as error:
        raise UDCError(
            f"Cannot read {path}; it is missing, cut short or damaged: {error}"
        ) from error
    panel = None if config.panel is None else panel_from_data(config.panel, tensors, where)
    precompensation = Precompensation(panel, dehazer) if panel or dehazer else None
    return Restorer(network, config.domain, precompensation, config.residual, config.card)


def write_checkpoint(
    restorer: Restorer, folder: str | os.PathLike[str], half: bool, overwrite: bool
) -> None:
    """Write ``restorer``. Other files in the folder stay as they are."""
    folder = Path(folder)
    refuse_existing(folder, overwrite)
    tensors = _learned_tensors(_holder(restorer.network, restorer.dehazer), half)
    check_finite(tensors, f"Cannot save {folder}")
    if restorer.panel is not None:
        panel_tensors = panel_to_data(restorer.panel)[1]
        tensors |= {_PANEL + name: tensor for name, tensor in panel_tensors.items()}
    config = parse(CheckpointConfig, describe(restorer), f"Cannot save {folder}")
    text = json.dumps(asdict(config), indent=2, ensure_ascii=False) + "\n"
    write = _replace_files if folder.is_dir() else _create_folder
    write(folder, text.encode(), safetensors.torch.save(tensors))


def describe(restorer: Restorer) -> CheckpointConfig:
    """What ``restorer``'s ``config.json`` holds."""
    network, described = restorer.network, None
    if network is not None:
        name = next((name for name, kind in NETWORKS.items() if type(network) is kind), CUSTOM)
        arguments = (
            {"class": type(network).__qualname__} if name == CUSTOM else asdict(network.config)  # type: ignore[call-overload]
        )
        described = NetworkConfig(name, arguments, sum(p.numel() for p in network.parameters()))
    panel = None if restorer.panel is None else panel_to_data(restorer.panel)[0]
    dehazer = None if restorer.dehazer is None else restorer.dehazer.config
    return CheckpointConfig(
        FORMAT_VERSION, described, restorer.domain, restorer.residual, panel, restorer.card, dehazer
    )


def _build_empty(config: NetworkConfig, where: str) -> nn.Module:
    """The network without memory for its weights, which only a file that fits it can fill."""
    if config.name == CUSTOM:
        raise UDCError(
            f"{where} is for a network of your own ({config.arguments.get('class')}), and no code "
            "runs from files. Build it, and call load_pretrained(folder, network=your_module)."
        )
    if config.name not in NETWORKS:
        raise UDCError(f"{where}: unknown network '{config.name}'. Known: {', '.join(NETWORKS)}.")
    kind = NETWORKS[config.name]
    arguments = parse(kind.Config, config.arguments, f"{where}: network.arguments")
    with torch.device("meta"):
        return kind(**vars(arguments))


def _holder(network: nn.Module | None, dehazer: Dehazer | None) -> nn.Module:
    """The learned parts, under the prefixes that they have in the file."""
    parts = {"network": network, "dehazer": dehazer}
    return nn.ModuleDict({name: part for name, part in parts.items() if part is not None})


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
