"""Working out a frame's framing from its size, its tag and its picture."""

import math
from dataclasses import replace

from torch import Tensor

from udclib.isp import CFA, Encoding
from udclib.panels.panel import Panel
from udclib.pipeline.frame_evidence import PATCH_SIDE, BlurEvidence, match_hot_pixels
from udclib.pipeline.framing import EXIF_TURNS, TURNS, Framing, Size, Turn, parse_frame

_FEW = 0.02  # the share of a side that counts as a few rows or columns
_MIN_SHARE = 0.5  # of the measured frame, that a change of aspect ratio keeps
_MAX_SCALE = 16
_MAX_MIXED_SCALE = 2  # beyond it, a crop and a shrunk frame are each harmed by the other's result
_CAMERA_ASPECTS = (1, 4 / 3, 3 / 2, 16 / 9, 19.5 / 9, 20 / 9)
_SURE_MATCH = 6.5  # standard deviations; the best of 10,000 wrong places reaches 4.5

# Costs are in the unit of `BlurEvidence.misfit`, in which chance differences reach about 0.1.
_TIE = 0.05
_COST_OF_TURN, _COST_OF_TURNED_CROP = 0.07, 0.3
_COST_OF_CROP, _COST_OF_RESIZED_CUT = 0.12, 0.25
_ECHO_WEIGHT = 8


def choose_framings(
    image: Tensor, encoding: Encoding, cfa: CFA | None, panel: Panel, orientation: int, stated: str
) -> list[Framing]:
    """The framing of ``image``, 1 x C x H x W; or, if that cannot be told, all that are likely.

    The list is empty if it could as well be a crop as a much shrunk frame.

    :param orientation: Its EXIF tag.
    :param stated: The value of ``frame=``.
    """
    size, measured, (extent, turn) = (
        (image.shape[2], image.shape[3]),
        panel.frame_size,
        parse_frame(stated),
    )
    if measured is None:
        return [Framing(turn or Turn())]
    if located := locate(image, panel, stated):
        return [located]

    possible = _possible(size, measured, extent, turn)
    if extent != "resized":  # nothing places any other cut
        possible = [f for f in possible if f.window is None or _is_centred_cut(f.window, measured)]
    if len(possible) == 1:
        return possible
    costs = {f: _unlikeliness(f, measured, EXIF_TURNS.get(orientation), possible) for f in possible}
    if min(size) >= PATCH_SIDE and (blur := BlurEvidence(image, encoding, cfa, panel)).has_detail:
        finest = min(f.scale for f in possible) / 2  # what the panel was measured up to
        costs = {framing: cost + blur.misfit(framing, finest) for framing, cost in costs.items()}
        best = min(costs, key=costs.__getitem__)
        rivals = [f for f in costs if f.scale == best.scale and costs[f] < costs[best] + 4 * _TIE]
        echoes = {framing: blur.echoes(framing) for framing in rivals}
        for framing in rivals:
            costs[framing] += _ECHO_WEIGHT * (echoes[framing] - echoes[best])
    ranked = sorted(costs, key=costs.__getitem__)
    if size == measured:
        return ranked[:1]
    likely = [framing for framing in ranked if costs[framing] <= costs[ranked[0]] + _TIE]
    if any(f.window is None for f in likely) and any(f.scale > _MAX_MIXED_SCALE for f in likely):
        return []
    return likely[:4]


def locate(image: Tensor, panel: Panel, stated: str = "auto") -> Framing | None:
    """The framing in which ``image`` shows the panel's hot pixels, if there is one."""
    if panel.frame_size is None:
        return None
    possible = _possible((image.shape[2], image.shape[3]), panel.frame_size, *parse_frame(stated))
    matches = [match_hot_pixels(image, f, panel) for f in possible]
    score, located = max(matches, key=lambda match: match[0])
    return located if score >= _SURE_MATCH else None


def _possible(size: Size, measured: Size, extent: str | None, turn: Turn | None) -> list[Framing]:
    turns = [turn] if turn else list(TURNS.values())
    spanning = [_spanning(size, measured, way) for way in turns]
    if whole := [f for f in spanning if f.scale == 1 and _is_nearly_all(f.window, measured)]:
        return whole
    if extent == "resized":
        return spanning
    usual = [
        f
        for f in spanning
        if f.window
        and f.window[0] * f.window[1] >= _MIN_SHARE * measured[0] * measured[1]
        and 1 / _MAX_SCALE <= f.scale <= _MAX_SCALE
    ]
    return ([] if extent == "crop" else usual) + [Framing(way) for way in turns]


def _spanning(size: Size, measured: Size, turn: Turn) -> Framing:
    """The frame in the middle of the measured one, as large as it fits."""
    sides = list(zip(size[::-1] if turn.swapped else size, measured, strict=True))
    scale = min(full / side for side, full in sides)
    if scale > 1 and any(_is_few(full - side, full) for side, full in sides):
        scale = 1
    rounding = 0 if scale == 1 else 2 * max(scale, 1)
    height, width = (
        full if full - side * scale < rounding else round(side * scale) for side, full in sides
    )
    # Even offsets keep the Bayer phase.
    corner = (measured[0] - height) // 4 * 2, (measured[1] - width) // 4 * 2
    return Framing(turn, (height, width), corner, scale)


def _is_few(rows: int, of: int) -> bool:
    return rows <= max(_FEW * of, 4)


def _is_nearly_all(window: Size | None, measured: Size) -> bool:
    return window is not None and all(
        _is_few(full - side, full) for side, full in zip(window, measured, strict=True)
    )


def _has_aspect(window: Size, aspect: float) -> bool:
    return abs(max(window) / min(window) / aspect - 1) < 0.01


def _is_centred_cut(window: Size, measured: Size) -> bool:
    """Whether a camera could have made this cut, which it takes from the middle."""
    return _is_nearly_all(window, measured) or any(_has_aspect(window, a) for a in _CAMERA_ASPECTS)


def _unlikeliness(
    framing: Framing, measured: Size, tagged: Turn | None, among: list[Framing]
) -> float:
    """What speaks against a framing before the picture is looked at."""
    turn, window = framing.turn, framing.window
    if window is None:
        is_placed = any(f.window and (f.turn, f.scale) == (turn, 1) for f in among)
        is_turned = turn != Turn()
        # Only a panel that was measured on patches is smaller than its crops.
        is_larger = any(f.scale < 1 for f in among)
        return (
            _COST_OF_CROP * (3 if is_larger else 1) + _COST_OF_TURNED_CROP * is_turned + is_placed
        )
    # Most cameras store the sensor's rows, whatever the tag says. If the size shows that these
    # were turned, the likeliest turn is the one that the tag undoes.
    cost = _COST_OF_TURN * (turn != Turn())
    if turn.swapped:
        cost = _COST_OF_TURN * (turn != tagged if tagged and tagged.swapped else turn.is_mirrored)
        cost += _COST_OF_TURN * (replace(framing, turn=Turn()) in among)
    # The smaller a frame, the less its aspect ratio says: at the limit, a crop is as likely.
    cost += _COST_OF_CROP * max(math.log(framing.scale, _MAX_SCALE), 0)
    is_usual = framing.scale == 1 or _is_nearly_all(window, measured) or _has_aspect(window, 16 / 9)
    return cost + _COST_OF_RESIZED_CUT * (not is_usual)
