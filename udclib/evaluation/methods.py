"""What is being scored: a model, or a folder of another method's outputs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from udclib import io, isp
from udclib.datasets import Pair, PairSet
from udclib.devices import Precision
from udclib.errors import UDCError
from udclib.evaluation.complexity import count_macs, count_parameters
from udclib.io.folders import images_by_stem, name_key
from udclib.io.pixels import undo_upright
from udclib.isp import PAPER_DOMAIN, Domain
from udclib.pipeline import restore
from udclib.pipeline.running import Runner
from udclib.zoo import Restorer


class Images(NamedTuple):
    """One pair's images, C x H x W, in the space of the scores: RGB, or mosaics in ``domain``."""

    input: Tensor
    output: Tensor
    truth: Tensor
    domain: Domain


@dataclass(frozen=True)
class ModelMethod:
    """Restores each capture as a user would. Without a ``model``, :func:`restore` chooses one."""

    model: Restorer | None
    device: torch.device
    precision: Precision

    def size(self) -> tuple[int | None, int | None]:
        """Parameters and MACs."""
        if self.model is None:
            return None, None
        return count_parameters(self.model), count_macs(self.model)

    def __call__(self, pair: Pair) -> Images:
        domain = PAPER_DOMAIN if self.model is None else self.model.domain
        if self.model is not None and domain.output == "raw" and len(pair.hq) == len(pair.lq) == 1:
            return self._raw_to_raw(self.model, pair)
        images = _developed(pair, domain)
        is_mosaic = len(pair.lq) == 1
        output = restore(
            pair.lq,
            "auto" if self.model is None else self.model,
            cfa=pair.cfa if is_mosaic else None,
            white_balance=pair.white_balance if is_mosaic else None,
            encoding=images.domain.encoding if is_mosaic else pair.encoding,
            device=self.device,
            precision=self.precision,
            progress=False,
        )
        return images._replace(output=output)

    @torch.no_grad()
    def _raw_to_raw(self, model: Restorer, pair: Pair) -> Images:
        """What :func:`restore` computes before it develops the result."""
        domain = replace(model.domain, cfa=pair.cfa)
        capture, truth = pair.in_domain(domain)
        orders = isp.check_cfa(pair.cfa), isp.check_cfa(model.domain.cfa)
        output = Runner(model, self.device, self.precision)(isp.convert_cfa(capture, *orders))
        return Images(capture[0], isp.undo_convert_cfa(output, *orders)[0], truth[0], domain)


class FolderMethod:
    """Reads each pair's output from the image file with its name."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, images_by_stem(folder)

    def size(self) -> tuple[None, None]:
        return None, None

    def covered(self, pairs: PairSet) -> PairSet:
        """The pairs that have an output."""
        if not (names := [name for name in pairs.names if name_key(name) in self.files]):
            raise UDCError(
                f"{self.folder} is not a checkpoint, and has no output named like any of the pairs "
                f"(such as {pairs.names[0]}.png)."
            )
        return pairs.only(names)

    def __call__(self, pair: Pair) -> Images:
        path = self.files[name_key(pair.name)]
        image = io.read_image(path, cfa=pair.cfa)
        if isinstance(image, io.Photo) and image.hdr:
            raise UDCError(f"{path} holds linear HDR. Tone map it as its ground truth is scored.")
        if isinstance(image, io.RawImage):
            if len(pair.hq) != 1 or len(pair.lq) != 1 or image.cfa != pair.cfa:
                raise UDCError(f"{path} is raw, so its pair must be mosaics in the same order.")
            gains = pair.white_balance or PAPER_DOMAIN.white_balance
            domain = Domain("raw", "srgb", pair.cfa, gains, "raw")
            images = Images(pair.lq, io.to_tensor(image.pixels)[0], pair.hq, domain)
        else:
            images = _developed(pair, PAPER_DOMAIN)
            pixels = undo_upright(io.upright(image.pixels, image.orientation), pair.orientation)
            images = images._replace(output=io.to_tensor(pixels)[0])
        if images.output.shape != images.truth.shape:
            sizes = (" x ".join(map(str, x.shape[:0:-1])) for x in (images.output, images.truth))
            raise UDCError("{} is {}, but its ground truth is {}.".format(path, *sizes))
        return images


def _developed(pair: Pair, domain: Domain) -> Images:
    """RGB stays as it is. Mosaics go through the DREUDC paper's ISP, with ``domain``'s defaults."""
    if pair.cfa and pair.white_balance:
        # As in restore(), the gains that differ from the model's come before the demosaic.
        raw = Domain("raw", domain.encoding, pair.cfa, domain.white_balance, "raw")
        sides = zip((pair.lq, pair.hq), pair.in_domain(raw), strict=True)
        lq, hq = (new[0].clamp(max=1) if len(old) == 1 else old for old, new in sides)
        pair = replace(pair, lq=lq, hq=hq, white_balance=None)
    rgb = Domain("rgb", pair.encoding or domain.encoding, white_balance=domain.white_balance)
    capture, truth = pair.in_domain(rgb)
    return Images(capture[0], capture[0], truth[0], rgb)
