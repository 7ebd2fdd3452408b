"""The wide part of a panel's PSF: haze, cross arms and far diffraction orders."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.convolution import fast_length
from udclib.panels.enlarging import enlarge

Spread = Callable[[Tensor], Tensor]

_WINGS_SOFTNESS = 0.2  # of binning a kernel into cells, and the image into cells and back
_WINGS_TERMS = 24


@dataclass(frozen=True, eq=False)
class Veil:
    """Light thrown far from where it belongs, as a sum of separable terms on a coarse grid.

    It is measured against the light in the PSF's core: a veil that sums to 3 holds three
    quarters of all the light.

    Attributes:
        vertical: 3 x terms x odd length; each term's profile down the rows, one value a cell.
        horizontal: 3 x terms x odd length; its profile along the rows.
        cell: The side of a grid cell, in pixels.
    """

    vertical: Tensor
    horizontal: Tensor
    cell: int = 8

    @classmethod
    def from_gaussians(cls, weights: Tensor, sigmas: Tensor, cell: int = 8) -> "Veil":
        """Sum Gaussians, given 3 x terms ``weights`` and terms x 2 ``sigmas`` (y, x; pixels).

        ``sigmas`` may also be 3 x terms x 2, for widths that depend on the colour.
        """
        sigmas = (sigmas / cell).clamp(min=1e-3).expand(3, -1, -1)
        reach = min(math.ceil(3 * float(sigmas.max())), 2048)
        offsets = torch.arange(-reach, reach + 1, device=sigmas.device)
        profiles = torch.softmax(-0.5 * (offsets / sigmas[..., None]) ** 2, dim=-1)
        return cls(profiles[:, :, 0] * weights[..., None], profiles[:, :, 1], cell)

    @classmethod
    def from_kernel(cls, kernel: Tensor, cell: int, terms: int = 16) -> "Veil":
        """The strongest separable terms of a 3 x h x w kernel (odd sides, one value a cell)."""
        left, strength, right = torch.linalg.svd(kernel, full_matrices=False)
        return cls((left.mT * strength[..., None])[:, :terms], right[:, :terms], cell)

    def kernel(self) -> Tensor:
        """The veil as 3 x h x w, one value a cell."""
        return self.vertical.mT @ self.horizontal

    def total(self, frame_size: tuple[int, int] | None = None) -> Tensor:
        """The sum per channel: of everything, or of what reaches the centre of a frame."""
        vertical, horizontal = self.vertical, self.horizontal
        if frame_size is not None:
            vertical = _within(vertical, frame_size[0] // self.cell // 2)
            horizontal = _within(horizontal, frame_size[1] // self.cell // 2)
        return (vertical.sum(-1) * horizontal.sum(-1)).sum(-1)

    def to(self, device: torch.device | str) -> "Veil":
        """The same veil on another device."""
        return replace(
            self, vertical=self.vertical.to(device), horizontal=self.horizontal.to(device)
        )

    def to_cells(self, image: Tensor) -> Tensor:
        """Average B x 3 x H x W over each cell."""
        height, width = image.shape[-2:]
        extra = [(self.cell - side % self.cell) % self.cell for side in (width, height)]
        if torch.compiler.is_exporting() or any(extra):
            image = F.pad(image, (0, extra[0], 0, extra[1]), mode="replicate")
        return F.avg_pool2d(image, self.cell)

    def to_pixels(self, cells: Tensor, like: Tensor) -> Tensor:
        """Interpolate cell values to the size of ``like``."""
        pixels = enlarge(cells, [side * self.cell for side in cells.shape[-2:]])
        return pixels.narrow(-2, 0, like.shape[-2]).narrow(-1, 0, like.shape[-1])

    def spreader(self, like: Tensor) -> Spread:
        """The convolution with the veil, for cell maps shaped as ``like`` and dark beyond."""
        if torch.compiler.is_exporting():
            return self.matrix_spreader(like)
        height, width = like.shape[-2:]
        vertical = _within(self.vertical, height - 1).to(like.dtype)
        horizontal = _within(self.horizontal, width - 1).to(like.dtype)
        top, left = vertical.shape[-1] // 2, horizontal.shape[-1] // 2
        size = fast_length(height + top), fast_length(width + left)
        response = torch.fft.fft(vertical, size[0]).mT @ torch.fft.rfft(horizontal, size[1])

        def spread(cells: Tensor, response: Tensor = response) -> Tensor:
            full = torch.fft.irfft2(torch.fft.rfft2(cells, size) * response, size)
            return full[..., top : top + height, left : left + width]

        if not like.is_cpu:
            return spread
        # One colour at a time stays nearer to the CPU's cache.
        return lambda cells: torch.stack(
            list(map(spread, cells.expand(-1, 3, -1, -1).unbind(1), response)), dim=1
        )

    def matrix_spreader(self, like: Tensor) -> Spread:
        """`spreader` as plain matrix products, for runtimes that have no FFT."""
        down, vertical, up = _real_transform(self.vertical, like.shape[-2])
        along, horizontal, back = _real_transform(self.horizontal, like.shape[-1])
        down, response, back = down.T, vertical.mT @ horizontal, back.T
        return lambda cells: up @ (down @ cells @ along * response) @ back


def _real_transform(profiles: Tensor, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """A, P and S, such that ``(row @ A * P) @ S.T`` convolves a row with centred ``profiles``.

    It is a Fourier transform in which three real phases stand for each complex value, as in
    `udclib.kernels.fsas`. The frequencies lie half a step up, so that none of them is real.
    """
    reach, device = profiles.shape[-1] // 2, profiles.device
    count = (length + reach) // 2 + 1
    index = torch.arange(3 * count, device=device)
    odd, phase = index // 3 * 2 + 1, index % 3 * (math.tau / 3)
    turn = torch.full((), 4 * count, device=device)
    at_cells, at_taps = (
        places[:, None] * odd % turn * (math.tau / turn)  # whole turns go first, for precision
        for places in (torch.arange(length, device=device), torch.arange(-reach, reach + 1).to(odd))
    )
    synthesis = (at_cells - 2 * phase).cos() * (16 / 3 / turn)
    return (phase - at_cells).cos(), profiles @ (phase - at_taps).cos(), synthesis


def resample_kernel(kernel: Tensor, old: int, new: int, reach: tuple[int, int]) -> Tensor:
    """A centred kernel with a value every ``old`` pixels, on a grid of ``new`` pixels.

    It keeps the light that lands within ``reach``: rows and columns from the new grid's centre.
    """
    shares = []
    for side, steps in zip(kernel.shape[-2:], reach, strict=True):
        places = (torch.arange(side, device=kernel.device) - side // 2) * old
        distance = torch.arange(-steps, steps + 1, device=kernel.device)[:, None] * new - places
        shares.append((1 - distance.abs() / max(old, new)).clamp(min=0) * min(new / old, 1))
    return shares[0] @ kernel @ shares[1].T


def sharpened(kernel: Tensor, softness: float) -> Tensor:
    """Undo, to first order, a blur that moves the share ``softness`` to each neighbour."""
    for axis in (-2, -1):
        kernel = kernel + softness * (2 * kernel - kernel.roll(1, axis) - kernel.roll(-1, axis))
    return kernel


def with_wings(veil: Veil | None, core: Tensor, wings: Tensor, cell: int) -> Veil:
    """The veil that does behind ``core`` what ``veil`` does behind ``core`` and ``wings``.

    Both hold one value a pixel. The result has cells of ``cell`` pixels.
    """
    haze, old = (veil.kernel(), veil.cell) if veil else (core.new_zeros(3, 1, 1), cell)
    rows, columns = (
        (far // 2 * old + near // 2) // cell + 3
        for far, near in zip(haze.shape[1:], wings.shape[1:], strict=True)
    )
    kernels = [resample_kernel(k, 1, cell, (rows, columns)) for k in (core, wings)]
    kernels.append(resample_kernel(haze, old, cell, (rows, columns)))
    centre, outer, wide = torch.fft.rfft2(torch.fft.ifftshift(torch.stack(kernels), (-2, -1)))
    # Where the core passes nearly nothing, no veil behind it can stand for the wings.
    floor = (0.1 * centre[:, :1, :1].abs()) ** 2
    outer = outer * centre.conj() / centre.abs().square().maximum(floor)
    both = torch.fft.irfft2(outer + wide + outer * wide, kernels[0].shape[1:])
    kernel = sharpened(torch.fft.fftshift(both, (-2, -1)), _WINGS_SOFTNESS)
    return Veil.from_kernel(kernel, cell, _WINGS_TERMS)


def toeplitz(profiles: Tensor, length: int, rows: Tensor | None = None) -> Tensor:
    """The matrices (or some ``rows`` of them) that convolve a column with centred ``profiles``."""
    positions = torch.arange(length, device=profiles.device)
    taps = profiles.shape[-1]
    rows = positions if rows is None else rows
    index = (rows[:, None] - positions + taps // 2 + 1).clamp(0, taps + 1)
    return F.pad(profiles, (1, 1))[..., index]


def _within(profiles: Tensor, reach: int) -> Tensor:
    cut = max(profiles.shape[-1] // 2 - reach, 0)
    return profiles[..., cut : profiles.shape[-1] - cut]
