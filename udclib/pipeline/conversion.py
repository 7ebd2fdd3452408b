"""From an image's own terms into a model's domain, and back."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from udclib import isp
from udclib.io import Photo, RawImage, to_tensor
from udclib.isp import CFA, Domain, Encoding
from udclib.isp.demosaicing import DEMOSAIC_REACH
from udclib.isp.recoding import recode_frames
from udclib.kernels.strips import by_rows
from udclib.pipeline.framing import AS_IT_IS, Framing
from udclib.pipeline.running import Runner


def restore_photo(
    photo: Photo,
    run: Runner,
    encoding: Encoding,
    gain: float,
    framings: Sequence[Framing] = AS_IT_IS,
) -> Tensor:
    """The restored photo, 1 x 3 x H x W in [0, 1] and in ``encoding``, as its pixels are."""
    domain, x = run.model.domain, to_tensor(photo.pixels)

    def to_model(rows: Tensor) -> Tensor:
        return isp.encode(isp.decode(rows, encoding) * gain, domain.encoding).clamp(0, 1)

    given, (height, width) = encoding, x.shape[2:]
    if gain != 1 or encoding == "reinhard" != domain.encoding:  # light above the model's white
        x, given = by_rows(to_model, x), domain.encoding
    elif photo.dtype.kind == "f":
        x = x.clamp(0, 1)
    if min(height, width) == 1:  # a single row or column of a mosaic would lack a colour
        x = isp.mirror_pad(x, 0, int(height == 1), 0, int(width == 1))
    restored = _restored(x, run, framings, given)[..., :height, :width]
    del x
    return recode_frames(restored, domain.encoding, encoding, clip=True)


def restore_raw(
    raw: RawImage, run: Runner, gain: float, framings: Sequence[Framing] = AS_IT_IS
) -> Tensor:
    """The restored raw as white-balanced camera RGB in the model's encoding, not clipped."""
    domain = run.model.domain
    # The model applies its own gains, so it is given what the camera's differ from them by.
    factors = [
        gain * wanted / applied
        for wanted, applied in zip(white_balance(raw, domain), domain.white_balance, strict=True)
    ]

    x = by_rows(
        lambda rows: isp.white_balance(rows, factors, raw.cfa).clamp(max=1), to_tensor(raw.pixels)
    )
    if raw.cfa and domain.kind == "raw":
        return _restored(x, run, framings, "linear", raw.cfa)
    # A model for photos has never seen light above white.
    white = 1 if domain.kind == "rgb" else math.inf
    light = isp.to_camera_rgb(x, raw.cfa, domain.white_balance, white=white).clamp_(0, white)
    return _restored(light, run, framings, "linear")


def _restored(
    x: Tensor, run: Runner, framings: Sequence[Framing], encoding: Encoding, cfa: CFA | None = None
) -> Tensor:
    """RGB in the model's encoding, for an image or a mosaic: the mean over its ``framings``."""
    domain, panel = run.model.domain, run.model.panel
    measured, own = panel.frame_size if panel else None, replace(domain, cfa=cfa or domain.cfa)
    if len(framings) == 1 and framings[0].is_direct(measured):
        return _as_rgb(run(x, encoding=encoding, cfa=cfa), own)

    def light() -> Tensor:  # made anew each time, so that it takes no memory while the model runs
        if cfa:
            return by_rows(replace(own, encoding="linear").develop, x, margin=DEMOSAIC_REACH)
        return recode_frames(x, encoding, "linear")

    def restored_in(framing: Framing) -> Tensor:
        if framing.is_direct(measured) and not cfa:
            output = run(x, encoding=encoding)
        else:
            output = run(framing.into(light(), measured), encoding="linear")
        output = recode_frames(_as_rgb(output, domain), domain.encoding, "linear")
        return framing.back(output, light() if framing.window else output)

    # A crop is restored at full size, so it goes first, before there is a sum to hold.
    first, *others = sorted(framings, key=lambda framing: framing.window is not None)
    total = restored_in(first)
    for framing in others:
        total = restored_in(framing).add_(total)
    return recode_frames(total.div_(len(framings)) if others else total, "linear", domain.encoding)


def white_balance(raw: RawImage, domain: Domain) -> tuple[float, float, float]:
    """The raw's gains. A mosaic that came without any is taken to have the model's."""
    return raw.white_balance or domain.white_balance


def render(restored: Tensor, raw: RawImage, domain: Domain, encoding: Encoding) -> Tensor:
    """The result of `restore_raw` in sRGB primaries and ``encoding``, in [0, 1]."""
    if raw.colour_matrix is None:
        return recode_frames(restored, domain.encoding, encoding, clip=True)
    light = by_rows(
        partial(raw.render, encoding="linear"), recode_frames(restored, domain.encoding, "linear")
    )
    return recode_frames(light, "linear", encoding)


def to_sensor(restored: Tensor, raw: RawImage, domain: Domain, gain: float) -> Tensor:
    """The result of `restore_raw` as the sensor's values, in the raw's own layout."""
    gains = white_balance(raw, domain)

    def convert(rows: Tensor, captured: Tensor) -> Tensor:
        ours = isp.decode(isp.mosaic(rows, raw.cfa) if raw.cfa else rows, domain.encoding)
        held = isp.white_balance(captured * gain, gains, raw.cfa)
        # A model's output ends at white, but the sensor's red and blue go on above it. They are
        # kept where the model agrees that the spot is bright, and not where it took flare away.
        weight = _ramp(held, 0.95, 1.0) * _ramp(ours, 0.7, 0.9)
        return isp.undo_white_balance(torch.lerp(ours, held, weight), gains, raw.cfa).clamp(0, 1)

    return by_rows(convert, restored, to_tensor(raw.pixels))


def _ramp(x: Tensor, start: float, end: float) -> Tensor:
    return ((x - start) / (end - start)).clamp(0, 1)


def _as_rgb(output: Tensor, domain: Domain) -> Tensor:
    if domain.output == "rgb":
        return output
    return by_rows(domain.develop, output, margin=DEMOSAIC_REACH)
