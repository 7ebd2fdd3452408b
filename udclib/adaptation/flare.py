"""Teaching the start's flare stage the measured panel's own flare."""

import time
from collections.abc import Sequence
from dataclasses import replace

import torch

from udclib.adaptation.plan import HIGHEST_ISO, known_scenes, saves_in
from udclib.panels import Calibration
from udclib.panels.inverse.flare import FlareRemover
from udclib.panels.scenes import Scenes
from udclib.training import Model, Optimizer, Recipe, Simulated, Validation
from udclib.training.inputs import Inputs
from udclib.training.processes import Processes
from udclib.training.run_folder import RunFolder
from udclib.training.running import run_recipe
from udclib.zoo import Restorer

#: Its part of the time that is left after calibrating.
FLARE_TIME_SHARE = 0.4


def plan_flare(minutes: float, device: torch.device, is_raw: bool) -> Recipe:
    """Lamps are simulated, so the pairs need show none. Other such frames choose the weights."""
    lit = Simulated(
        panels=("panel",),
        frame=(256, 256),
        exposure=(-1.8, 0.9),
        swap_share=0.3,
        lights_share=0.6,
        dazzle_share=0.8,
        painted_share=0.67,
        iso=HIGHEST_ISO,
        raw_share=0.7 * is_raw,
        jpeg_share=0.2,
        reuse=8,
    )
    return Recipe(
        Model("flare", start="start"),
        minutes=minutes,
        batch=3 if device.type == "cpu" else 16,
        crop=256,
        checkpoints=saves_in(minutes),
        simulated=(lit,),
        validation=Validation(
            simulated=(replace(lit, painted_share=1.0, dazzle_share=1.0, frames=24),)
        ),
        optimizer=Optimizer(rate=5e-4, weight_decay=0.02, clip=0.3, average=0.99),
    )


def tune_flare(
    start: Restorer,
    calibration: Calibration,
    photos: Sequence[Scenes],
    folder: RunFolder,
    processes: Processes,
    minutes: float,
    quiet: bool,
) -> tuple[Restorer, float]:
    """``start`` with its flare stage tuned, and the seconds that earlier calls spent on that."""
    earlier = folder.load()[1].history[-1].seconds if folder.state_file.exists() else 0.0
    scenes = [*photos, *known_scenes(calibration)]
    inputs = Inputs(objects={"start": start, "panel": calibration.panel, "photos": scenes})
    recipe = plan_flare(minutes, processes.device, len(calibration.pairs[0].lq) == 1)
    now = time.monotonic()
    tuned = run_recipe(recipe, inputs, folder, processes, now, resume=True, quiet=quiet)[0].network
    stages = [tuned.cpu() if isinstance(each, FlareRemover) else each for each in start.stages]
    return start.with_stages(stages), earlier
