"""The panel file: safetensors, with the settings as JSON in its header. It holds no code."""

import json
import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import safetensors.torch
import torch
from torch import Tensor

from udclib.atomic import atomic_file, refuse_existing
from udclib.errors import UDCError
from udclib.isp import Encoding
from udclib.isp.domain import Gain
from udclib.panels.detail import Detail
from udclib.panels.noise import Noise
from udclib.panels.patterns import Patterns
from udclib.panels.veil import Veil
from udclib.schema import Range, parse

FORMAT_VERSION = 2
MAX_FILE_BYTES = 64 * 2**20
USUAL_MISFIT = 0.02
_HEADER_KEY = "udclib_panel"

Side = Annotated[int, Range(1, 32768)]
Margin = Annotated[int, Range(0, 2048)]
Offset = Annotated[float, Range(-1, 1)]
Share = Annotated[float, Range(-1, 2)]
Crosstalk = tuple[
    tuple[Share, Share, Share], tuple[Share, Share, Share], tuple[Share, Share, Share]
]

# Per tensor and axis: an exact length, or the lengths allowed.
_ODD_CORE, _ODD_VEIL, _MAP = range(1, 2050, 2), range(1, 4098, 2), range(1, 8193)
_SHAPES: dict[str, tuple[int | range, ...]] = {
    "core": (3, _ODD_CORE, _ODD_CORE),
    "veil.vertical": (3, range(1, 65), _ODD_VEIL),
    "veil.horizontal": (3, range(1, 65), _ODD_VEIL),
    "patterns.flat": (3, _MAP, _MAP),
    "patterns.dark": (3, _MAP, _MAP),
    "patterns.field": (3, _MAP, _MAP),
    "patterns.hot_positions": (range(2**20), 2),
    "patterns.hot_levels": (range(2**20), 3),
}


@dataclass(frozen=True)
class _Settings:
    format_version: Annotated[int, Range(1, FORMAT_VERSION)]
    noise: Noise
    encoding: Encoding
    offset: tuple[Offset, Offset, Offset]
    frame_size: tuple[Side, Side] | None
    surround: tuple[Margin, Margin, Margin, Margin] | None
    bend: Annotated[float, Range(0, 2)]
    crosstalk: Crosstalk | None
    detail: Detail
    description: str
    veil_cell: Annotated[int, Range(1, 256)] | None
    white_balance: tuple[Gain, Gain, Gain] = (1.0, 1.0, 1.0)
    # Since format 2. Their defaults are what format 1 did.
    filter_reach: Annotated[int, Range(0, 1024)] | None = None
    follows_noise: bool = False
    misfit: Annotated[float, Range(0, 1)] = USUAL_MISFIT


_PLAIN_FIELDS = [f.name for f in fields(_Settings) if f.name not in ("format_version", "veil_cell")]


def fields_to_data(panel: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """From a panel's fields, its settings as JSON holds them, and its tensors."""
    plain = {name: panel[name] for name in _PLAIN_FIELDS}
    settings = _Settings(FORMAT_VERSION, veil_cell=panel["veil"] and panel["veil"].cell, **plain)
    tensors = {"core": panel["core"]}
    for name in ("veil", "patterns"):
        if (part := panel[name]) is not None:
            tensors |= {f"{name}.{k}": v for k, v in vars(part).items() if isinstance(v, Tensor)}
    tensors = {name: _compact(tensor.detach().cpu()) for name, tensor in tensors.items()}
    return asdict(settings), tensors


def write_fields(panel: dict[str, Any], path: str | os.PathLike[str], overwrite: bool) -> None:
    """Write a panel's fields atomically. What could not be read back is refused."""
    refuse_existing(path, overwrite)
    settings, tensors = fields_to_data(panel)
    fields_from_data(settings, tensors, str(path))
    with atomic_file(path) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(settings)}))


def read_data(path: str | os.PathLike[str]) -> tuple[object, dict[str, Tensor]]:
    """A panel file's settings and tensors, not yet checked."""
    try:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise UDCError(
                f"{path} is not a panel file: they hold {MAX_FILE_BYTES >> 20} MB at most."
            )
        with safetensors.safe_open(path, "pt") as file:
            header = (file.metadata() or {}).get(_HEADER_KEY)
            if header is None:
                raise UDCError(
                    f"{path} holds tensors, but no panel. A checkpoint is named by its folder."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        settings = json.loads(header)
    except (OSError, RuntimeError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise UDCError(
            f"Cannot read {path} as a panel file ({error}). `udclib calibrate` writes one."
        ) from error
    return settings, tensors


def _compact(tensor: Tensor) -> Tensor:
    """Use half precision where it loses nothing."""
    if not tensor.is_floating_point():
        return tensor.int().contiguous()
    kind = torch.half if torch.equal(tensor.half().to(tensor.dtype), tensor) else torch.float
    return tensor.to(kind, copy=True).contiguous()


def fields_from_data(table: object, tensors: dict[str, Tensor], where: str) -> dict[str, Any]:
    """The strict inverse of `fields_to_data`. Errors begin with ``where``."""
    version = table.get("format_version") if isinstance(table, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UDCError(f"{where} has panel format {version}, from a newer udclib. Upgrade udclib.")
    settings = parse(_Settings, table, where)
    has_patterns = any(name.startswith("patterns.") for name in tensors)
    parts = {"core": True, "veil": settings.veil_cell is not None, "patterns": has_patterns}
    expected = {name for name in _SHAPES if parts[name.partition(".")[0]]}
    expected -= {"patterns.field"} - set(tensors)
    if set(tensors) != expected:
        raise UDCError(f"{where}: missing or unknown tensors: {sorted(expected ^ set(tensors))}")
    tensors = {name: _checked(name, tensor, where) for name, tensor in tensors.items()}

    veil = patterns = None
    if settings.veil_cell is not None:
        veil = Veil(tensors["veil.vertical"], tensors["veil.horizontal"], settings.veil_cell)
        if veil.vertical.shape[1] != veil.horizontal.shape[1]:
            raise UDCError(f"{where}: the veil's two profiles differ in their number of terms.")
    if has_patterns:
        patterns = Patterns(**{k[9:]: v for k, v in tensors.items() if k.startswith("patterns.")})
        positions, frame = patterns.hot_positions, torch.tensor(settings.frame_size or (0, 0))
        if (
            len(positions) != len(patterns.hot_levels)
            or ((positions < 0) | (positions >= frame)).any()
        ):
            raise UDCError(f"{where}: each hot pixel needs a level, and a place inside the frame.")
        if patterns.flat.min() < 1e-3:
            raise UDCError(f"{where}: the flat map must be positive.")
    if settings.surround and settings.frame_size is None:
        raise UDCError(f"{where}: a surround needs a frame_size.")
    sharp = tensors["core"].sum((1, 2))
    whole = sharp if veil is None else sharp * (1 + veil.total(settings.frame_size))
    if sharp.minimum(whole).min() < 1e-6:
        raise UDCError(f"{where}: the PSF passes no light in one of the colours.")
    if settings.crosstalk and torch.linalg.svdvals(torch.tensor(settings.crosstalk))[-1] < 0.02:
        raise UDCError(f"{where}: the crosstalk mixes the colours too much to be undone.")
    plain = {name: getattr(settings, name) for name in _PLAIN_FIELDS}
    return plain | {"core": tensors["core"], "veil": veil, "patterns": patterns}


def _checked(name: str, tensor: Tensor, where: str) -> Tensor:
    allowed = _SHAPES[name]
    if tensor.ndim != len(allowed) or not all(
        length == rule if isinstance(rule, int) else length in rule
        for length, rule in zip(tensor.shape, allowed, strict=True)
    ):
        raise UDCError(f"{where}: {name} cannot have the shape {tuple(tensor.shape)}.")
    kinds = (torch.int32,) if name.endswith("positions") else (torch.half, torch.float)
    if tensor.dtype not in kinds or not (tensor.float().abs() < 1e5).all():
        raise UDCError(f"{where}: {name} must hold finite values of type {kinds[-1]}.")
    return tensor.to(kinds[-1])
