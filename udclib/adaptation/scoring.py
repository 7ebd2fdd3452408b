"""Judging an adaptation: its score on held-out pixels, and a picture."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from udclib.datasets import Pair
from udclib.devices import placed
from udclib.io import write_image
from udclib.isp import Encoding, recode
from udclib.training.data.frames import make_frame
from udclib.zoo import Restorer

_PICTURE_SIDE = 640


@torch.no_grad()
def mean_psnr(
    model: Restorer, pairs: Sequence[Pair], encoding: Encoding, device: torch.device
) -> float:
    """On the pairs' unmasked pixels, in one ``encoding`` for all models, so that they compare."""
    model, scores = placed(model, device).eval(), []
    for pair in pairs:
        frame = make_frame(model, pair.to(device))
        both = torch.stack([model.refine(frame.prepared[None])[0], frame.target])
        output, target = recode(both, model.domain.encoding, encoding)
        target = target.masked_fill(frame.target.isnan(), torch.nan)
        scores.append(replace(frame, target=target).psnr(output))
    return statistics.fmean(scores)


@torch.no_grad()
def draw_comparison(model: Restorer, pair: Pair, path: Path) -> None:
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
