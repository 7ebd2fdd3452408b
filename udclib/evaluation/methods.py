"""What is being scored: a model, or a folder of another method's outputs.

A method maps a pair to its output, C x H x W: RGB in the domain of the scores, or a mosaic on the
capture's own scale.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from udclib import io, isp
from udclib.datasets import Pair
from udclib.devices import Precision, placed
from udclib.errors import UDCError
from udclib.evaluation.complexity import count_macs, count_parameters
from udclib.io.folders import images_by_stem, name_key
from udclib.io.pixels import undo_upright
from udclib.isp import PAPER_DOMAIN, Domain
from udclib.pipeline import restore
from udclib.pipeline.engine import AUTO, Model
from udclib.pipeline.running import Runner
from udclib.zoo import Restorer, as_restorer, list_pretrained
from udclib.zoo.config import CONFIG_FILE, CUSTOM, WEIGHTS_FILE, read_config


class ModelMethod:
    """Restores each capture as a user would. Without a ``model``, :func:`restore` chooses one."""

    timed = True

    def __init__(self, model: Restorer | None, device: torch.device, precision: Precision) -> None:
        self.model, self.device, self.precision = model, device, precision
        self.domain: Domain | None = None if model is None else model.domain
        used = map(as_restorer, list_pretrained()) if model is None else [model]
        self.notices = tuple(dict.fromkeys(note for one in used for note in one.card.notices))

    def size(self) -> tuple[int | None, int | None]:
        """Parameters and MACs."""
        if self.model is None:
            return None, None
        return count_parameters(self.model), count_macs(self.model)

    def covers(self, name: str) -> bool:
        return True

    def __call__(self, pair: Pair, scored_in: Domain) -> Tensor:
        own, is_mosaic = self.domain or PAPER_DOMAIN, len(pair.lq) == 1
        if self.model is not None and own.output == "raw" and is_mosaic and len(pair.hq) == 1:
            return self._raw_to_raw(self.model, pair)
        output = restore(
            pair.lq,
            AUTO if self.model is None else self.model,
            cfa=pair.cfa if is_mosaic else None,
            white_balance=pair.white_balance if is_mosaic else None,
            encoding=scored_in.encoding if is_mosaic else pair.encoding,
            device=self.device,
            precision=self.precision,
            progress=False,
        )
        if is_mosaic and not pair.white_balance and own.white_balance != scored_in.white_balance:
            # A mosaic without gains was given the model's, and its truth another model's.
            light = isp.decode(output[None], scored_in.encoding)
            light = _rebalanced(light, own.white_balance, scored_in.white_balance)
            output = isp.encode(light, scored_in.encoding)[0]
        return output

    @torch.no_grad()
    def _raw_to_raw(self, model: Restorer, pair: Pair) -> Tensor:
        """What :func:`restore` computes before it develops the result."""
        wanted = model.domain.white_balance
        own = pair.white_balance or wanted
        capture = _rebalanced(pair.lq[None], wanted, own, pair.cfa)
        output = Runner(model, self.device, self.precision)(capture, cfa=pair.cfa)
        return _rebalanced(output, own, wanted, pair.cfa)[0]


class FolderMethod:
    """Reads each pair's output from the image file with its name."""

    timed, domain, notices = False, None, ()

    def __init__(self, folder: Path) -> None:
        self.files = images_by_stem(folder)

    def size(self) -> tuple[None, None]:
        return None, None

    def covers(self, name: str) -> bool:
        return name_key(name) in self.files

    def __call__(self, pair: Pair, scored_in: Domain) -> Tensor:
        path = self.files[name_key(pair.name)]
        image = io.read_image(path, cfa=pair.cfa)
        if isinstance(image, io.RawImage):
            if len(pair.lq) != 1 or image.cfa != pair.cfa:
                raise UDCError(f"{path} is raw, so its capture must be a mosaic in that order.")
            pixels = image.pixels
        elif image.hdr:
            raise UDCError(f"{path} holds linear HDR. Tone map it as its ground truth is scored.")
        else:
            pixels = undo_upright(io.upright(image.pixels, image.orientation), pair.orientation)
        output = io.to_tensor(pixels)[0]
        if output.shape[1:] != pair.hq.shape[1:]:
            sizes = (f"{x.shape[2]} x {x.shape[1]}" for x in (output, pair.hq))
            raise UDCError("{} is {}, but its ground truth is {}.".format(path, *sizes))
        return output


Method = ModelMethod | FolderMethod


def open_method(model: Model, device: torch.device, precision: Precision) -> Method:
    """A folder without a checkpoint holds outputs. Anything else is a model."""
    if isinstance(model, str) and model == AUTO:
        return ModelMethod(None, device, precision)
    if isinstance(model, str | os.PathLike) and model not in list_pretrained():
        folder = Path(model).expanduser()
        if folder.is_dir() and not (folder / CONFIG_FILE).exists():
            return FolderMethod(folder)
    return ModelMethod(placed(as_restorer(model), device), device, precision)


def needs_network(source: str) -> bool:
    """Whether ``source`` is a checkpoint folder whose network only its owner's code can build."""
    folder = Path(source).expanduser()
    folder = folder.parent if folder.name in (CONFIG_FILE, WEIGHTS_FILE) else folder
    if source in list_pretrained() or not (folder / CONFIG_FILE).exists():
        return False
    network = read_config(folder).network
    return network is not None and network.name == CUSTOM


def default_names(models: Iterable[Model]) -> list[str]:
    """What the methods are called in a table, unless the user names them. No two are alike."""
    names: list[str] = []
    for place, name in enumerate(map(_name, models), 1):
        names.append(f"{name} ({place})" if name in names else name)
    return names


def _name(model: Model) -> str:
    if isinstance(model, str | os.PathLike):
        return "/".join(Path(model).parts[-2:])  # reports get shared, and whole paths are private
    network = as_restorer(model).network if isinstance(model, nn.Module) else None
    return type(model if network is None else network).__name__


def rgb_domain(pair: Pair, defaults: Domain) -> Domain:
    """Where RGB is scored: the pair's encoding, and for what it leaves open, ``defaults``."""
    return Domain("rgb", pair.encoding or defaults.encoding, white_balance=defaults.white_balance)


def developed(image: Tensor, pair: Pair, domain: Domain) -> Tensor:
    """RGB stays as it is. A mosaic like the pair's goes through the DREUDC paper's ISP."""
    if len(image) == 3:
        return image
    if pair.white_balance:
        # As in restore(), the gains that differ from the model's come before the demosaic.
        image = _rebalanced(image[None], domain.white_balance, pair.white_balance, pair.cfa)[0]
        image = image.clamp(max=1)
    return replace(pair, white_balance=None).convert(image, "rgb", domain)[0]


def _rebalanced(
    light: Tensor, old: tuple[float, ...], new: tuple[float, ...], cfa: isp.CFA | None = None
) -> Tensor:
    """Multiply each colour by ``new / old``."""
    ratios = [a / b for a, b in zip(new, old, strict=True)]
    return light if old == new else isp.white_balance(light, ratios, cfa)
