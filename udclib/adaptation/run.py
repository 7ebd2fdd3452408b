"""From a few pairs to a checkpoint, within a time limit."""

import math
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from udclib.adaptation.flare import FLARE_TIME_SHARE, tune_flare
from udclib.adaptation.plan import choose_domain, has_flare_stage, plan_training, scored_pairs
from udclib.adaptation.scoring import draw_comparison, mean_psnr
from udclib.adaptation.starts import first_models, for_encoding, open_origin
from udclib.adaptation.workplace import fingerprint, open_workplace
from udclib.datasets.sources import PairSource, as_pairs
from udclib.devices import pick_device
from udclib.errors import UDCError
from udclib.io import list_images
from udclib.isp import CFA, Encoding
from udclib.messages import tell
from udclib.panels import Calibration, calibrate
from udclib.panels.scenes import Scenes
from udclib.training.inputs import Inputs
from udclib.training.loop import best_of
from udclib.training.model import joint_terms
from udclib.training.processes import Processes
from udclib.training.replacing import CANDIDATE, check_output, holds, promote
from udclib.training.run_folder import RunFolder
from udclib.training.running import run_recipe
from udclib.training.tasks import FrameTask
from udclib.zoo import Card, Restorer, Score, Source

_SHORTEST_TRAINING = 10  # seconds, on top of what validating takes
_NEW_NETWORK_RATE = 3e-3
_TIE = 1e-4  # dB
_TERMS = "Those of your pairs and photos, and of the sources below."


@dataclass(frozen=True)
class Adaptation:
    """A model for one panel. Scores are mean PSNRs in dB on pixels that nothing was fitted to.

    :param model: What the output folder holds.
    :param calibration: The measured panel, with its own scores.
    :param input_psnr: The captures as they are.
    :param precompensation_psnr: The captures with the panel undone, and no network.
    :param psnr: The model. It is never below ``precompensation_psnr``.
    :param steps: The training steps that were added: 0 if they gained nothing.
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
    start: str | os.PathLike[str] | Restorer | None = "dreudc-blind",
    device: str | torch.device | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
) -> Adaptation:
    """Measure a panel from ``pairs``, and fine-tune a model for it into the folder ``output``.

    ``pairs``, ``mask``, ``cfa`` and ``encoding`` are as for `udclib.panels.calibrate`. The model
    appears only when it is finished. After an interruption, the same call goes on where it was.

    :param minutes: The time for everything. Calibration finishes even if it takes longer.
    :param photos: A folder of clean photos to simulate, beside the pairs' own ground truth.
    :param start: The model to fine-tune, which may hold a network of your own. One that already
        fits the panel is continued. ``None`` or ``"none"`` starts from nothing, and inherits no
        licence terms.
    :param resume: Go on with an interrupted run that had ``overwrite``, without giving that again.
    :param overwrite: Replace the model in ``output``, unless it is the start and scores higher.
    :param quiet: Show no progress.
    """
    check_minutes(minutes)
    deadline, folder = time.monotonic() + 60 * minutes, Path(output)
    check_output(folder, overwrite or (resume and (folder / CANDIDATE).is_dir()), beside=CANDIDATE)
    processes, origin = Processes(pick_device(device), alone=True), open_origin(start)
    on_gpu, paths = processes.device.type != "cpu", [] if photos is None else list_images(photos)
    if photos is not None and not paths:
        raise UDCError(f"{photos} holds no images.")
    with ThreadPoolExecutor() as threads:
        clean = list(threads.map(lambda path: Scenes.load([path]), paths))

    listed = as_pairs(pairs, mask, cfa, aligned=False)
    calibration = calibrate(listed, encoding=encoding, progress=not quiet)
    identity = fingerprint(calibration.pairs, origin, [path.name for path in paths], on_gpu)
    work, panel = open_workplace(folder / CANDIDATE, identity, calibration.panel, overwrite)
    calibration = replace(calibration, panel=panel)
    if find_spec("matplotlib"):  # an extra
        calibration.draw(work.path / "calibration.png", overwrite=True)

    begun, flare_work = work.state_file.exists(), RunFolder(work.training / "flare")
    basis = origin and for_encoding(origin, panel.encoding)
    seconds = FLARE_TIME_SHARE * (deadline - time.monotonic())
    tunes_flare = flare_work.state_file.exists() or (seconds > _SHORTEST_TRAINING and not begun)
    if basis and has_flare_stage(basis) and tunes_flare:
        basis, spent_before = tune_flare(
            basis, calibration, clean, flare_work, processes, max(seconds, 1) / 60, quiet
        )
        deadline -= spent_before

    scored, domain = scored_pairs(calibration), choose_domain(calibration, origin)
    score = partial(mean_psnr, pairs=scored, encoding=domain.encoding, device=processes.device)
    plain, *continued = first_models(basis, panel, domain)
    scoring_began = time.monotonic()
    before, floor = (score(Restorer(None, domain, stages)) for stages in ((), plain.stages))
    scoring = time.monotonic() - scoring_began
    # The plain model's network adds nothing yet, so it scores what its stages do.
    ranked = sorted([(floor, plain), *((score(m), m) for m in continued)], key=lambda e: -e[0])
    psnr, model = ranked[0]
    if model is not plain:
        tell(f"The start fits this panel already ({psnr:.2f} dB), so its training is continued.")
    trainee = next(each for _, each in ranked if each.network is not None)
    trainee.card, steps = _card(origin), 0

    seconds = deadline - time.monotonic() - 2 * scoring - 4
    if begun or seconds > _SHORTEST_TRAINING + 10 * scoring:
        recipe, objects = plan_training(calibration, trainee, clean, max(seconds, 1) / 60, on_gpu)
        if origin is None:  # it has nothing to forget
            recipe = replace(recipe, optimizer=replace(recipe.optimizer, rate=_NEW_NETWORK_RATE))
        inputs, now = Inputs(objects=objects), time.monotonic()
        task, history = run_recipe(recipe, inputs, work, processes, now, resume=begun, quiet=quiet)
        assert isinstance(task, FrameTask)
        if (best := best_of(history)).step and (best.psnr or 0) > psnr:
            model, psnr, steps = task.model.to("cpu"), best.psnr or 0, best.step

    # The pairs may show no lamp, so a tuned flare stage wins a tie.
    margin = _TIE if flare_work.state_file.exists() else 0
    if origin and holds(folder, origin) and (kept := score(origin)) >= psnr + margin:
        tell(f"Nothing beat the start, so {folder} stays as it is. Allow more time.")
        shutil.rmtree(work.path)
        return Adaptation(origin, calibration, before, floor, kept, 0)
    if model is plain:
        tell("The network adds nothing yet: the model is pre-compensation alone. Allow more time.")
    model.card = replace(
        _card(origin),
        summary=f"Adapted to one panel. {panel.description}",
        scores=(Score("real", "held-out pixels of the pairs", round(before, 2), round(psnr, 2)),),
        limits=(
            "The held-out pixels share their scenes with the training, and chose the weights.",
        ),
    )
    draw_comparison(model, scored[0], work.path / "comparison.png")
    shutil.rmtree(flare_work.path, ignore_errors=True)
    promote(work.path, folder, partial(model.save, overwrite=True))
    return Adaptation(model, calibration, before, floor, psnr, steps)


def check_minutes(minutes: float) -> None:
    """Refuse a time limit that is none."""
    if not 0 < minutes < math.inf:
        raise UDCError(f"minutes must be a positive number, not {minutes:g}.")


def _card(origin: Restorer | None) -> Card:
    """The terms that bind the model from its first step on."""
    if origin is None:
        return Card(terms="Those of your pairs and photos.")
    if origin.card.terms.startswith(_TERMS):  # adapted before
        return joint_terms([origin.card])
    inherited = Source("The checkpoint that it started from", origin.card.terms or "not stated")
    return joint_terms([Card(terms=_TERMS, sources=(inherited,)), origin.card])
