"""A panel's figures of merit, as plain data."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.convolution import convolve
from udclib.panels.panel import Panel
from udclib.panels.veil import resample_kernel

PSF_RADIUS, GLARE_RADIUS, GREY = 128, 20, 0.18
#: Cycles a pixel; dense near zero, where the veil acts.
FREQUENCIES = 0.5 * torch.linspace(0, 1, 201) ** 2
AXES = ("horizontal", "vertical")
_ORDER_RADIUS, _NEAREST_ORDER = 3, 4  # pixels
_FAINTEST_ORDER = 5e-4  # of the light
_CLEAR_ORDER = 0.25  # of the strongest one


def measure_panel(panel: Panel) -> dict[str, Any]:
    """A panel's figures, fit for JSON. Lists of three are red, green and blue.

    ``mtf50``, and the orders' ``spacing``, are ``None`` where the panel has none.
    """
    panel = panel.to("cpu")
    psf, curves = whole_psf(panel), mtf(panel)
    places = torch.arange(-PSF_RADIUS, PSF_RADIUS + 1)
    near = places[:, None] ** 2 + places**2 <= GLARE_RADIUS**2
    signal = GREY * panel.transmittance
    spreads = panel.noise.variance(signal[None, :, None, None]).flatten().sqrt()
    orders = [_orders(plane) for plane in psf]
    return {
        "description": panel.description,
        "transmittance": panel.transmittance.tolist(),
        "mtf": {"frequencies": FREQUENCIES.tolist()}
        | dict(zip(AXES, curves.tolist(), strict=True)),
        "mtf50": {a: [*map(_half_point, c)] for a, c in zip(AXES, curves, strict=True)},
        "veiling_glare": (1 - (psf * near).sum((1, 2))).clamp(min=0).tolist(),
        "orders": {
            "spacing": {a: [_spacing(each, n) for each in orders] for n, a in enumerate(AXES)},
            "strength": [float(each[:, 2].max()) if len(each) else 0.0 for each in orders],
        },
        "noise": {
            "shot": list(panel.noise.shot),
            "read": list(panel.noise.read),
            "snr_db": [
                20 * math.log10(level / spread) if spread else None
                for level, spread in zip(signal.tolist(), spreads.tolist(), strict=True)
            ],
        },
    }


def whole_psf(panel: Panel) -> Tensor:
    """Core and veil within `PSF_RADIUS`, 3 x n x n, as shares of the transmitted light."""
    y, x = (PSF_RADIUS - side // 2 for side in panel.core.shape[1:])
    psf = F.pad(panel.core, (x, x, y, y))
    if panel.veil is not None:
        veil = resample_kernel(panel.veil.kernel(), panel.veil.cell, 1, (PSF_RADIUS, PSF_RADIUS))
        psf = psf + convolve(veil[None], psf)[0]
    return psf / panel.transmittance[:, None, None]


def mtf(panel: Panel) -> Tensor:
    """The contrast that is left at `FREQUENCIES`, veil included: `AXES` x 3 x frequencies."""

    def response(lines: Tensor, step: int) -> Tensor:
        places = (torch.arange(lines.shape[1]) - lines.shape[1] // 2) * step
        return lines.to(torch.cfloat) @ torch.exp(-2j * torch.pi * places[:, None] * FREQUENCIES)

    curves = []
    for summed in (1, 2):
        curve = response(panel.core.sum(summed), 1)
        if (veil := panel.veil) is not None:
            kernel = veil.kernel()
            if panel.frame_size is not None:  # as for the transmittance: what reaches the centre
                sides = zip(panel.frame_size, kernel.shape[1:], strict=True)
                y, x = (min(frame // veil.cell // 2 - own // 2, 0) for frame, own in sides)
                kernel = F.pad(kernel, (x, x, y, y))
            resampling = torch.cos(torch.pi * (FREQUENCIES * veil.cell).clamp(max=0.5))
            curve = curve * (1 + response(kernel.sum(summed), veil.cell) * resampling)
        curves.append(curve.abs() / curve[:, :1].abs())
    return torch.stack(curves)


def _half_point(curve: Tensor) -> float | None:
    """The first frequency at which the curve falls to a half."""
    if not (below := (curve < 0.5).nonzero()).numel():
        return None
    after = int(below[0])
    share = (curve[after - 1] - 0.5) / (curve[after - 1] - curve[after])
    return float(torch.lerp(FREQUENCIES[after - 1], FREQUENCIES[after], share))


def _orders(psf: Tensor) -> Tensor:
    """The distinct spots of one colour's PSF, N x 3: x and y from its peak, and their light."""
    from scipy import ndimage

    smooth = torch.from_numpy(ndimage.gaussian_filter(psf.numpy(), 1))
    y, x = divmod(int(smooth.argmax()), len(psf))
    smooth = smooth.roll((PSF_RADIUS - y, PSF_RADIUS - x), (0, 1))
    smooth = (smooth + smooth.flip(0, 1)) / 2  # orders come in opposite pairs, and noise does not
    side = 2 * _ORDER_RADIUS + 1
    above = smooth - torch.from_numpy(ndimage.grey_opening(smooth.numpy(), side + 2))
    found = []
    for row, column in (
        (F.max_pool2d(smooth[None], 5, 1, 2)[0] == smooth).logical_and(above > 0).nonzero().tolist()
    ):
        offset = torch.tensor([column, row]) - PSF_RADIUS
        if _NEAREST_ORDER <= offset.abs().max() < PSF_RADIUS - _ORDER_RADIUS:
            # Closer in, a smaller square keeps the peak's own light out.
            reach = min(_ORDER_RADIUS, int(offset.abs().max()) // 3)
            spot = above[row - reach : row + reach + 1, column - reach : column + reach + 1]
            steps = torch.arange(-reach, reach + 1.0)
            middle = torch.stack([spot.sum(0) @ steps, spot.sum(1) @ steps]) / spot.sum()
            found.append([*(offset + middle).tolist(), float(spot.sum())])
    spots = torch.tensor(found).view(-1, 3)
    return spots[spots[:, 2] > _FAINTEST_ORDER]


def _spacing(orders: Tensor, axis: int) -> float | None:
    """How far from the centre, along x (0) or y (1), the first row of clear orders lies."""
    if not len(orders):
        return None
    distance, light = orders[:, axis].abs(), orders[:, 2]
    clear = (light > _CLEAR_ORDER * light.max()) & (distance > _NEAREST_ORDER - 1)
    if not clear.any():
        return None
    first = clear & (distance < 1.3 * distance[clear].min())
    return float(distance[first] @ light[first] / light[first].sum())
