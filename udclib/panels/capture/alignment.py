"""Preparing real captures: checking a pair, aligning it, and averaging a burst.

Images are 1 x 3 x H x W, or mosaics of 1 x 1 x H x W, in any encoding that both share.
"""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib import isp
from udclib.errors import UDCError
from udclib.panels.convolution import fast_length

_MIN_SIDE = 16
MIN_LIKENESS = 0.3
_FEWEST_PIXELS = 140**2
_THUMBNAIL_SIDE = 384
_MAX_SHIFT = 1 / 8  # of the shorter side
_LANCZOS_REACH = 4


def check_pair(lq: Tensor, hq: Tensor, name: str) -> None:
    """Refuse a pair, by ``name``, whose images differ in size or show different scenes.

    Only edges and textures are compared, so haze, colour casts and low light do no harm.
    """
    _check_shapes(lq, hq, name)
    check_finite(lq, hq, name)
    if not (found := likeness(lq, hq)) >= MIN_LIKENESS:
        raise different_scenes(name, found)


def check_finite(lq: Tensor, hq: Tensor, name: str) -> None:
    """Refuse a pair that holds NaN or infinity."""
    if not (lq.isfinite().all() and hq.isfinite().all()):
        raise UDCError(f"The pair {name} holds values that are not finite.")


def likeness(lq: Tensor, hq: Tensor, weight: Tensor | None = None) -> float:
    """How well the details correlate, at the best shift and scale, where ``weight`` is 1."""
    factor = max(math.isqrt(lq.shape[-2] * lq.shape[-1]) // _THUMBNAIL_SIDE, 1)
    factor, best, worth = min(factor, min(lq.shape[-2:]) // _MIN_SIDE), 0.0, 1.0
    while True:
        small = [F.avg_pool2d(image.float().mean(1, keepdim=True), factor) for image in (lq, hq)]
        seen = 1 if weight is None else F.avg_pool2d(weight, factor).floor()
        details = (local_contrast(image) * seen for image in small)
        best = max(best, worth * float(_correlation(*details)[1].max()))
        # Noise can drown the finest detail. But smaller thumbnails correlate more by chance.
        if best >= MIN_LIKENESS or small[0].numel() < 4 * _FEWEST_PIXELS:
            return best
        factor, worth = 2 * factor, 0.72 * worth


def different_scenes(name: str, found: float) -> UDCError:
    """The error for a pair whose `likeness` is too low."""
    return UDCError(
        f"The two images of the pair {name} do not show the same scene: their details correlate "
        f"by {found:.2f}, and at least {MIN_LIKENESS} is needed. Check the file names, and that "
        "the scene has texture."
    )


def measure_shift(lq: Tensor, hq: Tensor) -> tuple[float, float]:
    """How far down and right of ``hq`` the scene lies in ``lq``, in pixels, to a fraction of one.

    It finds shifts of up to an eighth of the shorter side.
    """
    _check_shapes(lq, hq, "to be aligned")
    spectrum, surface = _correlation(*(image.float().mean(1, keepdim=True) for image in (lq, hq)))
    row, column = divmod(int(surface.argmax()), surface.shape[1])
    y, x = float(row - surface.shape[0] // 2), float(column - surface.shape[1] // 2)
    down, along = _frequencies(spectrum)
    both_halves = spectrum * torch.where(along == 0, 1, 2)
    for reach in (1.0, 0.1, 0.01):  # the spectrum gives the correlation between pixels too
        steps = torch.linspace(-reach, reach, 21, device=lq.device)
        left = torch.exp(2j * math.pi * (y + steps[:, None]) * down)
        right = torch.exp(2j * math.pi * along[:, None] * (x + steps))
        row, column = divmod(int((left @ both_halves @ right).real.argmax()), len(steps))
        y, x = y + float(steps[row]), x + float(steps[column])
    return (y, x) if surface.max() > 0 else (0.0, 0.0)


def shift_image(image: Tensor, shift: tuple[float, float]) -> Tensor:
    """Move an image down and right by Lanczos interpolation, repeating its edge pixels.

    A mosaic keeps its Bayer order: each of its four planes moves by itself.
    """
    if image.shape[1] != 1:
        return _shift_axis(_shift_axis(image, shift[0], 2), shift[1], 3)
    height, width = image.shape[-2:]
    planes = isp.pack(isp.mirror_pad(image, 0, height % 2, 0, width % 2))
    return isp.unpack(shift_image(planes, (shift[0] / 2, shift[1] / 2)))[..., :height, :width]


def align(lq: Tensor, hq: Tensor) -> Tensor:
    """``hq`` moved onto ``lq``. The capture is left alone: resampling would hide its noise."""
    return shift_image(hq, measure_shift(lq, hq))


def average_burst(frames: Iterable[Tensor], *, aligned: bool = False) -> Tensor:
    """Average linear frames of one scene into a ground truth, reading one frame at a time.

    Each frame is checked against the first and moved onto it, unless the frames are known to be
    ``aligned``, as on a rig or for dark frames.
    """
    remaining = iter(frames)
    first = next(remaining, None)
    if first is None:
        raise UDCError("A burst needs at least one frame.")
    mean = first.to(torch.float32, copy=True)
    for count, frame in enumerate(remaining, start=2):
        name = f"of frames 1 and {count}"
        _check_shapes(first, frame, name)
        if not aligned:
            check_pair(first, frame, name)
            frame = align(first, frame.float())
        mean += (frame - mean) / count
    return mean


def _check_shapes(lq: Tensor, hq: Tensor, name: str) -> None:
    if any(image.ndim != 4 or len(image) != 1 for image in (lq, hq)):
        raise UDCError(f"The pair {name} must be two tensors of 1 x C x H x W.")
    if lq.shape[-2:] != hq.shape[-2:]:
        sizes = " and ".join(f"{image.shape[-1]}x{image.shape[-2]}" for image in (lq, hq))
        raise UDCError(f"The two images of the pair {name} differ in size: {sizes}.")
    if min(lq.shape[-2:]) < _MIN_SIDE:
        raise UDCError(f"The pair {name} is too small: each side needs {_MIN_SIDE} pixels.")


def local_contrast(grey: Tensor, side: int = 9) -> Tensor:
    """Detail over its local strength, so that a flaring lamp counts no more than a dim wall."""

    def smooth(image: Tensor) -> Tensor:
        image = F.avg_pool2d(image, (side, 1), 1, (side // 2, 0), count_include_pad=False)
        return F.avg_pool2d(image, (1, side), 1, (0, side // 2), count_include_pad=False)

    detail = grey - smooth(grey)
    strength = smooth(detail**2).sqrt()
    return detail / (strength + strength.mean() + 1e-6)


def _frequencies(spectrum: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = spectrum.shape
    down = torch.fft.fftfreq(rows, device=spectrum.device)
    return down, torch.fft.rfftfreq(2 * columns - 2, device=spectrum.device)


def _correlation(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Two grey images' cross-spectrum in the band that panels pass, and its centred transform.

    The transform is the correlation coefficient at each shift that is searched.
    """
    height, width = first.shape[-2:]
    size = fast_length(height), fast_length(width)
    window = torch.outer(*(_taper(side, first.device) for side in (height, width)))
    spectra = [torch.fft.rfft2((x[0, 0] - x.mean()) * window, size) for x in (first, second)]
    down, along = _frequencies(spectra[0])
    squared = down[:, None] ** 2 + along**2
    band = squared.sqrt() * torch.exp(-(squared / (2 * 0.09**2)).clamp(max=20))
    spectra = [spectrum * band for spectrum in spectra]
    norms = [torch.fft.irfft2(spectrum, size).norm().clamp(min=1e-9) for spectrum in spectra]
    cross = spectra[0] / norms[0] * (spectra[1] / norms[1]).conj()
    reach = int(min(height, width) * _MAX_SHIFT)
    near = torch.arange(-reach, reach + 1, device=first.device)
    return cross, torch.fft.irfft2(cross, size)[near[:, None], near]


def _taper(length: int, device: torch.device) -> Tensor:
    position = (torch.arange(length, device=device) + 0.5) / length
    return torch.sin((4 * torch.minimum(position, 1 - position)).clamp(max=0.5) * math.pi) ** 2


def _shift_axis(image: Tensor, shift: float, axis: int) -> Tensor:
    offsets = torch.arange(1 - _LANCZOS_REACH, _LANCZOS_REACH + 1) + math.floor(shift)
    taps = torch.sinc(offsets - shift) * torch.sinc((offsets - shift) / _LANCZOS_REACH)
    length = image.shape[axis]
    positions = torch.arange(length, device=image.device)
    result = torch.zeros_like(image)
    for offset, tap in zip(offsets.tolist(), (taps / taps.sum()).tolist(), strict=True):
        result.add_(image.index_select(axis, (positions - offset).clamp(0, length - 1)), alpha=tap)
    return result
