"""What to fine-tune on, given a calibration."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from udclib.datasets import Pair
from udclib.isp import PAPER_DOMAIN, Domain
from udclib.panels import Calibration, Noise
from udclib.panels.calibration.preparation import to_frame
from udclib.panels.inverse.flare import FlareRemover
from udclib.panels.scenes import Scenes
from udclib.training import Loss, Model, Optimizer, Pairs, Recipe, Simulated, Validation
from udclib.zoo import Restorer

_SCORED_PIXELS = 8e6
_LARGEST_SIMULATED_FRAME = 2.5e6
_CROP = 128
#: The model is trained for up to this many times the pairs' ISO.
HIGHEST_ISO = 16.0


def choose_domain(calibration: Calibration, start: Restorer | None) -> Domain:
    """The start's kind of input, with the pairs' Bayer order, white balance and encoding."""
    like = start.domain if start else PAPER_DOMAIN
    cfa = calibration.pairs[0].cfa or like.cfa if like.kind == "raw" else None
    return Domain(like.kind, calibration.panel.encoding, cfa, calibration.panel.white_balance)


def scored_pairs(calibration: Calibration) -> list[Pair]:
    """The first few pairs, masked to the pixels that nothing is fitted to."""
    pairs = [
        replace(pair, mask=held)
        for pair, held in zip(calibration.pairs, calibration.held_out, strict=True)
        if held.any()
    ]
    return pairs[: max(2, int(_SCORED_PIXELS / pairs[0].lq[0].numel()))]


def known_scenes(calibration: Calibration) -> list[Tensor]:
    """The pairs' ground truth in linear light, as clean photos to simulate."""
    return [_scene(pair) for pair in _training_pairs(calibration)]


def saves_in(minutes: float) -> int:
    """How often a run is saved, so that an interruption loses little."""
    return min(math.ceil(minutes / 1.5), 20)


def has_flare_stage(model: Restorer) -> bool:
    """Whether one of the model's stages removes the flare of lamps."""
    return any(isinstance(stage, FlareRemover) for stage in model.stages)


def plan_training(
    calibration: Calibration,
    start: Restorer,
    photos: Sequence[Scenes],
    minutes: float,
    on_gpu: bool,
) -> tuple[Recipe, dict[str, Any]]:
    """A recipe that fine-tunes ``start``, and the objects that its names stand for."""
    panel = calibration.panel
    pairs, scenes = _training_pairs(calibration), known_scenes(calibration)
    shortest = min(min(pair.lq.shape[1:]) for pair in pairs)
    size = panel.frame_size
    has_lights = max(float((scene >= 0.99).float().mean()) for scene in scenes) > 1e-4
    is_raw = len(pairs[0].lq) == 1 and start.domain.kind == "raw"
    if is_raw:
        panel = replace(panel, noise=_before_gains(panel.noise, start.domain.white_balance))
    simulated = Simulated(
        weight=3 if photos else 1,
        panels=("panel",),
        encoding=start.domain.encoding,
        frame=size if size and size[0] * size[1] <= _LARGEST_SIMULATED_FRAME else (1024, 1024),
        tile=(512, 512),
        exposure=(-0.3, 0.4),
        gamma=(0.6, 1.0),
        soften=(0.4, 1.0),
        iso=HIGHEST_ISO,
        swap_share=0.3,
        lights_share=0.4 if has_lights or has_flare_stage(start) else 0.0,
        raw_share=float(is_raw),
        reuse=2,
    )
    recipe = Recipe(
        Model(start="start"),
        minutes=minutes,
        batch=8 if on_gpu else 4,
        crop=min(_CROP * (1 + on_gpu), (shortest - 2) // 16 * 16),
        checkpoints=saves_in(minutes),
        pairs=(Pairs(path="pairs"),),
        simulated=(simulated,),
        validation=Validation(pairs=(Pairs(path="scored"),)),
        loss=(Loss(psnr=0.01),),
        optimizer=Optimizer(rate=1e-3, average=0.99),
    )
    objects = {"start": start, "panel": panel, "pairs": pairs, "photos": [*photos, *scenes]}
    return recipe, objects | {"scored": scored_pairs(calibration)}


def _training_pairs(calibration: Calibration) -> list[Pair]:
    pairs = [
        replace(pair, mask=pair.allowed & ~held)
        for pair, held in zip(calibration.pairs, calibration.held_out, strict=True)
    ]
    return [pair for pair in pairs if pair.allowed.any()]  # one tile can hold all of one


def _before_gains(noise: Noise, gains: tuple[float, float, float]) -> Noise:
    """Noise is measured after white balance, but a simulated mosaic gets its noise before."""

    def divided(levels: tuple[float, float, float]) -> tuple[float, float, float]:
        return levels[0] / gains[0], levels[1] / gains[1], levels[2] / gains[2]

    return replace(noise, shot=divided(noise.shot), read=divided(noise.read))


def _scene(pair: Pair) -> Tensor:
    """The ground truth in linear light, with its mean colour wherever it must not be learnt."""
    scene, allowed = to_frame(pair, pair.encoding or "linear").scene[0], pair.allowed
    mean = (scene * allowed).sum((1, 2), keepdim=True) / allowed.sum().clamp(min=1)
    return torch.where(allowed, scene, mean)
