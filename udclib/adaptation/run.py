"""From a few pairs to a checkpoint, within a time limit."""

import copy
import math
import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from udclib.adaptation.plan import choose_domain, plan_training, scored_pairs
from udclib.atomic import refuse_existing
from udclib.datasets import Pair
from udclib.datasets.sources import PairSource
from udclib.devices import pick_device
from udclib.errors import UDCError
from udclib.io import list_images, write_image
from udclib.isp import CFA, Encoding, recode
from udclib.messages import tell
from udclib.models import DREUDC, SGSFormer
from udclib.panels import Calibration, Precompensation, calibrate
from udclib.training import train
from udclib.training.data.frames import make_frame, validation_psnr
from udclib.zoo import Card, Restorer, Score, Source, as_restorer

_SHORTEST_TRAINING = 10  # seconds, on top of what validating takes
_PICTURE_SIDE = 640


@dataclass(frozen=True)
class Adaptation:
    """A model for one panel. Scores are mean PSNRs in dB on pixels that nothing was fitted to.

    :param model: What was saved.
    :param calibration: The measured panel, with its own scores.
    :param input_psnr: The captures as they are.
    :param precompensation_psnr: The captures with the panel undone, and no network.
    :param psnr: The model. It is never below ``precompensation_psnr``.
    :param steps: The training steps behind it: 0 if the network adds nothing.
    """

    model: Restorer
    calibration: Calibration
    input_psnr: float
    precompensation_psnr: float
    psnr: float
    steps: int

    def summary(self) -> str:
        """The scores, as a line of text."""
        return (
            f"On held-out pixels: input {self.input_psnr:.2f} dB, pre-compensation alone "
            f"{self.precompensation_psnr:.2f} dB, model {self.psnr:.2f} dB ({self.steps} steps)."
        )


def adapt(
    pairs: PairSource,
    output: str | os.PathLike[str],
    *,
    minutes: float = 10,
    photos: str | os.PathLike[str] | None = None,
    mask: str | os.PathLike[str] | None = None,
    cfa: CFA | None = None,
    encoding: Encoding | None = None,
    start: str | os.PathLike[str] | Restorer = "dreudc-blind",
    device: str | torch.device | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Adaptation:
    """Measure a panel from ``pairs``, and fine-tune a model for it into the folder ``output``.

    ``pairs``, ``mask``, ``cfa`` and ``encoding`` are as for `udclib.panels.calibrate`.

    :param minutes: The time for everything. Calibration finishes even if it takes longer.
    :param photos: A folder of clean photos to simulate, beside the pairs' own ground truth.
    :param start: The DREUDC or SGSFormer to fine-tune.
    :param quiet: Show no progress.
    """
    if not 0 < minutes < math.inf:
        raise UDCError(f"minutes must be a positive number, not {minutes}.")
    deadline, folder = time.monotonic() + 60 * minutes, Path(output)
    refuse_existing(folder, overwrite)
    chosen_device, origin = pick_device(device), as_restorer(start)
    network = copy.deepcopy(origin.network)
    if not isinstance(network, DREUDC | SGSFormer) or origin.domain.output != "rgb":
        raise UDCError("adapt starts from a DREUDC or an SGSFormer whose output is RGB.")
    clean = [] if photos is None else list_images(photos)
    if photos is not None and not clean:
        raise UDCError(f"{photos} holds no images.")

    calibration = calibrate(pairs, mask=mask, cfa=cfa, encoding=encoding, progress=not quiet)
    calibration.panel.save(folder / "measured.panel", overwrite=True)
    calibration.draw(folder / "calibration.png", overwrite=True)
    domain, undo = choose_domain(calibration, origin), Precompensation(calibration.panel)
    network.zero_head()  # so the model starts as pre-compensation alone
    model = Restorer(network.cpu(), domain, undo, residual=isinstance(network, DREUDC)).eval()

    scored, scoring_began = scored_pairs(calibration), time.monotonic()
    before, floor = (_psnr(Restorer(None, domain, part), scored) for part in (None, undo))
    scoring = time.monotonic() - scoring_began
    seconds, psnr, steps = deadline - time.monotonic() - 2 * scoring - 4, floor, 0
    if seconds > _SHORTEST_TRAINING + 10 * scoring:
        on_gpu = chosen_device.type != "cpu"
        recipe, objects = plan_training(calibration, model, clean, seconds / 60, on_gpu)
        run = train(
            recipe, folder, objects=objects, device=chosen_device, overwrite=True, quiet=quiet
        )
        if run.best.step and (run.best.psnr or 0) > floor:
            model, psnr, steps = run.model, run.best.psnr or 0, run.best.step
    if not steps:
        tell("The network adds nothing yet: the model is pre-compensation alone. Allow more time.")

    inherited = Source("The checkpoint that it started from", origin.card.terms or "not stated")
    model.card = Card(
        summary=f"Adapted to one panel. {calibration.panel.description}",
        terms="Those of your pairs and photos, and of the sources below.",
        sources=(inherited, *origin.card.sources),
        scores=(Score("real", "held-out pixels of the pairs", round(before, 2), round(psnr, 2)),),
        limits=(
            "The held-out pixels share their scenes with the training, and chose the weights.",
        ),
        notices=origin.card.notices,
    )
    model.save(folder, overwrite=True)
    _draw_comparison(model, scored[0], folder / "comparison.png")
    return Adaptation(model, calibration, before, floor, psnr, steps)


def _psnr(model: Restorer, pairs: Sequence[Pair]) -> float:
    return statistics.fmean(validation_psnr(model, make_frame(model, pair)) for pair in pairs)


@torch.no_grad()
def _draw_comparison(model: Restorer, pair: Pair, path: Path) -> None:
    """Side by side at full resolution: the capture, pre-compensation, the model, the truth."""
    stages = [Restorer(None, model.domain, part) for part in (None, model.stages)]
    tiles = []
    for stage in (*stages, model):
        frame = make_frame(stage, pair)
        top, left = (max(side - _PICTURE_SIDE, 0) // 4 * 2 for side in pair.lq.shape[1:])
        window = (..., slice(top, top + _PICTURE_SIDE), slice(left, left + _PICTURE_SIDE))
        tiles.append(stage.refine(frame.prepared[window][None]))
    tiles.append(make_frame(stages[0], replace(pair, mask=None)).target[window][None])
    height = min(tile.shape[2] for tile in tiles)
    strip = torch.cat([tile[:, :, :height] for tile in tiles], 3)
    shown = recode(strip, model.domain.encoding, "srgb").clamp(0, 1)
    write_image(path, shown[0].permute(1, 2, 0).numpy(), bit_depth=8, overwrite=True)
