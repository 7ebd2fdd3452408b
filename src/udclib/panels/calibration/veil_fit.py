"""Fit the veil: non-negative least squares over tents that widen away from the PSF's centre."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from udclib.panels.calibration.frames import Frame, shrink
from udclib.panels.veil import toeplitz

Surround = tuple[int, int, int, int]

# Errors of the model are smooth, and noise is not: differences say more than levels do.
_LEVEL_WEIGHT = 0.1
_MASS_RIDGE = 3e-5
_OFFSET_RIDGE = 2e-3
_MARGINS = (0, 16, 32, 64, 96, 160, 256, 512)


@dataclass(frozen=True)
class WideKernel:
    """The whole PSF (C x h x w, a value a cell), the offsets, and the fit's mean squared error."""

    kernel: Tensor
    offset: Tensor
    error: float


def in_cells(frames: Sequence[Frame], cell: int) -> list[Frame]:
    """The frames averaged over cells. A cell is fitted if all of its pixels are."""
    return [
        Frame(shrink(f.capture, cell), shrink(f.scene, cell), shrink(f.weight, cell).floor())
        for f in frames
    ]


def fit_wide_kernel(
    frames: Sequence[Frame], margins: Sequence[int], growth: float, samples: int
) -> WideKernel:
    """Fit frames of cells, whose scenes go on for ``margins`` cells (top, bottom, left, right).

    Each tent is ``growth`` times as wide as it is far out. About ``samples`` cells are used.
    """
    height, width = (max(sides) for sides in zip(*(frame.size for frame in frames), strict=True))
    reach = max(height, width) // 2
    down, along = _tents(min(reach, height - 1), growth), _tents(min(reach, width - 1), growth)
    stride = max(1, round(math.sqrt(sum(float(f.weight.sum()) for f in frames) / samples)))
    channels, unknowns = frames[0].scene.shape[1], len(down) * len(along)

    moments = np.zeros((channels, unknowns + 2, unknowns + 2))
    for frame in frames:
        rows = _operators(down, frame.size[0], margins[:2], stride)
        columns = _operators(along, frame.size[1], margins[2:], stride)
        used = frame.weight[0, 0, ::stride, ::stride].numpy() > 0
        for channel in range(channels):
            target = frame.capture[0, channel, ::stride, ::stride].numpy()
            blurred = rows @ frame.scene[0, channel].numpy()
            moments[channel] += _moments(blurred, columns, target, used)

    weights, errors = zip(*map(_solve, moments), strict=True)
    solution = torch.from_numpy(np.stack(weights)).float()
    kernel = down.T @ solution[:, :-1].unflatten(1, (len(down), len(along))) @ along
    return WideKernel(kernel, solution[:, -1], sum(errors))


def find_surround(frames: Sequence[Frame], cell: int) -> Surround:
    """How far the lit scene reaches beyond each edge, in pixels, by a search on frames of cells."""
    grey = [Frame(f.capture.mean(1, True), f.scene.mean(1, True), f.weight) for f in frames]
    errors: dict[tuple[int, ...], float] = {}

    def error(margins: tuple[int, ...]) -> float:
        if margins not in errors:
            errors[margins] = fit_wide_kernel(grey, [m // cell for m in margins], 0.8, 4000).error
        return errors[margins]

    best: tuple[int, ...] = min(((margin,) * 4 for margin in _MARGINS), key=error)
    for sides in ((0, 1), (2, 3), (0,), (1,), (2,), (3,)):
        options = [tuple(m if i in sides else best[i] for i in range(4)) for m in _MARGINS]
        rival = min(options, key=error)
        best = rival if error(rival) < 0.99 * error(best) else best
    return best[0], best[1], best[2], best[3]


def _tents(reach: int, growth: float) -> Tensor:
    """Symmetric profiles that each sum to 1: one per cell at first, then ever wider."""
    knots = [0]
    while knots[-1] < reach:
        knots.append(knots[-1] + max(1, int(knots[-1] * growth)))
    distance = np.abs(np.arange(-reach, reach + 1))
    tents = np.stack([np.interp(distance, knots, peak) for peak in np.eye(len(knots))])
    return torch.from_numpy(tents / tents.sum(1, keepdims=True)).float()


def _operators(tents: Tensor, length: int, margins: Sequence[int], stride: int) -> np.ndarray:
    """Matrices that extend a line by its end values, blur it and sample it: out x tents x length."""
    before, after = margins
    wide = toeplitz(tents, before + length + after)[:, before : before + length : stride]
    inner = wide[..., before : before + length].clone()
    inner[..., 0] += wide[..., :before].sum(-1)
    inner[..., -1] += wide[..., before + length :].sum(-1)
    return inner.transpose(0, 1).contiguous().numpy()


def _moments(
    blurred: np.ndarray, columns: np.ndarray, target: np.ndarray, used: np.ndarray
) -> np.ndarray:
    """The sums of products of all features, a constant and the target, over the used cells."""
    height, width = used.shape
    features = blurred.reshape(-1, blurred.shape[-1]) @ columns.reshape(-1, columns.shape[-1]).T
    features = features.reshape(height, -1, width, columns.shape[1]).swapaxes(1, 2)
    extra = np.stack([np.ones_like(target), target], axis=-1)
    table = np.concatenate([features.reshape(height, width, -1), extra], axis=-1)
    steps = (table[1:, 1:] - table[:-1, :-1])[used[1:, 1:] & used[:-1, :-1]]
    levels = table[::2, ::2][used[::2, ::2]].astype(np.float64)
    return steps.T @ steps + _LEVEL_WEIGHT * (levels.T @ levels)


def _solve(moments: np.ndarray) -> tuple[np.ndarray, float]:
    """Non-negative weights followed by a free offset, and the error that they leave."""
    from scipy import linalg, optimize  # slow to load, and restoring does not need it

    count = moments[-2, -2] + 1e-9
    gram, right = moments[:-1, :-1].copy(), moments[:-1, -1]
    ridge = np.full(len(gram), _MASS_RIDGE * gram[0, 0] + 1e-9)
    ridge[-1] = _OFFSET_RIDGE * count
    gram += np.diag(ridge)
    # The offset is eliminated, since it may be negative.
    coupling = gram[:-1, -1] / gram[-1, -1]
    root = linalg.cholesky(gram[:-1, :-1] - np.outer(coupling, gram[-1, :-1]))
    target = linalg.solve_triangular(root, right[:-1] - coupling * right[-1], trans="T")
    weights = optimize.nnls(root, target, maxiter=30 * len(target))[0]
    solution = np.append(weights, right[-1] / gram[-1, -1] - coupling @ weights)
    return solution, float((moments[-1, -1] - solution @ right) / count)
