"""From the user's pairs to aligned frames in linear light."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.datasets import Pair, PairSet
from udclib.datasets.balance import with_auto_balance
from udclib.errors import UDCError
from udclib.isp import ENCODINGS, Domain, Encoding, decode
from udclib.messages import tell
from udclib.panels.calibration.aligning import aligned, refuse_swapped
from udclib.panels.calibration.frames import Frame, enlarge, grow, shrink

MIN_SIDE = 96
_MAX_PIXELS = 30e6  # more add time and memory, and nothing to the fit
_HELD_OUT_SHARE = 0.08
_CLIPPED = 0.995
_BRIGHTEST = 130.0  # the least that the top step of 8 bits stands for in the reinhard encoding


def read_pairs(listed: PairSet, encoding: Encoding | None) -> list[Pair]:
    """Read the pairs, or an even sample of a large set, once each; and check and align them."""
    pairs = [listed[0]]
    most = max(2, int(_MAX_PIXELS / pairs[0].lq[0].numel()))
    if len(listed) > most:
        tell(f"Using {most} of the {len(listed)} pairs: more would add nothing to the fit.")
        listed = listed.select(index * len(listed) // most for index in range(most))
    pairs += listed.select(range(1, len(listed)))
    if pairs[0].white_balance is None and len(pairs[0].hq) == 1:
        pairs = list(with_auto_balance(PairSet.of(pairs)))
    for pair in pairs:
        if min(*pair.lq.shape[1:], *pair.hq.shape[1:]) < MIN_SIDE:
            raise UDCError(f"The pair {pair.name} is too small: each side needs {MIN_SIDE} pixels.")
    pairs = [replace(pair.to("cpu"), encoding=encoding or pair.encoding) for pair in pairs]
    require_pixels([pair.allowed[None, None].float() for pair in pairs])
    pairs = aligned([pair for pair in pairs if pair.allowed.any()])
    refuse_swapped(pairs)
    return pairs


def possible_encodings(pairs: Sequence[Pair]) -> tuple[Encoding, ...]:
    """What the pairs say of their encoding, or all if they say nothing."""
    # Mosaics are linear: their encoding is how they are developed.
    stated = {p.encoding or ("srgb" if len(p.lq) == len(p.hq) == 1 else None) for p in pairs}
    return ENCODINGS if None in stated else (min(filter(None, stated)),)


def hold_out(pairs: Sequence[Pair]) -> list[Tensor]:
    """For each pair, scattered tiles (H x W, boolean) that the mask allows and no fit will see."""
    generator, held = torch.Generator().manual_seed(0), []
    for pair in pairs:
        height, width = pair.lq.shape[1:]
        side = 16 * min(max(min(height, width) // 128, 1), 8)
        allowed = pair.allowed
        coverage = shrink(allowed[None, None].float(), side)[0, 0]
        draws = torch.rand(coverage.shape, generator=generator) + (coverage < 0.9)
        count = math.ceil(_HELD_OUT_SHARE * float(coverage.sum()))
        tiles = draws <= draws.flatten().kthvalue(max(count, 1)).values
        pixels = tiles.repeat_interleave(side, 0).repeat_interleave(side, 1)
        held.append(pixels[:height, :width] & allowed)
    return held


def to_frame(pair: Pair, encoding: Encoding) -> Frame:
    """The pair in linear light, without the places where light was lost to clipping."""
    stored = pair.in_domain(Domain("rgb", encoding))
    capture, scene = (decode(image, encoding) for image in stored)
    size = capture.shape[-2], capture.shape[-1]
    allowed = pair.allowed[None, None]
    # Next to a clipped light the prediction hangs on its unknown shape.
    clipped = (torch.maximum(*stored).amax(1, keepdim=True) >= _CLIPPED).float()
    near = enlarge(grow((shrink(clipped, 4) > 0.5).float(), 1), 4, size) > 0
    frame = Frame(capture, scene, (allowed & ~near).float())
    if not (lit := stored[1] >= _CLIPPED).any():
        return frame
    # The panel dims the light, so the capture may still show what the reference clips.
    shown = capture / frame.shrunk(8).ratio()[:, None, None] * allowed
    scene = torch.where(lit, scene.maximum(shown.clamp(max=20)).clamp(max=_BRIGHTEST), scene)
    return replace(frame, scene=scene, lamps=scene * lit)


def require_pixels(weights: Sequence[Tensor]) -> None:
    """Refuse weights (1 x 1 x H x W) that leave too little to fit."""
    patches = sum(float(F.avg_pool2d(weight, 16).floor().sum()) for weight in weights)
    if patches < 16:
        raise UDCError(
            "Too few pixels are left to fit. Clipped areas are left out, so lower the exposure if "
            "there are many. A mask is white where pixels may be used, and black elsewhere."
        )
