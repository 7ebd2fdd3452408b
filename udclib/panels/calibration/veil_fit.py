"""Fit the veil: non-negative least squares over tents that widen away from the PSF's centre.

The frames here hold one value a cell.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from udclib.panels.calibration.frames import Frame, smooth
from udclib.panels.veil import toeplitz

# Errors of the model are smooth, and noise is not: differences say more than levels do.
_LEVEL_WEIGHT = 0.1
_MASS_RIDGE = 3e-5
# Beside the tents the fit has free terms: an offset, and five of shading, which are then dropped.
_FREE_RIDGES = np.array([0.03, *[2e-5] * 5])
_FREE = len(_FREE_RIDGES)
_LOPSIDED_TENTS = 200  # this many of the strongest may differ between the PSF's sides


@dataclass(frozen=True)
class WideKernel:
    """The whole PSF (C x h x w, a value a cell), the offsets, and the fit's mean squared error."""

    kernel: Tensor
    offset: Tensor
    error: float


def fit_wide_kernel(
    frames: Sequence[Frame], growth: float, samples: int, lopsided: bool = False
) -> WideKernel:
    """Fit a PSF that is mirrored about both axes and, if ``lopsided``, then how it is not.

    Each tent is ``growth`` times as wide as it is far out. About ``samples`` cells are used.
    Beyond the frames all is dark.
    """
    spans = [[len(_span(frame.weight, axis)) for frame in frames] for axis in (2, 3)]
    height, width = (max(*lengths, 2) for lengths in spans)
    reach = max(height, width) // 2
    down, along = _tents(min(reach, height - 1), growth), _tents(min(reach, width - 1), growth)
    stride = max(1, round(math.sqrt(sum(float(f.weight.sum()) for f in frames) / samples)))
    sampled = [_Samples(frame, down, along, stride) for frame in frames if frame.weight.any()]

    kernels, offsets, error = [], [], 0.0
    for channel in range(frames[0].scene.shape[1]):
        tables = [part.table(channel) for part in sampled]
        weights, misfit = _solve_non_negative(_moments(tables, sampled))
        grid = torch.from_numpy(weights[:-_FREE]).float().view(len(down), len(along))
        kernel, offset = down.T @ grid @ along, weights[-_FREE]
        if lopsided:
            grids, more = _fit_lopsided(tables, sampled, channel, weights, grid)
            sides = ((down, along), (down, _signed(along)), (_signed(down), along))
            for (rows, columns), change in zip(sides, grids, strict=True):
                kernel = kernel + rows.T @ change @ columns
            offset += more
        kernels.append(kernel)
        offsets.append(float(offset))
        error += misfit
    return WideKernel(torch.stack(kernels), torch.tensor(offsets), error)


class _Samples:
    """A frame's scene blurred by each pair of tents, on a regular grid of its cells."""

    def __init__(self, frame: Frame, down: Tensor, along: Tensor, stride: int) -> None:
        self.frame, self.down, self.along = frame, down, along
        self.rows, self.columns = (_span(frame.weight, axis)[::stride] for axis in (2, 3))
        self.used = self._at_samples(frame.weight[0, 0]) > 0

    def features(self, channel: int, down: Tensor, along: Tensor) -> np.ndarray:
        height, width = self.frame.size
        left = toeplitz(down, height, self.rows).transpose(0, 1).flatten(0, 1).numpy()
        right = toeplitz(along, width, self.columns).transpose(0, 1).flatten(0, 1).numpy()
        blurred = left @ self.frame.scene[0, channel].numpy() @ right.T
        blurred = blurred.reshape(len(self.rows), len(down), len(self.columns), len(along))
        return blurred.swapaxes(1, 2).reshape(*self.used.shape, -1)

    def table(self, channel: int) -> np.ndarray:
        """Per sample: the tents' features, the free terms and the capture."""
        capture = self.frame.capture[0, channel]
        y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in self.used.shape), indexing="ij")
        level = self._at_samples(smooth(capture, 3))
        shading = [level * term for term in (y, x, y * x, y * y - 1 / 3, x * x - 1 / 3)]
        extra = np.stack([np.ones_like(y), *shading, self._at_samples(capture)], -1, dtype="f4")
        return np.concatenate([self.features(channel, self.down, self.along), extra], axis=-1)

    def _at_samples(self, image: Tensor) -> np.ndarray:
        return image[self.rows][:, self.columns].numpy()


def _fit_lopsided(
    tables: list[np.ndarray],
    sampled: list[_Samples],
    channel: int,
    weights: np.ndarray,
    grid: Tensor,
) -> tuple[Tensor, float]:
    """Changes to the strong tents: even, left against right, up against down; and to the offset."""
    strengths, chosen = smooth(grid, 0.5).flatten().topk(min(_LOPSIDED_TENTS, grid.numel()))
    picks, changes = chosen.numpy(), []
    for table, part in zip(tables, sampled, strict=True):
        sideways = part.features(channel, part.down, _signed(part.along))[..., picks]
        upwards = part.features(channel, _signed(part.down), part.along)[..., picks]
        residual = table[..., -1:] - table[..., :-1] @ weights[:, None].astype("f4")
        columns = table[..., picks], sideways, upwards, table[..., -_FREE - 1 : -1], residual
        changes.append(np.concatenate(columns, axis=-1))
    moments = _moments(changes, sampled)
    # Each change is expected to be about as large as its tent.
    noise = 4 * moments[-1, -1] / sum(part.used.sum() for part in sampled) + 1e-12
    ridge = np.tile(noise / (strengths.double().numpy() ** 2 + 1e-14), 3)
    ridge = np.append(ridge, _FREE_RIDGES * moments[-_FREE - 1, -_FREE - 1] + 1e-9)
    solution = np.linalg.solve(moments[:-1, :-1] + np.diag(ridge), moments[:-1, -1])
    grids = torch.zeros(3, grid.numel())
    grids[:, chosen] = torch.from_numpy(solution[:-_FREE]).float().view(3, -1)
    return grids.unflatten(1, grid.shape), solution[-_FREE]


def _span(weight: Tensor, axis: int) -> Tensor:
    """The rows (axis 2) or columns (3) from the first to the last that has weight."""
    places = weight.amax(5 - axis).flatten().nonzero().flatten().tolist() or [0]
    return torch.arange(places[0], places[-1] + 1)


def _tents(reach: int, growth: float) -> Tensor:
    """Symmetric profiles that each sum to 1: one per cell at first, then ever wider."""
    knots = [0]
    while knots[-1] < reach:
        knots.append(knots[-1] + max(1, int(knots[-1] * growth)))
    distance = np.abs(np.arange(-reach, reach + 1))
    tents = np.stack([np.interp(distance, knots, peak) for peak in np.eye(len(knots))])
    return torch.from_numpy(tents / tents.sum(1, keepdims=True)).float()


def _signed(tents: Tensor) -> Tensor:
    return tents * (torch.arange(tents.shape[1]) - tents.shape[1] // 2).sign()


def _moments(tables: list[np.ndarray], sampled: list[_Samples]) -> np.ndarray:
    """The sums of products of the tables' columns, over the used cells."""
    moments = np.zeros((tables[0].shape[-1],) * 2)
    for table, used in zip(tables, (part.used for part in sampled), strict=True):
        steps = (table[1:, 1:] - table[:-1, :-1])[used[1:, 1:] & used[:-1, :-1]]
        levels = table[::2, ::2][used[::2, ::2]].astype(np.float64)
        moments += steps.T @ steps + _LEVEL_WEIGHT * (levels.T @ levels)
    return moments


def _solve_non_negative(moments: np.ndarray) -> tuple[np.ndarray, float]:
    """The tents' weights followed by the free terms', and the error that they leave."""
    from scipy import linalg, optimize  # slow to load, and restoring does not need it

    tents = len(moments) - _FREE - 1
    count, right = moments[tents, tents] + 1e-9, moments[:-1, -1]
    ridge = np.append(np.full(tents, _MASS_RIDGE * moments[0, 0]), _FREE_RIDGES * count)
    gram = moments[:-1, :-1] + np.diag(ridge + 1e-9)
    # The free terms are eliminated, since they may be negative.
    coupling = np.linalg.solve(gram[tents:, tents:], np.c_[gram[tents:, :tents], right[tents:]])
    reduced = np.c_[gram[:tents, :tents], right[:tents]] - gram[:tents, tents:] @ coupling
    root = linalg.cholesky(reduced[:, :-1])
    target = linalg.solve_triangular(root, reduced[:, -1], trans="T")
    weights = optimize.nnls(root, target, maxiter=30 * tents)[0]
    solution = np.append(weights, coupling[:, -1] - coupling[:, :-1] @ weights)
    return solution, float((moments[-1, -1] - solution @ right) / count)
