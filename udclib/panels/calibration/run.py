"""Measure a panel from pairs, and score the fit on pixels that it did not see."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from udclib.datasets.balance import with_auto_balance
from udclib.datasets.sources import PairSource, as_pairs
from udclib.errors import UDCError
from udclib.isp import CFA, Encoding, check_encoding, encode
from udclib.messages import progress_bar
from udclib.panels.calibration import fit
from udclib.panels.calibration.frames import Frame, shrink
from udclib.panels.calibration.preparation import (
    hold_out,
    possible_encodings,
    read_pairs,
    require_pixels,
    to_frame,
)
from udclib.panels.calibration.result import Calibration
from udclib.panels.calibration.spectra import sample_noise
from udclib.panels.inverse.precompensation import Precompensation
from udclib.panels.panel import Panel

_SHOWN_RESIDUALS = 2
_LEAST_TRANSMITTANCE = 1e-4


def calibrate(
    pairs: PairSource,
    *,
    mask: str | os.PathLike[str] | None = None,
    cfa: CFA | None = None,
    encoding: Encoding | None = None,
    progress: bool = True,
) -> Calibration:
    """Measure a panel from photos of the same scenes with and without it.

    The panel keeps the white balance of raw pairs. Mosaics that have none get the gains that make
    their ground truths' highlights white.

    :param pairs: A folder that holds ``LQ/`` and ``HQ/``, RGB or raw; or `Pair` objects, such as
        `udclib.datasets.open_pairs` reads from dumps and from mosaics that need their levels.
    :param mask: A picture that is black where pixels must be left out, for all pairs; or a folder
        of such pictures, named like the pairs that they belong to.
    :param cfa: The Bayer order of bare mosaics.
    :param encoding: How RGB files store light. If neither this nor a colour tag says, linear and
        sRGB are both fitted, and the better is kept. Raw pairs are developed to sRGB by default.
    :param progress: Show a progress bar on a terminal.
    """
    listed = as_pairs(pairs, mask, cfa)
    if (first := listed[0]).white_balance is None and len(first.hq) == 1:
        listed = with_auto_balance(listed)
    with torch.no_grad(), progress_bar("Calibrating", 10, progress) as advance:
        used = read_pairs(listed)
        if encoding is not None:
            used = [replace(pair, encoding=check_encoding(encoding)) for pair in used]
        held = hold_out(used)
        advance(1)

        candidates, encodings = [], possible_encodings(used)
        for candidate in encodings:
            whole = [to_frame(pair, candidate) for pair in used]
            frames = [replace(f, weight=f.weight * ~h) for f, h in zip(whole, held, strict=True)]
            require_pixels(frames)
            rough = replace(fit.fit_roughly(frames), encoding=candidate)
            fitted = [frame.weight[0, 0] > 0 for frame in frames]
            candidates.append((_prediction_psnr(rough, frames, fitted), rough, frames))
            advance(3 / len(encodings))
        _, panel, frames = max(candidates, key=lambda entry: entry[0])
        del candidates, whole
        panel = fit.refine(panel, frames)
        _require_light(panel)
        advance(4)
        panel = fit.finish(panel, frames)
        advance(1)

        names = f"{len(used)} pair{'s' * (len(used) > 1)}"
        gains = used[0].white_balance or panel.white_balance
        panel = replace(panel, white_balance=gains, description=f"Calibrated from {names}.")
        undo, noise = Precompensation(panel), torch.Generator().manual_seed(0)
        predicted = [replace(frame, scene=panel.expose(frame.scene)) for frame in frames]

        def score(images: Callable[[Frame], tuple[Tensor, Tensor]], of: Sequence[Frame]) -> float:
            return _psnr([images(frame) for frame in of], held, panel.encoding)

        return Calibration(
            panel,
            score(lambda f: (f.scene, f.capture), predicted),
            score(lambda f: (f.scene, f.scene + panel.noise.on_rgb(f.scene, noise)), predicted),
            score(lambda f: (f.capture, f.scene), frames),
            score(lambda f: (undo(f.capture), f.scene), frames),
            tuple(replace(pair, encoding=pair.encoding or panel.encoding) for pair in used),
            tuple(held),
            tuple(_reduced(f.capture - f.scene) for f in predicted[:_SHOWN_RESIDUALS]),
            tuple(sample_noise(predicted)),
        )


def _require_light(panel: Panel) -> None:
    for colour, share in zip(("red", "green", "blue"), panel.transmittance.tolist(), strict=True):
        if not share >= _LEAST_TRANSMITTANCE:
            raise UDCError(
                f"The captures hold no {colour} light from their scenes, so the panel cannot be "
                "measured. Use scenes with all colours, and expose the captures for longer."
            )


def _prediction_psnr(panel: Panel, frames: Sequence[Frame], where: Sequence[Tensor]) -> float:
    return _psnr([(panel.expose(f.scene), f.capture) for f in frames], where, panel.encoding)


def _psnr(
    images: Sequence[tuple[Tensor, Tensor]], where: Sequence[Tensor], encoding: Encoding
) -> float:
    """Of pairs of linear images as they would be stored, over all the chosen pixels together."""
    errors = []
    for both, pixels in zip(images, where, strict=True):
        first, second = (encode(image[..., pixels], encoding).clamp(0, 1) for image in both)
        errors.append((first - second).square().flatten())
    return -10 * math.log10(torch.cat(errors).mean().item() + 1e-12)


def _reduced(image: Tensor) -> Tensor:
    return shrink(image, math.ceil(max(image.shape[-2:]) / 700))[0]
