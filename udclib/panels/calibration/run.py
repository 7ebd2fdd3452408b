"""Measure a panel from pairs, and score the fit on pixels that it did not see."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from udclib.datasets import Pair
from udclib.datasets.sources import PairSource, as_pairs
from udclib.errors import UDCError
from udclib.isp import CFA, Encoding, check_encoding, encode
from udclib.messages import progress_bar, tell
from udclib.panels.calibration import fit
from udclib.panels.calibration.frames import Frame, shrink
from udclib.panels.calibration.gaps import find_gaps
from udclib.panels.calibration.preparation import (
    hold_out,
    possible_encodings,
    read_pairs,
    require_pixels,
    to_frame,
)
from udclib.panels.calibration.result import Calibration
from udclib.panels.calibration.spectra import sample_noise
from udclib.panels.capture.chart import shows_chart
from udclib.panels.inverse.precompensation import Precompensation

_SHOWN_RESIDUALS = 2
_LEAST_TRANSMITTANCE = 1e-4
_HANDICAPS = {"linear": 1.1, "reinhard": 1.2}  # the rarer, the more clearly it must fit best


def calibrate(
    pairs: PairSource,
    *,
    mask: str | os.PathLike[str] | None = None,
    cfa: CFA | None = None,
    encoding: Encoding | None = None,
    progress: bool = True,
) -> Calibration:
    """Measure a panel from photos of the same scenes with and without it.

    Pairs may be hand-held, and the ground truths may come from another camera. The panel keeps
    the white balance of raw pairs. Mosaics that have none get the gains that make their ground
    truths' highlights white.

    :param pairs: A folder that holds ``LQ/`` and ``HQ/``, RGB or raw; or `Pair` objects, such as
        `udclib.datasets.open_pairs` reads from dumps and from mosaics that need their levels.
    :param mask: A picture that is black where pixels must be left out, for all pairs; or a folder
        of such pictures, named like the pairs that they belong to.
    :param cfa: The Bayer order of bare mosaics.
    :param encoding: How RGB files store light. If neither this nor a colour tag says, all are
        tried, and the best is kept. Raw pairs are developed to sRGB by default.
    :param progress: Show a progress bar on a terminal.
    """
    with torch.no_grad(), progress_bar("Calibrating", 10, progress) as advance:
        used = read_pairs(
            as_pairs(pairs, mask, cfa, aligned=False), encoding and check_encoding(encoding)
        )
        held = hold_out(used)
        advance(1)
        frames, rough = _in_best_encoding(used, held)
        advance(1)
        panel, frames, regraded = fit.fit_optics(frames, rough)
        _require_light(panel.transmittance)
        advance(5)
        gains = used[0].white_balance or panel.white_balance
        developed_with = gains if len(used[0].lq) == 1 else (1.0, 1.0, 1.0)
        panel, predictions, moved = fit.finish(panel, frames, regraded, developed_with)
        advance(2)

        names = f"{len(used)} pair{'s' * (len(used) > 1)}"
        panel = replace(panel, white_balance=gains, description=f"Calibrated from {names}.")
        for index, (pair, frame) in enumerate(zip(used, frames, strict=True)):
            pair = replace(pair, encoding=pair.encoding or panel.encoding)
            if regraded:
                truth = encode(frame.scene[0], pair.encoding or panel.encoding).clamp(0, 1)
                pair = replace(pair, hq=truth)
            if moved[index].any():
                pair = replace(pair, mask=pair.allowed & ~moved[index])
            used[index], held[index] = pair, held[index] & pair.allowed
        if regraded:
            tell("Brought the ground truths to one exposure, and to the captures' tone curve.")

        undo, noise = Precompensation(panel), torch.Generator().manual_seed(0)
        predicted = [replace(f, scene=p) for f, p in zip(frames, predictions, strict=True)]

        def score(images: Callable[[Frame], tuple[Tensor, Tensor]], of: Sequence[Frame]) -> float:
            return _psnr(map(images, of), held, panel.encoding)

        # Later photos do not end in the dark around a monitor, as these charts do.
        of_charts = panel.surround and all(shows_chart(frame.scene) for frame in frames)
        return Calibration(
            replace(panel, surround=None, bend=0.0) if of_charts else panel,
            score(lambda f: (f.scene, f.capture), predicted),
            score(lambda f: (f.scene, f.scene + panel.noise.on_rgb(f.scene, noise)), predicted),
            score(lambda f: (f.capture, f.scene), frames),
            score(lambda f: (undo(f.capture), f.scene), frames),
            tuple(used),
            tuple(held),
            tuple(_reduced(f.capture - f.scene) for f in predicted[:_SHOWN_RESIDUALS]),
            tuple(sample_noise(predicted)),
            find_gaps(frames, panel.detail),
        )


def _in_best_encoding(
    pairs: Sequence[Pair], held: Sequence[Tensor]
) -> tuple[list[Frame], fit.RoughFit]:
    """The frames without their held-out pixels, in the encoding that a rough fit favours."""

    def candidate(encoding: Encoding) -> tuple[list[Frame], fit.RoughFit]:
        whole = (to_frame(pair, encoding) for pair in pairs)
        frames = [replace(f, weight=f.weight * ~h) for f, h in zip(whole, held, strict=True)]
        require_pixels([frame.weight for frame in frames])
        _require_light(torch.stack([frame.capture.mean((0, 2, 3)) for frame in frames]).amax(0))
        return frames, fit.RoughFit(frames, encoding)

    candidates = map(candidate, possible_encodings(pairs))
    return min(candidates, key=lambda c: c[1].misfit * _HANDICAPS.get(c[1].encoding, 1))


def _require_light(levels: Tensor) -> None:
    for colour, share in zip(("red", "green", "blue"), levels.tolist(), strict=True):
        if not share >= _LEAST_TRANSMITTANCE:
            raise UDCError(
                f"The captures hold no {colour} light from their scenes, so the panel cannot be "
                "measured. Use scenes with all colours, and expose the captures for longer."
            )


def _psnr(
    images: Iterable[tuple[Tensor, Tensor]], where: Sequence[Tensor], encoding: Encoding
) -> float:
    """Of pairs of linear images as they would be stored, over all the chosen pixels together."""
    errors = []
    for both, pixels in zip(images, where, strict=True):
        first, second = (encode(image[..., pixels], encoding).clamp(0, 1) for image in both)
        errors.append((first - second).square().flatten())
    return -10 * math.log10(torch.cat(errors).mean().item() + 1e-12)


def _reduced(image: Tensor) -> Tensor:
    return shrink(image, math.ceil(max(image.shape[-2:]) / 700))[0]
