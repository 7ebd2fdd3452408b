"""From an image to the checkpoint that suits it."""

import functools
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from udclib.isp.bayer import check_channels
from udclib.zoo.recognition.network import LABELS, Recogniser
from udclib.zoo.recognition.views import PATCH_SIDE, lamps, overview, patches, spectra

#: The best checkpoint for each panel.
CHECKPOINTS = {
    "toled": "sgsformer-toled",
    "poled": "dreudc-poled",
    "axon30": "dreudc-axon30",
    "zfold3": "dreudc-zfold3",
    "unknown": "dreudc-blind",
}
# Harming a clean photo is the worst error, so a panel must be far likelier than none.
_MAX_CHANCE_OF_NONE = 0.15
# A checkpoint for one panel harms the captures of another, so doubt goes to the blind one.
_MIN_SHARE_OF_KNOWN = 0.5
_MIN_CONTRAST = 0.004


def recognise(image: Tensor, network: Recogniser | None = None) -> str | None:
    """The zoo checkpoint for an image, or ``None`` if it shows no sign of a panel.

    :param image: 1 x 3 x H x W in [0, 1], the values as stored, at full size.
    :param network: Other weights than the packaged ones.
    """
    return _choose(panel_probabilities(image, network))


def recognise_together(images: Iterable[Tensor], network: Recogniser | None = None) -> str | None:
    """One checkpoint, or ``None``, for images that all come from one camera. See `recognise`.

    A panel that is too faint to be sure of in any one image can be plain from several.
    """
    looks = [logits for image in images if (logits := _logits(image, network)) is not None]
    if not looks:
        return None
    # One person's scenes are alike, so many of them are worth no more than two independent ones.
    worth = min(len(looks) ** 0.5, 2)
    return _choose(_chances(worth * torch.stack(looks).mean(0)))


def _choose(chances: dict[str, float]) -> str | None:
    clean = chances.pop("none")
    panel = max(chances, key=chances.__getitem__)
    if chances[panel] < _MIN_SHARE_OF_KNOWN * (1 - clean):
        panel = "unknown"
    return None if clean > _MAX_CHANCE_OF_NONE else CHECKPOINTS[panel]


def panel_probabilities(image: Tensor, network: Recogniser | None = None) -> dict[str, float]:
    """The chances of ``"none"``, of each profile, and of an ``"unknown"`` panel. See `recognise`.

    An image that is flat, or under 64 pixels on a side, holds no evidence and gets ``"none"``.
    """
    logits = _logits(image, network)
    if logits is None:
        return {label: float(label == "none") for label in LABELS}
    return _chances(logits)


def _chances(logits: Tensor) -> dict[str, float]:
    return dict(zip(LABELS, logits.softmax(0).tolist(), strict=True))


def _logits(image: Tensor, network: Recogniser | None) -> Tensor | None:
    check_channels(image, 3, "An image to recognise")
    if min(image.shape[-2:]) < PATCH_SIDE:
        return None
    network = network or _packaged()
    device = next(network.parameters()).device
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        fine, coarse = spectra(patches(image)).to(device), overview(image).to(device)
        if coarse.std((1, 2)).max() < _MIN_CONTRAST:
            return None
        # Mirroring keeps a panel what it is, and the mean of two looks is steadier than one.
        mirrored = [
            torch.stack([view, view.flip(-1)]) for view in (coarse, lamps(image).to(device))
        ]
        logits = network(torch.stack([fine, fine]), *mirrored)
    return logits.mean(0)


@functools.cache
def _packaged() -> Recogniser:
    return Recogniser.load(Path(__file__).with_name("recogniser.safetensors"))
