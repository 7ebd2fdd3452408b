"""PSNR and SSIM: batched, differentiable and on any device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError

SSIM_RADIUS = 5
_SSIM_SIGMA = 1.5


def psnr(a: Tensor, b: Tensor, data_range: float = 1.0, *, eps: float = 0.0) -> Tensor:
    """PSNR in dB of each image of B x C x H x W, as B values.

    Equal images give infinity. For a loss, pass an ``eps`` to add to the mean squared error.
    """
    a, b = as_comparable(a, b)
    return -10 * torch.log10((a - b).square().mean((1, 2, 3)) / data_range**2 + eps)


def ssim(a: Tensor, b: Tensor, data_range: float = 1.0) -> Tensor:
    """SSIM (Wang et al., 2004) of each image of B x C x H x W, as B values.

    It uses an 11 x 11 Gaussian window with population covariance, and averages over the channels
    and the windows that lie inside the image. ``data_range=2`` gives the UDC papers' figures.
    """
    return ssim_map(a, b, data_range).mean((1, 2, 3))


def ssim_map(a: Tensor, b: Tensor, data_range: float = 1.0) -> Tensor:
    """The SSIM of every window, B x C x (H - 10) x (W - 10)."""
    a, b = as_comparable(a, b)
    if min(a.shape[2:]) <= 2 * SSIM_RADIUS:
        raise UDCError(f"SSIM needs at least 11 x 11 pixels, not {a.shape[2]} x {a.shape[3]}.")
    # In terms of the sum and the difference, four blurs do the work of the usual five.
    total, error = a + b, a - b
    blurred = _gaussian_blur(torch.cat([total, error, total.square(), error.square()], 1))
    mean_total, mean_error, power_total, power_error = blurred.chunk(4, 1)
    level, bias = mean_total.square(), mean_error.square()
    signal, noise = power_total - level, power_error - bias
    level, signal = level + 2 * (0.01 * data_range) ** 2, signal + 2 * (0.03 * data_range) ** 2
    return (level - bias) * (signal - noise) / ((level + bias) * (signal + noise))


def as_comparable(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Check two batches of images, and bring them to float32 or wider."""
    if a.ndim != 4 or a.shape != b.shape or not (a.is_floating_point() and b.is_floating_point()):
        raise UDCError(
            "Scores compare two float batches of one shape B x C x H x W, not "
            f"{a.dtype} {tuple(a.shape)} and {b.dtype} {tuple(b.shape)}."
        )
    dtype = torch.promote_types(torch.promote_types(a.dtype, b.dtype), torch.float32)
    return a.to(dtype), b.to(dtype)


def _gaussian_blur(maps: Tensor) -> Tensor:
    offsets = torch.arange(-SSIM_RADIUS, SSIM_RADIUS + 1, device=maps.device, dtype=maps.dtype)
    channels = maps.shape[1]
    with torch.autocast(maps.device.type, enabled=False):
        taps = torch.softmax(offsets.square() / (-2 * _SSIM_SIGMA**2), 0).repeat(channels, 1, 1, 1)
        # On a GPU, channels-last would go to cuDNN, whose TF32 is too coarse for the variances.
        layout = torch.channels_last if maps.device.type == "cpu" else torch.contiguous_format
        maps = maps.contiguous(memory_format=layout)
        return F.conv2d(F.conv2d(maps, taps, groups=channels), taps.mT, groups=channels)
