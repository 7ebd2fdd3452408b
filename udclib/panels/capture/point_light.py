"""Measuring a PSF from bracketed photos of a point light."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError
from udclib.io import Photo, RawImage, read_image, to_tensor
from udclib.isp import Encoding, demosaic
from udclib.panels.image_files import expand_folders, to_linear
from udclib.panels.panel import Panel
from udclib.panels.psf import centre_on_peak, panel_from_psf

_SATURATED = 0.9
_MIN_SIGNAL = 0.01  # a level that a shorter exposure must reach to be compared with a longer
_BORDER = 8
_CORE_SIZE = 65


def panel_from_brackets(
    inputs: Iterable[str | os.PathLike[str]],
    exposures: Sequence[float] | None = None,
    *,
    size: int = 513,
    encoding: Encoding | None = None,
) -> Panel:
    """A panel from files, or folders of them, that `psf_from_brackets` merges.

    Raw files are best. Photos are in ``encoding``, or what they declare, or sRGB.
    """
    frames = []
    for path in expand_folders(inputs):
        image = read_image(path)
        frames.append(
            _sensor_rgb(image) if isinstance(image, RawImage) else to_linear(image, encoding)
        )
    stored_as = (encoding or image.encoding) if isinstance(image, Photo) else None
    return replace(
        panel_from_psf(psf_from_brackets(frames, exposures, size), core_size=_CORE_SIZE),
        encoding=stored_as or "srgb",
        description=(
            f"The PSF was measured from {len(frames)} photos of a point light. Assumed: that the "
            "panel passes all of each colour, and that there is no noise."
        ),
    )


def _sensor_rgb(raw: RawImage) -> Tensor:
    """Without white balance, so that every channel clips at 1, and without overshoot."""
    pixels = to_tensor(raw.pixels)
    return demosaic(pixels, raw.cfa, "bilinear") if raw.cfa else pixels


def psf_from_brackets(
    frames: Sequence[Tensor], exposures: Sequence[float] | None = None, size: int = 513
) -> Tensor:
    """Merge photos of one point light in a dark room, taken from a tripod, into a PSF.

    :param frames: Linear images in [0, 1], each 1 x 3 x H x W, in any order. The shortest exposure
        must not clip; the longest shows the faint wings.
    :param exposures: Each frame's exposure time, in any unit. By default the ratios are measured
        where two frames are both well exposed, which needs steps of at most about 16 times.
    :param size: The PSF's side in pixels; odd.
    :return: 3 x ``size`` x ``size``, centred on the peak, each channel summing to 1.
    """
    if not frames or any(frame.shape != (1, 3, *frames[0].shape[-2:]) for frame in frames):
        raise UDCError("The bracket needs one or more RGB photos, all of one size.")
    if exposures is not None and (len(exposures) != len(frames) or not min(exposures) > 0):
        raise UDCError(f"Give one positive exposure for each of the {len(frames)} photos.")
    if size not in range(1, 2050, 2):
        raise UDCError(f"The PSF's size must be odd and at most 2049, not {size}.")
    brightness = exposures or [float((frame**2).sum()) for frame in frames]
    order = sorted(range(len(frames)), key=lambda index: brightness[index])
    if frames[order[0]].max() >= _SATURATED:
        raise UDCError("The light clips even in the darkest photo. Add a shorter exposure.")

    merged = torch.zeros_like(frames[0][0])
    total_time, time = torch.zeros_like(merged[:1]), 1.0
    for index in order:
        frame = frames[index][0]
        # Demosaicing spreads a clipped value to its neighbours.
        usable = F.max_pool2d(frame.amax(0, keepdim=True), 5, 1, 2) < _SATURATED
        light = frame - _background(frame)
        if index == order[0] and light.max() < 5 * _MIN_SIGNAL:
            raise UDCError("The darkest photo shows no light. Leave it out.")
        if exposures is not None:
            time = exposures[index]
        elif index != order[0]:
            time *= _ratio(light, merged * time, usable, index)
        # Weighting by exposure time is the best estimate under shot noise.
        total_time += usable * time
        merged += usable * (light - merged * time) / total_time
    psf = centre_on_peak(merged, size)
    # Noise in the wings is left with both signs: clipping it would add a veil that is not there.
    return psf / psf.sum((1, 2), keepdim=True)


def _background(frame: Tensor) -> Tensor:
    """The black level and the room's light, from the frame's border."""
    strips = frame[:, :_BORDER], frame[:, -_BORDER:], frame[..., :_BORDER], frame[..., -_BORDER:]
    border = torch.cat([strip.flatten(1) for strip in strips], dim=1)
    # The mean, which rounding and clipping at black do not mislead, without hot pixels.
    return border.clamp(max=border.quantile(0.99, 1, True)).mean(1)[:, None, None]


def _ratio(longer: Tensor, shorter: Tensor, usable: Tensor, index: int) -> float:
    shared = usable & (longer > 5 * _MIN_SIGNAL)
    if shared.sum() < 3 or shorter[shared].max() < _MIN_SIGNAL / 2:
        raise UDCError(
            f"Photo {index + 1} shares no well-exposed pixels with the next darker one. Give the "
            "exposures, or bracket in smaller steps."
        )
    return float(longer[shared].sum() / shorter[shared].sum())
