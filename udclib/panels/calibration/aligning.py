"""Register each pair on its own, and leave to the panel only the shift that is the panel's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from udclib.datasets import Pair
from udclib.errors import UDCError
from udclib.isp import Domain
from udclib.messages import tell
from udclib.panels.calibration.frames import local_mean, shrink
from udclib.panels.capture.registration import Matches, match, project, warp

# In pixels, as root mean squares over the frame.
_SAME_PLACE = 0.25  # pairs that differ by less are not resampled
_REFRACTION, _LARGEST_REFRACTION = 0.8, 3.0  # what one pair, and what two, may claim for the panel
_SHARPER = 1.08


def aligned(pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs with their references warped onto the captures, and masked where they end."""
    matches = [match(pair.lq[None], pair.hq[None], pair.name, pair.allowed) for pair in pairs]
    shared = _panels_own(pairs, matches)
    result, moves = [], []
    for pair, found in zip(pairs, matches, strict=True):
        own = Matches(project(shared, found.places), found.targets).homography()
        distance = _rms(_displacements(own, pair))
        if distance > _SAME_PLACE or pair.hq.shape[1:] != pair.lq.shape[1:]:
            moves.append(f"{pair.name} by {distance:.1f}")
            pair = _warped(pair, own)
        result.append(replace(pair, aligned=True))
    if moves:
        tell(f"Moved the ground truths onto their captures: {', '.join(moves)} pixels.")
    return result


def refuse_swapped(pairs: Sequence[Pair]) -> None:
    """Refuse captures that are sharper than their references: no panel does that."""
    swapped = [pair.name for pair in pairs if _sharpness(pair) > _SHARPER]
    if swapped:
        raise UDCError(
            f"The captures of {', '.join(swapped)} are sharper than their ground truths, so LQ and "
            "HQ seem to be swapped. LQ/ holds the photos through the display, and HQ/ those "
            "without it, in focus."
        )


def _panels_own(pairs: Sequence[Pair], matches: Sequence[Matches]) -> np.ndarray:
    """The homography of the pair that is nearest to all others and to none, if it is slight."""
    found = [each.homography() for each in matches]
    fields = [_displacements(*both) for both in zip(found, pairs, strict=True)]
    apart = np.array([[_rms(one - other) for other in fields] for one in fields])
    sizes = np.array([_rms(field) for field in fields])
    # A pair that is far off says no more than one that is a little off.
    best = int((apart.clip(max=2).sum(1) + sizes).argmin())
    agreed = (apart[best] < 2 * _SAME_PLACE).mean() > 0.5 and len(pairs) > 1
    is_slight = sizes[best] < (_LARGEST_REFRACTION if agreed else _REFRACTION)
    return found[best] if is_slight else np.eye(3)


def _displacements(homography: np.ndarray, pair: Pair) -> np.ndarray:
    shares = np.stack(np.meshgrid(*[(1 / 6, 1 / 2, 5 / 6)] * 2), -1).reshape(-1, 2)
    places = shares * pair.lq.shape[:0:-1]
    return project(homography, places) - places


def _rms(displacements: np.ndarray) -> float:
    return float(np.square(displacements).sum(1).mean() ** 0.5)


def _warped(pair: Pair, homography: np.ndarray) -> Pair:
    encoding = pair.encoding or ("srgb" if len(pair.hq) == 1 else None)
    capture, reference = pair.in_domain(Domain("rgb", encoding or "srgb"))
    reference, covered = warp(reference, homography, (pair.lq.shape[1], pair.lq.shape[2]))
    # Where the reference ends, the capture is the best guess at the light that causes haze.
    scale = (reference * covered).sum((2, 3), True) / ((capture * covered).sum((2, 3), True) + 1e-9)
    reference = torch.where(covered, reference, capture * scale).clamp(0, 1)
    return replace(pair, hq=reference[0], mask=pair.allowed & covered, encoding=encoding)


def _sharpness(pair: Pair) -> float:
    """How much of the reference's fine contrast the capture has, against its broad contrast.

    Exposure and tone curves change both alike, and noise in either image only lowers the result.
    """
    side = min(pair.lq.shape[1:])
    factor = 2 * max(side // 256, 1)
    weight = shrink(pair.allowed[None, None].float(), factor).floor()
    both = torch.cat([shrink(image[None], factor).mean(1, True) for image in (pair.lq, pair.hq)])
    smoothed = [local_mean(both, weight, sigma) for sigma in (1.5, side / factor / 10)]
    mean = (smoothed[1] * weight).sum((2, 3), True) / (weight.sum() + 1e-9)
    fine, broad = ((band * weight).flatten(1) for band in (both - smoothed[0], smoothed[1] - mean))
    if (
        F.cosine_similarity(broad[0], broad[1], 0) < 0.9
    ):  # an even scene: shading is all its broad contrast
        broad = mean.flatten(1)
    return float(
        fine[0]
        @ fine[1]
        / (fine[1] @ fine[1] + 1e-12)
        * broad[1].norm()
        / (broad[0].norm() + 1e-12)
    )
