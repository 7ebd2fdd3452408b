"""From the user's pairs to aligned frames in linear light."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.datasets import Pair, PairSet
from udclib.errors import UDCError
from udclib.isp import Domain, Encoding, decode
from udclib.messages import tell
from udclib.panels.calibration.frames import Frame, enlarge, grow, shrink
from udclib.panels.capture.alignment import check_pair, measure_shift, shift_image

MIN_SIDE = 96
_MAX_PIXELS = 30e6  # more add time and memory, and nothing to the fit
_SAME_PLACE = 0.5  # pixels; pairs that differ by less are not resampled
_LARGEST_OWN_SHIFT = 3.0  # pixels; a panel does not refract further, so the camera moved
_HELD_OUT_SHARE = 0.08
_CLIPPED = 0.995


def read_pairs(listed: PairSet) -> list[Pair]:
    """Read, check and align the pairs, or an even sample of a large set."""
    most = max(2, int(_MAX_PIXELS / listed[0].lq[0].numel()))
    if len(listed) > most:
        tell(f"Using {most} of the {len(listed)} pairs: more would add nothing to the fit.")
        listed = listed.select(index * len(listed) // most for index in range(most))
    pairs = [pair.to("cpu") for pair in listed]
    for pair in pairs:
        if min(pair.lq.shape[1:]) < MIN_SIDE:
            raise UDCError(f"The pair {pair.name} is too small: each side needs {MIN_SIDE} pixels.")
    usable = [pair for pair in pairs if pair.allowed.any()]
    return _aligned(usable) if usable else pairs  # `require_pixels` refuses those


def possible_encodings(pairs: Sequence[Pair]) -> tuple[Encoding, ...]:
    """What the pairs say of their encoding, or both usual ones if they say nothing."""
    if all(len(pair.lq) == len(pair.hq) == 1 for pair in pairs):
        return (pairs[0].encoding or "srgb",)  # mosaics are linear: this is how they are developed
    stated = {pair.encoding for pair in pairs}
    return ("linear", "srgb") if None in stated else (min(filter(None, stated)),)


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
    # A clipped light is brighter than it looks, so the flare around it cannot be predicted.
    clipped = (torch.maximum(*stored).amax(1, keepdim=True) >= _CLIPPED).float()
    near = enlarge(grow((shrink(clipped, 4) > 0.5).float(), 2), 4, size) > 0
    return Frame(capture, scene, (allowed & ~near).float())


def require_pixels(frames: Sequence[Frame]) -> None:
    """Refuse frames that leave too little to fit."""
    patches = sum(float(F.avg_pool2d(frame.weight, 16).floor().sum()) for frame in frames)
    if patches < 16:
        raise UDCError(
            "Too few pixels are left to fit. Clipped areas are left out, so lower the exposure if "
            "there are many. A mask is white where pixels may be used, and black elsewhere."
        )


def _aligned(pairs: Sequence[Pair]) -> list[Pair]:
    """Move each ground truth so that all pairs share one shift: that one belongs to the panel."""
    shifts = [_checked_shift(pair) for pair in pairs]
    # The shift nearest to all others and to none at all; of two pairs, the one that moved less.
    shared = min(shifts, key=lambda one: sum(math.dist(one, other) for other in (*shifts, (0, 0))))
    if math.hypot(*shared) > _LARGEST_OWN_SHIFT:
        shared = (0.0, 0.0)
    aligned = []
    for pair, shift in zip(pairs, shifts, strict=True):
        y, x = shift[0] - shared[0], shift[1] - shared[1]
        if math.hypot(y, x) > _SAME_PLACE:
            tell(f"Moved the ground truth of {pair.name} by {x:+.1f}, {y:+.1f} pixels (x, y).")
            seen = torch.zeros_like(pair.allowed)
            top, left = round(y), round(x)
            seen[max(top, 0) : min(top, 0) or None, max(left, 0) : min(left, 0) or None] = True
            moved = shift_image(pair.hq[None], (y, x))[0].clamp(0, 1)
            pair = replace(pair, hq=moved, mask=pair.allowed & seen)
        aligned.append(pair)
    return aligned


def _checked_shift(pair: Pair) -> tuple[float, float]:
    lq, hq = (_filled(image, pair.allowed) for image in (pair.lq, pair.hq))
    check_pair(lq, hq, pair.name)
    return measure_shift(lq, hq)


def _filled(image: Tensor, allowed: Tensor) -> Tensor:
    """The image with what its mask hides faded to its mean, as 1 x C x H x W."""
    if allowed.all():
        return image[None]
    size = allowed.shape[0], allowed.shape[1]
    fade = enlarge(1 - grow(1 - shrink(allowed[None, None].float(), 8).floor(), 1), 8, size)
    return (image[None] - (image * allowed).sum() / (len(image) * allowed.sum() + 1)) * fade
